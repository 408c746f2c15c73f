"""A handle on a compiled model."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NoReturn, TypeAlias

import grpc
import numpy as np

from gradwire._base.errors import Error, InvalidArgumentError
from gradwire._calls.sums import Sum, derivatives_field, shaped_sum
from gradwire._handles.chain import Chain, Request, arguments, summed
from gradwire._handles.dataset import Dataset, check_columns, check_usable
from gradwire._handles.evaluation import Evaluation, Evaluator
from gradwire._handles.integrals import lift_integrals
from gradwire._handles.tasks import run
from gradwire._model.leaves import Parameter
from gradwire._model.lowering import Model, lower
from gradwire._model.points import ParameterSpace, Point, Points
from gradwire._readers.columns import Columns, Table
from gradwire._transport.cluster import Cluster
from gradwire._transport.connection import Connection
from gradwire.v1 import service_pb2

Summand: TypeAlias = Literal["value", "log"]


def use_message(summand: Summand | None, gradient: bool, hessian: bool = False) -> service_pb2.Use:
    if summand not in (None, "value", "log"):
        raise InvalidArgumentError(f"summand must be None, 'value' or 'log' but is {summand!r}")
    if hessian and summand is None:
        raise InvalidArgumentError("only a sum has a Hessian: give summand='value' or 'log'")
    name = None if summand is None else f"SUMMAND_{summand.upper()}"
    return service_pb2.Use(summand=name, derivatives=derivatives_field(gradient, hessian))


@dataclass(frozen=True)
class GpuFunction:
    """What one compiled function asks of a GPU."""

    name: str
    registers: int  # For each thread.
    stack_bytes: int  # For each thread: spills, local arrays and callees together.
    shared_bytes: int  # For each block.
    resident_threads: int  # How many these leave room for on a multiprocessor.

    def __str__(self) -> str:
        return (
            f"{self.name}: {self.registers} registers, a stack frame of {self.stack_bytes} bytes, "
            f"{self.shared_bytes} shared bytes, {self.resident_threads} threads a multiprocessor"
        )


@dataclass(frozen=True)
class Explanation:
    """How the server runs a kernel. The texts are for people, and their form may change."""

    listing: str  # The validated kernel, one value a line.
    plan: str  # What is computed once a dataset, once a point and once an event.
    source: str  # The LLVM IR or CUDA C++. Empty on the reference backend.
    gpu_functions: tuple[GpuFunction, ...] = ()  # If a GPU architecture was named.

    def __str__(self) -> str:
        lines = [self.listing.rstrip(), "", self.plan.rstrip(), *map(str, self.gpu_functions)]
        return "\n".join(lines)


class Kernel:
    """A model on the server. `Client.compile` makes one. Thread-safe.

    A point is a dict by name, whose gaps the start values fill, or an array in the order of
    `parameter_names`. A 2-D array is many points, and adds a leading axis to each result.
    """

    def __init__(self, cluster: Cluster, model: Model, uses: Sequence[service_pb2.Use]) -> None:
        self._cluster = cluster
        # With integrals, the server holds `_inner`, in which each of them is a parameter.
        self._inner: Kernel | None = None
        self._integrals: dict[str, tuple[Kernel, Dataset]] = {}
        lifted = lift_integrals(model)
        if lifted is None:
            self._compile(model, uses)
            return
        gradient = any(use.derivatives for use in uses)
        for name, (integrand, dataset) in lifted.integrals.items():
            check_usable(dataset, cluster)
            kernel = Kernel(cluster, integrand, [use_message("value", gradient)])
            kernel._check_columns(dataset, "integral")
            self._integrals[name] = kernel, dataset
        inner = self._inner = Kernel(cluster, lifted.model, uses)
        self._space: ParameterSpace = ParameterSpace(lifted.parameters)
        self._form: str | None = inner._form
        self._id: str = inner._id
        self._cached: bool = inner._cached and all(k.cached for k, _ in self._integrals.values())
        self._signature: service_pb2.Signature = inner._signature
        self._column_names: tuple[str, ...] = inner._column_names

    def _compile(self, model: Model, uses: Sequence[service_pb2.Use]) -> None:
        kernel, parameters = lower(model)
        self._space = ParameterSpace(parameters)
        self._form = kernel.WhichOneof("form")
        for use in uses:
            self._check_derivatives(use.derivatives)
        self._request = service_pb2.CompileRequest(kernel=kernel, uses=uses)
        responses = list(self._cluster.ask_all("Compile", self._request).values())
        self._id, self._signature = responses[0].kernel_id, responses[0].signature
        self._cached = all(response.cached for response in responses)
        self._column_names = tuple(column.name for column in kernel.inputs)

    @property
    def id(self) -> str:
        """A SHA-256 hash of the kernel. No parameter's value or bounds are part of it."""
        return self._id

    @property
    def cached(self) -> bool:
        """Whether the server already had the code when this handle was made."""
        return self._cached

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The free parameters by first appearance: the order of every point and gradient."""
        return self._space.names

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The settings of all the parameters, free and fixed."""
        return self._space.parameters

    @property
    def column_names(self) -> tuple[str, ...]:
        """The columns that the kernel reads."""
        return self._column_names

    def evaluate(
        self, events: Columns | Dataset, point: Point = None, *, gradient: bool = False
    ) -> Evaluation:
        """Per-event results for a dict of arrays, or for a dataset on the server."""
        chain = self._chain(point, gradient)
        with Evaluator(self._sent, chain.points, gradient) as evaluator:
            if isinstance(events, Dataset):
                self._check_columns(events)
                return _chained(evaluator.dataset(events), chain)
            result = evaluator.batch(Table(events, only=self._column_names))
            evaluator.finish()
            return _chained(result, chain)

    def stream(
        self, batches: Iterable[Columns], point: Point = None, *, gradient: bool = False
    ) -> Generator[Evaluation, None, None]:
        """Yields one result for each dict of arrays, before it takes the next."""
        if isinstance(batches, Mapping | Dataset) or not isinstance(batches, Iterable):
            raise InvalidArgumentError("stream takes an iterable of dicts; for one, use evaluate")
        chain = self._chain(point, gradient)  # Here, so that a bad point fails at the call.

        def results() -> Generator[Evaluation, None, None]:
            with Evaluator(self._sent, chain.points, gradient) as evaluator:
                for batch in batches:
                    yield _chained(evaluator.batch(Table(batch, only=self._column_names)), chain)
                evaluator.finish()

        return results()

    def sum(
        self,
        dataset: Dataset,
        point: Point = None,
        *,
        gradient: bool = False,
        hessian: bool = False,
        moments: bool = False,
        log: bool = False,
    ) -> Sum:
        """The weighted sum over a dataset of the kernel, or of its logarithm.

        `hessian` and `moments` each imply `gradient`. Moments need a gradient of real kind.
        """
        self._check_derivatives(derivatives_field(gradient, hessian))
        self._check_columns(dataset)
        points = self._space.resolve(point)
        request = Request(2 if hessian else int(bool(gradient or moments)))
        summand = service_pb2.SUMMAND_LOG if log else service_pb2.SUMMAND_VALUE
        chain = run(arguments(self, points, request))
        _check_integrals(chain)
        answer = run(summed(self, dataset, summand, chain, request, moments=bool(moments)))
        return shaped_sum(chain.apply(answer.sum), points)

    def explain(
        self,
        *,
        summand: Summand | None = None,
        gradient: bool = False,
        hessian: bool = False,
        gpu_architecture: int = 0,
    ) -> Explanation:
        """How the server would run this use of the kernel: see `Client.compile`.

        With `gpu_architecture`, such as 90 for sm_90, it is how the CUDA backend would run it on
        such a GPU. The server then needs NVRTC, but no GPU.
        """
        if not isinstance(gpu_architecture, int) or not 0 <= gpu_architecture < 1000:
            raise InvalidArgumentError(
                f"gpu_architecture is {gpu_architecture!r}, but must be like 90 for sm_90"
            )
        use = use_message(summand, gradient, hessian)
        self._check_derivatives(use.derivatives)
        request = service_pb2.ExplainRequest(
            kernel_id=self.id, use=use, gpu_architecture=gpu_architecture
        )
        response = self._cluster.call(lambda server: server.explain(request), (self,))
        functions = tuple(
            GpuFunction(f.name, f.registers, f.stack_bytes, f.shared_bytes, f.resident_threads)
            for f in response.gpu_functions
        )
        return Explanation(response.listing, response.plan, response.source, functions)

    def _check_derivatives(self, derivatives: service_pb2.Derivatives) -> None:
        if derivatives != service_pb2.DERIVATIVES_HESSIAN:
            return
        if self._form == "gradient":
            raise InvalidArgumentError(
                "a gradient kernel has no Hessian, since the server runs its derivatives as given; "
                "compile its root alone, and the server will differentiate that twice"
            )
        if "hessian" not in self._cluster.features:
            error = Error("this server's backend has no Hessians")
            error.code = grpc.StatusCode.UNIMPLEMENTED
            raise error

    def _check_columns(self, dataset: Dataset, role: str = "") -> None:
        check_usable(dataset, self._cluster)
        try:
            check_columns(dataset, self)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{role}: {error}" if role else str(error)) from None

    @property
    def _sent(self) -> Kernel:
        """The kernel that the server holds."""
        return self._inner or self

    @property
    def _has_hessian(self) -> bool:
        return self._form == "scalar" and "hessian" in self._cluster.features

    def _chain(self, point: Point, gradient: bool) -> Chain:
        if gradient and self._form == "cache":
            raise InvalidArgumentError("a cache kernel has no gradient")
        chain = run(arguments(self, self._space.resolve(point), Request(int(bool(gradient)))))
        _check_integrals(chain)
        return chain

    def _points_for(self, point: Point) -> Points:
        """The points as the server takes them."""
        return self._chain(point, gradient=False).points

    def _resend(self, server: Connection) -> None:
        kernel_id = server.compile(self._sent._request).kernel_id
        if kernel_id != self.id:
            raise Error(f"the server made kernel {kernel_id} in place of {self.id}")

    def __reduce__(self) -> NoReturn:
        raise InvalidArgumentError(
            "a kernel cannot be pickled, nor can a likelihood; send the client and the model, and "
            "compile in the worker"
        )

    def __repr__(self) -> str:
        return f"<gradwire.Kernel {self.id[:12]}: {self._form}, free {self.parameter_names}>"


def _check_integrals(chain: Chain) -> None:
    """A result counts only its own invalid events, so those of an integral could go unseen."""
    if chain.faults:
        point = min(chain.faults)
        where = f"at point {point}, " if chain.points.many else ""
        raise InvalidArgumentError(f"{where}{chain.faults[point]}")


def _chained(result: Evaluation, chain: Chain) -> Evaluation:
    if chain.jacobian is None or result.gradients is None:
        return result
    with np.errstate(all="ignore"):
        return replace(result, gradients=result.gradients @ chain.points.shaped(chain.jacobian))

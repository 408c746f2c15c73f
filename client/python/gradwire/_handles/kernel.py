"""A handle on a compiled model."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn, TypeAlias

import numpy as np

from gradwire._base.errors import Error, InvalidArgumentError
from gradwire._calls.evaluation import Evaluation, Evaluator
from gradwire._calls.kernels import SentKernel
from gradwire._calls.sums import Sum, derivatives_field, shaped_sum
from gradwire._handles.chain import Chain, arguments, summed
from gradwire._handles.dataset import Dataset, check_columns, check_usable, locate_rows
from gradwire._handles.integrals import lift_integrals
from gradwire._model.leaves import Parameter
from gradwire._model.lowering import Model, lower
from gradwire._model.points import ParameterSpace, Point, Points
from gradwire._readers.columns import Columns, Table
from gradwire._transport.cluster import Cluster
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
    """What one compiled function asks of a GPU.

    Attributes:
        name: The function's name.
        registers: The registers of each thread.
        stack_bytes: The stack of each thread: spills, local arrays and callees together.
        shared_bytes: The shared memory of each block.
        resident_threads: How many threads these leave room for on a multiprocessor.

    Examples:
        >>> [f.registers for f in kernel.explain(gpu_architecture=90).gpu_functions]
    """

    name: str
    registers: int
    stack_bytes: int
    shared_bytes: int
    resident_threads: int

    def __str__(self) -> str:
        return (
            f"{self.name}: {self.registers} registers, a stack frame of {self.stack_bytes} bytes, "
            f"{self.shared_bytes} shared bytes, {self.resident_threads} threads a multiprocessor"
        )


@dataclass(frozen=True)
class Explanation:
    """How the server runs a kernel. The texts are for people, and their form may change.

    Attributes:
        listing: The validated kernel, with one value on each line.
        plan: What is computed once a dataset, once a point and once an event.
        source: The LLVM IR or CUDA C++. It is empty on the reference backend.
        gpu_functions: A `GpuFunction` for each function, if a GPU architecture was named.

    Examples:
        >>> print(kernel.explain(summand="log", gradient=True).plan)
    """

    listing: str
    plan: str
    source: str
    gpu_functions: tuple[GpuFunction, ...] = ()

    def __str__(self) -> str:
        lines = [self.listing.rstrip(), "", self.plan.rstrip(), *map(str, self.gpu_functions)]
        return "\n".join(lines)


class Kernel:
    """A compiled model on the server. Threads may share one.

    A point is a dict by name, whose gaps the start values fill, or an array in the order of
    `parameter_names`. A 2-D array is many points, and adds a leading axis to each result.

    Examples:
        >>> kernel = client.compile(model)
        >>> kernel.sum(data, {"mean": 5.28}).value
    """

    def __init__(
        self, cluster: Cluster, model: Model, uses: Sequence[service_pb2.Use] | None
    ) -> None:
        """With None for `uses`, the server keeps the kernel and compiles nothing."""
        self._cluster = cluster
        self._integrals: dict[str, tuple[Kernel, Dataset]] = {}
        lifted = lift_integrals(model, cluster)
        # In the kernel that the server holds, a parameter stands for each integral.
        kernel, parameters = lower(model if lifted is None else lifted.model)
        self._arguments = self._space = ParameterSpace(parameters)
        self._form = kernel.WhichOneof("form")
        self._column_names = tuple(column.name for column in kernel.inputs)
        for use in uses or ():
            self._check_derivatives(use.derivatives)
        if lifted is not None:
            self._space = ParameterSpace(lifted.parameters.values())
            gradient = uses is None or any(use.derivatives for use in uses)
            for name, (integrand, dataset) in lifted.integrals.items():
                check_usable(dataset, cluster)
                own = Kernel(cluster, integrand, [use_message("value", gradient)])
                own._check_columns(dataset, "integral")
                self._integrals[name] = own, dataset
        self._sent = SentKernel(cluster, kernel, uses)

    @property
    def id(self) -> str:
        """A SHA-256 hash of the kernel. No parameter's value or bounds are part of it."""
        return self._sent.id

    @property
    def cached(self) -> bool:
        """Whether making this handle compiled nothing, since that had been done before."""
        return self._sent.cached and all(own.cached for own, _ in self._integrals.values())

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
        """Computes each event's value.

        Args:
            events: A dict of arrays, or a dataset on the server.
            point: One point or many. The default is the start values.
            gradient: Whether to compute each event's gradient too.

        Examples:
            >>> kernel.evaluate({"m": masses}, {"mean": 5.28}).values
        """
        chain = self._chain(point, gradient)
        with Evaluator(self._sent, chain.points, gradient) as evaluator:
            if isinstance(events, Dataset):
                self._check_columns(events)
                try:
                    return _chained(evaluator.dataset(events._shards), chain)
                except Error as error:
                    locate_rows(error, [events])
                    raise
            result = evaluator.batch(Table(events, only=self._column_names))
            evaluator.finish()
            return _chained(result, chain)

    def stream(
        self, batches: Iterable[Columns], point: Point = None, *, gradient: bool = False
    ) -> Generator[Evaluation, None, None]:
        """Evaluates batches of events, and yields each one's results before it takes the next.

        Args:
            batches: An iterable of dicts of arrays. Each costs a round trip, so make them large.
            point: One point or many. The default is the start values.
            gradient: Whether to compute each event's gradient too.

        Examples:
            >>> for found in kernel.stream({"m": part} for part in np.array_split(masses, 4)):
            ...     print(found.values.max())
        """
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
        """The weighted sum of the kernel over a dataset.

        Args:
            dataset: The events.
            point: One point or many. The default is the start values.
            gradient: Whether to add the first derivatives.
            hessian: Whether to add the first and second derivatives.
            moments: Whether to add the first derivatives and their `Moments`. They must be real.
            log: Whether to sum the kernel's logarithm instead.

        Examples:
            >>> kernel.sum(data, log=True, gradient=True).gradient
        """
        self._check_derivatives(derivatives_field(gradient, hessian))
        self._check_columns(dataset)
        points = self._space.resolve(point)
        derivatives = derivatives_field(gradient or moments, hessian)
        summand = service_pb2.SUMMAND_LOG if log else service_pb2.SUMMAND_VALUE
        chain = arguments(self, points, derivatives)
        _check_integrals(chain)
        return shaped_sum(summed(self, dataset, summand, derivatives, chain, bool(moments)), points)

    def explain(
        self,
        *,
        summand: Summand | None = None,
        gradient: bool = False,
        hessian: bool = False,
        gpu_architecture: int = 0,
    ) -> Explanation:
        """Says how the server would run one use of the kernel.

        Args:
            summand: "value" or "log" for a sum of that, or None for each event's results.
            gradient: Whether the use has first derivatives.
            hessian: Whether it has second derivatives. Only a sum can.
            gpu_architecture: Such as 90 for sm_90, to see how the CUDA backend would run it on such
                a GPU. The server then needs NVRTC, but no GPU.

        Examples:
            >>> print(kernel.explain(summand="log", gradient=True))
        """
        if not isinstance(gpu_architecture, int) or not 0 <= gpu_architecture < 1000:
            raise InvalidArgumentError(
                f"gpu_architecture is {gpu_architecture!r}, but must be like 90 for sm_90"
            )
        return self._explain(use_message(summand, gradient, hessian), gpu_architecture)

    def _explain(self, use: service_pb2.Use, gpu_architecture: int = 0) -> Explanation:
        self._check_derivatives(use.derivatives)
        request = service_pb2.ExplainRequest(
            kernel_id=self.id, use=use, gpu_architecture=gpu_architecture
        )
        response = self._cluster.call(lambda server: server.explain(request), (self._sent,))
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
        self._cluster.require("hessian", "this server's backend has no Hessians")

    def _check_columns(self, dataset: Dataset, role: str = "") -> None:
        check_usable(dataset, self._cluster)
        check_columns(dataset, self._column_names, role)

    def _chain(self, point: Point, gradient: bool) -> Chain:
        if gradient and self._form == "cache":
            raise InvalidArgumentError("a cache kernel has no gradient")
        chain = arguments(self, self._space.resolve(point), derivatives_field(gradient))
        _check_integrals(chain)
        return chain

    def _with_datasets(self, swap: Callable[[Any], Any]) -> Kernel:
        """The same kernel, with `swap` of each dataset that its integrals read."""
        if not self._integrals:
            return self
        twin = object.__new__(Kernel)
        vars(twin).update(vars(self))
        twin._integrals = {
            name: (integrand._with_datasets(swap), swap(dataset))
            for name, (integrand, dataset) in self._integrals.items()
        }
        return twin

    def _points_for(self, point: Point) -> Points:
        """The points as the server takes them."""
        return self._chain(point, gradient=False).points

    def __reduce__(self) -> NoReturn:
        raise InvalidArgumentError(
            "a kernel cannot be pickled; send the client and the model, and compile in the worker"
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

"""A negative log-likelihood, as users add, scale and evaluate it."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import Error, InvalidArgumentError
from gradwire._calls.likelihood_calls import Query, StepCall, Values, evaluate
from gradwire._calls.likelihoods import SentLikelihood
from gradwire._calls.sums import derivatives_field
from gradwire._calls.surveys import weight_squares
from gradwire._handles.dataset import Dataset, check_usable, locate_rows, with_rows_located
from gradwire._handles.generating import generated, true_values
from gradwire._handles.kernel import Explanation, Kernel
from gradwire._likelihood.description import Description, describe
from gradwire._likelihood.parts import Part, Sample, SamplePart, TermPart, data_use
from gradwire._likelihood.scipy import ScipyObjective
from gradwire._model.expression import Expression, Operand
from gradwire._model.leaves import Parameter, real_number
from gradwire._model.lowering import GradientKernel
from gradwire._model.points import ParameterSpace, Point, Points, merge_parameters
from gradwire._model.settings import fixed_leaves, leaf_named, tied_leaves
from gradwire._transport.cluster import Cluster
from gradwire.v1 import fit_pb2, service_pb2

_NUMBERS = numbers.Number, np.number, np.ndarray


@dataclass(frozen=True)
class LikelihoodExplanation:
    """How the server takes a sample's sums. It prints as their plans.

    Attributes:
        data: Of the sum over the data.
        normalisation: Of the sum over the simulation, or None if there is none.
        integrals: Of each `gw.integral` in the model.

    Examples:
        >>> print(nll.explain().normalisation.plan)
    """

    data: Explanation
    normalisation: Explanation | None
    integrals: tuple[Explanation, ...] = ()
    _summand: str = "w ln I"

    def __str__(self) -> str:
        text = f"The data term, a sum of {self._summand}:\n\n{self.data.plan.rstrip()}"
        if self.normalisation is not None:
            text += f"\n\nThe normalisation, a sum of w I:\n\n{self.normalisation.plan.rstrip()}"
        for k, integral in enumerate(self.integrals):
            text += f"\n\nThe sum that @integral{k} stands for:\n\n{integral.plan.rstrip()}"
        return text


class Likelihood:
    """A negative log-likelihood. `Client.likelihood` or `Client.least_squares` makes one.

    Points are as for a `Kernel`. At an invalid one the value is +inf and derivatives are NaN.
    Likelihoods add to each other, sharing parameters by name, and to constraints. A positive number
    scales one. It never changes, and is thread-safe.

    Examples:
        >>> nll = client.likelihood(model, data, mc) + gw.constraint(mass, 0.775, 0.002)
    """

    # iminuit reads `errordef`, `grad`, `has_hessian` and `_parameters`.
    has_hessian = False  # Minuit would ask for one at many steps, each for the price of many.
    __array_ufunc__ = None

    def __init__(
        self,
        cluster: Cluster,
        parts: Sequence[Part],
        settings: Mapping[str, Parameter] | None = None,
    ) -> None:
        """`settings` are those of the parts' parameters, if they have been merged already."""
        self._cluster, self._parts = cluster, tuple(parts)
        self._settings = settings or merge_parameters(p for q in parts for p in q.parameters)
        self._description: Description | None = None
        self._steps: dict[bool, StepCall] = {}  # By whether they give the gradient.

    def __add__(self, other: Likelihood | Operand) -> Likelihood:
        if isinstance(other, Likelihood):
            if other._cluster is not self._cluster:
                raise InvalidArgumentError("likelihoods of different clients cannot be added")
            more = other._parts
        elif type(other) is int and other == 0:  # As sum() starts.
            return self
        elif isinstance(other, Expression | numbers.Number):
            more = (TermPart.of(self._cluster, other, "a constraint"),)
        else:
            return NotImplemented
        settings = merge_parameters((p for part in more for p in part.parameters), self._settings)
        return Likelihood(self._cluster, self._parts + more, settings)

    __radd__ = __add__

    def __sub__(self, other: Operand) -> Likelihood:
        if isinstance(other, Likelihood):
            raise InvalidArgumentError(
                "a likelihood cannot be subtracted; give its events negative weights instead"
            )
        if not isinstance(other, Expression | numbers.Number):
            return NotImplemented
        return self + -other

    def __mul__(self, factor: float) -> Likelihood:
        """Each event then counts `factor` times or, if it is weighted, its weight is scaled."""
        if not isinstance(factor, (Expression, *_NUMBERS)):
            return NotImplemented
        checked = _checked_scale(factor)
        return self._scaled([part.scale * checked for part in self._parts])

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Likelihood:
        if not isinstance(divisor, (Expression, *_NUMBERS)):
            return NotImplemented
        checked = _checked_scale(divisor)
        return self._scaled([part.scale / checked for part in self._parts])

    def _scaled(self, scales: Sequence[float]) -> Likelihood:
        pairs = zip(self._parts, map(_checked_scale, scales), strict=True)
        return Likelihood(self._cluster, [replace(p, scale=s) for p, s in pairs], self._settings)

    def fix(self, /, *names: str | Mapping[str, float], **values: float) -> Likelihood:
        """A new likelihood in which some parameters are fixed.

        The models are compiled anew, so that what only fixed parameters and events decide is
        computed once. Other values then compile nothing.

        Args:
            names: Those that stay where they start, or dicts of values by name.
            values: Those that are fixed at the value given.

        Examples:
            >>> nll.fix("mass", width=0.15)
        """
        leaves = fixed_leaves(self._settings, (*names, values))
        return Likelihood(self._cluster, [part.with_leaves(leaves) for part in self._parts])

    def tie(
        self, ties: Mapping[str, Operand | str] | None = None, /, **more: Operand | str
    ) -> Likelihood:
        """A new likelihood in which the parameters in `ties` or `more` follow others.

        Each is given another parameter's name, or an expression of parameters.

        Examples:
            >>> nll.tie(width_b="width_a", mass_b=nll.parameter("mass_a") + 0.005)
        """
        leaves = tied_leaves(self._settings, ({} if ties is None else ties, more))
        for part in self._samples:
            if isinstance(part.sample.model, GradientKernel) and leaves.keys() & set(
                part.kernel.parameter_names
            ):
                raise InvalidArgumentError("a gradient kernel's free parameters cannot be tied")
        return Likelihood(self._cluster, [part.with_leaves(leaves) for part in self._parts])

    def parameter(self, name: str) -> Expression:
        """The parameter of that `name`, for use in a tie, a constraint or `result.propagate`.

        Examples:
            >>> nll + gw.constraint(nll.parameter("mass"), 0.775, 0.002)
        """
        return leaf_named(self._settings, name)

    @property
    def samples(self) -> tuple[Sample, ...]:
        """The model and datasets of each likelihood that was added into this one."""
        return tuple(part.sample for part in self._samples)

    @property
    def kernel(self) -> Kernel:
        """The intensity, if there is one sample."""
        if not self._samples:
            raise InvalidArgumentError("an expression that was fitted on its own has no kernel")
        if len(self._samples) > 1:
            raise InvalidArgumentError("a sum of likelihoods has no one kernel: see .samples")
        return self._samples[0].kernel

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The free parameters by first appearance: the order of every point and gradient."""
        return self._space.names

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The settings of all the parameters, free and fixed."""
        return self._space.parameters

    @property
    def start(self) -> Array:
        """The start values of the free parameters."""
        start: Array = self._space.resolve(None).free[0]
        return start

    @cached_property
    def errordef(self) -> float:
        """The rise that makes one error: 0.5, times sum(w**2) / sum(w) for weighted events."""
        variance = size = 0.0
        for part in self._samples:
            data = part.sample.data
            check_usable(data, self._cluster)
            total = part.scale * data.weight_sum
            size += total
            if data.weighted and not data._nature.counts:
                total = part.scale**2 * weight_squares(self._cluster, data._shards)
            variance += total
        return 0.5 * variance / size if size > 0 else 0.5

    @property
    def _parameters(self) -> dict[str, tuple[float, float] | None]:
        unbounded = -math.inf, math.inf
        return {
            p.name: None if p.periodic or p.bounds == unbounded else p.bounds
            for p in self._space.free
        }

    def __call__(self, point: Point = None, *more: float) -> Any:
        """The value: a float, or an array for many points."""
        return self._compute(self._resolve(point, more), gradient=False)[0]

    def grad(self, point: Point = None, *more: float) -> Any:
        """The gradient, with a row for each point if there are many.

        Args:
            point: A dict by name, an array in the order of `parameter_names`, or a 2-D array of
                many points. By default it is the start values.
            more: For Minuit, which passes one number for each parameter: the rest of those numbers.

        Examples:
            >>> nll.grad({"mass": 0.8})
        """
        return self._compute(self._resolve(point, more), gradient=True)[1]

    def value_and_gradient(self, point: Point = None) -> tuple[Any, Any]:
        """The value and the gradient at a `point`, or at many, for the price of the gradient.

        Examples:
            >>> value, gradient = nll.value_and_gradient(nll.start)
        """
        return self._compute(self._space.resolve(point), gradient=True)

    def hessian(self, point: Point = None) -> Any:
        """The exact second derivatives at a `point`: a symmetric matrix, or one for each of many
        points.

        Examples:
            >>> covariance = np.linalg.inv(nll.hessian(result.point))
        """
        for part in self._samples:
            part.kernel._check_derivatives(service_pb2.DERIVATIVES_HESSIAN)
        points = self._space.resolve(point)
        hessians = self._evaluate(points, service_pb2.DERIVATIVES_HESSIAN).hessians
        assert hessians is not None
        return points.shaped(hessians)

    def why_invalid(self, point: Point = None) -> str | None:
        """What makes the value or the gradient invalid at a `point`, with the first event at fault,
        or None.

        Examples:
            >>> print(nll.why_invalid({"sigma": 0.0}))
        """
        points = self._space.one(point, "why_invalid")
        fault = self._evaluate(points, service_pb2.DERIVATIVES_GRADIENT, True).faults.get(0)
        return fault and with_rows_located(fault, self._datasets)

    def for_scipy(self, start: Point = None) -> ScipyObjective:
        """A function for SciPy's minimisers, which begins at `start` or else at the start values.

        Examples:
            >>> f = nll.for_scipy()
            >>> scipy.optimize.minimize(f, f.x0, jac=True, bounds=f.bounds)
        """
        return ScipyObjective(self, self._space.one(start, "a minimisation"))

    def asimov(self, point: Point = None, *, sample: int = 0) -> Dataset:
        """The Asimov data of a sample at `point`: rows whose counts are just those expected.

        Examples:
            >>> expected = nll.asimov({"ns": 0})
        """
        return self._pseudo_data(point, sample, None)

    def _pseudo_data(self, point: Point, sample: int, draw: fit_pb2.Draw | None) -> Dataset:
        if sample not in range(len(self._samples)):
            raise InvalidArgumentError(
                f"the likelihood has {len(self._samples)} samples of events, counted from 0, but "
                f"sample is {sample!r}"
            )
        values = true_values(self._space, point)
        recipe = service_pb2.Generate(values=values, draw=draw, part=sample)
        return generated(self._sent(), self._datasets, recipe, self.samples[0].data._family)

    def explain(
        self, *, gradient: bool = True, hessian: bool = False, sample: int = 0
    ) -> LikelihoodExplanation:
        """What the server stores, lifts and factorises in each sum, and how often a sum had to be
        run again as written.

        Args:
            gradient: Whether to describe a step with first derivatives.
            hessian: Whether to describe one with second derivatives.
            sample: Which of several added likelihoods, counted from 0.

        Examples:
            >>> print(nll.explain())
        """
        if not self._samples:
            raise InvalidArgumentError("an expression that was fitted on its own has no samples")
        if sample not in range(len(self._samples)):
            raise InvalidArgumentError(
                f"sample must be from 0 to {len(self._samples) - 1} but is {sample!r}"
            )
        part = self._samples[sample]

        def of_values(kernel: Kernel) -> Explanation:
            return kernel.explain(summand="value", gradient=gradient, hessian=hessian)

        return LikelihoodExplanation(
            part.kernel._explain(data_use(part.form, gradient, hessian)),
            None if part.sample.mc is None else of_values(part.kernel),
            tuple(of_values(kernel) for kernel, _ in part.kernel._integrals.values()),
            "w r^2 / 2" if part.form == fit_pb2.PART_FORM_LEAST_SQUARES else "w ln I",
        )

    def __reduce__(self) -> NoReturn:
        raise InvalidArgumentError(
            "a likelihood cannot be pickled; send the client, the model and the arrays or the "
            "path, and make it in the worker"
        )

    @cached_property
    def _space(self) -> ParameterSpace:
        return ParameterSpace(self._settings.values())

    @cached_property
    def _samples(self) -> tuple[SamplePart, ...]:
        return tuple(part for part in self._parts if isinstance(part, SamplePart))

    @property
    def _datasets(self) -> Sequence[Dataset]:
        """All that it reads, once it has been sent."""
        return () if self._description is None else self._description.datasets

    def _sent(self) -> SentLikelihood:
        """Its message, which is written at first use. Fails if a dataset has been released."""
        if self._description is None:
            self._description = describe(self._cluster, self._parts, self._space.parameters)
        for dataset in self._description.datasets:
            check_usable(dataset, self._cluster)
        return self._description.sent

    def _resolve(self, point: Point, more: tuple[float, ...]) -> Points:
        # Minuit passes one argument a parameter, if it was given its start values by name.
        if more or isinstance(point, float):
            return self._space.resolve(np.array([point, *more]))
        return self._space.resolve(point)

    def _evaluate(
        self, points: Points, derivatives: service_pb2.Derivatives, find_faults: bool = False
    ) -> Values:
        try:
            return evaluate([Query(self._sent(), points, derivatives, find_faults)])[0]
        except Error as error:
            locate_rows(error, self._datasets)
            raise

    def _compute(self, points: Points, gradient: bool) -> tuple[Any, Any]:
        if points.many:
            return self._evaluate(points, derivatives_field(gradient))[:2]
        sent = self._sent()
        step = self._steps.get(gradient) or self._steps.setdefault(
            gradient, StepCall(sent, gradient)
        )
        try:
            return step(points)
        except Error as error:
            locate_rows(error, self._datasets)
            raise


def _checked_scale(given: float) -> float:
    scale = real_number("a likelihood's scale", given)
    if not 0 < scale < math.inf:
        raise InvalidArgumentError(
            f"a likelihood's scale must be positive and finite, but is {scale}"
        )
    return scale

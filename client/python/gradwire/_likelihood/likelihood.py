"""Combines the server's sums into a negative log-likelihood."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import InvalidArgumentError
from gradwire._handles.chain import Fault, Request
from gradwire._handles.dataset import Dataset
from gradwire._handles.kernel import Explanation, Kernel
from gradwire._handles.tasks import Task, run, together
from gradwire._likelihood.parts import Jet, Negatives, Sample, SamplePart, TermPart
from gradwire._likelihood.scipy import ScipyObjective
from gradwire._likelihood.stepper import Stepper
from gradwire._model.expression import Expression, Operand
from gradwire._model.leaves import Parameter
from gradwire._model.lowering import GradientKernel
from gradwire._model.points import ParameterSpace, Point, Points, merge_parameters
from gradwire._transport.cluster import Cluster
from gradwire.v1 import service_pb2


@dataclass(frozen=True)
class LikelihoodExplanation:
    """How the server takes a sample's sums. It prints as their plans."""

    data: Explanation
    normalisation: Explanation | None  # None if there is no `mc`.
    integrals: tuple[Explanation, ...] = ()

    def __str__(self) -> str:
        text = f"The data term, a sum of w ln I:\n\n{self.data.plan.rstrip()}"
        if self.normalisation is not None:
            text += f"\n\nThe normalisation, a sum of w I:\n\n{self.normalisation.plan.rstrip()}"
        for k, integral in enumerate(self.integrals):
            text += f"\n\nThe sum that @integral{k} stands for:\n\n{integral.plan.rstrip()}"
        return text


class Likelihood:
    """A negative log-likelihood. `Client.likelihood` makes one. Thread-safe.

    Points are as for a `Kernel`. At an invalid one the value is +inf and derivatives are NaN.
    Likelihoods add to each other, sharing parameters by name, and to constraints.
    """

    errordef = 0.5  # iminuit reads this, and `grad`, `has_hessian` and `_parameters`.
    has_hessian = False  # Minuit would ask for one at many steps, each for the price of many.
    __array_ufunc__ = None

    def __init__(
        self,
        cluster: Cluster,
        model: Operand | GradientKernel,
        data: Dataset,
        mc: Dataset | None,
        extended: bool,
    ) -> None:
        self._assemble([SamplePart(cluster, model, data, mc, extended)])

    def _assemble(self, parts: Sequence[SamplePart | TermPart]) -> None:
        self._parts = tuple(parts)
        self._samples = tuple(part for part in parts if isinstance(part, SamplePart))
        self._cluster = parts[0].kernel._cluster
        self._space = ParameterSpace(
            merge_parameters(p for q in parts for p in q.kernel.parameters)
        )

    def __add__(self, other: Likelihood | Operand) -> Likelihood:
        if isinstance(other, Likelihood):
            if other._cluster is not self._cluster:
                raise InvalidArgumentError("likelihoods of different clients cannot be added")
            more = other._parts
        elif type(other) is int and other == 0:  # As sum() starts.
            return self
        elif isinstance(other, Expression | numbers.Number):
            more = (TermPart(self._cluster, other),)
        else:
            return NotImplemented
        result = object.__new__(Likelihood)
        result._assemble(self._parts + more)
        return result

    __radd__ = __add__

    @property
    def samples(self) -> tuple[Sample, ...]:
        """The model and datasets of each likelihood that was added into this one."""
        return tuple(part.sample for part in self._samples)

    @property
    def kernel(self) -> Kernel:
        """The intensity, if there is one sample."""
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
        """The gradient, with a row for each point if there are many."""
        return self._compute(self._resolve(point, more), gradient=True)[1]

    def value_and_gradient(self, point: Point = None) -> tuple[Any, Any]:
        """Both, for the price of the gradient."""
        return self._compute(self._space.resolve(point), gradient=True)

    def hessian(self, point: Point = None) -> Any:
        """The exact second derivatives: a symmetric matrix, or one for each point."""
        for part in self._parts:
            part.kernel._check_derivatives(service_pb2.DERIVATIVES_HESSIAN)
        points = self._space.resolve(point)
        hessians = run(self._jet(points, Request(2, explains=False))).hessian
        assert hessians is not None
        return points.shaped(hessians)

    def why_invalid(self, point: Point = None) -> str | None:
        """What makes the value or the gradient invalid, with the first event at fault, or None."""
        points = self._space.one(point, "why_invalid")
        fault = run(self._jet(points, Request(1))).faults.get(0)
        return fault and str(fault)

    def for_scipy(self, start: Point = None) -> ScipyObjective:
        """A function for `scipy.optimize.minimize(f, f.x0, jac=True, bounds=f.bounds)`."""
        return ScipyObjective(self, self._space.one(start, "a minimisation"))

    def explain(
        self, *, gradient: bool = True, hessian: bool = False, sample: int = 0
    ) -> LikelihoodExplanation:
        """What the server stores, lifts and factorises in each sum, by default for a gradient."""
        if sample not in range(len(self._samples)):
            raise InvalidArgumentError(
                f"sample must be from 0 to {len(self._samples) - 1} but is {sample!r}"
            )
        part = self._samples[sample]

        def of_values(kernel: Kernel) -> Explanation:
            return kernel.explain(summand="value", gradient=gradient, hessian=hessian)

        return LikelihoodExplanation(
            part.kernel.explain(summand="log", gradient=gradient, hessian=hessian),
            None if part.sample.mc is None else of_values(part.kernel),
            tuple(of_values(kernel) for kernel, _ in part.kernel._integrals.values()),
        )

    def _resolve(self, point: Point, more: tuple[float, ...]) -> Points:
        # Minuit passes one argument a parameter, if it was given its start values by name.
        if more or type(point) is float:
            return self._space.resolve(np.array([point, *more]))
        return self._space.resolve(point)

    def _jet(
        self, points: Points, request: Request, negatives: Negatives | None = None
    ) -> Task[Jet]:
        """With `negatives`, which needs order 2, it has all that a fit needs to judge a minimum."""
        space = self._space
        jets = yield from together(
            [p.jet(space.narrow(points, p.kernel._space), request, negatives) for p in self._parts]
        )
        with np.errstate(all="ignore"):
            jet = self._added(jets, request.order, for_fit=negatives is not None)
        finite = np.isfinite(jet.value)
        derivatives = [d for d in (jet.gradient, jet.hessian, jet.variance) if d is not None]
        for array in derivatives:
            finite &= np.isfinite(array).reshape(len(finite), -1).all(axis=1)
        for k in np.flatnonzero(~finite):
            jet.faults.setdefault(int(k), Fault("a sum overflows"))
        if jet.faults:
            invalid = list(jet.faults)
            jet.value[invalid] = math.inf
            for array in derivatives:
                array[invalid] = math.nan
        return jet

    def _added(self, jets: Sequence[Jet], order: int, for_fit: bool) -> Jet:
        if len(jets) == 1 and not for_fit:
            return jets[0]
        count, side = len(jets[0].value), len(self._space.names)
        gradient = np.zeros((count, side))
        hessian, variance, constrained = (
            np.zeros((count, side, side)) if wanted else None
            for wanted in (order == 2, for_fit, for_fit)
        )
        whole = Jet(
            np.zeros(count), gradient if order else None, hessian, {}, variance, constrained
        )
        for part, jet in zip(self._parts, jets, strict=True):
            places = self._space.places(part.kernel._space)
            whole.value += jet.value
            if jet.gradient is not None:
                gradient[:, places] += jet.gradient
            # With no weights, the variance of a score is its expected curvature.
            own_variance = jet.hessian if jet.variance is None else jet.variance
            pairs = (hessian, jet.hessian), (variance, own_variance), (constrained, jet.constrained)
            for matrix, own in pairs:
                if matrix is not None and own is not None:
                    matrix[:, places[:, None], places] += own
            unit = np.ones(count) if jet.unit is None else jet.unit
            whole.unit = unit if whole.unit is None else np.fmin(whole.unit, unit)
            whole.events = whole.events + jet.events
            whole.faults, whole.spikes = jet.faults | whole.faults, jet.spikes | whole.spikes
        return whole

    def _compute(self, points: Points, gradient: bool) -> tuple[Any, Any]:
        if not points.many:
            return self._steppers[gradient](points)
        jet = run(self._jet(points, Request(int(gradient), explains=False)))
        return jet.value, jet.gradient

    @cached_property
    def _steppers(self) -> list[Stepper]:
        return [Stepper(self._space, self._parts, gradient) for gradient in (False, True)]

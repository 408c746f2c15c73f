"""A likelihood's value and gradient at one point, as each step of a fit asks for them.

They have the bits that `Likelihood._jet` gives. But what can be is worked out once, and the rest in
plain floats, since NumPy takes longer to start on a short array than a server takes to answer.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradwire._base.arrays import Array
from gradwire._handles.chain import ORDERS, hides_slopes, through
from gradwire._handles.dataset import Dataset
from gradwire._handles.kernel import Kernel
from gradwire._likelihood.parts import SamplePart, TermPart
from gradwire._likelihood.step_call import StepCall, StepTerm
from gradwire._model.points import ParameterSpace, Points
from gradwire.v1.service_pb2 import SUMMAND_VALUE


class _Integral(NamedTuple):
    place: int  # Of its value, after the free parameters.
    arguments: _Arguments
    dataset: Dataset


class _Arguments:
    """Where a kernel's arguments are found, and how its gradient goes back through them."""

    def __init__(self, kernel: Kernel, space: ParameterSpace, integrals: list[_Integral]) -> None:
        """Appends all that it needs to `integrals`."""
        self.sent = kernel._sent
        self.round = 0  # The first round trip in which they are all known.
        names, own = self.sent.parameter_names, kernel._space
        found: dict[str, tuple[int, Array]] = {}  # An integral's place, and its parameters' in own.
        for name, (integrand, dataset) in kernel._integrals.items():
            arguments = _Arguments(integrand, space, integrals)
            self.round = max(self.round, arguments.round + 1)
            found[name] = len(space.names) + len(integrals), own.places(integrand._space)
            integrals.append(_Integral(found[name][0], arguments, dataset))
        self.places = [found[name][0] if name in found else space.place[name] for name in names]

        # The Jacobian is mostly zeros, and too large to keep.
        self._shape = (1, len(names), len(own.names)) if found else None
        self._rows = [(k, *found[name]) for k, name in enumerate(names) if name in found]
        ones = [k * len(own.names) + own.place[n] for k, n in enumerate(names) if n not in found]
        self._ones = np.array(ones, np.intp)

    def by_parameter(
        self, slopes: list[float], of_integrals: dict[int, list[float]]
    ) -> list[float]:
        if self._shape is None:
            return slopes
        jacobian = np.zeros(self._shape)
        jacobian.put(self._ones, 1.0)
        for k, place, places in self._rows:
            jacobian[0, k, places] = of_integrals[place]
        result: list[float] = through(jacobian, np.array([slopes]))[0].tolist()
        return result


class Stepper:
    """One round trip, and one more for each level of nested integrals. Thread-safe."""

    def __init__(
        self, space: ParameterSpace, parts: Sequence[SamplePart | TermPart], gradient: bool
    ) -> None:
        self._side, self._gradient = len(space.names), gradient
        integrals: list[_Integral] = []
        self._parts = [(part, _Arguments(part.kernel, space, integrals)) for part in parts]
        self._places = [space.places(part.kernel._space).tolist() for part in parts]
        self._unknown = np.zeros((1, len(integrals)))

        self._rounds = []
        for k in range(max(arguments.round for _, arguments in self._parts)):
            own = [integral for integral in integrals if integral.arguments.round == k]
            terms = [StepTerm(a.sent, dataset, SUMMAND_VALUE, a.places) for _, a, dataset in own]
            # A `where` could hide an invalid integral from the sums that use it.
            self._rounds.append((own, StepCall(terms, space, ORDERS[gradient], searches=True)))
        terms = [StepTerm(a.sent, *term, a.places) for p, a in self._parts for term in p.terms]
        searches = any(hides_slopes(part.kernel) for part in parts)
        self._last = StepCall(terms, space, ORDERS[gradient], searches)

    def __call__(self, point: Points) -> tuple[float, Array | None]:
        value, slopes = self._compute(point) or (math.inf, [])
        if math.isfinite(value) and all(map(math.isfinite, slopes)):
            return value, np.array(slopes) if self._gradient else None
        return math.inf, np.full(self._side, math.nan) if self._gradient else None

    def _compute(self, point: Points) -> tuple[float, list[float]] | None:
        """None if a sum is invalid."""
        of_integrals: dict[int, list[float]] = {}
        if self._rounds:
            point = point._replace(free=np.concatenate([point.free, self._unknown], axis=1))
        for integrals, call in self._rounds:
            for (place, arguments, _), total in zip(integrals, call(point), strict=True):
                if not total.valid:
                    return None
                # Or dividing by an integral that overflowed would give an innocent 0.
                point.free[0, place] = total.value if math.isfinite(total.value) else math.nan
                if self._gradient:
                    of_integrals[place] = arguments.by_parameter(total.gradient, of_integrals)

        sums, steps = iter(self._last(point)), []
        for part, arguments in self._parts:
            value, slopes, valid = part.step(sums)
            if not valid:
                return None
            if self._gradient:
                slopes = arguments.by_parameter(slopes, of_integrals)
            steps.append((value, slopes))
        return steps[0] if len(steps) == 1 else self._added(steps)

    def _added(self, steps: Sequence[tuple[float, list[float]]]) -> tuple[float, list[float]]:
        whole, gradient = 0.0, [0.0] * (self._side * self._gradient)
        for (value, slopes), places in zip(steps, self._places, strict=True):
            whole += value
            if self._gradient:
                for place, slope in zip(places, slopes, strict=True):
                    gradient[place] += slope
        return whole, gradient

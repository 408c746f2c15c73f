"""A likelihood as SciPy's minimisers need it."""

from __future__ import annotations

import math
from collections import deque
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from gradwire._base.arrays import Array
from gradwire._base.errors import InvalidArgumentError
from gradwire._model.points import Points

if TYPE_CHECKING:
    from gradwire._likelihood.likelihood import Likelihood

_REMEMBERED = 32  # More than the trials of one line search, so the current iterate is among them.


class ScipyObjective:
    """Gives the value and the gradient. Use a new one for each minimisation.

    L-BFGS-B meets +inf by reporting success where it stands. So an invalid point gets a finite
    value above every recent one, and a gradient that points away from the best of them.

    Examples:
        >>> f = nll.for_scipy()
    """

    def __init__(self, likelihood: Likelihood, start: Points) -> None:
        self._likelihood = likelihood
        self._fixed = start.fixed
        self._recent: deque[tuple[float, Array, Array]] = deque(maxlen=_REMEMBERED)
        self.x0: Array = start.free[0]
        self.bounds = [
            (-math.inf, math.inf) if p.periodic else p.bounds for p in likelihood._space.free
        ]
        self.invalid_steps = 0

    def __call__(self, x: ArrayLike) -> tuple[float, Array]:
        space = self._likelihood._space
        point = Points(space.one(x, "a minimisation").free, self._fixed, False)
        value, gradient = self._likelihood._compute(point, gradient=True)
        if math.isfinite(value):
            self._recent.append((value, point.free[0], gradient.copy()))
            return value, gradient
        if not self._recent:
            why = self._likelihood.why_invalid(space.named(point))
            raise InvalidArgumentError(f"the minimisation starts at an invalid point: {why}")

        self.invalid_steps += 1
        lowest, anchor, anchor_gradient = min(self._recent, key=lambda seen: seen[0])
        highest = max(seen[0] for seen in self._recent)
        step = point.free[0] - anchor
        if not np.isfinite(step).all():
            raise InvalidArgumentError("the minimiser asked for a point that is not finite")
        # A parabola from the anchor through a point as far above the others as it promised below.
        promised = float(anchor_gradient @ step)
        wall = highest + abs(promised) + 1e-9 * max(1, abs(highest))
        return wall, anchor_gradient + 2 * (wall - lowest - promised) / float(step @ step) * step

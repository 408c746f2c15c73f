"""Judges a point by its Hessian: how far a minimum is, and which directions are flat.

Each parameter is measured in units of the error that it would have if it alone were free, which
puts ones on the diagonal. An eigenvalue is then about 1 - correlation, in any units.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gradwire._base.arrays import Array
from gradwire._fitting.objective import Local

_DISTANCE = 1e-4  # Minuit's own goal for the fall that is left: 0.014 of an error.
_SUSPECT = 1e-4  # An eigenvalue that a flat direction can have, that far from the minimum.
_ON_BOUND = 1e-3  # The fall that is left between a parameter and its bound.
_INVOLVED = 1e-4  # A parameter's share of a flat direction.


class Box(NamedTuple):
    """Where the parameters may go."""

    low: Array
    high: Array
    movable: Array

    def clip(self, point: Array) -> Array:
        clipped: Array = np.clip(point, self.low, self.high)
        return clipped


def natural_scale(point: Array) -> Array:
    """A long step for each parameter, for when its curvature says nothing."""
    scale: Array = np.maximum(np.abs(point), 1)
    return scale


class Curvature:
    def __init__(
        self, point: Array, local: Local, box: Box, exact: bool, value_at: Callable[[Array], float]
    ) -> None:
        self.point, self.local, self._box = point, local, box
        self._flat_below = 1e-9 if exact else 1e-6
        hessian, gradient = local.hessian / local.unit, local.gradient / local.unit
        diagonal, steepness = np.abs(hessian.diagonal()), np.abs(gradient)
        self._bound_ahead = np.where(gradient > 0, box.low, box.high)
        room = np.abs(self._bound_ahead - point)
        with np.errstate(invalid="ignore"):
            pressed = (room * diagonal <= steepness) & (room * steepness < _ON_BOUND)
        self.on_bound = box.movable & pressed & (steepness > 0)
        self._loose = loose = np.flatnonzero(box.movable & ~self.on_bound)

        with np.errstate(divide="ignore"):
            self._scales = 1 / np.sqrt(diagonal[loose])
        idle = [
            k for k, j in enumerate(loose.tolist()) if self._is_idle(j, self._scales[k], value_at)
        ]
        self._scales[idle] = natural_scale(point)[loose[idle]]
        scaled = hessian[np.ix_(loose, loose)] * self._scales[:, None] * self._scales
        scaled[idle, idle] = 0
        self._eigenvalues, self._vectors = np.linalg.eigh(scaled)
        self._slopes = (gradient[loose] * self._scales) @ self._vectors
        self._flat = self._eigenvalues < self._flat_below

    def _is_idle(self, j: int, error: float, value_at: Callable[[Array], float]) -> bool:
        """Whether a parameter changes nothing, so that its curvature is only rounding."""
        if error < 100 * abs(self.point[j]):
            return False
        if np.isinf(error):
            return True
        step = np.eye(1, len(self.point), j)[0] * error
        values = np.array([value_at(self._box.clip(self.point + s * step)) for s in (1, -1)])
        rises = np.abs(values[np.isfinite(values)] - self.local.value)
        return len(rises) > 0 and bool(rises.max() < 1e-3 * self.local.unit)

    @property
    def slope(self) -> float:
        return float(np.linalg.norm(self._slopes))

    @property
    def distance(self) -> float:
        """How much further the value should fall."""
        curvatures = np.maximum(np.abs(self._eigenvalues), self._flat_below)
        return float(0.5 * np.sum(self._slopes**2 / curvatures))

    @property
    def is_saddle(self) -> bool:
        return bool((self._eigenvalues < -1e3 * self._flat_below).any())

    @property
    def is_minimum(self) -> bool:
        return self.distance < _DISTANCE and not self.is_saddle

    @property
    def needs_polish(self) -> bool:
        """A flat direction is curved in proportion to the slope, which must go before it shows."""
        if (np.abs(self._eigenvalues) < _SUSPECT).any():
            return 1e-9 < self.slope < 0.1
        return 0.01 * _DISTANCE < self.distance < 0.1 and not self.is_saddle

    def downhill(self, length: float = 1.0, *, off_saddle: bool = False) -> Array:
        """The point after `length` of Newton's step, with every curvature taken as positive."""
        sizes = np.abs(self._eigenvalues)
        steps = -self._slopes / np.where(sizes < self._flat_below, np.inf, sizes)
        if off_saddle:
            steps[sizes < self._flat_below] = -np.sign(self._slopes[sizes < self._flat_below])
            if self.is_saddle:
                steps[0] += np.copysign(1 / np.sqrt(sizes[0]), steps[0])
        moved = np.where(self.on_bound, self._bound_ahead, self.point)
        moved[self._loose] += length * self._scales * (self._vectors @ steps)
        return self._box.clip(moved)

    def flat_directions(self) -> Array:
        """One a row, in the parameters' own units."""
        directions = np.zeros((int(self._flat.sum()), len(self.point)))
        directions[:, self._loose] = self._vectors[:, self._flat].T * self._scales
        return directions

    def steps_off_bounds(self) -> Array:
        """A row for each parameter at a bound: a step inward that raises the value by about 0.5."""
        held = np.flatnonzero(self.on_bound)
        gradient = self.local.gradient[held] / self.local.unit
        diagonal = np.abs(self.local.hessian.diagonal()[held]) / self.local.unit
        lengths = np.sign(gradient) / (np.abs(gradient) + np.sqrt(gradient**2 + diagonal))
        steps = lengths[:, None] * np.eye(len(self.point))[held]
        inward: Array = self._box.clip(self.point + steps) - self.point
        return inward

    def undetermined(self) -> Array:
        """The places of the parameters that a flat direction moves."""
        shares = np.linalg.norm(self._vectors[:, self._flat], axis=1)
        places: Array = self._loose[shares > _INVOLVED]
        return places

    def inverse(self) -> Array:
        """Of the Hessian, leaving out the flat directions and the parameters that cannot move."""
        kept = ~self._flat
        root = self._vectors[:, kept] * self._scales[:, None] / np.sqrt(self._eigenvalues[kept])
        inverse = np.zeros_like(self.local.hessian)
        inverse[np.ix_(self._loose, self._loose)] = root @ root.T / self.local.unit
        return inverse

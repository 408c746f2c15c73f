"""Finds one minimum. MIGRAD does the descent, and the Hessian says whether it has arrived."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from gradwire._base.arrays import Array
from gradwire._fitting.curvature import Box, Curvature, natural_scale
from gradwire._fitting.objective import Local, Objective, Step
from gradwire._likelihood.parts import Spike
from gradwire._model.leaves import Parameter

Status: TypeAlias = Literal["minimum", "singular", "spike", "unconverged", "invalid", "failed"]

_DESCENTS = 5
_POLISHES = 4
_HALVINGS = 20
_AS_LOW = 0.01
_TOLERANCE = 1e-4  # Minuit's, which asks it for an estimated distance of 1e-7.


class Ending(NamedTuple):
    status: Status
    point: Array
    value: float
    note: str = ""
    curvature: Curvature | None = None  # At a minimum.
    spike: Spike | None = None


def box_of(parameters: Sequence[Parameter], held: int | None = None) -> Box:
    ends = [(-math.inf, math.inf) if p.periodic else p.bounds for p in parameters]
    low, high = np.array(ends).reshape(-1, 2).T
    movable = np.arange(len(parameters)) != held
    return Box(np.where(movable, low, -math.inf), np.where(movable, high, math.inf), movable)


def search(objective: Objective, start: Array, box: Box) -> Ending:
    return _Search(objective, box).run(start)


class _Search:
    def __init__(self, objective: Objective, box: Box) -> None:
        self._objective, self._box = objective, box
        self._obstacle: Array | None = None  # The last invalid point of the latest attempt.

    def run(self, point: Array) -> Ending:
        local = self._objective.examine(point)
        # A second derivative alone may be invalid, as that of a**1.5 is at 0.
        here = Step(*local[:2]) if local.fault is None else self._objective.step(point)
        if here.value == math.inf:
            note = f"the fit starts at an invalid point: {self._objective.why_invalid(point)}"
            return Ending("invalid", point, math.inf, note)

        start = point
        for _ in range(_DESCENTS):
            self._obstacle = None
            point, here = self._descend(point, here, local)
            local = self._objective.examine(point)
            if local.fault is not None:
                note = f"the fit ended where the Hessian is invalid: {local.fault}"
                return Ending("invalid", point, here.value, note)
            if local.spike is None:
                curvature = self._polish(self._judge(point, local))
                if curvature.is_minimum and curvature.on_bound.any():
                    curvature = self._turned(curvature)
                point, local = curvature.point, curvature.local
            if local.spike is not None:
                return Ending("spike", point, local.value, spike=local.spike)
            if curvature.is_minimum:
                if len(curvature.undetermined()):
                    return Ending("singular", point, local.value, _runaway(start, point), curvature)
                return Ending("minimum", point, local.value, curvature=curvature)
            lower = self._escape(curvature)
            if lower is None:
                break
            point, here = lower
        note = self._why_stuck(curvature, start)
        return Ending("unconverged", curvature.point, local.value, note)

    def _descend(self, start: Array, first: Step, local: Local) -> tuple[Array, Step]:
        """Runs MIGRAD, and returns the lowest point that it saw."""
        from iminuit import Minuit  # Late, so that all else works without it.

        box, unit = self._box, local.unit
        lowest = start, first
        if not box.movable.any():
            return lowest
        # Minuit's line search wastes its calls on +inf, but interpolates back from a finite wall.
        wall = first.value / unit + max(abs(first.value) / unit, 1e3)
        # It asks for the gradient at a point whose value it has just had.
        recent = {start.tobytes(): first}

        def at(point: Array) -> Step:
            nonlocal lowest
            key = point.tobytes()
            if key not in recent:
                if len(recent) > 32:
                    del recent[next(iter(recent))]
                step = recent[key] = self._step(point.copy())
                if step.value < lowest[1].value:
                    lowest = point.copy(), step
            return recent[key]

        def value(point: Array) -> float:
            found = at(point).value
            return found / unit if found < math.inf else wall

        def gradient(point: Array) -> Array:
            step = at(point)
            return step.gradient / unit if step.value < math.inf else np.zeros(len(point))

        # Only the scale of its first steps. Given none, it would ask for many points one by one.
        scale = natural_scale(start)
        seed = np.fmax(np.abs(local.hessian.diagonal()), np.abs(first.gradient) / scale) / unit
        seed = np.maximum(seed, 1e-6 / scale**2)
        names = [f"x{k}" for k in range(len(start))]
        minuit = Minuit(value, start, grad=gradient, g2=lambda _: seed, name=names)
        minuit.errordef, minuit.strategy, minuit.tol = Minuit.LIKELIHOOD, 0, _TOLERANCE
        for k in np.flatnonzero(np.isfinite(box.low) | np.isfinite(box.high)).tolist():
            minuit.limits[k] = box.low[k], box.high[k]
        for k in np.flatnonzero(~box.movable).tolist():
            minuit.fixed[k] = True
        minuit.migrad(iterate=1)
        return lowest

    def _step(self, point: Array) -> Step:
        if not math.isfinite(point.sum()):
            return Step(math.inf, point)
        step = self._objective.step(point)
        if step.value == math.inf:
            self._obstacle = point
        return step

    def _judge(self, point: Array, local: Local) -> Curvature:
        exact = self._objective.problem.has_exact_hessian
        return Curvature(point, local, self._box, exact, lambda p: self._objective.step(p).value)

    def _polish(self, curvature: Curvature) -> Curvature:
        """Newton's steps, which go on where values differ only by rounding and MIGRAD cannot."""
        for _ in range(_POLISHES):
            if not curvature.needs_polish:
                break
            point, value = curvature.downhill(), curvature.local.value
            local = self._objective.examine(point)
            if not local.value <= value + 1e-9 * local.unit + 1e-11 * abs(value):
                break
            polished = self._judge(point, local)
            if polished.slope >= curvature.slope:
                break
            curvature = polished
        return curvature

    def _turned(self, curvature: Curvature) -> Curvature:
        """A point as low that is no minimum, if turning idle phases by half a turn gives one.

        A magnitude at its bound of 0 leaves its phase idle, and only seems to be pressed there: at
        the opposite phase its slope has the other sign.
        """
        point, local, box = curvature.point, curvature.local, self._box
        held = curvature.on_bound
        pressed = np.ones(int(held.sum()), bool)
        for k in curvature.undetermined().tolist():
            low, high = self._objective.problem.likelihood._space.free[k].bounds
            half = (high - low) / 2 if math.isfinite(high - low) else math.pi
            trial = point.copy()
            trial[k] += half if trial[k] + half <= box.high[k] else -half
            step = self._objective.step(trial)
            if abs(step.value - local.value) < _AS_LOW * local.unit:
                still = step.gradient[held] * local.gradient[held] > 0
                if still.sum() < pressed.sum():
                    point, pressed = trial, still
        if pressed.all():
            return curvature
        there = self._objective.examine(point)
        if there.fault is not None or there.spike is not None:
            return curvature
        turned = self._judge(point, there)
        return curvature if turned.is_minimum else turned

    def _escape(self, curvature: Curvature) -> tuple[Array, Step] | None:
        """A lower point. MIGRAD finds none from a saddle, or from exactly on a bound."""
        for halvings in range(_HALVINGS):
            point = curvature.downhill(0.5**halvings, off_saddle=True)
            step = self._step(point)
            if step.value < curvature.local.value:
                return point, step
        return None

    def _why_stuck(self, curvature: Curvature, start: Array) -> str:
        if self._obstacle is not None:
            fault = self._objective.why_invalid(self._obstacle)
            return f"the fit ended against invalid points, where {fault}"
        if note := _runaway(start, curvature.point):
            return note
        if curvature.is_saddle:
            return "the fit ended where the Hessian is not positive definite"
        return f"the estimated distance to the minimum is still {curvature.distance:.3g}"


def _runaway(start: Array, end: Array) -> str:
    if not (np.abs(end) > 1e3 * natural_scale(start)).any():
        return ""
    return "parameters ran off toward infinity, as couplings do if the reference wave is near 0"

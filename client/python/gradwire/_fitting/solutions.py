"""Sorts the fits of one likelihood into its distinct minima."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from gradwire._base.arrays import Array
from gradwire._fitting.result import FitResult
from gradwire._fitting.tables import Table

# Two fits are of one minimum if their objectives are this close, and each value within this many
# errors. A fit ends within a tenth of either.
AS_LOW, _AS_NEAR = 0.01, 0.3
# A minimum that is less than this above the lowest is within three standard deviations of it.
_RIVAL = 4.5
_MOST_SHOWN = 6
_MOST_COMPARED = 12  # Parameters, in the table of rival solutions.
_SAME_ANGLE = 0.01  # In radians, for a parameter that is not known to be periodic.
_ROUNDING = 1e-6  # Of a flat direction.


class Solution:
    """The fits that ended at one minimum. The first is the lowest."""

    def __init__(self, first: FitResult, periods: Mapping[str, float]) -> None:
        self.fits = [first]
        self._values = _values_of(first)
        self._periods = np.array([periods.get(name, 0) for name in first.values], np.float64)
        self._reach = _reach_of(first)

    def offsets(self, fit: FitResult) -> Array:
        """Of its values from those of this minimum, less any whole turns of a phase."""
        offsets = _values_of(fit) - self._values
        periods = np.where(self._periods > 0, self._periods, math.tau)
        turned = offsets - periods * np.round(offsets / periods)
        return np.where((self._periods > 0) | (np.abs(turned) < _SAME_ANGLE), turned, offsets)

    def holds(self, fit: FitResult) -> bool:
        offsets, reach = self.offsets(fit), self._reach
        if fit.undetermined and self.fits[0].undetermined:
            flat = np.vstack([_flat_directions(self.fits[0]), _turns_of(fit)])
            reach = np.maximum(reach, _reach_of(fit))
            units = np.where(reach > 0, reach, np.abs(flat).max(axis=0))
            units[units == 0] = 1
            scaled = flat / units
            scaled /= np.maximum(np.linalg.norm(scaled, axis=1, keepdims=True), _ROUNDING)
            along = np.linalg.lstsq(scaled.T, offsets / units, rcond=_ROUNDING)[0]
            rest = offsets - along @ scaled * units
            offsets = np.sign(rest) * np.maximum(np.abs(rest) - _ROUNDING * np.abs(offsets), 0)
        return bool((np.abs(offsets) <= _AS_NEAR * reach).all())


def group(results: Iterable[FitResult], periods: Mapping[str, float]) -> list[Solution]:
    """Those that converged, lowest first."""
    solutions: list[Solution] = []
    first_open = 0  # Those before it are too low for any fit that is yet to come.
    for fit in sorted((r for r in results if r.converged), key=lambda r: r.objective):
        while first_open < len(solutions) and rise(solutions[first_open].fits[0], fit) > AS_LOW:
            first_open += 1
        home = next((s for s in solutions[first_open:] if s.holds(fit)), None)
        if home is None:
            solutions.append(Solution(fit, periods))
        else:
            home.fits.append(fit)
    return solutions


def rise(minimum: FitResult, other: FitResult) -> float:
    """How far `other` is above it, in the units that the likelihood would have with no weights."""
    return (other.objective - minimum.objective) / minimum._unit


def describe(solutions: Sequence[Solution]) -> Iterator[str | Table]:
    """What a set of fits shows of its minima."""
    best = solutions[0].fits[0]
    rivals = [s for s in solutions if rise(best, s.fits[0]) < _RIVAL]
    if len(rivals) == 1:
        gaps = [
            f", and the next is {s.fits[0].objective - best.objective:.3g} higher"
            for s in solutions[1:2]
        ]
        yield f"{len(solutions[0].fits)} reached the lowest minimum{''.join(gaps)}"
        return
    shown = [solution.fits for solution in rivals[:_MOST_SHOWN]]
    names = _most_different(solutions[0], [fits[0] for fits in shown])
    rows = [
        ["above the lowest", *(f"{fits[0].objective - best.objective:.3f}" for fits in shown)],
        ["starts", *(str(len(fits)) for fits in shown)],
        *([name, *(f"{fits[0].values[name]:.5g}" for fits in shown)] for name in names),
    ]
    yield (
        f"AMBIGUOUS: {len(rivals)} distinct solutions fit about as well, and the errors describe "
        "only the lowest; see .solutions"
    )
    yield Table(["solution", *map(str, range(len(shown)))], rows)
    if len(names) < len(best.values):
        yield f"those are the {len(names)} of {len(best.values)} parameters that differ most"
    yield "the lowest:"


def _most_different(lowest: Solution, rivals: Sequence[FitResult]) -> list[str]:
    """The parameters that are the most errors from their values at the lowest, in their order."""
    offsets = np.abs([lowest.offsets(fit) for fit in rivals]).max(axis=0)
    reach = _reach_of(lowest.fits[0])
    distances = np.divide(offsets, reach, out=np.zeros_like(offsets), where=reach > 0)
    chosen = np.argsort(-distances, kind="stable")[:_MOST_COMPARED]
    return [lowest.fits[0].parameter_names[k] for k in sorted(chosen)]


def _values_of(fit: FitResult) -> Array:
    return np.array(list(fit.values.values()))


def _reach_of(fit: FitResult) -> Array:
    """About one error of each parameter, leaving out the flat directions."""
    if (spread := fit._spread) is None:
        return np.zeros(len(fit.values))
    reach: Array = np.sqrt(spread.hessian_variances) + np.abs(spread.held).sum(axis=0)
    return reach


def _flat_directions(fit: FitResult) -> Array:
    return np.zeros((0, len(fit.values))) if fit._spread is None else fit._spread.flat


def _turns_of(fit: FitResult) -> Array:
    """Its flat directions, less any overall scale.

    A symmetry may curve, so the way between two fits lies among the flat directions of both. But
    a scale is straight, and the scales of any two points would span the way between them.
    """
    flat = _flat_directions(fit)
    outward = np.where([name in fit.undetermined for name in fit.values], _values_of(fit), 0)
    rest = outward - np.linalg.lstsq(flat.T, outward, rcond=None)[0] @ flat
    if not np.linalg.norm(rest) < 1e3 * _ROUNDING * np.linalg.norm(outward):
        return flat
    outward /= np.linalg.norm(outward)
    turns: Array = np.linalg.svd(flat - np.outer(flat @ outward, outward))[2][: len(flat) - 1]
    return turns

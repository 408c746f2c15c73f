"""Sorts the fits of one likelihood into its distinct minima."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from gradwire._base.arrays import Array
from gradwire._fitting.result import FitResult
from gradwire._fitting.tables import table

# Two fits are of one minimum if their objectives are this close, and each value within this many
# errors. A fit ends within a tenth of either.
AS_LOW, _AS_NEAR = 0.01, 0.3
# A minimum that is less than this above the lowest is within three standard deviations of it.
_RIVAL = 4.5
_MOST_SHOWN = 6


class Solution:
    """The fits that ended at one minimum. The first is the lowest."""

    def __init__(self, first: FitResult, periods: Mapping[str, float]) -> None:
        self.fits = [first]
        self._values = _values_of(first)
        self._periods = np.array([periods.get(name, 0) for name in first.values], np.float64)
        self._reach = np.zeros(len(first.values))
        if (spread := first._spread) is not None:
            self._reach = np.sqrt(spread.hessian_variances) + np.abs(spread.held).sum(axis=0)
        self._reach[[name in first.undetermined for name in first.values]] = math.inf

    def holds(self, fit: FitResult) -> bool:
        offsets = _values_of(fit) - self._values
        turning = self._periods > 0
        offsets[turning] -= self._periods[turning] * np.round(
            offsets[turning] / self._periods[turning]
        )
        return bool((np.abs(offsets) <= _AS_NEAR * self._reach).all())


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


def describe(solutions: Sequence[Solution]) -> Iterator[str]:
    """Lines for the printed set."""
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
    rows = [
        ["above the lowest", *(f"{fits[0].objective - best.objective:.3f}" for fits in shown)],
        ["starts", *(str(len(fits)) for fits in shown)],
        *([name, *(f"{fits[0].values[name]:.5g}" for fits in shown)] for name in best.values),
    ]
    heading = (
        f"AMBIGUOUS: {len(rivals)} distinct solutions fit about as well, and the errors describe "
        "only the lowest; see .solutions"
    )
    yield table([heading], ["solution", *map(str, range(len(shown)))], rows, ["the lowest:"])


def _values_of(fit: FitResult) -> Array:
    return np.array(list(fit.values.values()))

"""Significances and CLs limits, from the asymptotic formulae or from toys.

The C++ client takes the same steps, and so gets the same toys.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import TypeAlias

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import InvalidArgumentError
from gradwire._fitting.hypothesis_tests import Tester
from gradwire._fitting.result import FitResult, Method
from gradwire._fitting.toys import MOST_TOYS
from gradwire._fitting.upper_limits import SIGMAS, UpperLimit
from gradwire._handles.generating import checked_count, checked_seed

# With so much background, a counting experiment's asymptotic limit is within about 5%.
_ENOUGH_EVENTS = 25
_TOYS, _MOST_DEFAULT_TOYS = 5000, 200_000  # At each value of a limit.
_TOYS_OF_A_SIGNIFICANCE = (10_000, 100_000, 1_000_000)
# The toys in a tail: that are aimed for, that a result needs, and that an expected limit needs.
_AIMED_TAIL, _LEAST_TAIL, _LEAST_EXPECTED_TAIL = 100, 20, 5
_MOST_FAILED = 0.02
_TIE = 1e-4  # Statistics that differ by less are equal, as those of equal counts are.
_GRID, _MOST_ROUNDS, _MOST_TOY_ROUNDS = 14, 24, 4
_NARROW = 0.025  # Of a limit: a bracket across which a straight line will do.

# CLs at some values: a row for the data, and one for each of SIGMAS.
_Curves: TypeAlias = Callable[[list[float]], Array]


def significance(
    result: FitResult,
    name: str,
    null: float,
    method: Method,
    toys: int | None,
    seed: int | None,
    progress: bool | None,
) -> float:
    _check_options(method, toys)
    seed, tester = checked_seed(seed), Tester(result, name, null, "a significance")
    if tester.best.values[name] >= tester.highest:
        raise InvalidArgumentError(
            f"{name!r} is at its upper bound, which would understate the significance; raise that"
        )
    (observed,) = tester.observed([tester.null])
    if observed < _TIE or not _needs_toys(tester, method, toys):
        return math.sqrt(tester.scale * observed)
    if observed == math.inf:
        return math.inf
    found = np.empty(0)
    for count in _TOYS_OF_A_SIGNIFICANCE if toys is None else (toys,):
        plan = tester.null, [tester.null]
        (more,) = tester.toys([plan], range(len(found), count), seed, progress)
        found = np.append(found, more)
        share = _share_above(found, observed)
        hopeless = _tail(math.sqrt(observed) - 1) * _TOYS_OF_A_SIGNIFICANCE[-1] < _LEAST_TAIL
        if share * count >= _AIMED_TAIL or hopeless:
            break
    if share * len(found) < _LEAST_TAIL:
        raise InvalidArgumentError(
            f"only {round(share * len(found))} of {len(found):,} toys with no signal look as much "
            f"like one as the data, so the significance is over about "
            f"{-NormalDist().inv_cdf(min(_LEAST_TAIL / len(found), 0.5)):.1f}; give more toys=, or "
            'method="asymptotic" for the formula, which needs more events of background to be right'
        )
    return max(0.0, -NormalDist().inv_cdf(min(share, 0.5)))


def upper_limit(
    result: FitResult,
    name: str,
    level: float,
    null: float,
    method: Method,
    toys: int | None,
    seed: int | None,
    progress: bool | None,
) -> UpperLimit:
    _check_options(method, toys)
    if not 0.5 <= level < 1:
        raise InvalidArgumentError(f"level must be at least 0.5 and below 1, but is {level!r}")
    seed, tester = checked_seed(seed), Tester(result, name, null, "a limit")
    scan = _Scan(tester, 1 - level, lambda values: _asymptotic_curves(tester, values))
    reach = tester.best.values[name] - tester.null + 5 * tester.step
    scan.cover([reach * (k + 1) / _GRID for k in range(_GRID)], _MOST_ROUNDS)
    scan.narrow()
    if not _needs_toys(tester, method, toys):
        observed, *expected = scan.limits()
        return UpperLimit(name, level, observed, tuple(expected), "asymptotic", *scan.arrays())

    rough = [min(limit, scan.values[-1]) - tester.null for limit in scan.limits()]
    low, high = 0.6 * min(rough), 1.4 * max(rough)
    distances = [low * (high / low) ** (k / (_GRID - 1)) for k in range(_GRID)]
    count = toys or _TOYS
    while True:
        curves = _ToyCurves(tester, count, seed, progress)
        scan = _Scan(tester, 1 - level, curves)
        scan.cover(distances, _MOST_TOY_ROUNDS)
        observed, *expected = scan.limits()
        nearest = next((value for value in scan.values if value > observed), scan.values[-1])
        tail = (1 - level) * curves.background_shares[nearest] * count
        if tail >= _LEAST_TAIL:
            break
        wanted = math.ceil(2 * _LEAST_TAIL * count / max(tail, 1 - level))
        if toys is not None or wanted > _MOST_DEFAULT_TOYS:
            raise InvalidArgumentError(
                f"{count:,} toys are too few for this limit, since so few of them have as little "
                f"signal as the data; it needs about toys={wanted}"
            )
        count = wanted
    for k, sigmas in enumerate(SIGMAS):
        if (1 - level) * _tail(-sigmas) * count < _LEAST_EXPECTED_TAIL:
            expected[k] = math.nan
    error = scan.distance_for_one_e_fold() / math.sqrt(tail)
    return UpperLimit(
        name,
        level,
        observed,
        tuple(expected),
        "toys",
        *scan.arrays(),
        error,
        count,
        curves.failed,
        seed,
    )


def _check_options(method: Method, toys: int | None) -> None:
    if not isinstance(method, str | None) or method not in (None, "asymptotic", "toys"):
        raise InvalidArgumentError(
            f"method must be 'asymptotic', 'toys' or None but is {method!r:.80}"
        )
    if toys is not None:
        checked_count("toys", toys, 1, MOST_TOYS)
        if method == "asymptotic":
            raise InvalidArgumentError("the asymptotic formulae take no toys")


def _needs_toys(tester: Tester, method: Method, toys: int | None) -> bool:
    if method is not None or toys is not None:
        return method != "asymptotic"
    return tester.asimov([])[1] < _ENOUGH_EVENTS


def _tail(z: float) -> float:
    """The chance that a standard normal variable is above z."""
    return math.erfc(z / math.sqrt(2)) / 2


def _asymptotic_cls(q: float, q_asimov: float) -> float:
    root = math.sqrt(q_asimov)
    if math.inf in (q, root) or root == 0:
        return float(root == 0)
    with_signal = math.sqrt(q) if q <= q_asimov else (q + q_asimov) / (2 * root)
    without = with_signal - root
    if without > 20:  # Both tails would underflow.
        return without / with_signal * math.exp(-q / 2)
    return _tail(with_signal) / _tail(without)


def _asymptotic_curves(tester: Tester, values: list[float]) -> Array:
    observed, asimov = (
        tester.scale * q for q in (tester.observed(values), tester.asimov(values)[0])
    )
    expected = [[_tail(math.sqrt(q) - n) / _tail(-n) for q in asimov] for n in SIGMAS]
    return np.array([list(map(_asymptotic_cls, observed.tolist(), asimov.tolist())), *expected])


def _share_above(statistics: Array, least: float) -> float:
    """Among the toys whose fits converged."""
    known = statistics[~np.isnan(statistics)]
    if len(known) < (1 - _MOST_FAILED) * len(statistics):
        raise InvalidArgumentError(
            f"the fits of {len(statistics) - len(known):,} of {len(statistics):,} toys did not "
            "converge; bound or fix the parameters that so few events cannot determine"
        )
    return np.count_nonzero(known >= least - _TIE) / len(known)


class _ToyCurves:
    def __init__(self, tester: Tester, count: int, seed: int, progress: bool | None) -> None:
        self._tester, self._count, self._seed, self._progress = tester, count, seed, progress
        self.background_shares: dict[float, float] = {}  # CLb of the data, by value.
        self.failed = 0

    def __call__(self, values: list[float]) -> Array:
        tester = self._tester
        plans = [(tester.null, values), *((value, [value]) for value in values)]
        without, *with_signal = tester.toys(plans, range(self._count), self._seed, self._progress)
        self.failed += sum(int(np.isnan(each).sum()) for each in (without, *with_signal))
        curves = np.empty((1 + len(SIGMAS), len(values)))
        for k, observed in enumerate(tester.observed(values)):
            self.background_shares[values[k]] = _share_above(without[:, k], observed)
            ordered = np.sort(without[~np.isnan(without[:, k]), k])
            typical = [ordered[int(_tail(n) * len(ordered))] for n in SIGMAS]
            for row, q in enumerate([observed, *typical]):
                # An empty tail is taken to hold a third of a toy.
                signal = max(_share_above(with_signal[k][:, 0], q), 0.3 / self._count)
                background = _share_above(without[:, k], q)
                # If no toy reaches q, the scan ends here, and the limit asks for more toys.
                curves[row, k] = min(signal / background, 1) if background else 0
        return curves


class _Scan:
    """CLs at ever more values, until each of its curves is seen to fall below `size`."""

    def __init__(self, tester: Tester, size: float, curves: _Curves) -> None:
        self._null, self._highest, self._size, self._curves = (
            tester.null,
            tester.highest,
            size,
            curves,
        )
        self._found = {tester.null: [1.0] * (1 + len(SIGMAS))}

    @property
    def values(self) -> list[float]:
        return sorted(self._found)

    def arrays(self) -> tuple[Array, Array, Array]:
        curves = np.array([self._found[value] for value in self.values]).T
        return np.array(self.values), curves[0], curves[1:]

    def cover(self, distances: Sequence[float], rounds: int) -> None:
        """Begins at these distances from the null value, and goes further while it must."""
        for _ in range(rounds):
            if not self._add([self._null + distance for distance in distances]):
                return
            # The highest expected limit covers the others.
            if self._bracket(0) and self._bracket(len(SIGMAS)):
                return
            distances = [factor * (self.values[-1] - self._null) for factor in (1.4, 2, 3)]

    def narrow(self) -> None:
        for _ in range(_MOST_ROUNDS):
            wanted = []
            for row, limit in enumerate(self.limits()):
                low, high = self._bracket(row) or (limit, limit)
                if high - low > (width := _NARROW * (limit - self._null)):
                    wanted += [(low + high) / 2, limit - 0.4 * width, limit + 0.4 * width]
            if not self._add(wanted):
                return

    def limits(self) -> list[float]:
        found = []
        for row in range(1 + len(SIGMAS)):
            if (bracket := self._bracket(row)) is None:
                found.append(math.inf)
                continue
            above, below = (self._log_ratio(value, row) for value in bracket)
            found.append(bracket[0] + (bracket[1] - bracket[0]) * above / (above - below))
        return found

    def distance_for_one_e_fold(self) -> float:
        """Of the observed CLs, near its limit. It is 0 if there is none."""
        if (bracket := self._bracket(0)) is None:
            return 0.0
        return (bracket[1] - bracket[0]) / (
            self._log_ratio(bracket[0], 0) - self._log_ratio(bracket[1], 0)
        )

    def _log_ratio(self, value: float, row: int) -> float:
        return math.log(max(self._found[value][row], 1e-300) / self._size)

    def _bracket(self, row: int) -> tuple[float, float] | None:
        """The first value that is excluded, and the one before it."""
        for low, high in itertools.pairwise(self.values):
            if self._found[high][row] < self._size:
                return low, high
        return None

    def _add(self, values: Sequence[float]) -> bool:
        new = sorted({min(value, self._highest) for value in values}.difference(self._found))
        if new:
            self._found.update(zip(new, self._curves(new).T.tolist(), strict=True))
        return bool(new)

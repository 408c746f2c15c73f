"""Observables: real columns with ranges, over which a model is normalised."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradwire._base.errors import InvalidArgumentError, check_name
from gradwire._model.expression import Expression, Operand
from gradwire._model.graph import walk
from gradwire._model.leaves import Input, check_same, interval


@dataclass(frozen=True)
class Observable(Input):
    ranges: tuple[tuple[float, float], ...]  # Rising and apart. Each includes both its ends.

    @property
    def low(self) -> float:
        return self.ranges[0][0]

    @property
    def high(self) -> float:
        return self.ranges[-1][1]

    @property
    def expression(self) -> Expression:
        return Expression("input", (), "real", attribute=self)

    def within(self, low: float, high: float) -> list[tuple[float, float]]:
        """The parts of its ranges that lie between two numbers."""
        cut = [(max(low, first), min(high, last)) for first, last in self.ranges]
        return [(first, last) for first, last in cut if first < last]

    def ranges_text(self) -> str:
        return " or ".join(f"{low:.12g} to {high:.12g}" for low, high in self.ranges)


def observable(name: str, low: float | Sequence[Any], high: float | None = None) -> Expression:
    """A real column with a range.

    A likelihood with no simulation normalises its model over that range, and any likelihood refuses
    an event outside it.

    Args:
        name: The column's name in the data.
        low: The lower end of the range, or a list of ranges, as for sidebands.
        high: The upper end. Leave it out after a list.

    Examples:
        >>> m = gw.observable("m", 5.0, 5.6)
        >>> sidebands = gw.observable("m", [(5.0, 5.2), (5.4, 5.6)])
    """
    place = f"observable {check_name('column', name)!r}"
    given: Any = low if high is None else [(low, high)]
    if not isinstance(given, Sequence | np.ndarray) or not len(given):
        raise InvalidArgumentError(f"{place} needs both ends of its range, or a list of ranges")
    if np.isscalar(given[0]):
        given = [given]
    ranges = sorted(interval(f"{place}: a range", ends) for ends in given)
    if not math.isfinite(ranges[-1][1] - ranges[0][0]):
        raise InvalidArgumentError(f"{place}: a range must be finite")
    for first, second in itertools.pairwise(ranges):
        if second[0] < first[1]:
            raise InvalidArgumentError(f"{place}: the ranges {first} and {second} overlap")
    return Observable(str(name), "real", (), tuple(ranges)).expression


def observables_of(*roots: Expression) -> dict[str, Observable]:
    """By name, in order of first appearance. Those that only a gw.integral reads are left out."""
    found: dict[str, Observable] = {}
    for node in walk(*roots, stop_at={"integral"}):
        if isinstance(leaf := node._attribute, Observable):
            check_same(found.setdefault(leaf.name, leaf), leaf)
    return found


def as_observable(caller: str, x: object) -> Observable:
    if isinstance(x, Expression) and isinstance(x._attribute, Observable):
        return x._attribute
    raise InvalidArgumentError(
        f"{caller} needs a range, so it takes a gw.observable itself, but got {x!r:.80}"
    )


def is_within(x: Expression, ranges: Sequence[tuple[Operand, Operand]]) -> Expression:
    return functools.reduce(operator.or_, ((x >= low) & (x <= high) for low, high in ranges))

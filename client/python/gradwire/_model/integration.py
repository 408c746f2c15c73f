"""Integrates a model over its observables.

It takes sums term by term and products factor by factor, until it meets a "density" node, whose
integral is known, or something that needs a quadrature. A density's operands are its value and,
if there is a formula, its integral between the columns LOW_OF and HIGH_OF its observable.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gradwire._base.errors import InvalidArgumentError
from gradwire._model import functions as f
from gradwire._model.breakpoints import step_places
from gradwire._model.expression import REAL, Expression, Operand, as_expression, floating
from gradwire._model.graph import walk
from gradwire._model.leaves import HIGH_OF, LOW_OF
from gradwire._model.observables import Observable, observables_of
from gradwire._model.quadrature import Limits, columns_read, quadrature, substituted, unmarked
from gradwire._model.tags import tags_of

# Sums that share their terms have more parts than nodes. Past so many, a quadrature takes the rest.
_MOST_PARTS = 20_000
_DEEPEST = 40
_MOST_STEPS = 100  # Of a table that a shape is integrated between.
_MOST_DISTRIBUTED = 16  # Terms of a sum that is multiplied out.


def normalised(expression: Operand) -> Expression:
    """Divides `expression` by its integral over the ranges of its observables.

    It can then be given a yield, beside the shapes of `gw.pdf`. Its plain columns are conditional:
    it integrates to 1 for each value of those.

    Examples:
        >>> background = nb * gw.normalised(1 + gw.parameter("a", 0.1) * m**2)
    """
    value = floating("normalised", expression, REAL)
    if not (observables := observables_of(value)):
        raise InvalidArgumentError("normalised: the expression has no gw.observable to range over")
    ratio = value / total(value)
    # A projection may drop a tagged part, after which the rest no longer integrates to 1.
    return ratio if tags_of(value) else density(ratio, tuple(observables))


def density(
    value: Expression, names: Sequence[str], integral: Expression | None = None
) -> Expression:
    """Marks `value` as integrating to 1 over the observables of these names."""
    operands = (value,) if integral is None else (value, integral)
    return Expression("density", operands, "real", attribute=tuple(names))


def total(model: Expression) -> Expression:
    """Its integral over all its observables."""
    return integrate(model, dict.fromkeys(observables_of(model).values()))


def integrate(model: Expression, limits: Mapping[Observable, Limits]) -> Expression:
    """The result has no tags. An observable that is not among the limits is conditional."""
    return unmarked(_Integration(limits).over(model, frozenset(x.name for x in limits), 0))


def is_one(value: Expression) -> bool:
    return value._operation == "real_constant" and bool(value._attribute == 1)


class _Factor(NamedTuple):
    node: Expression
    divides: bool = False


def _product(factors: Sequence[_Factor]) -> Expression:
    above = [node for node, divides in factors if not divides and not is_one(node)]
    result = f.mul(*above) if len(above) > 1 else above[0] if above else as_expression(1.0)
    for node, divides in factors:
        result = result / node if divides else result
    return result


class _Integration:
    def __init__(self, limits: Mapping[Observable, Limits]) -> None:
        self._limits = limits
        self._by_name = {x.name: x for x in limits}
        self._read: dict[int, frozenset[str]] = {}
        self._kept: list[Expression] = []  # An id is unique only while its object lives.
        self._parts_left = _MOST_PARTS

    def over(self, node: Expression, names: frozenset[str], depth: int) -> Expression:
        factors = self._factors(node, names)
        while (known := self._next_density(factors, names)) is not None:
            place, integral = known
            names = names.difference(factors[place].node._attribute)
            factors[place : place + 1] = self._factors(integral, names)
        done = [factor for factor in factors if not self._reads(factor.node) & names]
        for group, own in self._groups(factors, names):
            done.append(_Factor(self._of_group(group, own, depth + 1)))
            names -= own
        return _product(done + [_Factor(self._length(x)) for x in self._limits if x.name in names])

    def _reads(self, node: Expression) -> frozenset[str]:
        if id(node) not in self._read:
            self._kept.append(node)
            columns_read(node, self._read)
        return self._read[id(node)]

    def _spend(self) -> bool:
        self._parts_left -= 1
        return self._parts_left > 0

    def _length(self, x: Observable) -> Expression:
        if (limits := self._limits[x]) is None:
            return as_expression(math.fsum(high - low for low, high in x.ranges))
        return f.sub(limits[1], limits[0])

    def _factors(self, root: Expression, names: frozenset[str]) -> list[_Factor]:
        found, waiting = [], [_Factor(root)]
        while waiting:
            node, divides = factor = waiting.pop()
            operation = node._operation if self._reads(node) & names and self._spend() else ""
            if operation in ("mul", "tagged"):
                waiting += [_Factor(each, divides) for each in reversed(node._operands)]
            elif operation == "div":
                waiting += [
                    _Factor(node._operands[1], not divides),
                    _Factor(node._operands[0], divides),
                ]
            elif operation == "neg":
                waiting += [_Factor(node._operands[0], divides), _Factor(as_expression(-1.0))]
            else:
                found.append(factor)
        return found

    def _next_density(
        self, factors: Sequence[_Factor], names: frozenset[str]
    ) -> tuple[int, Expression] | None:
        """The place and the integral of a density whose observables no other factor reads."""
        for place, (node, divides) in enumerate(factors):
            if node._operation != "density" or divides or not names.issuperset(node._attribute):
                continue
            others = (*factors[:place], *factors[place + 1 :])
            if any(self._reads(other.node).intersection(node._attribute) for other in others):
                continue
            first, *more = limits = [self._limits[self._by_name[name]] for name in node._attribute]
            if all(each is None for each in limits):
                return place, as_expression(1.0)
            if first is not None and not more and len(node._operands) > 1:
                ends = zip((LOW_OF, HIGH_OF), first, strict=True)
                values = {prefix + node._attribute[0]: as_expression(end) for prefix, end in ends}
                return place, substituted(node._operands[1], values)
        return None

    def _groups(
        self, factors: Sequence[_Factor], names: frozenset[str]
    ) -> list[tuple[list[_Factor], frozenset[str]]]:
        """The factors that read the observables, in sets that have none in common."""
        groups: list[tuple[list[_Factor], frozenset[str]]] = []
        for factor in factors:
            if own := self._reads(factor.node) & names:
                joined = [group for group in groups if group[1] & own]
                groups = [group for group in groups if not group[1] & own]
                members = [member for group in joined for member in group[0]]
                groups.append(([*members, factor], own.union(*(group[1] for group in joined))))
        return groups

    def _of_group(self, group: list[_Factor], names: frozenset[str], depth: int) -> Expression:
        for place, (node, divides) in enumerate(group if depth < _DEEPEST else []):
            others = [*group[:place], *group[place + 1 :]]
            if divides:
                continue
            if node._operation == "density" and not others:
                return self.over(node._operands[0], names, depth)
            terms = self._terms(node, names)
            # Multiplying out repays only if it may free a quadrature of conditional columns.
            separates = len(terms) <= _MOST_DISTRIBUTED and self._reads(node) - names
            if len(terms) > 1 and (not others or separates):
                products = (_product([*others, _Factor(term)]) for term in terms)
                return f.add(*(self.over(product, names, depth) for product in products))
        own = {x: limits for x, limits in self._limits.items() if x.name in names}
        exact = _by_steps(group, *next(iter(own.items()))) if len(own) == 1 else None
        if exact is not None:
            return exact
        return quadrature(_product(group), own)

    def _terms(self, root: Expression, names: frozenset[str]) -> list[Expression]:
        """Those of a sum. All that would need the same kind of quadrature stay together."""
        apart: list[Expression] = []
        together: list[Expression] = []
        waiting = [(root, False)]
        while waiting:
            node, negated = waiting.pop()
            if (
                node._operation in ("add", "sub", "tagged")
                and self._reads(node) & names
                and self._spend()
            ):
                last = len(node._operands) - 1
                for k, each in reversed(list(enumerate(node._operands))):
                    waiting.append((each, negated != (node._operation == "sub" and k == last)))
                continue
            read = self._reads(node)
            is_plain = len(names) < 3 and read & names and read <= names and not _has_density(node)
            (together if is_plain else apart).append(-node if negated else node)
        return apart + ([f.add(*together)] if together else [])


def _by_steps(group: Sequence[_Factor], x: Observable, limits: Limits) -> Expression | None:
    """The exact integral of a shape times steps at fixed places, as of a binned acceptance."""
    shapes = [each for each in group if each.node._operation == "density" and not each.divides]
    if len(shapes) != 1 or len(group) == 1 or limits is not None:
        return None
    shape, steps = shapes[0].node, _product([each for each in group if each is not shapes[0]])
    if shape._attribute != (x.name,) or len(shape._operands) < 2:
        return None
    if (places := step_places(steps, x.name)) is None or len(places) > _MOST_STEPS:
        return None
    terms = []
    for first, last in x.ranges:
        for low, high in itertools.pairwise(
            [first, *(p for p in places if first < p < last), last]
        ):
            ends = {LOW_OF + x.name: as_expression(low), HIGH_OF + x.name: as_expression(high)}
            height = substituted(steps, {x.name: as_expression((low + high) / 2)})
            terms.append(height * substituted(shape._operands[1], ends))
    return f.add(*terms)


def _has_density(root: Expression) -> bool:
    return any(node._operation == "density" for node in walk(root, stop_at={"integral"}))

"""Integrals over observables that have no formula, and the rules that take them.

A "quadrature" node holds its integrand already mapped to the nodes of a rule, as model.proto says.
The range is cut at the integrand's breakpoints, which move with the parameters. A fine rule is a
tanh-sinh one, whose nodes crowd toward both ends of a piece, so it resolves a peak of any width.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import InvalidArgumentError
from gradwire._model import functions as f
from gradwire._model.breakpoints import Place, breakpoints
from gradwire._model.expression import Expression, Operand, as_expression, constant
from gradwire._model.graph import rewrite, walk
from gradwire._model.leaves import OFFSET_OF, PIECE_OF, column
from gradwire._model.observables import Observable, is_within

MOST_AXES = 3
_MOST_MOVING = 64  # Breakpoints of one axis. Sorting them takes the square of this.
_ROUNDING = 1e-15  # Of a range's largest number. No node is nearer than that to a breakpoint.
_MOST_GAUSS_NODES = 32
_REACH = 3.2  # Of a tanh-sinh rule, whose outermost node is then 2e-17 from the end.

# The ends of an integral, within one of the observable's ranges. None stands for all its ranges.
Limits: TypeAlias = tuple[Operand, Operand] | None


class Axis(NamedTuple):
    name: str  # Of the observable.
    pieces: int


def columns_read(
    root: Expression, known: dict[int, frozenset[str]] | None = None
) -> frozenset[str]:
    """Those that its value depends on. `known` is filled in with the same for each node below."""
    known = {} if known is None else known
    for node in walk(root, stop_at={"integral"}):
        operation = node._operation
        if operation in ("input", "integral"):
            known[id(node)] = frozenset([node._attribute.name] if operation == "input" else [])
            continue
        operands = node._operands[:1] if operation == "density" else node._operands
        read = frozenset().union(*(known[id(operand)] for operand in operands))
        if operation == "quadrature":
            read -= {p + axis.name for axis in node._attribute for p in (PIECE_OF, OFFSET_OF)}
        known[id(node)] = read
    return known[id(root)]


def substituted(root: Expression, values: Mapping[str, Expression]) -> Expression:
    """With these in place of the columns of those names."""

    def change(node: Expression) -> Expression:
        return values.get(node._attribute.name, node) if node._operation == "input" else node

    return rewrite([root], change, stop_at={"integral"})[0]


def unmarked(root: Expression) -> Expression:
    """The same value, with no tag and no mark of a density."""

    def change(node: Expression) -> Expression:
        return node._operands[0] if node._operation in ("tagged", "density") else node

    return rewrite([root], change, stop_at={"integral"})[0]


def quadrature(integrand: Expression, limits: Mapping[Observable, Limits]) -> Expression:
    if len(limits) > MOST_AXES:
        raise InvalidArgumentError(
            f"a quadrature takes up to {MOST_AXES} observables, but this expression does not "
            f"factor in {', '.join(repr(x.name) for x in limits)}; normalise it with mc="
        )
    integrand = unmarked(integrand)
    found = {
        x: [
            (p, frozenset() if isinstance(p, float) else columns_read(p))
            for p in breakpoints(integrand, x.name)
        ]
        for x in limits
    }

    def usable(order: Sequence[Observable]) -> dict[Observable, list[Place]]:
        """An axis can be cut at places that depend on the axes before it."""
        return {
            x: [p for p, read in found[x] if read.isdisjoint(y.name for y in order[k:])]
            for k, x in enumerate(order)
        }

    cuts = max(map(usable, itertools.permutations(limits)), key=lambda c: sum(map(len, c.values())))
    names = [x.name for x in cuts]

    def before(x: Observable, place: Place) -> bool:
        return isinstance(place, float) or columns_read(place).isdisjoint(
            names[names.index(x.name) :]
        )

    axes = []
    corners: list[Expression] = []
    for x, places in reversed(cuts.items()):
        # The integral over an inner axis has a kink where one of its breakpoints leaves the range.
        places += [p for corner in corners for p in breakpoints(corner, x.name) if before(x, p)]
        corners += [
            f.max(f.min(p, x.high), x.low)
            for p in places
            if isinstance(p, Expression) and not columns_read(p).isdisjoint(names)
        ]
        edges = _edges(x, limits[x], places)
        integrand = _mapped(integrand, x, edges, has_gaps=limits[x] is None and len(x.ranges) > 1)
        axes.append(Axis(x.name, len(edges) - 1))
    return Expression("quadrature", (integrand,), "real", attribute=tuple(reversed(axes)))


def _least_gap(x: Observable) -> float:
    return _ROUNDING * max(abs(x.low), abs(x.high))


def _edges(x: Observable, limits: Limits, places: Sequence[Place]) -> list[Operand]:
    """They never fall. A breakpoint outside the limits makes a piece of length 0."""
    gap = 4 * _least_gap(x)
    fixed = {p for p in places if isinstance(p, float) and x.low + gap < p < x.high - gap}
    edges: list[Operand]
    if limits is None:
        edges = list(sorted(fixed.union(*x.ranges)))
    else:
        low, high = limits
        edges = [low, *(f.min(f.max(p, low), high) for p in sorted(fixed)), high]
    moving = [p for p in places if isinstance(p, Expression)][:_MOST_MOVING]
    for place in moving:
        inside = f.where((place > edges[0] + gap) & (place < edges[-1] - gap), place, edges[0])
        between = [f.max(a, f.min(b, inside)) for a, b in itertools.pairwise(edges)]
        edges = [edges[0], *between, edges[-1]]
    # Two edges that meet must also move as one, since the piece between them is left out.
    for k in range(1, len(edges) - 1) if moving else ():
        edges[k] = f.where(f.sub(edges[k], edges[k - 1]) > gap, edges[k], edges[k - 1])
    return edges


def _chosen(entries: Sequence[Operand], index: Expression) -> Expression:
    if all(isinstance(entry, float) for entry in entries):
        return f.lookup(entries, index)
    expressions = [as_expression(entry) for entry in entries]
    if not columns_read(f.add(*expressions)):
        return f.pick(index, *expressions)
    chosen = expressions[0]
    for k in range(1, len(entries)):
        chosen = f.where(index == k, expressions[k], chosen)
    return chosen


def _mapped(
    integrand: Expression, x: Observable, edges: list[Operand], has_gaps: bool
) -> Expression:
    piece, offset = column(PIECE_OF + x.name, "int"), column(OFFSET_OF + x.name)
    low, high = _chosen(edges[:-1], piece), _chosen(edges[1:], piece)
    length = high - low
    distance = f.max(length * abs(offset), _least_gap(x))
    node = f.where(offset < 0, high - distance, low + distance)
    counts = length > 2 * _least_gap(x)
    if has_gaps:
        counts &= is_within(node, x.ranges)
    return f.where(counts, substituted(integrand, {x.name: node}) * length, 0.0)


@functools.lru_cache(maxsize=16)
def unit_rule(count: int) -> tuple[Array, Array]:
    """The offsets and the weights of an even number of nodes between 0 and 1."""
    if count <= _MOST_GAUSS_NODES:
        nodes, weights = np.polynomial.legendre.leggauss(count)
        distances, weights = (1 - nodes[count // 2 :]) / 2, weights[count // 2 :] / 2
    else:
        step = 2 * _REACH / count
        t = step * (np.arange(count // 2) + 0.5)
        distances = 1 / (1 + np.exp(math.pi * np.sinh(t)))
        weights = step * math.pi * np.cosh(t) * distances * (1 - distances)
    return np.append(distances, -distances), np.append(weights, weights)


def rule_columns(axes: Sequence[Axis], counts: Sequence[int]) -> tuple[dict[str, Array], Array]:
    """The nodes of all the pieces, with `counts` in a piece of each axis, and their weights."""
    sizes = [axis.pieces * count for axis, count in zip(axes, counts, strict=True)]
    columns, product = {}, np.ones(math.prod(sizes))
    for axis, count, places in zip(axes, counts, np.indices(sizes), strict=True):
        offsets, weights = unit_rule(count)
        columns[PIECE_OF + axis.name], nodes = np.divmod(places.ravel(), count)
        columns[OFFSET_OF + axis.name] = offsets[nodes]
        product *= weights[nodes]
    return columns, product


def unrolled(node: Expression, counts: Sequence[int]) -> Expression:
    """A quadrature as a plain sum, which can differ from event to event."""
    (total,) = node._operands
    for axis, count in zip(reversed(node._attribute), reversed(counts), strict=True):
        terms = []
        for piece in range(axis.pieces):
            own = substituted(total, {PIECE_OF + axis.name: constant(piece)})
            for offset, weight in zip(*unit_rule(count), strict=True):
                terms.append(substituted(own, {OFFSET_OF + axis.name: constant(offset)}) * weight)
        total = f.add(*terms)
    return total

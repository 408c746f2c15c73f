"""Histograms and splines as functions. Their values may be parameters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from gradwire._base.arrays import Array
from gradwire._base.errors import InvalidArgumentError
from gradwire._model import functions as f
from gradwire._model.expression import REAL, Expression, Operand, constant, floating, scalar
from gradwire._model.histograms import Histogram, read_histogram, rising


def histogram(table: Any, *coordinates: Operand, edges: Any = None) -> Expression:
    """The content of the bin that an event lies in, or NaN outside the edges.

    A bin includes its lower edge, and the last includes both.

    Args:
        table: What `numpy.histogram`, `histogram2d` or `histogramdd` returns, a `hist` or ROOT
            histogram, or an array, which may hold expressions of parameters.
        *coordinates: An expression for each axis.
        edges: The edges of an array's bins.

    Examples:
        >>> efficiency = gw.histogram([0.6, 0.8, 0.9], m, edges=[5.0, 5.2, 5.4, 5.6])
    """
    return content(with_axes("the histogram", table, edges, coordinates), coordinates)


def with_axes(place: str, table: Any, edges: Any, coordinates: Sequence[object]) -> Histogram:
    """Reads a histogram that must have an axis for each coordinate."""
    read = read_histogram(place, table, edges)
    if read.edges is None:
        raise InvalidArgumentError(f"{place} is a bare array, so it needs edges=")
    if len(read.edges) != len(coordinates):
        raise InvalidArgumentError(
            f"{place} has {len(read.edges)} axes, but is given {len(coordinates)} coordinates"
        )
    names = [
        c._attribute.name if isinstance(c, Expression) and c._operation == "input" else ""
        for c in coordinates
    ]
    if all(names) and sorted(names) == sorted(read.names) and tuple(names) != read.names:
        raise InvalidArgumentError(
            f"{place} has the axes {read.names}, but is given {tuple(names)}"
        )
    return read


def content(table: Histogram, coordinates: Sequence[Operand]) -> Expression:
    assert table.edges is not None
    xs = [floating("histogram", x, REAL) for x in coordinates]
    index, inside = _search(xs[0], table.edges[0])
    for x, edges in zip(xs[1:], table.edges[1:], strict=True):
        own, within = _search(x, edges)
        index, inside = index * (len(edges) - 1) + own, inside & within
    return f.lookup(table.values.ravel(), f.where(inside, index, constant(-1)))


def spline(
    x: Operand,
    knots: ArrayLike,
    values: ArrayLike | Sequence[Operand],
    *,
    kind: Literal["cubic", "linear"] = "cubic",
) -> Expression:
    """A curve through given points. It is NaN beyond them.

    Args:
        x: The variable.
        knots: The places of the points, rising.
        values: Their heights, real or complex: numbers, or expressions of parameters.
        kind: "cubic" for the natural spline, which has no curvature at either end, or "linear".

    Examples:
        >>> gw.spline(m, [5.0, 5.2, 5.4, 5.6], [gw.parameter(f"y{k}", 1.0) for k in range(4)])
    """
    if kind not in ("cubic", "linear"):
        raise InvalidArgumentError(f"spline: kind must be 'cubic' or 'linear' but is {kind!r}")
    edges = rising("spline: the knots", knots)
    given: Any = values
    if not isinstance(given, Sequence | np.ndarray) or len(given) != len(edges):
        raise InvalidArgumentError(
            f"spline: it needs a list of {len(edges)} values, one for each knot"
        )
    heights: list[Any] = [v if isinstance(v, Expression) else scalar(v) for v in given]
    widths = np.diff(edges).tolist()
    slopes = [(b - a) / h for a, b, h in zip(heights, heights[1:], widths, strict=False)]
    powers = [heights[:-1], slopes]
    if kind == "cubic":
        bends = _half_curvatures(widths, slopes)
        pieces = list(zip(slopes, widths, bends, bends[1:], strict=False))
        powers[1] = [slope - h * (2 * a + b) / 3 for slope, h, a, b in pieces]
        powers += [bends[:-1], [(b - a) / (3 * h) for _, h, a, b in pieces]]

    position = floating("spline", x, REAL)
    index, inside = _search(position, edges)
    distance = position - f.where(inside, f.lookup(edges, index), math.nan)
    # The heights come first, so that the parameters keep their order.
    terms = [f.lookup(coefficients, index) for coefficients in powers]
    curve = terms.pop()
    while terms:
        curve = terms.pop() + distance * curve
    return curve


def _half_curvatures(widths: Sequence[float], slopes: Sequence[Any]) -> list[Any]:
    """Solves the tridiagonal system of a natural spline, for numbers or expressions."""
    ratios, partial = [0.0], [0.0]
    for k in range(1, len(widths)):
        pivot = 2 * (widths[k - 1] + widths[k]) - widths[k - 1] * ratios[-1]
        ratios.append(widths[k] / pivot)
        partial.append((3 * (slopes[k] - slopes[k - 1]) - widths[k - 1] * partial[-1]) / pivot)
    bends = [0.0]
    for k in range(len(widths) - 1, 0, -1):
        bends.append(partial[k] - ratios[k] * bends[-1])
    return [0.0, *reversed(bends)]


def _search(x: Expression, edges: Array) -> tuple[Expression, Expression]:
    """The bin, by bisection, and whether x is in any. Dividing by a width would miss some edges."""
    index = constant(0)
    for bit in reversed(range((len(edges) - 2).bit_length())):
        # Only the edges that this step can meet. One past the last bin is NaN, which no x reaches.
        step = 1 << bit
        index = 2 * index + f.to_int(x >= f.lookup(edges[:-1][step :: 2 * step], index))
    return index, (x >= edges[0]) & (x <= edges[-1])

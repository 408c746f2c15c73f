"""Smooth shapes, and histograms."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradwire._base.errors import InvalidArgumentError
from gradwire._model import functions as f
from gradwire._model.expression import Expression, Operand, as_expression
from gradwire._model.integration import density
from gradwire._model.leaves import HIGH_OF, LOW_OF, column
from gradwire._model.observables import as_observable
from gradwire._model.tables import content, spline, with_axes
from gradwire.pdf._shape import ROOT_PI, Shape, mean_exponential, polynomial


def exponential(x: Expression, slope: Operand) -> Expression:
    """`exp(slope * x)`, in the observable `x`. The `slope` may have either sign, or be 0.

    Examples:
        >>> gw.pdf.exponential(m, gw.parameter("slope", -1))
    """
    shape = Shape("exponential", x)
    rate = shape.real("slope", slope)
    # All is measured from the end where it is largest, so nothing overflows.
    rises = rate > 0
    top = f.where(rises, shape.observable.high, shape.observable.low)

    def area(low: Expression, high: Expression) -> Expression:
        fall = f.where(rises, -rate, rate) * (high - low)
        return (
            f.exp(rate * (f.where(rises, high, low) - top)) * (high - low) * mean_exponential(fall)
        )

    return shape.density(f.exp(rate * (x - top)), area)


def chebyshev(x: Expression, coefficients: Sequence[Operand]) -> Expression:
    """1 + c1 T1 + c2 T2 + ..., of these `coefficients`, with the range of `x` taken to -1 to 1.

    With no coefficients it is flat.

    Examples:
        >>> gw.pdf.chebyshev(m, [gw.parameter("c1", 0), gw.parameter("c2", 0)])
    """
    shape = Shape("chebyshev", x)
    # A flat shape must read its observable too, or nothing would integrate over that.
    given = shape.reals("coefficients", coefficients) or [as_expression(0.0)]
    factors = [as_expression(1.0), *given]
    low, high = shape.observable.low, shape.observable.high

    def polynomials(at: Expression) -> list[Expression]:
        u = (at - (low + high) / 2) / ((high - low) / 2)
        found = [as_expression(1.0), u]
        while len(found) <= len(factors):
            found.append(2 * u * found[-1] - found[-2])
        return found

    def primitives(at: Expression) -> list[Expression]:
        t = polynomials(at)
        later = [t[n + 1] / (2 * n + 2) - t[n - 1] / (2 * n - 2) for n in range(2, len(factors))]
        return [t[1], t[1] ** 2 / 2, *later]

    def area(a: Expression, b: Expression) -> Expression:
        terms = zip(factors, primitives(a), primitives(b), strict=False)
        return (high - low) / 2 * f.add(*(c * (last - first) for c, first, last in terms))

    return shape.density(f.add(*map(f.mul, factors, polynomials(x))), area)


def bernstein(x: Expression, coefficients: Sequence[Operand]) -> Expression:
    """The sum of n + 1 `coefficients` times the Bernstein polynomials of degree n.

    Those span the range of `x`. Only the ratios of the coefficients matter, so give one as a
    number. The shape is positive if they all are.

    Examples:
        >>> gw.pdf.bernstein(m, [1, gw.parameter("b1", 1, bounds=(0, None))])
    """
    shape = Shape("bernstein", x)
    if not (factors := shape.reals("coefficients", coefficients)):
        raise InvalidArgumentError("pdf.bernstein needs at least one coefficient")
    low, high = shape.observable.low, shape.observable.high

    def series(at: Expression, weights: Sequence[Operand]) -> Expression:
        u, n = (at - low) / (high - low), len(weights) - 1
        basis = (math.comb(n, k) * u**k * (1 - u) ** (n - k) for k in range(n + 1))
        return f.add(*map(f.mul, weights, basis))

    sums: list[Operand] = [0.0, *itertools.accumulate(factors)]
    return shape.density(
        series(x, factors),
        lambda a, b: (high - low) / len(factors) * (series(b, sums) - series(a, sums)),
    )


def _mean_root_exponential(a: Expression) -> Expression:
    """The integral of sqrt(v) exp(a v) from 0 to 1."""
    series = polynomial(a, [1 / (math.factorial(k) * (k + 1.5)) for k in range(20)])
    root = f.sqrt(abs(a))
    falling = (f.exp(a) - ROOT_PI / 2 * f.erf(root) / root) / a
    rising = f.exp(a) * (1 - ROOT_PI / 2 * f.imag(f.faddeeva(root)) / root) / a
    return f.where(abs(a) < 1, series, f.where(a < 0, falling, rising))


def argus(x: Expression, endpoint: Operand, slope: Operand, power: Operand = 0.5) -> Expression:
    """The ARGUS background in the observable `x`, which is 0 beyond its `endpoint`.

    It is `x * q**power * exp(slope * q)`, with `q = 1 - (x / endpoint)**2`.

    Examples:
        >>> gw.pdf.argus(m, 5.29, gw.parameter("slope", -20))
    """
    shape = Shape("argus", x)
    if shape.observable.low < 0:
        raise InvalidArgumentError("pdf.argus: the observable's range must not go below 0")
    end, rate = shape.positive("endpoint", endpoint), shape.real("slope", slope)
    exponent = shape.real("power", power)
    is_usual = exponent._operation == "real_constant" and exponent._attribute == 0.5

    def beyond(at: Expression) -> Expression:
        q = (end - at) * (end + at) / end**2
        return f.where(at < end, end**2 / 2 * q * f.sqrt(q) * _mean_root_exponential(rate * q), 0.0)

    q = (end - x) * (end + x) / end**2
    value = f.where(x < end, x * f.exp(rate * q) * (f.sqrt(q) if is_usual else q**exponent), 0.0)
    return shape.density(
        value, (lambda low, high: beyond(low) - beyond(high)) if is_usual else None
    )


def histogram(table: Any, *observables: Expression, edges: Any = None) -> Expression:
    """The density that has the contents of a histogram, each spread evenly over its bin.

    `table` and `edges` are as for `gw.histogram`, with one of the `observables` for each axis. The
    edges must span their ranges. The contents may be parameters, of which only the ratios matter.

    Examples:
        >>> gw.pdf.histogram(np.histogram(masses, 30, (5.0, 5.6)), m)
    """
    place = "pdf.histogram"
    xs = [as_observable(place, x) for x in observables]
    if len({x.name for x in xs}) < len(xs):
        raise InvalidArgumentError(f"{place}: each axis needs an observable of its own")
    read = with_axes(f"{place}: the table", table, edges, observables)
    assert read.edges is not None
    snapped, shares = [], []
    for x, own in zip(xs, read.edges, strict=True):
        # Edges that were summed, or kept in single precision, may just miss the range's ends.
        slack = 1e-4 * np.diff(own).min()
        if x.low < own[0] - slack or x.high > own[-1] + slack:
            raise InvalidArgumentError(
                f"{place}: {x.name!r} has the range {x.ranges_text()}, but the edges span only "
                f"{own[0]:.12g} to {own[-1]:.12g}"
            )
        snapped.append(own := np.r_[min(own[0], x.low), own[1:-1], max(own[-1], x.high)])
        shares.append(sum(np.diff(np.clip(own, *ends)) for ends in x.ranges) / np.diff(own))
    volumes = functools.reduce(np.multiply.outer, map(np.diff, snapped))
    inside = (read.values * functools.reduce(np.multiply.outer, shares)).ravel()
    if read.values.dtype == object:
        whole = f.add(*inside)
    elif (read.values >= 0).all() and 0 < inside.sum() < math.inf:
        whole = as_expression(inside.sum())
    else:
        raise InvalidArgumentError(
            f"{place}: no content may be negative, and some within the range must be above 0"
        )
    heights = read._replace(values=read.values / volumes, edges=tuple(snapped))
    part = None
    if len(xs) == 1:
        sums = [0.0, *itertools.accumulate(read.values)]
        ends = [column(prefix + xs[0].name) for prefix in (LOW_OF, HIGH_OF)]
        first, last = (spline(end, snapped[0], sums, kind="linear") for end in ends)
        part = (last - first) / whole
    return density(content(heights, observables) / whole, [x.name for x in xs], part)

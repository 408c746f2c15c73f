"""Likelihoods of histograms: of a model that is integrated over each bin, or of templates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import InvalidArgumentError
from gradwire._handles.integrals import integral
from gradwire._handles.rules import exact_rows
from gradwire._likelihood.parts import (
    SCALE_COLUMN,
    Bins,
    Sample,
    SamplePart,
    TemplatePart,
    TermPart,
)
from gradwire._model import functions as f
from gradwire._model.expression import REAL, Expression, Operand, floating
from gradwire._model.histograms import Histogram, read_histogram
from gradwire._model.leaves import HIGH_OF, LOW_OF, column, parameter
from gradwire._model.observables import Observable, observables_of
from gradwire._model.quadrature import columns_read, substituted
from gradwire._model.settings import column_names
from gradwire._transport.cluster import Cluster

_SLACK = 1e-4  # Of a bin's width. Edges that were kept in single precision may just miss a range's.
_NEIGHBOURS = 200  # The effective events from which the typical weight near a bin is taken.
_DEVIATIONS = 4  # By which a bin's weights must differ from those for its own to be used.
_FEWEST = 4  # So few events can differ by any factor.
_ROUNDING = 1e-9  # Of a running sum.


def binned_part(
    cluster: Cluster,
    given: Operand,
    counts: Any,
    edges: Any,
    extended: bool,
    axes: Sequence[Expression | str] | None,
) -> SamplePart:
    model = floating("binned_likelihood", given, REAL)
    seen = _read_counts("the histogram", counts, edges)
    if seen.edges is None:
        raise InvalidArgumentError("the histogram is a bare array, so it needs its edges")
    names = _axis_names(model, seen, axes)
    known = observables_of(model)
    # A plain column has the range of its axis.
    xs = tuple(
        known.get(name) or Observable(name, "real", (), ((float(own[0]), float(own[-1])),))
        for name, own in zip(names, seen.edges, strict=True)
    )
    model = substituted(model, {x.name: x.expression for x in xs if x.name not in known})

    inside, columns = np.ones(seen.values.shape, bool), {}
    indices: list[Array] = list(np.indices(seen.values.shape))
    for x, own, places in zip(xs, seen.edges, indices, strict=True):
        lows, highs, within = _cut_to_range(x, own)
        if (outside := ~within[places] & (seen.values != 0)).any():
            k = places[outside][0]
            raise InvalidArgumentError(
                f"the histogram has events in the bin from {own[k]:.12g} to {own[k + 1]:.12g}, "
                f"outside the range of {x.name!r}, {x.ranges_text()}"
            )
        inside &= within[places]
        columns[LOW_OF + x.name], columns[HIGH_OF + x.name] = lows[places], highs[places]
    if not inside.any():
        raise InvalidArgumentError("no bin of the histogram lies within the model's range")
    columns[SCALE_COLUMN] = scales = _scales(seen)
    rows = {name: values[inside] for name, values in columns.items()}
    data = exact_rows(cluster, rows, (scales * seen.values)[inside], counts=True)
    bins = Bins(xs, seen, inside)
    return SamplePart.of_sample(
        cluster, Sample(model, data, exact_rows(cluster, rows), bool(extended), bins)
    )


def template_part(
    cluster: Cluster, counts: Any, templates: Mapping[Any, Any], edges: Any
) -> TemplatePart:
    """Each bin's prediction has one factor of its own, which its templates' counts constrain.

    With m the prediction, k its square over its variance and n the count, the best factor is
    b = (n + k) / (m + k), and the bin then adds n ln(n / (b m)) - k ln b. This is the form of
    Dembinski and Abdelmotteleb (Eur. Phys. J. C 82, 1043).
    """
    seen = _read_counts("the histogram", counts, edges)
    if not isinstance(templates, Mapping) or not templates:
        raise InvalidArgumentError("templates must be a dict from each yield to its histogram")
    scales = _scales(seen)
    columns = {"@count": scales * seen.values}
    means, variances, supplies, components, recounts = [], [], [], {}, {}
    for k, (key, table) in enumerate(templates.items()):
        start = max(seen.values.sum(), 1.0) / len(templates)
        is_name = isinstance(key, str)
        size = (
            parameter(key, start, bounds=(0, None)) if is_name else floating("a yield", key, REAL)
        )
        name = size._attribute.name if size._operation == "parameter" else f"template {k}"
        if columns_read(size):
            raise InvalidArgumentError(f"the yield of {name} must depend on parameters alone")
        own = _read_template(f"the template of {name!r}", table, seen)
        components[name] = size, own
        columns[f"@share {k}"] = scales * own.values / own.values.sum()
        columns[f"@variance {k}"] = own.variances * (scales / own.values.sum()) ** 2
        # A toy draws the template's effective events anew, which scales its bins.
        has_events = (own.values != 0) & (own.variances > 0)
        columns[f"@events {k}"] = columns[f"@had {k}"] = np.divide(
            own.values**2, own.variances, out=np.ones(own.values.shape), where=has_events
        )
        ratio = column(f"@events {k}") / column(f"@had {k}")
        recounts[f"@events {k}"] = column(f"@had {k}")
        supplies.append(ratio * abs(column(f"@share {k}")))
        means.append(size * (ratio * column(f"@share {k}")))
        variances.append(size**2 * (ratio * column(f"@variance {k}")))
    filled = np.any([own.values != 0 for _, own in components.values()], axis=0)
    if (unexplained := ~filled & (seen.values != 0)).any():
        raise InvalidArgumentError(
            f"bin {_first(unexplained)} has events, but is empty in every template; merge it with "
            "a neighbour"
        )

    n, mean, variance = column("@count"), f.add(*means), f.add(*variances)
    size = mean**2 / variance
    log_factor = f.log1p((n - mean) / (mean + size))
    own_term = f.where(n > 0, n * f.log(n / mean), 0.0)
    term = own_term + f.where(variance > 0, -(n + size) * log_factor, mean - n)
    rows = exact_rows(cluster, {name: values[filled] for name, values in columns.items()})
    # A toy leaves out a bin in which all its templates are empty. The choice also keeps the sum
    # from being taken for one over events, which a bootstrap would draw.
    term = f.where(f.add(*supplies) > 0, f.where(mean < 0, np.nan, term), 0.0)
    part = TermPart.of(cluster, integral(term, rows), "a template fit")
    return TemplatePart(
        part.expression,
        TemplatePart.FORM,
        part.parameters,
        seen=seen,
        components=components,
        rows=rows,
        recounts=recounts | {"@count": mean},
    )


def _first(faulty: Array) -> str:
    return ", ".join(map(str, np.argwhere(faulty)[0]))


def _read_numbers(place: str, table: Any, edges: Any) -> Histogram:
    read = read_histogram(place, table, edges)
    if read.values.dtype == object or read.values.ndim == 0 or read.values.size == 0:
        raise InvalidArgumentError(f"{place} must have bins that hold numbers")
    if read.variances is None:
        raise InvalidArgumentError(
            f"{place} is a profile, or was weighted without keeping its variances; fill it with "
            "storage=hist.storage.Weight(), or give its values if they are counts"
        )
    if (faulty := ~(np.isfinite(read.values) & np.isfinite(read.variances))).any():
        raise InvalidArgumentError(f"{place} is not finite in bin {_first(faulty)}")
    return read


def _read_counts(place: str, table: Any, edges: Any) -> Histogram:
    read, edges_given = _read_numbers(place, table, edges), edges is not None
    if isinstance(table, tuple) and read.edges and not edges_given and (read.values % 1).any():
        raise InvalidArgumentError(
            f"{place} does not hold whole numbers, so its errors are not known; if it is weighted, "
            "fill a hist with storage=hist.storage.Weight(), and if these are expected counts, "
            "give them and the edges as two arguments"
        )
    if (negative := read.values < 0).any():
        raise InvalidArgumentError(
            f"{place} is negative in bin {_first(negative)}; use wider bins, or fit the "
            "weighted events"
        )
    return read


def _read_template(place: str, table: Any, seen: Histogram) -> Any:
    own = _read_numbers(place, table, None)
    pairs = zip(own.edges or (), seen.edges or (), strict=False)
    if own.values.shape != seen.values.shape or not all(
        np.allclose(a, b, rtol=0, atol=_SLACK * np.diff(b).min()) for a, b in pairs
    ):
        raise InvalidArgumentError(f"{place} must have the bins of the histogram")
    if own.variances is own.values and (own.values != np.round(np.abs(own.values))).any():
        raise InvalidArgumentError(
            f"{place} does not hold counts, so its errors are not known; give a hist or ROOT "
            "histogram that has variances, or use gw.pdf.histogram for a shape with no errors"
        )
    if not own.values.sum() > 0:
        raise InvalidArgumentError(f"{place} must have a sum above 0")
    return own


def _scales(seen: Histogram) -> Array:
    """What turns each bin's sum of weights into the count that has its relative error.

    A bin's own ratio falls when it has a heavy event, which would bias the fit low. So that of its
    neighbours stands in for it, unless the two differ by more than chance.
    """
    values, variances = seen.values, seen.variances
    assert variances is not None
    if (faulty := (values > 0) & ~(variances > 0)).any():
        raise InvalidArgumentError(f"the histogram has no variance in bin {_first(faulty)}")
    if not values.any() or np.array_equal(values, variances):
        return np.ones(values.shape)
    scales: Array = np.full(values.shape, values.sum() / variances.sum())
    reach = max(values.shape)
    while reach >= 1:  # The nearest neighbours that have enough events come last.
        sums, squares = (_around(each, reach) for each in (values, variances))
        enough = (squares > _ROUNDING * variances.sum()) & (sums**2 >= _NEIGHBOURS * squares)
        np.divide(sums, squares, out=scales, where=enough)
        reach //= 2
    own = np.divide(values, variances, out=scales.copy(), where=values > 0)
    differs = np.log(own / scales) ** 2 * (values * own - _FEWEST) > _DEVIATIONS**2
    return np.where(differs, own, scales)


def _around(values: Array, reach: int) -> Array:
    """For each bin, the sum of the others that are within so many bins on every axis."""
    sums = values
    for axis, size in enumerate(values.shape):
        running = np.insert(np.cumsum(sums, axis), 0, 0, axis)
        first, end = (np.clip(np.arange(size) + k, 0, size) for k in (-reach, reach + 1))
        sums = running.take(end, axis) - running.take(first, axis)
    others: Array = sums - values
    return others


def _axis_names(
    model: Expression, seen: Histogram, axes: Sequence[Expression | str] | None
) -> list[str]:
    read = column_names(model, stop_at={"integral"})
    if axes is not None:
        listed = [axes] if isinstance(axes, str | Expression) else axes
        names = [
            axis if isinstance(axis, str) else getattr(axis._attribute, "name", "")
            for axis in listed
        ]
    elif sorted(seen.names) == sorted(read):
        names = list(seen.names)
    elif seen.values.ndim == 1 or len(read) != seen.values.ndim:
        names = list(read)
    else:
        raise InvalidArgumentError(
            f"say which axis of the histogram is which, as in axes={list(read)}"
        )
    if sorted(names) != sorted(read) or len(names) != seen.values.ndim:
        raise InvalidArgumentError(
            f"the histogram has {seen.values.ndim} axes, which must be the columns that the model "
            f"reads: {list(read)}"
        )
    return names


def _cut_to_range(x: Observable, edges: Array) -> tuple[Array, Array, Array]:
    """The ends of each bin, and whether it lies in a range. None may lie partly in one."""
    lows, highs, within = edges[:-1].copy(), edges[1:].copy(), np.zeros(len(edges) - 1, bool)
    for low, high in x.ranges:
        shares = np.diff(np.clip(edges, low, high)) / np.diff(edges)
        if (partly := (shares > _SLACK) & (shares < 1 - _SLACK)).any():
            k = partly.argmax()
            raise InvalidArgumentError(
                f"the bin from {edges[k]:.12g} to {edges[k + 1]:.12g} lies only partly in the "
                f"range of {x.name!r}, {x.ranges_text()}"
            )
        own = shares > 0.5
        lows[own], highs[own] = np.maximum(lows[own], low), np.minimum(highs[own], high)
        within |= own
    return lows, highs, within

"""Reads a histogram from arrays, or from NumPy, hist, uproot or PyROOT."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from uhi.numpy_plottable import ensure_plottable_histogram

from gradwire._base.arrays import Array, real_array
from gradwire._base.errors import InvalidArgumentError
from gradwire._model.expression import Expression


class Histogram(NamedTuple):
    """Its bins, without any underflow or overflow."""

    values: Array  # With an axis for each of its own. Its dtype is object if it holds expressions.
    variances: Array | None  # None if the histogram was weighted, and did not keep them.
    edges: tuple[Array, ...] | None  # None for a bare array.
    names: tuple[str, ...] = ()  # Of its axes. One that has none has "".


def read_histogram(place: str, table: Any, edges: Any = None) -> Histogram:
    """`table` has its own edges, or is an array that `edges` has a list for each axis of."""
    if isinstance(table, tuple) and len(table) > 1 and _ends_in_edges(table) and edges is None:
        table, edges = table[0], table[1] if len(table) == 2 else table[1:]
    if (hasattr(table, "axes") and callable(getattr(table, "values", None))) or hasattr(
        table, "GetNbinsX"
    ):
        if edges is not None:
            raise InvalidArgumentError(f"{place} has edges of its own, so it takes no others")
        return _from_object(place, ensure_plottable_histogram(table))
    values = _array(place, table)
    if edges is None:
        return Histogram(values, values, None)
    nested = isinstance(edges, Sequence | np.ndarray) and len(edges) > 0 and np.ndim(edges[0]) > 0
    return Histogram(values, values, _checked(place, values, edges if nested else [edges]))


def rising(place: str, given: Any) -> Array:
    """At least two finite numbers, each above the one before."""
    numbers = real_array(place, given).astype(np.float64)
    if numbers.ndim != 1 or len(numbers) < 2:
        raise InvalidArgumentError(f"{place} must be a list of at least two numbers")
    if not np.isfinite(numbers).all() or not (np.diff(numbers) > 0).all():
        raise InvalidArgumentError(f"{place} must be finite, and each above the one before")
    return numbers


def _ends_in_edges(parts: tuple[Any, ...]) -> bool:
    """Whether it is what numpy.histogram and its kin return, and not the rows of a table."""
    return all(isinstance(part, list | tuple | np.ndarray) for part in parts) and (
        np.ndim(parts[0]) > 1 or len(parts[1]) != len(parts[0]) or np.ndim(parts[1][0]) > 0
    )


def _array(place: str, table: Any) -> Array:
    if isinstance(table, Sequence) or getattr(table, "dtype", None) == np.dtype(object):
        listed = list(table)
        if any(isinstance(entry, Expression) for entry in listed):
            values = np.empty(len(listed), object)
            for k, entry in enumerate(listed):
                values[k] = entry
            return values
        if listed and all(isinstance(row, Sequence | np.ndarray) for row in listed):
            rows = [_array(place, row) for row in listed]
            if len({row.shape for row in rows}) > 1:
                raise InvalidArgumentError(f"{place} has rows of different lengths")
            return np.stack(rows)
    return real_array(place, table).astype(np.float64)


def _from_object(place: str, table: Any) -> Histogram:
    if any(axis.traits.discrete for axis in table.axes):
        raise InvalidArgumentError(f"{place} has an axis of categories or integers, with no edges")
    bins = [[axis[k] for k in range(len(axis))] for axis in table.axes]
    edges = [[*(low for low, _ in each), each[-1][1]] for each in bins]
    values, variances = np.asarray(table.values(), np.float64), table.variances()
    # The means of a profile are no counts.
    known = variances is not None and table.kind == "COUNT"
    return Histogram(
        values,
        np.asarray(variances, np.float64) if known else None,
        _checked(place, values, edges),
        tuple(str(getattr(axis, "name", "")) for axis in table.axes),
    )


def _checked(place: str, values: Array, edges: Any) -> tuple[Array, ...]:
    arrays = tuple(rising(f"the edges of {place}", each) for each in edges)
    if (shape := tuple(len(each) - 1 for each in arrays)) != values.shape:
        raise InvalidArgumentError(
            f"{place} has shape {values.shape}, but its edges are those of shape {shape}"
        )
    return arrays

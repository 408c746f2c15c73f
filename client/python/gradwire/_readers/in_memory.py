"""pandas frames, structured arrays, and dicts of arrays that are listed beside other sources."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gradwire._base.arrays import Array, numeric_array
from gradwire._base.errors import InvalidArgumentError
from gradwire._readers.arrow import Route, arrow, cells_of, leaves
from gradwire._readers.numpy_files import common_length, member_of, record_leaves
from gradwire._readers.source import Cells, Chunks, Field, Source, by_name, number_dtype

_PANDAS_ABSENCE = "is missing (NaN, NA or None; to send NaN as a number, use a dict of arrays)"


class Arrays(Source):
    def __init__(self, label: str, columns: Mapping[str, Any] | Array) -> None:
        self.label = label
        if not isinstance(columns, Mapping):
            records = np.atleast_1d(columns)
            routes = [members for members, _ in record_leaves(records.dtype, ())]
            columns = {".".join(members): member_of(records, members) for members in routes}
        self._arrays: dict[str, Array] = {}
        self.fields = {}
        for name, values in columns.items():
            try:
                masked = isinstance(values, np.ma.MaskedArray)
                array = numeric_array("it", values.data if masked else values)
            except InvalidArgumentError as refusal:
                self.fields[name] = Field(f"values that cannot be sent: {refusal}")
                continue
            self._arrays[name] = values if masked else array
            dtype = number_dtype(array.dtype)
            usable = Field(array.dtype.name, dtype, array.shape[1:])
            self.fields[name] = usable if array.ndim else Field("one value")

    def row_count(self, names: Sequence[str]) -> int:
        return common_length(self.label, {name: len(self._arrays[name]) for name in names})

    def read(self, names: Sequence[str]) -> Chunks:
        step = self.chunk_rows(names)
        for start in range(0, self.row_count(names), step):
            parts = {name: self._arrays[name][start : start + step] for name in names}
            yield {
                name: Cells(np.asarray(part), np.ma.getmaskarray(part), absence="is masked")
                for name, part in parts.items()
            }


class Frame(Source):
    """pandas writes NaN for an empty cell, so here, and only here, a NaN counts as missing."""

    def __init__(self, label: str, frame: Any) -> None:
        self.label, self.rows = label, len(frame)
        self._columns: dict[str, tuple[Any, Route]] = {}
        self.fields = by_name(
            leaf for name, series in frame.items() for leaf in self._add(str(name), series)
        )

    def _add(self, name: str, series: Any) -> Iterator[tuple[str, Field]]:
        if isinstance(series.dtype, np.dtype) and series.dtype.kind != "O":
            self._columns[name] = series.to_numpy(), ()
            yield name, Field(series.dtype.name, number_dtype(series.dtype))
            return
        pa = arrow()
        try:
            array = pa.array(series, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):
            odd = (
                f", such as {value!r:.40} in row {row}"
                for row, value in enumerate(series)
                if not isinstance(value, numbers.Real)
            )
            yield name, Field(f"objects{next(odd, '')}")
            return
        for route, field in leaves([(name, array.type)]):
            self._columns[".".join(route)] = array, route[1:]
            yield ".".join(route), field

    def _cells(self, name: str, rows: slice) -> Cells:
        column, members = self._columns[name]
        part = column[rows]
        if isinstance(part, np.ndarray):
            return Cells(part, np.isnan(part), absence=_PANDAS_ABSENCE)
        if isinstance(part, arrow().ChunkedArray):
            part = part.combine_chunks()
        return dataclasses.replace(cells_of(part, members), absence=_PANDAS_ABSENCE)

    def read(self, names: Sequence[str]) -> Chunks:
        step = self.chunk_rows(names)
        for start in range(0, self.rows or 0, step):
            yield {name: self._cells(name, slice(start, start + step)) for name in names}

"""The chosen columns of several sources, read as one run of rows."""

from __future__ import annotations

import bisect
import contextlib
import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import InvalidArgumentError, unknown_name
from gradwire._base.progress import progress_bar
from gradwire._readers.columns import SERVER_COLUMNS, split_element, weight_array
from gradwire._readers.selection import common_dtype, default_names, pick
from gradwire._readers.source import BadCellError, Cells, Source, reading, refuse_any

Dtypes: TypeAlias = dict[str, np.dtype[Any]]


@dataclass(frozen=True)
class Chunk:
    columns: dict[str, Array]
    weights: Array | None


def _convert(name: str, values: Array, dtype: np.dtype[Any]) -> Array:
    """`dtype` is at least as wide, but a 64-bit int may still not fit."""
    converted = values.astype(dtype, copy=False)
    if values.dtype.kind == "i" and dtype.kind == "u":
        refuse_any(values < 0, name, "is negative, but elsewhere the column is unsigned 64-bit")
    if values.dtype.kind in "iu" and values.dtype.itemsize == 8 and dtype.kind in "fc":
        reals = converted.real
        in_range = reals < float(np.iinfo(values.dtype).max)
        inexact = np.where(in_range, reals, 0).astype(values.dtype) != values
        refuse_any(inexact, name, "is an int that must become a float64 here, which would round it")
    return converted


class Events:
    """Iterating yields dicts of arrays, and reads the sources again each time."""

    def __init__(
        self,
        sources: Sequence[Source],
        names: Iterable[str] | None,
        weights: object = None,
        progress: bool | None = None,
    ) -> None:
        """With no `names`, takes every column that it can. `weights` may be a column's name."""
        self.sources, self.progress = sources, progress
        self._by_default = names is None
        self._weight_name = weights if isinstance(weights, str) else None
        self._weights = None if isinstance(weights, str | None) else weight_array(weights)
        self.weighted, self.weights_given = weights is not None, self._weights is not None
        if names is None:
            self.names = default_names(sources)
        else:
            self.names = [name for name in dict.fromkeys(names) if name not in SERVER_COLUMNS]
            self.names = self.names or default_names(sources)[:1]  # To tell the length.

        wanted = self.names + ([] if self._weight_name is None else [self._weight_name])
        self._picks = [{name: pick(source, name) for name in wanted} for source in sources]
        self._fields = [list(dict.fromkeys(p.field for p in ps.values())) for ps in self._picks]
        self._announced = [s.row_count(f) for s, f in zip(sources, self._fields, strict=True)]
        self._counts = [count or 0 for count in self._announced]
        self._counted = False  # After one whole pass, a file that changes moves no row.
        self.row_count = None if None in self._announced else sum(self._counts)
        self._check_shapes()
        if self.row_count is not None:
            self._check_weight_count(self.row_count)

        filled = [p for p, count in zip(self._picks, self._announced, strict=True) if count != 0]
        self.dtypes: Dtypes = {
            name: common_dtype(picks[name].dtype for picks in filled or self._picks)
            for name in self.names
        }

    def _check_shapes(self) -> None:
        for source, picks in zip(self.sources, self._picks, strict=True):
            for name, chosen in picks.items():
                place, first = f"column {name!r} of {source.label}", self._picks[0][name]
                if chosen.shape != first.shape:
                    raise InvalidArgumentError(
                        f"{place} has rows of shape {chosen.shape}, but in "
                        f"{self.sources[0].label} they have {first.shape}"
                    )
                if name == self._weight_name and (chosen.shape or chosen.dtype.kind == "c"):
                    raise InvalidArgumentError(f"a weight is one real number, unlike {place}")

    def _check_weight_count(self, rows: int) -> None:
        if self._weights is not None and len(self._weights) != rows:
            raise InvalidArgumentError(f"there are {len(self._weights)} weights but {rows} rows")

    def empty(self, dtypes: Dtypes) -> Chunk:
        """A chunk of no rows, laid out as the others will be."""
        columns = {n: np.empty((0, *self._picks[0][n].shape), dtypes[n]) for n in self.names}
        return Chunk(columns, np.empty(0) if self.weighted else None)

    def read(
        self, dtypes: Dtypes, title: str | None, skipped: int = 0
    ) -> Generator[Chunk | Source, None, None]:
        """Yields each source's chunks, and then that source. With no `title` it shows no bar.

        A column has its dtype in `dtypes` until a CSV shows that it needs a wider one. Sources can
        be `skipped` only once their rows have been counted.
        """
        dtypes, done = dict(dtypes), sum(self._counts[:skipped])
        shown = self.progress if title else False
        with progress_bar(shown, title or "", self.row_count, "rows") as bar:
            for index, source in list(enumerate(self.sources))[skipped:]:
                first = done
                with contextlib.closing(self._read_source(index, dtypes)) as chunks:
                    for rows, chunk in chunks:
                        if self._weights is not None:
                            chunk = Chunk(chunk.columns, self._weights[done : done + rows])
                        done += rows
                        if not self._counted and self._announced[index] is None:
                            self._counts[index] = done - first
                        # With too few weights, only the rows are counted, for the message.
                        if self._weights is None or done <= len(self._weights):
                            yield chunk
                        bar.update(rows)
                if source is self.sources[-1]:
                    self._check_weight_count(done)
                yield source
        self._counted = True

    def _read_source(self, index: int, dtypes: Dtypes) -> Generator[tuple[int, Chunk], None, None]:
        source, announced, row = self.sources[index], self._announced[index], 0
        try:
            with (
                reading(source.label),
                contextlib.closing(source.read(self._fields[index])) as all_,
            ):
                for cells in all_:
                    rows = len(next(iter(cells.values())))
                    if announced is not None and row + rows > announced:
                        raise ValueError(f"it had {announced} rows, and now has more")
                    yield rows, self._chunk(index, cells, dtypes)
                    row += rows
                if announced not in (None, row):
                    raise ValueError(f"it had {announced} rows, and now has {row}")
        except BadCellError as bad:
            optional = self._by_default and bad.column != self._weight_name
            advice = "; if it is not needed, name the others with model= or columns="
            raise InvalidArgumentError(
                f"in {source.locate(row + bad.row)}, column {bad.column!r} {bad}{advice * optional}"
            ) from None

    def _chunk(self, index: int, cells: dict[str, Cells], dtypes: Dtypes) -> Chunk:
        taken = {
            name: cells[chosen.field].take(name, chosen.indices, chosen.shape)
            for name, chosen in self._picks[index].items()
        }
        columns, weights = {}, None
        for name in self.names:
            dtypes[name] = common_dtype([dtypes[name], taken[name].dtype])
            columns[name] = _convert(name, taken[name], dtypes[name])
        if self._weight_name is not None:
            weights = _convert(self._weight_name, taken[self._weight_name], np.dtype(float))
            refuse_any(
                ~np.isfinite(weights), self._weight_name, "is not finite, as a weight must be"
            )
        return Chunk(columns, weights)

    def __iter__(self) -> Iterator[dict[str, Array]]:
        with contextlib.closing(self.read(self.dtypes, "reading")) as parts:
            yield from (part.columns for part in parts if isinstance(part, Chunk))

    def source_of(self, row: int) -> tuple[int, int]:
        """The index of the source with a row that has been counted, and that source's first row."""
        starts = [0, *itertools.accumulate(self._counts[:-1])]
        index = bisect.bisect_right(starts, row) - 1
        return index, starts[index]

    def locate(self, row: int) -> str:
        """Where the user will find a row that has been read. It counts through all the sources."""
        index, start = self.source_of(row)
        if not 0 <= row - start < self._counts[index]:
            return f"row {row}"
        return self.sources[index].locate(row - start)

    def missing_column(self, name: str, present: Iterable[str]) -> InvalidArgumentError:
        """Says why `name` was not read, and what to do."""
        if not any(split_element(name, s.fields)[0] in s.fields for s in self.sources):
            first = self.sources[0]
            error = unknown_name("column", name, dict.fromkeys([*present, *first.fields]))
            return InvalidArgumentError(f"in {first.label} {error}{first.remark}")
        try:
            for source in self.sources:
                field = source.fields[pick(source, name).field]
                if field.dtype is None:
                    raise InvalidArgumentError(f"in {source.label} its first rows are not numbers")
        except InvalidArgumentError as reason:
            return InvalidArgumentError(f"column {name!r} was not uploaded: {reason}")
        return InvalidArgumentError(
            f"column {name!r} was not uploaded from {self.sources[0].label}; upload again with a "
            f"model= that reads it, or with columns=[{name!r}]"
        )

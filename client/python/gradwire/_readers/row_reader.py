"""Reads runs of rows from sources that can only be read from their start."""

from __future__ import annotations

from collections.abc import Iterator

from gradwire._base.errors import InvalidArgumentError
from gradwire._readers.columns import Table
from gradwire._readers.events import Chunk, Dtypes, Events
from gradwire.v1 import data_pb2


class RowReader:
    """Moves forward only. The sources' rows must have been counted."""

    def __init__(self, events: Events, dtypes: Dtypes, row: int) -> None:
        """It starts at the source that has `row`."""
        self._events = events
        source, self._first = events.source_of(row)
        parts = events.read(dtypes, None, source)
        self._tables = (Table(p.columns, p.weights) for p in parts if isinstance(p, Chunk))
        self._table: Table | None = None  # The rows from `_first` to `_end`.
        self._end = self._first

    def is_near(self, row: int) -> bool:
        """Whether it would reach `row` as soon as a new reader."""
        return self._first <= row and self._events.source_of(row)[1] <= self._end

    def batches(self, start: int, stop: int, layout: Table) -> Iterator[data_pb2.Batch]:
        while start < stop:
            while self._table is None or self._end <= start:
                self._table = next(self._tables, None)
                if self._table is None or self._table.schemas != layout.schemas:
                    raise self._changed(self._end)
                self._first, self._end = self._end, self._end + self._table.row_count
            end = min(stop, self._end)
            yield from self._table.batches(start - self._first, end - self._first)
            start = end

    def check_end(self, row_count: int) -> None:
        if self._end + sum(table.row_count for table in self._tables) != row_count:
            raise self._changed(row_count)

    def _changed(self, row: int) -> InvalidArgumentError:
        source = self._events.sources[self._events.source_of(row)[0]]
        return InvalidArgumentError(
            f"{source.label}, or a file before it, no longer has the rows that were counted"
        )

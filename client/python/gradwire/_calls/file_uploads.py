"""Uploads files and tables in one pass, hashing them on the way."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Generator, Iterable, Iterator

from gradwire._base.errors import DataChangedError, InvalidArgumentError
from gradwire._calls.uploads import Content, Part, Upload, transfer
from gradwire._readers.columns import Table
from gradwire._readers.events import Chunk, Events
from gradwire._readers.row_reader import RowReader
from gradwire._readers.source import Source
from gradwire._transport.connection import Connection
from gradwire._transport.waiting import seconds_left
from gradwire.v1 import data_pb2, service_pb2


class _WidenedError(Exception):
    """A column no longer fits the header that was sent."""


class FileUpload(Upload):
    """Has no id until it has been read through. From then on it is only ever checked."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self.progress = events.progress
        self._dtypes = events.dtypes
        self._row_count = events.row_count
        self._ids_so_far: list[str] = []  # After each source, so that a change can be placed.
        self._parked: deque[RowReader] = deque(maxlen=1)  # Where the last run of rows ended.

    def locate(self, row: int) -> str:
        return self._events.locate(row)

    def missing_column(self, name: str, present: Iterable[str]) -> InvalidArgumentError:
        return self._events.missing_column(name, present)

    def send(self, connection: Connection, hold: data_pb2.Hold) -> data_pb2.DatasetInfo:
        while True:
            layout = self._layout()
            parts = self._parts_again(layout) if self.id else self._first_parts(layout)
            with contextlib.suppress(_WidenedError):  # A column can widen only a few times.
                return transfer(self, connection, hold, layout, self._row_count, parts)

    def survey(self) -> tuple[Table, int]:
        if self._row_count is None:
            rows = 0
            with contextlib.closing(self._events.read(self._dtypes, "counting")) as parts:
                for part in parts:
                    seconds_left()
                    if isinstance(part, Chunk):
                        rows += Table(part.columns, part.weights).row_count
                        self._dtypes = {name: array.dtype for name, array in part.columns.items()}
            self._row_count = rows
        return self._layout(), self._row_count

    def rows(self, start: int, stop: int) -> Iterator[data_pb2.Batch]:
        reader = None
        with contextlib.suppress(IndexError):
            reader = self._parked.pop()
        if reader is None or not reader.is_near(start):
            reader = RowReader(self._events, self._dtypes, start)
        yield from reader.batches(start, stop, self._layout())
        if stop == self._row_count:
            reader.check_end(stop)
        else:
            self._parked.append(reader)

    def changed(self, start: int, stop: int, reason: str = "") -> DataChangedError:
        self._parked.clear()  # It has read the changed file, which the user may put right.
        first, last = (self._events.source_of(row)[0] for row in (start, max(start, stop - 1)))
        return self._changed(first, reason, last)

    def _layout(self) -> Table:
        empty = self._events.empty(self._dtypes)
        return Table(empty.columns, empty.weights)

    def _first_parts(self, layout: Table) -> Generator[Part, None, None]:
        content, ids = Content(layout), []
        with contextlib.closing(self._events.read(self._dtypes, "uploading")) as parts:
            for part in parts:
                if isinstance(part, Source):
                    ids.append(content.id)
                    continue
                table = Table(part.columns, part.weights)
                if table.schemas != layout.schemas:
                    self._dtypes = {name: array.dtype for name, array in part.columns.items()}
                    raise _WidenedError
                yield from map(content.add, table.batches())
        self.id, self._row_count, self._ids_so_far = content.id, content.row_count, ids
        yield service_pb2.UploadCommit(row_count=content.row_count, dataset_id=self.id)

    def _parts_again(self, layout: Table) -> Generator[Part, None, None]:
        content, done = Content(layout), 0
        try:
            with contextlib.closing(self._events.read(self._dtypes, "sending again")) as parts:
                for part in parts:
                    if isinstance(part, Chunk):
                        table = Table(part.columns, part.weights)
                        too_long = content.row_count + table.row_count > (self._row_count or 0)
                        if too_long or table.schemas != layout.schemas:
                            raise self._changed(done)
                        yield from map(content.add, table.batches())
                    elif content.id != self._ids_so_far[done]:
                        raise self._changed(done)
                    else:
                        done += 1
        except InvalidArgumentError as reason:
            raise self._changed(done, f": {reason}") from None
        yield service_pb2.UploadCommit(row_count=content.row_count, dataset_id=self.id)

    def _changed(self, index: int, reason: str = "", last: int = 0) -> DataChangedError:
        suspects = self._events.sources[index].label
        if last > index:
            suspects = f"one of those from {suspects} to {self._events.sources[last].label}"
        if self._events.weights_given:
            suspects += " or the array of weights"
        return DataChangedError(
            f"dataset {self.id[:12]} must be sent to the server, but {suspects} has changed since "
            f"it was uploaded{reason}"
        )

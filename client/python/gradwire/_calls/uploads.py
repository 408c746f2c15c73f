"""Sends events to the server, and sends them again if it loses them."""

from __future__ import annotations

import contextlib
import copy
import hashlib
import secrets
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator
from queue import Empty, SimpleQueue
from typing import Protocol, TypeAlias

import grpc

from gradwire._base.errors import (
    DataChangedError,
    Error,
    InvalidArgumentError,
    detail_of,
    unknown_name,
)
from gradwire._base.progress import progress_bar
from gradwire._calls.ids import upload_id
from gradwire._readers.columns import Table, split_element
from gradwire._transport.connection import Connection
from gradwire._transport.open_calls import OpenCall
from gradwire._transport.waiting import seconds_left
from gradwire.v1 import data_pb2, service_pb2

Part: TypeAlias = data_pb2.Batch | service_pb2.UploadCommit

_MESSAGES_WAITING = 16
# Up to this size, sending events that the server may have costs less than asking whether it has.
_SMALL_BYTES = 256 << 10


def new_hold(*servers: Connection) -> data_pb2.Hold:
    """For use on any of `servers`. It has a short lease only if all that have answered renew."""
    lease = min((server.holds.lease for server in servers if server.features), default=0)
    return data_pb2.Hold(holder=secrets.token_hex(16), idle_seconds=lease)


def checked(expected_id: str, info: data_pb2.DatasetInfo) -> data_pb2.DatasetInfo:
    if info.id != expected_id:
        raise Error(f"the server made dataset {info.id} in place of {expected_id}")
    return info


class Content:
    """Hashes batches that are laid out as `layout` is."""

    def __init__(self, layout: Table) -> None:
        self._layout = layout
        self._columns = [hashlib.sha256() for _ in layout.schemas]
        self._weights = hashlib.sha256()
        self.row_count = 0

    def add(self, batch: data_pb2.Batch) -> data_pb2.Batch:
        seconds_left()
        for column, data in zip(self._columns, batch.columns, strict=True):
            column.update(data)
        self._weights.update(batch.weights)
        self.row_count += batch.row_count
        return batch

    def copy(self) -> Content:
        twin = copy.copy(self)
        twin._columns, twin._weights = [c.copy() for c in self._columns], self._weights.copy()
        return twin

    @property
    def id(self) -> str:
        """That of the dataset of the rows so far."""
        digests = [column.hexdigest() for column in self._columns]
        weights = self._weights.hexdigest() if self._layout.weighted else ""
        return upload_id(self.row_count, self._layout.schemas, digests, weights)


class Upload(ABC):
    """The recipe of a dataset that comes from the user."""

    id = ""
    progress: bool | None = None

    @abstractmethod
    def send(self, connection: Connection, hold: data_pb2.Hold) -> data_pb2.DatasetInfo:
        """Makes one attempt, and lets grpc.RpcError through."""

    @abstractmethod
    def locate(self, row: int) -> str:
        """Where the user will find a row, which counts from 0 through all that was uploaded."""

    @abstractmethod
    def missing_column(self, name: str, present: Iterable[str]) -> InvalidArgumentError:
        """The error for a column that a kernel needs, and that is not among `present`."""

    @abstractmethod
    def survey(self) -> tuple[Table, int]:
        """The layout and the row count, even if that takes a pass. Only then can rows be read."""

    @abstractmethod
    def rows(self, start: int, stop: int) -> Iterator[data_pb2.Batch]:
        """Some of the rows. Runs that are asked for in order cost one pass in all."""

    @abstractmethod
    def changed(self, start: int, stop: int, reason: str = "") -> DataChangedError:
        """The error for rows that are no longer what was uploaded."""


class _Named(Protocol):
    id: str  # It may be empty until the commit is made.


def transfer(
    recipe: _Named,
    connection: Connection,
    hold: data_pb2.Hold,
    layout: Table,
    row_count: int | None,
    parts: Generator[Part, None, None],
    first_row: int = 0,
) -> data_pb2.DatasetInfo:
    """Makes one attempt at an upload: a single message if it is small, and otherwise a stream."""
    header = service_pb2.UploadHeader(
        columns=layout.schemas,
        weighted=layout.weighted,
        hold=hold,
        row_count=row_count,
        dataset_id=recipe.id,
        first_row=first_row,
    )
    small = row_count is not None and row_count * layout.row_bytes <= _SMALL_BYTES
    send = _send_whole if small and "small_upload" in connection.features else _send_stream
    info = send(connection, header, parts)
    return checked(recipe.id, info)


def _send_whole(
    connection: Connection, header: service_pb2.UploadHeader, parts: Generator[Part, None, None]
) -> data_pb2.DatasetInfo:
    batches = []
    for part in parts:
        if isinstance(part, data_pb2.Batch):
            batches.append(part)
        else:
            header.dataset_id = part.dataset_id
    events = header.events
    events.row_count = sum(batch.row_count for batch in batches)
    events.columns.extend(
        b"".join(batch.columns[k] for batch in batches) for k in range(len(header.columns))
    )
    events.weights = b"".join(batch.weights for batch in batches)
    return connection.upload_whole(service_pb2.UploadRequest(header=header)).dataset


def _send_stream(
    connection: Connection, header: service_pb2.UploadHeader, parts: Generator[Part, None, None]
) -> data_pb2.DatasetInfo:
    """Takes the parts on this thread, since gRPC's would hide their failures, and Ctrl-C."""
    waiting: SimpleQueue[service_pb2.UploadRequest | None] = SimpleQueue()
    taken: SimpleQueue[None] = SimpleQueue()  # Ctrl-C could leave a semaphore locked.

    def requests() -> Iterator[service_pb2.UploadRequest]:
        yield service_pb2.UploadRequest(header=header)
        while (request := waiting.get()) is not None:
            taken.put(None)
            yield request

    def send_parts(call: OpenCall) -> None:
        for part in parts:
            while not call.done() and waiting.qsize() >= _MESSAGES_WAITING:
                with contextlib.suppress(Empty):
                    taken.get(timeout=0.1)
            if call.done():
                return
            if isinstance(part, data_pb2.Batch):
                waiting.put(service_pb2.UploadRequest(batch=part))
            else:
                waiting.put(service_pb2.UploadRequest(commit=part))
        waiting.put(None)

    responses: Iterator[service_pb2.UploadResponse]
    call = None
    try:
        call = responses = connection.upload(requests())
        for response in responses:
            if response.HasField("dataset"):
                info: data_pb2.DatasetInfo = response.dataset
                return info
            with contextlib.closing(parts):
                send_parts(call)
    finally:
        waiting.put(None)
        if call is not None:
            call.cancel()
    raise Error("the server ended an upload without making a dataset")


class ArrayUpload(Upload):
    """Refers to the user's arrays. The id, taken once, shows whether they change later."""

    def __init__(self, table: Table, offered: Iterable[str], progress: bool | None) -> None:
        """`offered` are the names in the user's dict, of which `table` may have only some."""
        self._table, self._offered, self.progress = table, set(offered), progress

    def identify(self) -> None:
        """Hashes the arrays, which must come before they are sent."""
        content = Content(self._table)
        for batch in self._table.batches():
            content.add(batch)
        self.id = content.id

    def locate(self, row: int) -> str:
        return f"row {row}"

    def missing_column(self, name: str, present: Iterable[str]) -> InvalidArgumentError:
        if split_element(name, self._offered)[0] not in self._offered:
            return unknown_name("column", name, present)
        return InvalidArgumentError(
            f"column {name!r} was not uploaded; upload again with a model= that reads it, or with "
            f"columns=[{name!r}]"
        )

    def _parts(self) -> Generator[Part, None, None]:
        with progress_bar(self.progress, "uploading", self._table.row_count, "rows") as bar:
            for batch in self._table.batches():
                yield batch
                bar.update(batch.row_count)
        yield service_pb2.UploadCommit(row_count=self._table.row_count, dataset_id=self.id)

    def send(self, connection: Connection, hold: data_pb2.Hold) -> data_pb2.DatasetInfo:
        table = self._table
        try:
            return transfer(self, connection, hold, table, table.row_count, self._parts())
        except grpc.RpcError as failure:
            if failure.code() != grpc.StatusCode.DATA_LOSS:
                raise
            request_id = detail_of(failure).request_id
        error = self.changed(0, table.row_count)
        error.request_id = request_id or None
        raise error

    def survey(self) -> tuple[Table, int]:
        return self._table, self._table.row_count

    def rows(self, start: int, stop: int) -> Iterator[data_pb2.Batch]:
        return self._table.batches(start, stop)

    def changed(self, start: int, stop: int, reason: str = "") -> DataChangedError:
        names = [schema.name for schema in self._table.schemas]
        return DataChangedError(
            f"dataset {self.id[:12]} ({self._table.row_count} rows of {names!r:.200}) must be sent "
            f"to the server, but its arrays have changed since it was uploaded{reason}"
        )

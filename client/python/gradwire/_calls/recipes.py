"""What the client keeps so that it can put a dataset on the server, and do so again."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

import grpc

from gradwire._base.errors import InvalidArgumentError, detail_of, unknown_name
from gradwire._calls.ids import derived_id, generated_id
from gradwire._calls.shard_uploads import ShardUpload
from gradwire._calls.uploads import Upload, checked, new_hold
from gradwire._transport.connection import Connection
from gradwire._transport.recovery import Resendable
from gradwire.v1 import data_pb2, service_pb2

DerivationKind: TypeAlias = Literal["add_columns", "select", "reweight"]


class Derivation:
    """Refers to the source's recipe and not its handle, which the user is free to release."""

    def __init__(
        self,
        kind: DerivationKind,
        source: Recipe,
        kernel: Resendable,
        points: service_pb2.Points,
        first_row: int,
    ) -> None:
        self.source = source
        self.kernel = kernel
        self.id: str = derived_id(kind, source.id, kernel.id, points, first_row)
        self._kind, self._points, self._first_row = kind, points, first_row

    def request(
        self, hold: data_pb2.Hold, source_hold: data_pb2.Hold | None = None
    ) -> service_pb2.DeriveRequest:
        source = data_pb2.DatasetReference(id=self.source.id, hold=source_hold)
        request = service_pb2.DeriveRequest(source=source, hold=hold, first_row=self._first_row)
        wanted = getattr(request, self._kind)
        wanted.kernel_id = self.kernel.id
        wanted.points.CopyFrom(self._points)
        return request

    def send(self, connection: Connection, hold: data_pb2.Hold) -> data_pb2.DatasetInfo:
        return checked(self.id, connection.derive(self.request(hold)).dataset)


class Generation:
    """Events that the server draws. It refers to the recipes of the datasets that it reads."""

    def __init__(
        self,
        message: service_pb2.Generate,
        kernels: Sequence[Resendable],
        sources: Sequence[Recipe],
    ) -> None:
        self.id: str = generated_id(message)
        self._message, self._kernels, self._sources = message, kernels, sources

    def send(self, connection: Connection, hold: data_pb2.Hold) -> data_pb2.DatasetInfo:
        """What the server lacks is sent first, and held only meanwhile."""
        request = service_pb2.DeriveRequest(generate=self._message, hold=hold)
        try:
            return checked(self.id, connection.derive(request).dataset)
        except grpc.RpcError as failure:
            if failure.code() != grpc.StatusCode.NOT_FOUND:
                raise
        scaffold = new_hold(connection)
        try:
            for source in self._sources:
                restore(connection, source, scaffold)
            for kernel in self._kernels:
                kernel._resend(connection)
            return checked(self.id, connection.derive(request).dataset)
        finally:
            for source in self._sources:
                connection.holds.release_later((source.id, scaffold.holder))

    def locate(self, row: int) -> str:
        return f"row {row} of the generated events"

    def missing_column(self, name: str, present: Iterable[str]) -> InvalidArgumentError:
        return unknown_name("column", name, present)


Recipe: TypeAlias = Upload | ShardUpload | Derivation | Generation


def restore(connection: Connection, recipe: Recipe, hold: data_pb2.Hold) -> data_pb2.DatasetInfo:
    """Sends a dataset, after as many of its ancestors as the server lacks.

    An ancestor is held only until its child exists, so a chain needs room for two datasets.
    """
    scaffold = new_hold(connection)
    restored: set[str] = set()
    waiting = [recipe]

    def let_go(dataset_id: str) -> None:
        restored.remove(dataset_id)
        connection.holds.release_later((dataset_id, scaffold.holder))

    try:
        while True:
            current = waiting[-1]
            connection.holds.flush()
            if isinstance(current, Derivation):
                current.kernel._resend(connection)
            asked = hold if current is recipe else scaffold
            if current.id:  # A file has none until it has been read.
                connection.holds.expect((current.id, asked.holder))
            try:
                info = current.send(connection, asked)
            except grpc.RpcError as failure:
                if (
                    not isinstance(current, Derivation)
                    or current.source.id in restored
                    or current.source.id not in detail_of(failure).missing_dataset_ids
                ):
                    raise
                waiting.append(current.source)
                continue
            connection.holds.answered((current.id, asked.holder))
            for ancestor in list(restored):
                let_go(ancestor)
            if waiting.pop() is recipe:
                return info
            restored.add(current.id)
    finally:
        for ancestor in list(restored):
            let_go(ancestor)

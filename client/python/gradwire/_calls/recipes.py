"""What the client keeps so that it can put a dataset on the server, and do so again."""

from __future__ import annotations

from typing import Literal, TypeAlias

import grpc

from gradwire._base.errors import detail_of
from gradwire._calls.ids import derived_id
from gradwire._calls.shard_uploads import ShardUpload
from gradwire._calls.uploads import Upload, checked, new_hold
from gradwire._transport.connection import Connection
from gradwire._transport.recovery import Resendable
from gradwire.v1 import data_pb2, service_pb2

Step: TypeAlias = Literal["add_columns", "select", "reweight"]


class Derivation:
    """Refers to the source's recipe and not its handle, which the user is free to release."""

    def __init__(
        self,
        step: Step,
        source: Recipe,
        kernel: Resendable,
        points: service_pb2.Points,
        first_row: int,
    ) -> None:
        self.source = source
        self.kernel = kernel
        self.id: str = derived_id(step, source.id, kernel.id, points, first_row)
        self._step, self._points, self._first_row = step, points, first_row

    def request(
        self, hold: data_pb2.Hold, source_hold: data_pb2.Hold | None = None
    ) -> service_pb2.DeriveRequest:
        source = data_pb2.DatasetReference(id=self.source.id, hold=source_hold)
        request = service_pb2.DeriveRequest(source=source, hold=hold, first_row=self._first_row)
        step = getattr(request, self._step)
        step.kernel_id = self.kernel.id
        step.points.CopyFrom(self._points)
        return request

    def send(self, connection: Connection, hold: data_pb2.Hold) -> data_pb2.DatasetInfo:
        return checked(self.id, connection.derive(self.request(hold)).dataset)


Recipe: TypeAlias = Upload | ShardUpload | Derivation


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
            step = waiting[-1]
            connection.holds.flush()
            if isinstance(step, Derivation):
                step.kernel._resend(connection)
            try:
                info = step.send(connection, hold if step is recipe else scaffold)
            except grpc.RpcError as failure:
                if (
                    not isinstance(step, Derivation)
                    or step.source.id in restored
                    or step.source.id not in detail_of(failure).missing_dataset_ids
                ):
                    raise
                waiting.append(step.source)
                continue
            for ancestor in list(restored):
                let_go(ancestor)
            if waiting.pop() is recipe:
                return info
            restored.add(step.id)
    finally:
        for ancestor in list(restored):
            let_go(ancestor)

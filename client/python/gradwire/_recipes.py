"""What the client keeps so that it can put a dataset on the server, and do so again."""

from __future__ import annotations

from typing import Literal, TypeAlias

import grpc

from gradwire._connection import Connection, Resendable
from gradwire._errors import detail_of
from gradwire._ids import derived_id
from gradwire._uploads import Upload, checked, new_hold
from gradwire.v1 import data_pb2, service_pb2

Step: TypeAlias = Literal["add_columns", "select", "reweight"]


class Derivation:
    """Refers to the source's recipe and not its handle, which the user is free to release."""

    def __init__(
        self, step: Step, source: Recipe, kernel: Resendable, points: service_pb2.Points
    ) -> None:
        self.source = source
        self.kernel = kernel
        self.origin: Upload = source.origin
        self.id: str = derived_id(step, source.id, kernel.id, points)
        self._step, self._points = step, points

    def send(
        self, connection: Connection, hold: data_pb2.Hold, source_hold: data_pb2.Hold | None = None
    ) -> data_pb2.DatasetInfo:
        source = data_pb2.DatasetReference(id=self.source.id, hold=source_hold)
        request = service_pb2.DeriveRequest(source=source, hold=hold)
        step = getattr(request, self._step)
        step.kernel_id = self.kernel.id
        step.points.CopyFrom(self._points)
        return checked(self.id, connection.derive(request).dataset)


Recipe: TypeAlias = Upload | Derivation


def restore(connection: Connection, recipe: Recipe, hold: data_pb2.Hold) -> None:
    """Sends a dataset again, after as many of its ancestors as the server lacks.

    An ancestor is held only until its child exists, so a chain needs room for two datasets.
    """
    scaffold = new_hold()
    restored: set[str] = set()
    waiting = [recipe]

    def let_go(dataset_id: str) -> None:
        restored.remove(dataset_id)
        connection.holds.release_later((dataset_id, scaffold.holder))

    try:
        while waiting:
            step = waiting[-1]
            connection.holds.flush()
            if isinstance(step, Derivation):
                step.kernel._resend()
            try:
                step.send(connection, hold if step is recipe else scaffold)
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
            if waiting.pop() is not recipe:
                restored.add(step.id)
    finally:
        for ancestor in list(restored):
            let_go(ancestor)

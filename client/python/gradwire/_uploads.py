"""Sends events to the server, and sends them again if it loses them."""

from __future__ import annotations

import hashlib
import secrets
import threading
from collections.abc import Iterable, Iterator

import grpc

from gradwire._columns import Table
from gradwire._connection import Connection
from gradwire._errors import DataChangedError, Error, InvalidArgumentError, unknown_name
from gradwire._ids import upload_id
from gradwire.v1 import data_pb2, service_pb2


def new_hold() -> data_pb2.Hold:
    return data_pb2.Hold(holder=secrets.token_hex(16))


class Upload:
    """Refers to the user's arrays. The id, taken now, shows whether they change later."""

    def __init__(self, table: Table) -> None:
        self._table = table
        contents, weights = [hashlib.sha256() for _ in table.columns], hashlib.sha256()
        for batch in table.batches():
            for content, data in zip(contents, batch.columns, strict=True):
                content.update(data)
            weights.update(batch.weights)
        digests = [content.hexdigest() for content in contents]
        self.id = upload_id(
            table.row_count, table.schemas, digests, weights.hexdigest() if table.weighted else ""
        )

    @property
    def origin(self) -> Upload:
        return self

    def locate(self, row: int) -> str:
        """Where the user will find a row, which counts from 0 through all that was uploaded."""
        return f"row {row}"

    def missing_column(self, name: str, present: Iterable[str]) -> InvalidArgumentError:
        """The error for a column that a kernel needs, and that is not among `present`."""
        return unknown_name("column", name, present)

    def send(self, connection: Connection, hold: data_pb2.Hold) -> data_pb2.DatasetInfo:
        table = self._table
        answered, wanted = threading.Event(), False

        def requests() -> Iterator[service_pb2.UploadRequest]:  # Runs on a thread of gRPC's.
            yield service_pb2.UploadRequest(
                header=service_pb2.UploadHeader(
                    columns=table.schemas,
                    weighted=table.weighted,
                    hold=hold,
                    row_count=table.row_count,
                    dataset_id=self.id,
                )
            )
            answered.wait()
            if wanted:
                for batch in table.batches():
                    yield service_pb2.UploadRequest(batch=batch)
                commit = service_pb2.UploadCommit(row_count=table.row_count, dataset_id=self.id)
                yield service_pb2.UploadRequest(commit=commit)

        responses: Iterator[service_pb2.UploadResponse]
        call = responses = connection.upload(requests())
        try:
            for response in responses:
                if response.HasField("dataset"):
                    return checked(self.id, response.dataset)
                wanted = True
                answered.set()
        except grpc.RpcError as failure:
            if failure.code() != grpc.StatusCode.DATA_LOSS:
                raise
            names = [schema.name for schema in table.schemas]
            raise DataChangedError(
                f"dataset {self.id[:12]} ({table.row_count} rows of {names!r:.200}) must be sent "
                "to the server, but its arrays have changed since it was uploaded"
            ) from None
        finally:
            answered.set()
            call.cancel()
        raise Error("the server ended an upload without making a dataset")


def checked(expected_id: str, info: data_pb2.DatasetInfo) -> data_pb2.DatasetInfo:
    if info.id != expected_id:
        raise Error(f"the server made dataset {info.id} in place of {expected_id}")
    return info

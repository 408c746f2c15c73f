"""Cuts an upload into shards, and sends each."""

from __future__ import annotations

from collections.abc import Generator
from itertools import pairwise
from numbers import Integral

import grpc

from gradwire._base.errors import InvalidArgumentError
from gradwire._calls.uploads import Content, Part, Upload, transfer
from gradwire._readers.columns import Table
from gradwire._transport.connection import Connection
from gradwire.v1 import data_pb2, service_pb2

_FEWEST_ROWS, _MOST_ROWS = 1 << 13, 1 << 21
_MOST_SHARDS = 1 << 16


def checked_shard_count(count: object) -> int | None:
    if count is None:
        return None
    if type(count) is not bool and isinstance(count, Integral) and 1 <= int(count) <= _MOST_SHARDS:
        return int(count)
    raise InvalidArgumentError(
        f"shards must be a whole number from 1 to {_MOST_SHARDS}, but is {count!r}"
    )


def shard_ranges(rows: int, count: int | None) -> list[tuple[int, int]]:
    """They depend on nothing else, so that neither does the order of summation."""
    if count is None:
        count = max(n for n in (1, 2, 6, 12) if n == 1 or rows >= n * _FEWEST_ROWS)
        while rows > count * _MOST_ROWS:
            count *= 2
    return list(pairwise(k * rows // count for k in range(count + 1)))


class ShardUpload:
    """The recipe of some consecutive rows of an upload."""

    def __init__(
        self, origin: Upload, layout: Table, start: int, stop: int, earlier: Content | None
    ) -> None:
        """`earlier` has the rows before these, if the whole's id is to be found on the way."""
        self._origin, self._layout, self._start, self._stop = origin, layout, start, stop
        self.id = ""
        self.whole_so_far = earlier  # Once this has an id, its own rows are included.
        if earlier is None:  # The rows are at hand, and a server that has them needs only the id.
            content = Content(layout)
            for batch in origin.rows(start, stop):
                content.add(batch)
            self.id = content.id

    def send(self, connection: Connection, hold: data_pb2.Hold) -> data_pb2.DatasetInfo:
        start, stop, again = self._start, self._stop, bool(self.id)
        parts = self._parts_again() if again else self._first_parts()
        try:
            return transfer(self, connection, hold, self._layout, stop - start, parts, start)
        except InvalidArgumentError as reason:
            if not again:
                raise
            raise self._origin.changed(start, stop, f": {reason}") from None
        except grpc.RpcError as failure:
            if failure.code() != grpc.StatusCode.DATA_LOSS:
                raise
        raise self._origin.changed(start, stop)

    def _first_parts(self) -> Generator[Part, None, None]:
        assert self.whole_so_far is not None
        content, whole = Content(self._layout), self.whole_so_far.copy()
        for batch in self._origin.rows(self._start, self._stop):
            yield whole.add(content.add(batch))
        self.id, self.whole_so_far = content.id, whole
        yield service_pb2.UploadCommit(row_count=self._stop - self._start, dataset_id=self.id)

    def _parts_again(self) -> Generator[Part, None, None]:
        yield from self._origin.rows(self._start, self._stop)
        yield service_pb2.UploadCommit(row_count=self._stop - self._start, dataset_id=self.id)

"""Asks for weighted sums of any number of terms, points and matrix rows, in few requests."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from gradwire._base.errors import Error
from gradwire._calls.kernels import SentKernel
from gradwire._calls.shards import Shard
from gradwire._calls.sums import Piece, Sum, add_shards, to_sum
from gradwire._model.points import Points
from gradwire._transport.cluster import Cluster
from gradwire._transport.connection import Connection
from gradwire._transport.recovery import Resendable
from gradwire.v1 import kernel_pb2, service_pb2

# The matrices of one response. Every further piece repeats the pass over the events, so this is
# large, but well under a server's usual limit.
_MATRIX_BYTES = 16 << 20
# All else in a request and its response. With the framing, it also bounds the term count.
_OTHER_BYTES = 16 << 20
# Bounds on the bytes that each takes in a request and its response, beside its numbers.
TERM_FRAMING, POINT_FRAMING = 512, 128
_SURVEY_BYTES = 32 << 10


class Load(NamedTuple):
    """What some sums ask of a server, or the most that one request may ask."""

    matrix_bytes: int
    other_bytes: int
    points: int
    terms: int


class Loading(Protocol):
    """A part of a request."""

    @property
    def load(self) -> Load: ...


def room_on(cluster: Cluster) -> Load:
    limit = cluster.limit
    # The server holds a response three times over, beside the sums' own memory.
    half = min(limit("result_bytes"), limit("tenant_call_memory_bytes") // 8) // 2
    return Load(min(_MATRIX_BYTES, half), min(_OTHER_BYTES, half), limit("points"), limit("terms"))


def how_many_fit(parts: Iterable[Loading], room: Load) -> int:
    """Of the first ones, in one request. At least one."""
    count, left = 0, list(room)
    for part in parts:
        left = [spare - taken for spare, taken in zip(left, part.load, strict=True)]
        if count and min(left) < 0:
            break
        count += 1
    return count


class Ask(NamedTuple):
    """A sum that is wanted, over all the shards of a dataset."""

    kernel: SentKernel
    shards: Sequence[Shard]
    summand: service_pb2.Summand
    derivatives: service_pb2.Derivatives
    points: Points
    moments: bool = False


class ShardSum:
    """A sum over one shard, which must be asked of the server that has it."""

    def __init__(self, kernel: SentKernel | None, shard: Shard, message: service_pb2.Term) -> None:
        """There is no `kernel` for a survey, nor for a message that has its own."""
        self.kernel, self.shard, self.message = kernel, shard, message
        count = message.points.count
        if message.HasField("histogram"):
            bins = math.prod(len(axis.edges) + 1 for axis in message.histogram.axes)
            numbers = bins * (3 + len(message.points.free_values))
            self.load = Load(8 * numbers, TERM_FRAMING + message.ByteSize(), 0, 1)
            return
        if kernel is None:
            side = len(message.points.free_values) // max(count, 1)
            matrices = (message.derivatives == service_pb2.DERIVATIVES_HESSIAN) + message.moments
            other = TERM_FRAMING + message.ByteSize() + count * _point_bytes(side)
            other += _SURVEY_BYTES * message.HasField("survey")
            self.load = Load(count * matrices * 8 * side**2, other, count, 1)
            return
        side = len(kernel.signature.free_parameters)
        rows = message.matrix_rows.count if message.HasField("matrix_rows") else side
        self.load = Load(
            count * rows * _row_bytes(kernel, message.derivatives, message.moments),
            TERM_FRAMING + 8 * len(message.points.fixed_values) + count * _point_bytes(side),
            count,
            1,
        )

    def home(self) -> Connection:
        return self.shard.home()

    def needs(self) -> Sequence[Resendable]:
        return (self.shard,) if self.kernel is None else (self.kernel, self.shard)


def _row_bytes(kernel: SentKernel, derivatives: service_pb2.Derivatives, moments: bool) -> int:
    """Of one row of all the matrices at a point."""
    signature = kernel.signature
    parts = 1 + (signature.derivative_kind.base == kernel_pb2.BASE_KIND_COMPLEX)
    matrices = parts * (derivatives == service_pb2.DERIVATIVES_HESSIAN) + moments
    return 8 * len(signature.free_parameters) * matrices


def _point_bytes(side: int) -> int:
    return POINT_FRAMING + 16 * side


def exchange(asks: Sequence[Ask]) -> list[Sum]:
    """Answers them in order, each with a leading axis for its points. All are of one client."""
    cluster = asks[0].kernel.cluster
    room = room_on(cluster)
    pieces: list[list[list[Piece]]] = []  # By ask and shard.
    terms: list[tuple[ShardSum, Piece]] = []
    for ask in asks:
        pieces.append([[] for _ in ask.shards])
        for shard, own_pieces in zip(ask.shards, pieces[-1], strict=True):
            terms += _terms(ask, shard, own_pieces, room)
    results = send_terms(cluster, [term for term, _ in terms])
    for (_, piece), result in zip(terms, results, strict=True):
        piece.sums.extend(result.points[:])
    return [
        add_shards([to_sum(ask.kernel.signature, p, ask.derivatives, ask.moments) for p in own])
        for ask, own in zip(asks, pieces, strict=True)
    ]


def _terms(
    ask: Ask, shard: Shard, pieces: list[Piece], room: Load
) -> Iterator[tuple[ShardSum, Piece]]:
    """Yields each with the piece that its sums go to, which it adds to `pieces`."""
    side = ask.points.free.shape[1]
    row_bytes = _row_bytes(ask.kernel, ask.derivatives, ask.moments)
    run = max(1, room.matrix_bytes // row_bytes if row_bytes else side)
    most_points = min(
        room.matrix_bytes // max(1, row_bytes * side),
        room.other_bytes // _point_bytes(side),
        room.points,
    )
    for first in range(0, max(side, 1), run):
        rows = service_pb2.MatrixRows(first=first, count=min(run, side - first))
        pieces.append(Piece(rows.count, []))
        for points in ask.points.messages(most_points):
            message = service_pb2.Term(
                kernel_id=ask.kernel.id,
                dataset=shard.reference,
                first_row=shard.first_row,
                points=points,
                summand=ask.summand,
                derivatives=ask.derivatives,
                moments=ask.moments,
                matrix_rows=rows if run < side else None,
            )
            yield ShardSum(ask.kernel, shard, message), pieces[-1]


def send_terms(cluster: Cluster, terms: Sequence[ShardSum]) -> list[service_pb2.TermResult]:
    """Returns each term's result, once all have one."""
    results: dict[ShardSum, service_pb2.TermResult] = {}
    room = room_on(cluster)

    def pack(waiting: Sequence[ShardSum]) -> tuple[int, service_pb2.SumRequest]:
        count = how_many_fit(waiting, room)
        return count, service_pb2.SumRequest(terms=[term.message for term in waiting[:count]])

    def take(_: Connection, sent: Sequence[ShardSum], response: service_pb2.SumResponse) -> None:
        asked = [(t.shard.first_row, t.shard.info.row_count, t.load.points) for t in sent]
        found = response.terms[:]
        answered = [(result.first_row, result.row_count, len(result.points)) for result in found]
        if answered != asked:
            raise Error(
                f"the server summed (first row, rows, points) {answered!r:.200} in place of "
                f"{asked!r:.200}"
            )
        results.update(zip(sent, found, strict=True))

    cluster.spread("Sum", terms, pack, take)
    return [results[term] for term in terms]

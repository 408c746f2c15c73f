"""Asks for weighted sums of any number of terms, points and matrix rows, in few requests."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from gradwire._base.errors import Error
from gradwire._calls.shards import Shard
from gradwire._calls.sums import Answer, Piece, add_shards, to_answer
from gradwire._handles.dataset import Dataset, check_usable, locate_rows
from gradwire._handles.sum_encoding import (
    DOUBLE,
    POINT_FRAMING,
    TERM_FRAMING,
    term_head,
    term_start,
)
from gradwire._model.points import Points
from gradwire._transport.cluster import Cluster
from gradwire._transport.connection import Connection
from gradwire._transport.recovery import Resendable
from gradwire.v1 import kernel_pb2, service_pb2

if TYPE_CHECKING:
    from gradwire._handles.kernel import Kernel

# The matrices of one response. Every further piece repeats the pass over the events, so this is
# large, but well under a server's usual limit.
_MATRIX_BYTES = 16 << 20
# All else in a request and its response. With the framing, it also bounds the term count.
_OTHER_BYTES = 16 << 20


class Ask(NamedTuple):
    """A sum that is wanted, of a kernel with no integrals."""

    kernel: Kernel
    dataset: Dataset
    summand: service_pb2.Summand
    derivatives: service_pb2.Derivatives
    points: Points
    moments: bool = False
    seeds: Sequence[int] | None = None  # Of the bootstrap, one for each point.
    searches: bool = True  # For invalid events. If not, they show only as a sum that is not finite.


@dataclass(slots=True)
class Term:
    """Some of the points and matrix rows of an Ask, over one shard."""

    ask: Ask
    shard: Shard
    point_count: int
    encoded: bytes
    matrix_bytes: int
    other_bytes: int

    def home(self) -> Connection:
        return self.shard.home()

    def needs(self) -> Sequence[Resendable]:
        return self.ask.kernel, self.shard


class Room(NamedTuple):
    """The most that one request may ask for."""

    matrix_bytes: int
    other_bytes: int
    points: int
    terms: int


def room_on(cluster: Cluster) -> Room:
    limit = cluster.limit
    # The server holds a response three times over, beside the sums' own memory.
    half = min(limit("result_bytes"), limit("tenant_call_memory_bytes") // 8) // 2
    return Room(min(_MATRIX_BYTES, half), min(_OTHER_BYTES, half), limit("points"), limit("terms"))


def exchange(asks: Sequence[Ask]) -> list[Answer]:
    """Answers them in order. Their kernels must all be of one client."""
    if not asks:
        return []
    cluster = asks[0].kernel._cluster
    room = room_on(cluster)
    pieces: list[list[list[Piece]]] = []  # By ask and shard.
    terms: list[tuple[Term, Piece]] = []
    for ask in asks:
        check_usable(ask.dataset, cluster)
        pieces.append([[] for _ in ask.dataset._shards])
        for shard, own_pieces in zip(ask.dataset._shards, pieces[-1], strict=True):
            terms += _terms(ask, shard, own_pieces, room)
    results = send_terms(cluster, [term for term, _ in terms])
    for (term, piece), result in zip(terms, results, strict=True):
        piece.sums.extend(result.points[:])
        piece.weight_sums.extend([result.weight_sum] * term.point_count)
    return [
        add_shards([to_answer(ask.kernel._signature, p, ask.derivatives, ask.moments) for p in own])
        for ask, own in zip(asks, pieces, strict=True)
    ]


def _terms(ask: Ask, shard: Shard, pieces: list[Piece], room: Room) -> Iterator[tuple[Term, Piece]]:
    """Yields each with the piece that its sums go to, which it adds to `pieces`."""
    free, fixed = ask.points.free, ask.points.fixed
    side = free.shape[1]
    parts = 1 + (ask.kernel._signature.derivative_kind.base == kernel_pb2.BASE_KIND_COMPLEX)
    row_bytes = (
        8 * side * (parts * (ask.derivatives == service_pb2.DERIVATIVES_HESSIAN) + ask.moments)
    )
    run = max(1, room.matrix_bytes // row_bytes if row_bytes else side)
    point_bytes = POINT_FRAMING + 16 * side
    fitting = min(room.matrix_bytes // max(1, row_bytes * side), room.other_bytes // point_bytes)
    most_points = max(1, min(fitting, room.points))
    head = term_head(ask, shard)
    for first in range(0, max(side, 1), run):
        rows = service_pb2.MatrixRows(first=first, count=min(run, side - first))
        which_rows = service_pb2.Term(matrix_rows=rows).SerializeToString() if run < side else b""
        pieces.append(Piece(rows.count, [], []))
        for bootstrap, points in _by_seed(ask):
            for group in points.groups(most_points):
                start = term_start(head + which_rows + bootstrap, len(group), side, fixed)
                term = Term(
                    ask,
                    shard,
                    len(group),
                    start + group.astype(DOUBLE, copy=False).tobytes(),
                    len(group) * rows.count * row_bytes,
                    TERM_FRAMING + len(start) + len(group) * point_bytes,
                )
                yield term, pieces[-1]


def _by_seed(ask: Ask) -> Iterator[tuple[bytes, Points]]:
    """Consecutive points with one seed, and the field that gives it."""
    if ask.seeds is None:
        yield b"", ask.points
        return
    start = 0
    for seed, same in groupby(ask.seeds):
        stop = start + len(list(same))
        field = service_pb2.Term(bootstrap=service_pb2.Bootstrap(seed=seed)).SerializeToString()
        yield field, Points(ask.points.free[start:stop], ask.points.fixed, True)
        start = stop


def how_many_fit(terms: Sequence[Term], room: Room) -> int:
    """Of the first ones, in one request. At least one."""
    count = matrix_bytes = other_bytes = points = 0
    for term in terms:
        matrix_bytes += term.matrix_bytes
        other_bytes += term.other_bytes
        points += term.point_count
        if count and (
            matrix_bytes > room.matrix_bytes
            or other_bytes > room.other_bytes
            or points > room.points
            or count == room.terms
        ):
            break
        count += 1
    return count


def send_terms(cluster: Cluster, terms: Sequence[Term]) -> list[service_pb2.TermResult]:
    """Returns each term's result, once all have one."""
    results: dict[int, service_pb2.TermResult] = {}
    room = room_on(cluster)

    def pack(waiting: Sequence[Term]) -> tuple[int, bytes]:
        count = how_many_fit(waiting, room)
        return count, b"".join(term.encoded for term in waiting[:count])

    def take(_: Connection, sent: Sequence[Term], response: service_pb2.SumResponse) -> None:
        asked = [(t.shard.first_row, t.shard.info.row_count, t.point_count) for t in sent]
        results.update(zip(map(id, sent), checked_results(response, asked), strict=True))

    try:
        cluster.spread("Sum", terms, pack, take)
    except Error as error:
        locate_rows(error, {term.ask.dataset for term in terms})
        raise
    return [results[id(term)] for term in terms]


def checked_results(
    response: service_pb2.SumResponse, asked: list[tuple[int, int, int]]
) -> list[service_pb2.TermResult]:
    results = response.terms[:]
    answered = [(result.first_row, result.row_count, len(result.points)) for result in results]
    if answered != asked:
        raise Error(
            f"the server summed (first row, rows, points) {answered!r:.200} in place of "
            f"{asked!r:.200}"
        )
    return results

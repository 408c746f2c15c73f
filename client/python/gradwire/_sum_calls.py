"""Asks for weighted sums: any number of terms, points and matrix rows, in as few requests as fit.

A fit makes the same call thousands of times, and on a small dataset this code is much of a step's
time. So requests are encoded here, and for a step all but the free values is encoded once.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gradwire._cluster import Cluster
from gradwire._connection import Connection
from gradwire._dataset import Dataset, check_usable, locate_rows
from gradwire._errors import Error
from gradwire._points import Points
from gradwire._recovery import Resendable
from gradwire._shards import Shard
from gradwire._sums import Answer, Piece, add_shards, add_step_shards, to_answer
from gradwire.v1 import kernel_pb2, service_pb2

if TYPE_CHECKING:
    from gradwire._kernel import Kernel

# The matrices of one response. Every further piece repeats the pass over the events, so this is
# large, but well under a server's usual limit.
_MATRIX_BYTES = 16 << 20
# All else in a request and its response. With the framing below, it also bounds the term count.
_OTHER_BYTES = 16 << 20
_TERM_FRAMING, _POINT_FRAMING = 512, 128

# Field numbers, from service.proto.
_TERMS, _POINTS, _FREE_VALUES = 1, 3, 2
_DOUBLE = np.dtype("<f8")


class Ask(NamedTuple):
    """A sum that is wanted, of a kernel with no integrals."""

    kernel: Kernel
    dataset: Dataset
    summand: service_pb2.Summand
    derivatives: service_pb2.Derivatives
    points: Points
    moments: bool = False
    seeds: Sequence[int] | None = None  # Of the bootstrap, one for each point.


@dataclass(slots=True)
class _Term:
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


class _Room(NamedTuple):
    """The most that one request may ask for."""

    matrix_bytes: int
    other_bytes: int
    points: int
    terms: int


def _room(cluster: Cluster) -> _Room:
    limit = cluster.limit
    # The server holds a response three times over, beside the sums' own memory.
    half = min(limit("result_bytes"), limit("tenant_call_memory_bytes") // 8) // 2
    return _Room(min(_MATRIX_BYTES, half), min(_OTHER_BYTES, half), limit("points"), limit("terms"))


def exchange(asks: Sequence[Ask]) -> list[Answer]:
    """Answers them in order. Their kernels must all be of one client."""
    if not asks:
        return []
    cluster = asks[0].kernel._cluster
    room = _room(cluster)
    pieces: list[list[list[Piece]]] = []  # By ask and shard.
    terms: list[tuple[_Term, Piece]] = []
    for ask in asks:
        check_usable(ask.dataset, cluster)
        pieces.append([[] for _ in ask.dataset._shards])
        for shard, own_pieces in zip(ask.dataset._shards, pieces[-1], strict=True):
            terms += _terms(ask, shard, own_pieces, room)
    results = _send(cluster, [term for term, _ in terms], room)
    for (term, piece), result in zip(terms, results, strict=True):
        piece.sums.extend(result.points[:])
        piece.weight_sums.extend([result.weight_sum] * term.point_count)
    return [
        add_shards([to_answer(ask.kernel._signature, p, ask.derivatives, ask.moments) for p in own])
        for ask, own in zip(asks, pieces, strict=True)
    ]


def _terms(
    ask: Ask, shard: Shard, pieces: list[Piece], room: _Room
) -> Iterator[tuple[_Term, Piece]]:
    """Yields each with the piece that its sums go to, which it adds to `pieces`."""
    free, fixed = ask.points.free, ask.points.fixed
    side = free.shape[1]
    parts = 1 + (ask.kernel._signature.derivative_kind.base == kernel_pb2.BASE_KIND_COMPLEX)
    row_bytes = (
        8 * side * (parts * (ask.derivatives == service_pb2.DERIVATIVES_HESSIAN) + ask.moments)
    )
    run = max(1, room.matrix_bytes // row_bytes if row_bytes else side)
    point_bytes = _POINT_FRAMING + 16 * side
    fitting = min(room.matrix_bytes // max(1, row_bytes * side), room.other_bytes // point_bytes)
    most_points = max(1, min(fitting, room.points))
    head = _head(ask, shard)
    for first in range(0, max(side, 1), run):
        rows = service_pb2.MatrixRows(first=first, count=min(run, side - first))
        which_rows = service_pb2.Term(matrix_rows=rows).SerializeToString() if run < side else b""
        pieces.append(Piece(rows.count, [], []))
        for bootstrap, points in _by_seed(ask):
            for group in points.groups(most_points):
                start = _term_start(head + which_rows + bootstrap, len(group), side, fixed)
                term = _Term(
                    ask,
                    shard,
                    len(group),
                    start + group.astype(_DOUBLE, copy=False).tobytes(),
                    len(group) * rows.count * row_bytes,
                    _TERM_FRAMING + len(start) + len(group) * point_bytes,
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


def _head(ask: Ask, shard: Shard) -> bytes:
    return service_pb2.Term(
        kernel_id=ask.kernel.id,
        dataset=shard.reference,
        first_row=shard.first_row,
        summand=ask.summand,
        derivatives=ask.derivatives,
        moments=ask.moments,
    ).SerializeToString()


def _term_start(head: bytes, count: int, side: int, fixed: Sequence[float]) -> bytes:
    """All of a term but its free values, which come last."""
    gap = 8 * count * side
    points = service_pb2.Points(count=count, fixed_values=fixed).SerializeToString()
    points = _opening(_POINTS, points + _opening(_FREE_VALUES, b"", gap), gap)
    return _opening(_TERMS, head + points, gap)


def _opening(number: int, start: bytes, more: int) -> bytes:
    """Encodes a field that holds a message or packed numbers: `start`, and `more` bytes to come."""
    head, size = [number << 3 | 2], len(start) + more
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    head.append(size)
    return bytes(head) + start


def _send(cluster: Cluster, terms: Sequence[_Term], room: _Room) -> list[service_pb2.TermResult]:
    """Returns each term's result, once all have one."""
    results: dict[int, service_pb2.TermResult] = {}

    def pack(waiting: Sequence[_Term]) -> tuple[int, bytes]:
        count = matrix_bytes = other_bytes = points = 0
        for term in waiting:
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
        return count, b"".join(term.encoded for term in waiting[:count])

    def take(_: Connection, sent: Sequence[_Term], response: service_pb2.SumResponse) -> None:
        answers = _checked(response, [_extent(term.shard, term.point_count) for term in sent])
        results.update(zip(map(id, sent), answers, strict=True))

    try:
        cluster.spread("Sum", terms, pack, take)
    except Error as error:
        locate_rows(error, {term.ask.dataset for term in terms})
        raise
    return [results[id(term)] for term in terms]


def _extent(shard: Shard, point_count: int) -> tuple[int, int, int]:
    return shard.first_row, shard.info.row_count, point_count


def _checked(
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


class StepCall:
    """Real sums of one kernel at one point, with no matrices, in as little time as can be.

    Thread-safe. The points of the asks are not read.
    """

    def __init__(self, asks: Sequence[Ask]) -> None:
        kernel = asks[0].kernel
        self._cluster = kernel._cluster
        self._side = len(kernel.parameter_names)
        self._datasets = [ask.dataset for ask in asks]
        self._parts = [(ask, shard) for ask in asks for shard in ask.dataset._shards]
        self._needs: list[Resendable] = [kernel, *(shard for _, shard in self._parts)]
        self._heads = [_head(*part) for part in self._parts]
        self._asked = [_extent(shard, 1) for _, shard in self._parts]
        # One attribute, so that threads never see the halves of different pairs.
        self._last_template: tuple[tuple[float, ...] | None, list[bytes]] = None, []

    def __call__(self, point: Points) -> list[service_pb2.PointSum]:
        fixed, template = self._last_template
        if point.fixed is not fixed:  # Not !=, which would take -0.0 for 0.0.
            template = [_term_start(head, 1, self._side, point.fixed) for head in self._heads]
            template.append(b"")
            self._last_template = point.fixed, template
        for dataset in self._datasets:
            check_usable(dataset, self._cluster)  # It may have been released since.
        values = point.free.astype(_DOUBLE, copy=False).tobytes()
        if self._cluster.sharded or len(self._parts) > len(self._datasets):
            return self._over_shards(template, values)
        request = values.join(template)
        try:
            response = self._cluster.call(lambda server: server.sum(request), self._needs)
        except Error as error:
            locate_rows(error, self._datasets)
            raise
        return [result.points[0] for result in _checked(response, self._asked)]

    def _over_shards(self, template: list[bytes], values: bytes) -> list[service_pb2.PointSum]:
        size = _TERM_FRAMING + _POINT_FRAMING + 2 * len(values)
        terms = [
            _Term(ask, shard, 1, start + values, 0, size + len(start))
            for (ask, shard), start in zip(self._parts, template, strict=False)
        ]
        sums = (result.points[0] for result in _send(self._cluster, terms, _room(self._cluster)))
        return [add_step_shards(list(islice(sums, d.shard_count))) for d in self._datasets]

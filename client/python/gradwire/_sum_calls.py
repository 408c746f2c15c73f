"""Asks for weighted sums: any number of terms, points and matrix rows, in as few requests as fit.

A fit makes the same call thousands of times, and on a small dataset this code is much of a step's
time. So requests are encoded here, and for a step all but the free values is encoded once.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gradwire._connection import Connection, Resendable
from gradwire._dataset import Dataset, locate_rows, reference_to
from gradwire._errors import Error
from gradwire._points import Points
from gradwire._sums import Answer, Piece, to_answer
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


class _Term(NamedTuple):
    """Some of the points and matrix rows of an Ask."""

    ask: Ask
    piece: Piece  # Where its sums go.
    point_count: int
    encoded: bytes
    matrix_bytes: int
    other_bytes: int


class _Room(NamedTuple):
    """The most that one request may ask for."""

    matrix_bytes: int
    other_bytes: int
    points: int
    terms: int


def _room(connection: Connection) -> _Room:
    limit = connection.limit
    # The server holds a response three times over, beside the sums' own memory.
    half = min(limit("result_bytes"), limit("tenant_call_memory_bytes") // 8) // 2
    return _Room(min(_MATRIX_BYTES, half), min(_OTHER_BYTES, half), limit("points"), limit("terms"))


def exchange(asks: Sequence[Ask]) -> list[Answer]:
    """Answers them in order. Their kernels must all be of one client."""
    if not asks:
        return []
    pieces: list[list[Piece]] = [[] for _ in asks]
    request: list[_Term] = []
    matrix_bytes = other_bytes = points = 0
    room = _room(asks[0].kernel._connection)
    for ask, own_pieces in zip(asks, pieces, strict=True):
        for term in _terms(ask, own_pieces, room):
            if request and (
                matrix_bytes + term.matrix_bytes > room.matrix_bytes
                or other_bytes + term.other_bytes > room.other_bytes
                or points + term.point_count > room.points
                or len(request) == room.terms
            ):
                _fill_pieces(request)
                request, matrix_bytes, other_bytes, points = [], 0, 0, 0
            request.append(term)
            matrix_bytes += term.matrix_bytes
            other_bytes += term.other_bytes
            points += term.point_count
    if request:
        _fill_pieces(request)
    return [
        to_answer(ask.kernel._signature, own_pieces, ask.derivatives, ask.moments)
        for ask, own_pieces in zip(asks, pieces, strict=True)
    ]


def _terms(ask: Ask, pieces: list[Piece], room: _Room) -> Iterator[_Term]:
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
    head = _head(ask)
    for first in range(0, max(side, 1), run):
        rows = service_pb2.MatrixRows(first=first, count=min(run, side - first))
        which_rows = service_pb2.Term(matrix_rows=rows).SerializeToString() if run < side else b""
        pieces.append(Piece(rows.count, [], []))
        for bootstrap, points in _by_seed(ask):
            for group in points.groups(most_points):
                start = _term_start(head + which_rows + bootstrap, len(group), side, fixed)
                yield _Term(
                    ask,
                    pieces[-1],
                    len(group),
                    start + group.astype(_DOUBLE, copy=False).tobytes(),
                    len(group) * rows.count * row_bytes,
                    _TERM_FRAMING + len(start) + len(group) * point_bytes,
                )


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


def _head(ask: Ask) -> bytes:
    return service_pb2.Term(
        kernel_id=ask.kernel.id,
        dataset=reference_to(ask.dataset, ask.kernel._connection),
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


def _fill_pieces(terms: Sequence[_Term]) -> None:
    needs: dict[Resendable, None] = {}
    for term in terms:
        needs[term.ask.kernel] = needs[term.ask.dataset] = None
    results = _send(
        terms[0].ask.kernel._connection,
        b"".join(term.encoded for term in terms),
        list(needs),
        [(term.ask.dataset.row_count, term.point_count) for term in terms],
    )
    for term, result in zip(terms, results, strict=True):
        term.piece.sums.extend(result.points[:])
        term.piece.weight_sums.extend([result.weight_sum] * term.point_count)


def _send(
    connection: Connection,
    request: bytes,
    needs: Sequence[Resendable],
    asked: list[tuple[int, int]],
) -> list[service_pb2.TermResult]:
    """Returns each term's result, having checked that it covers all the rows and points."""
    try:
        results = connection.call(partial(connection.sum, request), needs).terms[:]
    except Error as error:
        locate_rows(error, [need for need in needs if isinstance(need, Dataset)])
        raise
    answered = [(result.row_count, len(result.points)) for result in results]
    if answered != asked:
        raise Error(
            f"the server summed (rows, points) {answered!r:.200} in place of {asked!r:.200}"
        )
    return results


class StepCall:
    """Sums of one kernel at one point, with no matrices, in as little time as can be.

    Thread-safe. The points of the asks are not read.
    """

    def __init__(self, asks: Sequence[Ask]) -> None:
        kernel = asks[0].kernel
        self._connection = kernel._connection
        self._side = len(kernel.parameter_names)
        self._datasets = [ask.dataset for ask in asks]
        self._needs: list[Resendable] = [kernel, *self._datasets]
        self._heads = [_head(ask) for ask in asks]
        self._asked = [(dataset.row_count, 1) for dataset in self._datasets]
        # One attribute, so that threads never see the halves of different pairs.
        self._last_template: tuple[tuple[float, ...] | None, list[bytes]] = None, []

    def __call__(self, point: Points) -> list[service_pb2.PointSum]:
        fixed, template = self._last_template
        if point.fixed is not fixed:  # Not !=, which would take -0.0 for 0.0.
            template = [_term_start(head, 1, self._side, point.fixed) for head in self._heads]
            template.append(b"")
            self._last_template = point.fixed, template
        for dataset in self._datasets:
            reference_to(dataset, self._connection)  # It may have been released since.
        request = point.free.astype(_DOUBLE, copy=False).tobytes().join(template)
        return [r.points[0] for r in _send(self._connection, request, self._needs, self._asked)]

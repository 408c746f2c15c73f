"""Asks for weighted sums: several terms in one request, and points and rows in as few as fit.

A fit makes the same call thousands of times, and on a small dataset this code is much of a step's
time. So all of a request but its free values is encoded once.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from gradwire._connection import Resendable
from gradwire._dataset import Dataset, reference_to
from gradwire._errors import Error
from gradwire._points import Points
from gradwire.v1 import kernel_pb2, service_pb2

if TYPE_CHECKING:
    from gradwire._kernel import Kernel

Term: TypeAlias = "tuple[Dataset, service_pb2.Summand]"

# The matrices of one response. Every further piece repeats the pass over the events, so this is
# large, but well under a server's limit.
_MATRIX_BYTES = 16 << 20

# Field numbers, from service.proto.
_TERMS, _POINTS, _FREE_VALUES = 1, 3, 2
_DOUBLE = np.dtype("<f8")


def _opening(number: int, start: bytes, more: int) -> bytes:
    """Encodes a field that holds a message or packed numbers: `start`, and `more` bytes to come."""
    head, size = [number << 3 | 2], len(start) + more
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    head.append(size)
    return bytes(head) + start


class Piece(NamedTuple):
    """One term's answer for some rows of the matrices. All else is repeated in every piece."""

    row_count: int
    sums: list[service_pb2.PointSum]  # One for each point.


class SumCall:
    """Sums of one kernel, ready to be taken at any points. Thread-safe."""

    def __init__(
        self,
        kernel: Kernel,
        terms: Sequence[Term],
        derivatives: service_pb2.Derivatives,
        moments: bool = False,
    ) -> None:
        self._connection = kernel._connection
        self._datasets = [dataset for dataset, _ in terms]
        self._needs: list[Resendable] = [kernel, *self._datasets]
        self._heads = [
            service_pb2.Term(
                kernel_id=kernel.id,
                dataset=reference_to(dataset, self._connection),
                summand=summand,
                derivatives=derivatives,
                moments=moments,
            ).SerializeToString()
            for dataset, summand in terms
        ]
        self._row_counts = [dataset.row_count for dataset in self._datasets]
        # One attribute, so that threads never see the halves of different pairs.
        self._last_template: tuple[tuple[float, ...] | None, list[bytes]] = None, []

        self._side = side = len(kernel.parameter_names)
        parts = 2 if kernel._signature.derivative_kind.base == kernel_pb2.BASE_KIND_COMPLEX else 1
        matrices = parts * (derivatives == service_pb2.DERIVATIVES_HESSIAN) + moments
        row_bytes = 8 * side * matrices * len(terms)
        self._most_points = max(1, _MATRIX_BYTES // max(1, row_bytes * side))
        self._row_runs = [(side, b"")]  # Each is a count of rows, and the field that asks for them.
        if row_bytes * side > _MATRIX_BYTES:
            step = max(1, _MATRIX_BYTES // row_bytes)
            runs = (
                service_pb2.MatrixRows(first=first, count=min(step, side - first))
                for first in range(0, side, step)
            )
            self._row_runs = [
                (run.count, service_pb2.Term(matrix_rows=run).SerializeToString()) for run in runs
            ]

    def __call__(self, points: Points) -> list[list[Piece]]:
        """Returns each term's pieces in order."""
        pieces = [[Piece(count, []) for count, _ in self._row_runs] for _ in self._heads]
        for group in points.groups(self._most_points):
            free = group.astype(_DOUBLE, copy=False).tobytes()
            for run, (_, rows) in enumerate(self._row_runs):
                request = free.join(self._template(len(group), points.fixed, rows))
                for term, sums in zip(pieces, self._ask(request, len(group)), strict=True):
                    term[run].sums.extend(sums)
        return pieces

    def step(self, point: Points) -> list[list[service_pb2.PointSum]]:
        """Returns each term's sums for one point with no matrices, in as little time as can be."""
        fixed, template = self._last_template
        if point.fixed is not fixed:  # Not !=, which would take -0.0 for 0.0.
            template = self._template(1, point.fixed)
            self._last_template = point.fixed, template
        return self._ask(point.free.astype(_DOUBLE, copy=False).tobytes().join(template), 1)

    def _template(self, count: int, fixed: Sequence[float], rows: bytes = b"") -> list[bytes]:
        """A request with gaps: the free values go between each part and the next."""
        gap = 8 * count * self._side
        points = service_pb2.Points(count=count, fixed_values=fixed).SerializeToString()
        points = _opening(_POINTS, points + _opening(_FREE_VALUES, b"", gap), gap)
        return [*(_opening(_TERMS, head + rows + points, gap) for head in self._heads), b""]

    def _ask(self, request: bytes, point_count: int) -> list[list[service_pb2.PointSum]]:
        """Returns each term's sums, having checked that they cover the whole dataset."""
        connection = self._connection
        for dataset in self._datasets:
            reference_to(dataset, connection)  # It may have been released since.
        sums, answered = [], []
        for result in connection.call(partial(connection.sum, request), self._needs).terms[:]:
            sums.append(result.points[:])
            answered.append((result.row_count, len(sums[-1])))
        asked = [(row_count, point_count) for row_count in self._row_counts]
        if answered != asked:
            raise Error(f"the server summed (rows, points) {answered} in place of {asked}")
        return sums

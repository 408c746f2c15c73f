"""Turns the server's answers into sums, having checked their sizes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add, attrgetter
from typing import Any, NamedTuple

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import Error
from gradwire._model.points import Points
from gradwire.v1 import kernel_pb2, service_pb2


@dataclass(frozen=True, eq=False)
class Moments:
    """The sums that a weighted fit needs for its errors.

    Below, w is an event's weight, and g is the gradient of its term without that weight.

    Attributes:
        weight_squares: The sum of w**2.
        gradient: The sum of w**2 * g.
        outer: The sum of w**2 times the outer product of g with itself.

    Examples:
        >>> kernel.sum(data, log=True, moments=True).moments.outer
    """

    weight_squares: Any
    gradient: Any
    outer: Any


@dataclass(frozen=True, eq=False)
class Sum:
    """A weighted sum over a dataset. With many points, each field has a leading axis for them.

    Attributes:
        value: A float, or a complex number for a complex model.
        gradient: A derivative for each free parameter, or None if none was asked for.
        invalid_count: How many events have a term or a derivative that is not finite.
        first_invalid_row: The row of the first of those. If there is none, it is None, or -1 in the
            array for many points.
        hessian: The second derivatives, exactly symmetric, or None if they were not asked for.
        moments: The `Moments`, or None if they were not asked for.

    Examples:
        >>> total = kernel.sum(data, gradient=True)
        >>> print(total.value, total.gradient)
    """

    value: Any
    gradient: Any
    invalid_count: Any
    first_invalid_row: Any
    hessian: Any = None
    moments: Moments | None = None


class Piece(NamedTuple):
    """A term's answer for some rows of the matrices. All else is repeated in every piece."""

    row_count: int
    sums: list[service_pb2.PointSum]  # One for each point.


def derivatives_field(gradient: bool, hessian: bool = False) -> service_pb2.Derivatives:
    if hessian:
        return service_pb2.DERIVATIVES_HESSIAN
    return service_pb2.DERIVATIVES_GRADIENT if gradient else service_pb2.DERIVATIVES_NONE


def wrong_size(field: str, sent: int, size: int) -> Error:
    return Error(f"the server sent {sent} numbers as the {field} in place of {size}")


def read_vectors(sums: Sequence[service_pb2.PointSum], field: str, size: int) -> Array:
    """A repeated field of `size` numbers, with a row for each point."""
    rows = list(map(attrgetter(field), sums))
    for row in rows:
        if len(row) != size:
            raise wrong_size(field, len(row), size)
    # NumPy can take a long field whole, but starts on a list much sooner.
    return np.array(rows if size > 100 else [row[:] for row in rows], dtype=np.float64)


def read_matrices(pieces: Sequence[Piece], field: str, side: int) -> Array:
    """A matrix for each point. The server's are symmetric only to rounding, and these exactly."""
    blocks = [read_vectors(sums, field, count * side) for count, sums in pieces]
    halves = np.concatenate(blocks, axis=1).reshape(len(pieces[0].sums), side, side)
    with np.errstate(all="ignore"):
        halves *= 0.5  # First, so that the sum cannot overflow.
        matrices: Array = halves + halves.transpose(0, 2, 1)
    return matrices


def invalid_events(pieces: Sequence[Piece]) -> tuple[Array, Array]:
    """For each point, their count and the first one's row, or -1.

    A piece counts only those that spoil its own rows, and pieces may count the same events, so the
    count is the largest of theirs.
    """
    counts, rows = np.zeros(len(pieces[0].sums), np.int64), np.full(len(pieces[0].sums), -1)
    for piece in pieces:
        for k, total in enumerate(piece.sums):
            if total.HasField("invalid"):
                first = total.invalid.first_row
                rows[k] = min(rows[k], first) if counts[k] else first
                counts[k] = max(counts[k], total.invalid.count)
    return counts, rows


def to_sum(
    signature: service_pb2.Signature,
    pieces: Sequence[Piece],
    derivatives: service_pb2.Derivatives,
    moments: bool,
) -> Sum:
    """It has a leading axis for the points."""
    sums, side = pieces[0].sums, len(signature.free_parameters)

    def joined(real: Array, imag: Any) -> Array:
        array = real.astype(np.complex128)
        array.imag = imag  # Adding 1j * imag would spoil infinities and signed zeros.
        return array

    value = np.array([s.value for s in sums])
    if signature.outputs[0].kind.base == kernel_pb2.BASE_KIND_COMPLEX:
        value = joined(value, [s.value_imag for s in sums])

    is_complex = signature.derivative_kind.base == kernel_pb2.BASE_KIND_COMPLEX
    gradient = hessian = None
    if derivatives != service_pb2.DERIVATIVES_NONE:
        gradient = read_vectors(sums, "gradient", side)
        if is_complex:
            gradient = joined(gradient, read_vectors(sums, "gradient_imag", side))
    if derivatives == service_pb2.DERIVATIVES_HESSIAN:
        hessian = read_matrices(pieces, "hessian", side)
        if is_complex:
            hessian = joined(hessian, read_matrices(pieces, "hessian_imag", side))

    counts, rows = invalid_events(pieces)
    return Sum(
        value, gradient, counts, rows, hessian, _read_moments(pieces, side) if moments else None
    )


def _read_moments(pieces: Sequence[Piece], side: int) -> Moments:
    sums = pieces[0].sums
    if not all(s.HasField("moments") for s in sums):
        raise Error("the server left out the moments")
    return Moments(
        np.array([s.moments.weight_squares for s in sums]),
        read_vectors(sums, "moments.gradient", side),
        read_matrices(pieces, "moments.outer", side),
    )


def add_shards(sums: Sequence[Sum]) -> Sum:
    """Adds them in order, which fixes the bits."""
    if len(sums) == 1:
        return sums[0]

    def added(field: str) -> Any:
        parts = list(map(attrgetter(field), sums))
        with np.errstate(all="ignore"):
            return None if parts[0] is None else reduce(add, parts)

    rows = sums[0].first_invalid_row
    for later in sums[1:]:
        rows = np.where(rows < 0, later.first_invalid_row, rows)
    moments = sums[0].moments and Moments(
        *(added(f"moments.{name}") for name in ("weight_squares", "gradient", "outer"))
    )
    value, gradient, hessian = added("value"), added("gradient"), added("hessian")
    return Sum(value, gradient, added("invalid_count"), rows, hessian, moments)


def shaped_sum(total: Sum, points: Points) -> Sum:
    """Drops the leading axis, if the user gave one point."""

    def shaped(array: Array | None) -> Any:
        return None if array is None else points.shaped(array)

    moments = total.moments
    return Sum(
        shaped(total.value),
        shaped(total.gradient),
        shaped(total.invalid_count),
        points.shaped_rows(total.first_invalid_row),
        shaped(total.hessian),
        moments
        and Moments(*map(shaped, (moments.weight_squares, moments.gradient, moments.outer))),
    )

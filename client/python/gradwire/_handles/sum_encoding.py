"""Encodes the terms of a SumRequest, so that only their free values are new at each step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from gradwire._calls.shards import Shard
from gradwire.v1 import service_pb2

if TYPE_CHECKING:
    from gradwire._handles.sum_calls import Ask

DOUBLE = np.dtype("<f8")
# Bounds on the bytes that each takes in a request and its response, beside its numbers.
TERM_FRAMING, POINT_FRAMING = 512, 128

# Field numbers, from service.proto.
_TERMS, _POINTS, _FREE_VALUES = 1, 3, 2


def term_head(ask: Ask, shard: Shard) -> bytes:
    return service_pb2.Term(
        kernel_id=ask.kernel.id,
        dataset=shard.reference,
        first_row=shard.first_row,
        summand=ask.summand,
        derivatives=ask.derivatives,
        moments=ask.moments,
        skip_invalid_search=not ask.searches,
    ).SerializeToString()


def term_start(head: bytes, count: int, side: int, fixed: Sequence[float]) -> bytes:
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

"""Where fits start."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import InvalidArgumentError
from gradwire._model.points import ParameterSpace, Points


def check_starts(space: ParameterSpace, starts: Array) -> None:
    # The ends are NaN if any value is, and then no comparison holds.
    for ends in starts.tolist() if len(starts) == 1 else (starts.min(0), starts.max(0)):
        for parameter, value in zip(space.free, ends, strict=True):
            low, high = parameter.bounds
            if not (math.isfinite(value) and (parameter.periodic or low <= value <= high)):
                raise InvalidArgumentError(
                    f"parameter {parameter.name!r} starts at {value}, outside [{low}, {high}]"
                )


def start_count(starts: object) -> int | None:
    """How many starts are asked for, or None if `starts` gives the points themselves."""
    if not isinstance(starts, int | np.integer) or isinstance(starts, bool):
        return None
    if starts < 1:
        raise InvalidArgumentError(f"starts must be at least 1 but is {starts}")
    return int(starts)


def resolve_starts(space: ParameterSpace, starts: object) -> Points:
    """A point, or several points, as an array or a list of dicts."""
    if isinstance(starts, Sequence) and any(isinstance(start, Mapping) for start in starts):
        listed = [space.one(start, "each start") for start in starts]
        if len({repr(point.fixed) for point in listed}) > 1:
            raise InvalidArgumentError("the starts must agree on the fixed parameters")
        points = Points(np.concatenate([point.free for point in listed]), listed[0].fixed, True)
    else:
        points = space.resolve(starts)  # type: ignore[arg-type]
    check_starts(space, points.free)
    return points

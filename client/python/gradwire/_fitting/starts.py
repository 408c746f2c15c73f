"""Where fits start."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from importlib.util import find_spec

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import InvalidArgumentError
from gradwire._base.optional import MissingPackageError
from gradwire._likelihood.likelihood import Likelihood
from gradwire._model.leaves import Parameter
from gradwire._model.points import ParameterSpace, Points


def check_fittable(likelihood: object, caller: str) -> None:
    if find_spec("iminuit") is None:  # The GPU bundle runs without it.
        raise MissingPackageError(f"{caller} needs iminuit: pip install iminuit")
    if not isinstance(likelihood, Likelihood):
        raise InvalidArgumentError(
            f"{caller} takes the result of client.likelihood but got {type(likelihood).__name__}"
        )
    if not likelihood.parameter_names:
        raise InvalidArgumentError("the model has no free parameters to fit")


def check_starts(space: ParameterSpace, starts: Array) -> None:
    for parameter, values in zip(space.free, starts.T, strict=True):
        low, high = parameter.bounds
        allowed = np.isfinite(values) & (parameter.periodic | (low <= values) & (values <= high))
        if not allowed.all():
            raise InvalidArgumentError(
                f"parameter {parameter.name!r} starts at {values[~allowed][0]}, "
                f"outside [{low}, {high}]"
            )


def resolve_starts(space: ParameterSpace, starts: object, rng: np.random.Generator) -> Points:
    """A count, a point, or several points, as an array or a list of dicts."""
    if isinstance(starts, int | np.integer) and not isinstance(starts, bool):
        if starts < 1:
            raise InvalidArgumentError(f"starts must be at least 1 but is {starts}")
        return _drawn(space, int(starts), rng)
    if isinstance(starts, Sequence) and any(isinstance(start, Mapping) for start in starts):
        listed = [space.one(start, "each start") for start in starts]
        if len({repr(point.fixed) for point in listed}) > 1:
            raise InvalidArgumentError("the starts must agree on the fixed parameters")
        points = Points(np.concatenate([point.free for point in listed]), listed[0].fixed, True)
    else:
        points = space.resolve(starts)  # type: ignore[arg-type]
    check_starts(space, points.free)
    return points


def _drawn(space: ParameterSpace, count: int, rng: np.random.Generator) -> Points:
    """The first is the start values."""
    declared = space.resolve(None)
    any_range = any(p.start_range for p in space.free)
    low, high = np.array([_range(p, any_range) for p in space.free]).T
    drawn = rng.uniform(low, high, (count - 1, len(space.free)))
    return Points(np.concatenate([declared.free, drawn]), declared.fixed, True)


def _range(parameter: Parameter, any_range: bool) -> tuple[float, float]:
    (low, high), value = parameter.bounds, parameter.value
    if parameter.start_range is not None:
        return parameter.start_range
    if any_range:  # The user has said which parameters to draw.
        return (low, high) if parameter.periodic else (value, value)
    if math.isfinite(high - low):
        return low, high
    reach = 2 * max(abs(value), 1)
    return max(low, value - reach), min(high, value + reach)

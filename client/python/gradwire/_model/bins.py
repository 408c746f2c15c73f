"""The condition and the limits that cut a dataset into bins, with one kernel for them all."""

import math

import numpy as np
from numpy.typing import ArrayLike

from gradwire._base.arrays import real_array
from gradwire._base.errors import InvalidArgumentError
from gradwire._model.expression import REAL, Expression, Operand, floating
from gradwire._model.leaves import parameter

LOW, HIGH = "@low", "@high"
# No number lies within these limits, so they keep the events whose value is NaN and no others.
ONLY_NAN = {LOW: math.inf, HIGH: -math.inf}


def not_outside(value: Operand) -> Expression:
    """Whether `value` is within the fixed parameters LOW and HIGH, both included, or is NaN."""
    real = floating("split", value, REAL)
    return ~((real < parameter(LOW, 0.0, fixed=True)) | (real > parameter(HIGH, 0.0, fixed=True)))


def bin_limits(edges: ArrayLike) -> list[dict[str, float]]:
    """Each bin's least and greatest value. Only the last bin includes its upper edge."""
    array = real_array("the edges", edges).astype(np.float64)
    if array.ndim != 1 or len(array) < 2:
        raise InvalidArgumentError(
            f"the edges must be a list of at least two numbers, but are {edges!r:.80}"
        )
    limits = []
    for low, high in zip(array[:-1].tolist(), array[1:].tolist(), strict=True):
        if not low < high:
            raise InvalidArgumentError(f"the edges must rise, but {low} is followed by {high}")
        limits.append({LOW: low, HIGH: math.nextafter(high, -math.inf)})
    limits[-1][HIGH] = float(array[-1])
    return limits

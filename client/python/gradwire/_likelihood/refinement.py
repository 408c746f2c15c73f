"""Checks a sample's quadratures against finer ones, and refines them until the two agree."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import InvalidArgumentError, ResourceExhaustedError
from gradwire._handles.rules import RuleTooLargeError
from gradwire._likelihood.likelihood import Likelihood
from gradwire._likelihood.parts import SamplePart

# The aim: a change in the objective, in the unit of an unweighted one, and a shift in errors.
_SAME_VALUE, _SAME_MINIMUM = 0.003, 0.01
# What will do if the rule can be no finer: a change for each event, and a shift in errors.
_TOLERABLE_CHANGE, _TOLERABLE_SHIFT = 1e-4, 0.1
_ROUNDING = 1e-12  # Of the objective.

# How many errors a change in the gradient, by these parameters, would move the minimum.
Shift = Callable[[tuple[str, ...], Array], float]


class Refined(NamedTuple):
    part: SamplePart
    inaccurate: tuple[str, ...]  # The observables whose rules are too coarse, and can be no finer.


def ready(part: SamplePart, point: Mapping[str, float] | None = None) -> SamplePart:
    """With rules that are fine enough at `point`, or at the start values."""
    part, inaccurate = refined(part, point)
    if inaccurate:
        raise InvalidArgumentError(
            f"the quadrature over {inaccurate[0]!r} does not converge at the start values, or is "
            "too large to be checked; normalise with mc="
        )
    return part


def refined(
    part: SamplePart, point: Mapping[str, float] | None = None, shift: Shift | None = None
) -> Refined:
    """With no point it is at the start values. A part that needs no change is returned itself.

    The axes are refined in turn, since one may look right only because another misses a peak.
    """
    if not part.ruled:
        return Refined(part, ())
    data = part.sample.data
    has_unit = data.weighted and not data._nature.counts and data.weight_sum != 0
    unit = part.scale * (abs(data.weight_sum) / data.row_count if has_unit else 1.0)

    def measured(each: SamplePart) -> tuple[float, Array]:
        alone = Likelihood(each.kernel._cluster, [each])
        own = point and {p.name: point[p.name] for p in alone.parameters}
        return alone.value_and_gradient(own)

    value, gradient = measured(part)
    tolerable = dict.fromkeys(part.ruled, False)  # By the last check of each axis.
    settled: set[str] = set()
    for name in itertools.cycle(part.ruled):
        if len(settled) == len(part.ruled):
            break
        if name in settled:
            continue
        settled.add(name)
        with contextlib.suppress(RuleTooLargeError, ResourceExhaustedError):
            right, finer_gradient = measured(
                part.refined(part.refinement.finer(name, is_probe=True))
            )
            change = 0.0 if value == right else abs(right - value)
            size = part.scale * abs(data.weight_sum) + (abs(value) if value < np.inf else 0)
            moved = shift(part.kernel.parameter_names, finer_gradient - gradient) if shift else 0.0
            same = change <= _SAME_VALUE * unit + _ROUNDING * size and moved <= _SAME_MINIMUM
            tolerable[name] = same or (
                change <= _TOLERABLE_CHANGE * size and moved <= _TOLERABLE_SHIFT
            )
            if not same:
                finer = part.refined(part.refinement.finer(name))
                value, gradient = measured(finer)
                part, settled = finer, set()
    return Refined(part, tuple(name for name in part.ruled if not tolerable[name]))

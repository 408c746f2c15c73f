"""Tells a minimum that negative weights have made from one that the data have.

An event of weight w < 0 adds |w| ln I to the objective, which falls without limit as I goes to 0
there. On the way down, that event's score outweighs all the others together. If I has a floor, the
well has a bottom, where the score is small but the event supplies nearly all the curvature. In a
sound fit neither happens: the negative events mirror a background that the positive ones contain,
so their scores are no larger, and they take curvature away. Both tests are ratios, taken for each
parameter, so no unit or normalisation matters.
"""

import numpy as np

from gradwire._base.arrays import Array
from gradwire._calls.sums import Sum

_SCORE_RATIO = 100  # Of the sums of squared scores, and of their means.
_CURVATURE_SHARE = 0.9


def spike_directions(logs: Sum, negative: Sum, hessian: Array) -> dict[int, Array]:
    """For each point that is a spike, a step about as long as the spike is wide.

    `logs` is the sum of w ln I over all events, `negative` that over those with w < 0, and
    `hessian` that of the whole objective.
    """
    assert logs.moments is not None and negative.moments is not None
    theirs = _diagonal(negative.moments.outer)
    others = np.maximum(_diagonal(logs.moments.outer) - theirs, 0)
    their_squares = negative.moments.weight_squares[:, None]
    other_squares = logs.moments.weight_squares[:, None] - their_squares
    steep = theirs > _SCORE_RATIO * others * np.maximum(1, their_squares / other_squares)

    their_curvature = -_diagonal(negative.hessian)
    other_curvature = -_diagonal(logs.hessian) - their_curvature
    narrow = (their_curvature > _CURVATURE_SHARE * np.abs(_diagonal(hessian))) & (
        their_curvature > 2 * np.abs(other_curvature)
    )
    # A parameter that cancels out of I has derivatives of pure rounding, whose ratios mean nothing.
    sharpness = np.maximum(theirs / their_squares, their_curvature / np.sqrt(their_squares))
    flagged = (steep | narrow) & (sharpness > 1e-12 * sharpness.max(axis=1, keepdims=True))

    steps = {}
    for k in np.flatnonzero(flagged.any(axis=1)):
        parameter = int(np.argmax(np.where(flagged[k], sharpness[k], 0)))
        steps[int(k)] = np.eye(1, len(flagged[k]), parameter)[0] / np.sqrt(sharpness[k, parameter])
    return steps


def _diagonal(matrices: Array) -> Array:
    return np.diagonal(matrices, axis1=1, axis2=2)

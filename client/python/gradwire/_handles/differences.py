"""A Hessian from differences of the gradient, for a sum that has no exact one.

A parameter's value says little of its scale: a mass of 3.0969 may have a width of 1e-4, and a
lifetime may be 1e-12. So each step is shortened until the curvature that it gives has settled.
"""

from __future__ import annotations

import numpy as np

from gradwire._base.arrays import Array
from gradwire._handles.sum_calls import Ask
from gradwire._handles.tasks import Task
from gradwire._model.points import Points

_FIRST_STEP = 1e-6  # Relative to the parameter.
_SHRINK, _RUNGS = 32, 9
_SETTLED, _TOLERABLE = 1e-7, 1e-3  # Relative changes in the curvature from one step to the next.


def hessians(ask: Ask) -> Task[Array]:
    """One for each point of `ask`, which is for a gradient."""
    count, side = ask.points.free.shape
    if side == 0:
        return np.zeros((count, 0, 0))
    # Each row of each point's matrix has a step of its own.
    pending = np.arange(count * side)
    steps = _FIRST_STEP * np.maximum(np.abs(ask.points.free), 0.01).ravel()
    longer = yield from _rows(ask, pending, steps)
    rows, least = longer.copy(), np.full(len(pending), _TOLERABLE)
    for rung in range(1, _RUNGS):
        shorter = yield from _rows(ask, pending, steps[pending] / _SHRINK**rung)
        diagonal = np.arange(len(pending)), pending % side
        with np.errstate(all="ignore"):  # Two zeros prove nothing: both steps may miss a peak.
            change = np.abs(longer[diagonal] / shorter[diagonal] - 1)
        better = change < least[pending]
        taken = better | ~np.isfinite(rows[pending]).all(axis=1)
        rows[pending[taken]] = longer[taken]
        least[pending[better]] = change[better]
        # Once the changes grow again, they are rounding.
        going = np.where(better, change > _SETTLED, least[pending] == _TOLERABLE)
        pending, longer = pending[going], shorter[going]
        if not len(pending):
            break
    # Where only one of two rows has settled, it gives their common element.
    matrices, settled = rows.reshape(count, side, side), (least < _TOLERABLE).reshape(count, side)
    mirrored = matrices.transpose(0, 2, 1)
    half = 0.5 * np.where(settled[:, None, :] & ~settled[:, :, None], mirrored, matrices)
    with np.errstate(all="ignore"):
        symmetric: Array = half + half.transpose(0, 2, 1)
    return symmetric


def _rows(ask: Ask, which: Array, steps: Array) -> Task[Array]:
    side = ask.points.free.shape[1]
    owners, places = np.divmod(which, side)
    moves = steps[:, None] * np.eye(side)[places]
    above, below = ask.points.free[owners] + moves, ask.points.free[owners] - moves
    beside = Points(np.stack([above, below], axis=1).reshape(-1, side), ask.points.fixed, True)
    seeds = ask.seeds and [ask.seeds[k] for k in owners.tolist() for _ in range(2)]
    (answer,) = yield [ask._replace(points=beside, moments=False, seeds=seeds)]
    slopes = answer.sum.gradient.reshape(-1, 2, side)
    with np.errstate(all="ignore"):  # Over the step as it was rounded.
        rows: Array = (slopes[:, 0] - slopes[:, 1]) / (above - below).sum(axis=1, keepdims=True)
    return rows

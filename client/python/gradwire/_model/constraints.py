"""What other measurements say of a fit's parameters."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from gradwire._base.arrays import Array, real_array
from gradwire._base.errors import InvalidArgumentError
from gradwire._model import functions as f
from gradwire._model.expression import REAL, Expression, Operand, floating
from gradwire._model.graph import walk


class Constraint(Expression):
    """An expression that is known to be -ln L of a separate measurement."""

    __slots__ = ()


def constraint(
    value: Operand | Sequence[Operand],
    mean: ArrayLike,
    sigma: ArrayLike | None = None,
    *,
    covariance: ArrayLike | None = None,
) -> Expression:
    """A Gaussian constraint, `0.5 * ((value - mean) / sigma)**2`, to add to a likelihood.

    A phase is measured from its mean the short way round. A phase is a periodic parameter, one
    whose bounds are -pi and pi or 0 and 2 pi, `gw.arg`, `gw.atan2`, or a sum or difference of
    those.

    Args:
        value: A parameter or an expression of parameters, or a list of them.
        mean: The measured value, or a list of them.
        sigma: The error of the measurement, or a list of them.
        covariance: The covariance matrix of a list of measurements, in place of `sigma`.

    Examples:
        >>> gw.fit(nll + gw.constraint(sigma, 0.02, 0.001))
    """
    listed = value if isinstance(value, Sequence) else [value]
    values = [floating("constraint", v, REAL) for v in listed]
    size = len(values)
    if size == 0 or (sigma is None) == (covariance is None):
        raise InvalidArgumentError("a constraint needs a value, and either sigma or covariance")
    means = _finite("mean", mean, (size,))
    if covariance is None:
        sigmas = _finite("sigma", sigma, (size,))
        if not (sigmas > 0).all():
            raise InvalidArgumentError(f"a constraint's sigma must be positive but is {sigma!r}")
        whitening = np.diag(1 / sigmas)
    else:
        matrix = _finite("covariance", covariance, (size, size))
        scales = np.sqrt(np.abs(np.outer(matrix.diagonal(), matrix.diagonal())))
        if (np.abs(matrix - matrix.T) > 1e-9 * scales).any():
            raise InvalidArgumentError("a constraint's covariance must be symmetric")
        whitening = _whitening(matrix)
    offsets = [_offset(v, m) for v, m in zip(values, means, strict=True)]
    pulls = [f.add(*(row[k] * offsets[k] for k in np.flatnonzero(row))) for row in whitening]
    term = 0.5 * f.add(*(pull**2 for pull in pulls))
    return Constraint(term._operation, term._operands, term.kind)


def is_measurement(term: Expression) -> bool:
    """Whether it is a constraint or a sum of them, which may start from 0 as sum() does."""
    waiting = [term]
    while waiting:
        node = waiting.pop()
        if isinstance(node, Constraint) or node._operation == "real_constant":
            continue
        if node._operation != "add":
            return False
        waiting.extend(node._operands)
    return True


def _whitening(covariance: Array) -> Array:
    """The inverse of the Cholesky factor, which turns offsets into independent pulls.

    LAPACK's rounding depends on the machine. These steps give the same bits everywhere, which are
    also those of the C++ client.
    """
    rest, inverse = covariance.copy(), np.eye(len(covariance))
    with np.errstate(all="ignore"):
        for k in range(len(covariance)):
            if not rest[k, k] > 0:
                raise InvalidArgumentError("a constraint's covariance must be positive definite")
            pivot = np.sqrt(rest[k, k])
            column = rest[k + 1 :, k] / pivot
            rest[k + 1 :, k + 1 :] -= np.outer(column, column)
            inverse[k] /= pivot
            inverse[k + 1 :] -= np.outer(column, inverse[k])
    return inverse


def _offset(value: Expression, mean: float) -> Expression:
    offset = value - mean
    period = _period(value)
    return f.sub(offset, period * f.floor(offset / period + 0.5)) if period else offset


def _period(value: Expression) -> float:
    """What a turn of any phase adds to it, but for a whole factor. It is 0 if it holds no phase."""
    periods: dict[int, float] = {}
    for node in walk(value, stop_at={"integral", "arg", "atan2"}):
        operation, own = node._operation, 0.0
        inner = [period for each in node._operands if (period := periods.get(id(each)))]
        constants = [
            each._attribute for each in node._operands if each._operation == "real_constant"
        ]
        if operation == "parameter" and node._attribute.periodic:
            own = node._attribute.bounds[1] - node._attribute.bounds[0]
        elif operation in ("arg", "atan2") or (
            operation == "parameter" and _spans_a_turn(*node._attribute.bounds)
        ):
            own = math.tau
        elif inner and operation in ("neg", "add", "sub", "tagged"):
            own = min(inner)
            if not all(math.isclose(period / own, round(period / own)) for period in inner):
                raise InvalidArgumentError("a constraint cannot add phases of different periods")
        elif inner and len(node._operands) == 2 and constants and constants[0]:
            if operation == "mul":
                own = inner[0] * abs(constants[0])
            elif operation == "div" and node._operands[1]._operation == "real_constant":
                own = inner[0] / abs(constants[0])
        periods[id(node)] = own
    return periods[id(value)]


def _spans_a_turn(low: float, high: float) -> bool:
    """Whether these are the bounds of an angle, with pi to at least three digits."""
    return low in (0, -high) and abs(high - low - math.tau) < 0.005


def _finite(name: str, given: object, shape: tuple[int, ...]) -> np.ndarray:
    array = np.atleast_1d(real_array(f"a constraint's {name}", given)).astype(np.float64)
    if array.shape != shape or not np.isfinite(array).all():
        raise InvalidArgumentError(
            f"a constraint's {name} must be finite, with shape {shape}, but is {given!r:.80}"
        )
    return array

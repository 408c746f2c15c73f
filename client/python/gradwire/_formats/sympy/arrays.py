"""AmpForm's arrays of four-momenta, as lists of real expressions for one event.

The IR's own vectors are complex, which would make every angle and mass complex too.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

from gradwire._base.errors import InvalidArgumentError
from gradwire._formats.sympy.values import Value
from gradwire._model import functions as fn
from gradwire._model.expression import Expression, constant
from gradwire.physics import FourVector

# These give their entries through `as_explicit`.
MATRICES = frozenset(
    ("BoostMatrix", "BoostZMatrix", "MinkowskiMetric", "RotationYMatrix", "RotationZMatrix")
)


def _vector(value: Value, size: int | None = None) -> list[Expression]:
    held = value.held
    if not isinstance(held, list) or isinstance(held[0], list) or size not in (None, len(held)):
        raise InvalidArgumentError(f"expected a {'four-momentum' if size else 'vector'}")
    return held


def _rows(value: Value) -> list[list[Expression]]:
    if not isinstance(value.held, list) or not isinstance(value.held[0], list):
        raise InvalidArgumentError("expected a matrix")
    return value.held


def _dot(a: list[Expression], b: list[Expression]) -> Expression:
    def zero(x: Expression) -> bool:
        return x._operation == "real_constant" and x._attribute == 0

    terms = [x * y for x, y in zip(a, b, strict=True) if not (zero(x) or zero(y))]
    return fn.add(*terms) if terms else constant(0.0)


def matrix(*entries: Value) -> Value:
    return Value([[entry.real for entry in entries[k : k + 4]] for k in range(0, 16, 4)])


def _transformed(*values: Value) -> Value:
    vector = _vector(values[-1], 4)
    for value in reversed(values[:-1]):
        vector = [_dot(row, vector) for row in _rows(value)]
    return Value(vector)


def _composed(a: Value, b: Value) -> Value:
    columns = [list(column) for column in zip(*_rows(b), strict=True)]
    return Value([[_dot(row, column) for column in columns] for row in _rows(a)])


def _sum(*values: Value) -> Value:
    return Value([fn.add(*parts) for parts in zip(*(_vector(v, 4) for v in values), strict=True)])


def sliced(value: Value, indices: tuple[int | slice, ...]) -> Value:
    """The first index runs over the events."""
    match indices:
        case (slice(start=0 | None, stop=None, step=1 | None), *within):
            held: Any = value.held
            try:
                for index in within:
                    if isinstance(index, slice) and len(within) > 1:
                        break
                    held = held[index]
                else:
                    if not isinstance(held, list) or held:
                        return Value(held)
            except IndexError:
                pass
    raise InvalidArgumentError("only components such as p[:, 0], p[:, 1:] and m[:, 1, 3] are read")


def _length_squared(v: Value) -> Value:
    return Value(_dot(_vector(v), _vector(v)), nonnegative=True)


def _mass(p: Value) -> Value:
    # AmpForm's own formula makes the mass of many a photon imaginary, by rounding.
    return Value(FourVector(*_vector(p, 4)).mass, nonnegative=True)


def _theta(p: Value) -> Value:
    return Value(FourVector(*_vector(p, 4)).angles.theta, nonnegative=True)


RULES: dict[str, Callable[..., Value]] = {
    "ArraySum": _sum,
    "ArrayMultiplication": _transformed,
    "MatrixMultiplication": lambda *values: reduce(_composed, values),
    "EuclideanNormSquared": _length_squared,
    "InvariantMass": _mass,
    "Theta": _theta,
}

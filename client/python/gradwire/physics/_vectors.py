"""Four-vectors, boosts, and the angles of a decay."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TypeAlias

from gradwire._base.errors import InvalidArgumentError, check_name
from gradwire._model import functions as fn
from gradwire._model.expression import REAL, Expression, Operand, floating
from gradwire._model.leaves import column

# How far rounding may carry a value past its limit. Files often hold float32, good to 6e-8.
_ROUNDING = 1e-6

_Space: TypeAlias = tuple[Expression, Expression, Expression]


def dot(a: _Space, b: _Space) -> Expression:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def cross(a: _Space, b: _Space) -> _Space:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def _length(a: _Space) -> Expression:
    # A root's derivative is infinite at 0, which would spoil an event that lies on an axis.
    square = dot(a, a)
    return fn.where(square == 0, 0.0, fn.sqrt(square))


@dataclass(frozen=True, eq=False)
class Angles:
    """A direction: `theta` from 0 to pi, `cos_theta`, and `phi` from -pi to pi.

    Examples:
        >>> angles = gw.physics.helicity_angles(k1, k1 + k2, beam=beam, recoil=proton)
    """

    theta: Expression
    cos_theta: Expression
    phi: Expression


def angles_of(p: _Space, z: _Space, y: _Space) -> Angles:
    """`y` is at right angles to `z`. Neither need be of unit length."""
    lengths = _length(p) * _length(z)
    cosine, sine = dot(p, z) / lengths, _length(cross(p, z)) / lengths
    along_x, along_y = dot(p, cross(y, z)), dot(p, y) * _length(z)
    return Angles(
        theta=fn.atan2(sine, cosine),  # acos would lose half the digits near the axis.
        cos_theta=fn.max(fn.min(cosine, 1), -1),
        phi=fn.where((along_x == 0) & (along_y == 0), 0.0, fn.atan2(along_y, along_x)),
    )


@dataclass(frozen=True, eq=False, init=False)
class FourVector:
    """(e, px, py, pz), each a real expression or a number, with the metric (+, -, -, -).

    Examples:
        >>> pair = gw.physics.FourVector.from_columns("k1") + gw.physics.FourVector(1, 0, 0, 0)
    """

    e: Expression
    px: Expression
    py: Expression
    pz: Expression

    def __init__(self, e: Operand, px: Operand, py: Operand, pz: Operand) -> None:
        for name, value in {"e": e, "px": px, "py": py, "pz": pz}.items():
            object.__setattr__(self, name, floating(f"FourVector: {name}", value, REAL))

    @staticmethod
    def from_columns(name: str) -> FourVector:
        """Reads the columns NAME_e, NAME_px, NAME_py and NAME_pz, where NAME is the `name`.

        Examples:
            >>> beam = gw.physics.FourVector.from_columns("beam")
        """
        check_name("four-vector", name)
        return FourVector(*(column(f"{name}_{part}") for part in ("e", "px", "py", "pz")))

    @property
    def _space(self) -> _Space:
        return self.px, self.py, self.pz

    def __add__(self, other: FourVector) -> FourVector:
        check_vectors("+", operand=other)
        return FourVector(
            self.e + other.e, self.px + other.px, self.py + other.py, self.pz + other.pz
        )

    def __neg__(self) -> FourVector:
        return FourVector(-self.e, -self.px, -self.py, -self.pz)

    def __sub__(self, other: FourVector) -> FourVector:
        check_vectors("-", operand=other)
        return self + -other

    def dot(self, other: FourVector) -> Expression:
        """The Minkowski product with an `other` four-vector.

        Examples:
            >>> energy = k1.dot(parent) / parent.mass
        """
        check_vectors("dot", operand=other)
        return self.e * other.e - dot(self._space, other._space)

    @property
    def mass_squared(self) -> Expression:
        """The product with itself, which is negative for a spacelike vector."""
        return self.dot(self)

    @property
    def mass(self) -> Expression:
        """0 for a vector that is spacelike only by rounding, and NaN for one that truly is."""
        square = self.mass_squared
        lightlike = (square <= 0) & (square >= -_ROUNDING * self.e**2)
        return fn.where(lightlike, 0.0, fn.sqrt(square))

    @property
    def momentum(self) -> Expression:
        """The length of (px, py, pz)."""
        return _length(self._space)

    @property
    def angles(self) -> Angles:
        """The direction of (px, py, pz), on the axes that they are given on."""
        return angles_of(self._space, FourVector(0, 0, 0, 1)._space, FourVector(0, 0, 1, 0)._space)

    def in_rest_frame_of(self, frame: FourVector) -> FourVector:
        """This vector after the pure boost that brings `frame` to rest.

        Examples:
            >>> momentum = k1.in_rest_frame_of(k1 + k2).momentum
        """
        check_vectors("in_rest_frame_of", frame=frame)
        # Written with no division by the velocity, so that a frame at rest is no special case.
        mass = fn.where(frame.e > 0, fn.sqrt(frame.mass_squared), math.nan)
        energy = self.dot(frame) / mass
        shift = (self.e + energy) / (frame.e + mass)
        return FourVector(
            energy, *(p - shift * f for p, f in zip(self._space, frame._space, strict=True))
        )


def check_vectors(place: str, **vectors: object) -> None:
    for name, value in vectors.items():
        if not isinstance(value, FourVector):
            raise InvalidArgumentError(
                f"{place}: the {name} must be a FourVector but is {value!r:.80}"
            )


def _in_parent_frame(place: str, parent: FourVector, **vectors: FourVector) -> list[_Space]:
    check_vectors(place, parent=parent, **vectors)
    return [vector.in_rest_frame_of(parent)._space for vector in vectors.values()]


def helicity_angles(
    daughter: FourVector, parent: FourVector, *, beam: FourVector, recoil: FourVector
) -> Angles:
    """The direction of a `daughter`, with its `parent` at rest.

    z points against the `recoil`, and y along `beam` x z.

    Examples:
        >>> angles = gw.physics.helicity_angles(k1, k1 + k2, beam=beam, recoil=proton)
    """
    p, b, r = _in_parent_frame(
        "helicity_angles", parent, daughter=daughter, beam=beam, recoil=recoil
    )
    return angles_of(p, z=(-r[0], -r[1], -r[2]), y=cross(r, b))


def gottfried_jackson_angles(
    daughter: FourVector, parent: FourVector, *, beam: FourVector, recoil: FourVector
) -> Angles:
    """The direction of a `daughter`, with its `parent` at rest.

    z points along the `beam`, and y along `recoil` x z.

    Examples:
        >>> gw.physics.gottfried_jackson_angles(k1, k1 + k2, beam=beam, recoil=proton).phi
    """
    p, b, r = _in_parent_frame(
        "gottfried_jackson_angles", parent, daughter=daughter, beam=beam, recoil=recoil
    )
    return angles_of(p, z=b, y=cross(r, b))


def polar_angle(cos_theta: Operand) -> Expression:
    """The angle whose cosine is `cos_theta`. It is 0 or pi if only rounding has carried that past 1
    or -1.

    Examples:
        >>> theta = gw.physics.polar_angle(gw.column("cos_theta"))
    """
    cosine = floating("polar_angle", cos_theta, REAL)
    on_axis = (abs(cosine) >= 1) & (abs(cosine) <= 1 + _ROUNDING)
    return fn.where(on_axis, fn.where(cosine > 0, 0.0, math.pi), fn.acos(cosine))

"""Rotation matrices, spherical harmonics and Clebsch-Gordan coefficients.

Spins are held doubled, so that half-integers are exact.
"""

import math
import numbers
from fractions import Fraction
from typing import TypeAlias

from gradwire._base.errors import InvalidArgumentError
from gradwire._model import functions as fn
from gradwire._model.expression import REAL, Expression, Operand, constant, floating

Spin: TypeAlias = float | Fraction

# Up to here the factors of a d function stay far from overflow, and are tested.
_MAX_SPIN = 100


def _doubled(place: str, name: str, value: Spin) -> int:
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        twice = 2 * float(value)
        if twice.is_integer():
            return int(twice)
    raise InvalidArgumentError(
        f"{place}: {name} must be a whole or half-integer number but is {value!r:.80}"
    )


def checked_spin(place: str, name: str, value: Spin, highest: int = _MAX_SPIN) -> int:
    twice = _doubled(place, name, value)
    if not 0 <= twice <= 2 * highest:
        raise InvalidArgumentError(f"{place}: {name} must be from 0 to {highest} but is {value}")
    return twice


def orbital(place: str, ell: Spin, highest: int = _MAX_SPIN) -> int:
    """Checks an orbital angular momentum, and returns it undoubled."""
    whole, half = divmod(checked_spin(place, "ell", ell, highest), 2)
    if half:
        raise InvalidArgumentError(f"{place}: ell must be a whole number but is {ell}")
    return whole


def checked_projection(place: str, name: str, value: Spin, twice_spin: int) -> int:
    twice = _doubled(place, name, value)
    if abs(twice) > twice_spin or (twice_spin - twice) % 2:
        spin = Fraction(twice_spin, 2)
        raise InvalidArgumentError(
            f"{place}: {name} must be from {-spin} to {spin} in steps of 1 but is {value}"
        )
    return twice


def _jacobi(degree: int, a: int, b: int, x: Expression) -> Expression:
    """By recurrence, since the terms of the explicit sum cancel: half the digits go by spin 25."""
    before, last = constant(1.0), (a + b + 2) / 2 * x + (a - b) / 2
    if degree == 0:
        return before
    for n in range(2, degree + 1):
        c = 2 * n + a + b
        divisor = 2 * n * (n + a + b) * (c - 2)
        slope = (c - 1) * c * (c - 2) / divisor
        offset = (c - 1) * (a * a - b * b) / divisor
        memory = 2 * (n + a - 1) * (n + b - 1) * c / divisor
        before, last = last, (slope * x + offset) * last - memory * before
    return last


def _small_d(j: int, m: int, n: int, beta: Expression) -> Expression:
    a, b = abs(m - n) // 2, abs(m + n) // 2
    degree = (j - max(abs(m), abs(n))) // 2
    scale = math.sqrt(math.comb(degree + a + b, a) / math.comb(degree + a, a))
    factors = [part(beta / 2) ** power for part, power in ((fn.sin, a), (fn.cos, b)) if power]
    sign = (-1) ** a if m > n else 1
    return fn.mul(sign * scale, *factors, _jacobi(degree, a, b, fn.cos(beta)))


def _phase(angle: Expression) -> Expression:
    return fn.complex(fn.cos(angle), fn.sin(angle))


def _indices(place: str, j: Spin, m: Spin, n: Spin) -> tuple[int, int, int]:
    twice = checked_spin(place, "j", j)
    return twice, checked_projection(place, "m", m, twice), checked_projection(place, "n", n, twice)


def wigner_d(j: Spin, m: Spin, n: Spin, beta: Operand) -> Expression:
    """<j m| exp(-i beta Jy) |j n>, which is real.

    Examples:
        >>> gw.physics.wigner_d(1.5, 0.5, -0.5, theta)
    """
    return _small_d(*_indices("wigner_d", j, m, n), floating("wigner_d", beta, REAL))


def wigner_D(
    j: Spin, m: Spin, n: Spin, alpha: Operand, beta: Operand, gamma: Operand = 0.0
) -> Expression:
    """exp(-i m alpha) d(beta) exp(-i n gamma), where d is `wigner_d` for the spin `j`.

    Examples:
        >>> gw.conj(gw.physics.wigner_D(1, 1, 0, phi, theta))
    """
    twice_j, twice_m, twice_n = _indices("wigner_D", j, m, n)
    first, second, third = (floating("wigner_D", angle, REAL) for angle in (alpha, beta, gamma))
    phase = _phase(-twice_m / 2 * first - twice_n / 2 * third)
    return _small_d(twice_j, twice_m, twice_n, second) * phase


def spherical_harmonic(ell: Spin, m: Spin, theta: Operand, phi: Operand) -> Expression:
    """Y for `ell` and `m`, at the polar angle `theta` and the azimuth `phi`.

    It is orthonormal on the sphere, and has the Condon-Shortley phase.

    Examples:
        >>> gw.physics.spherical_harmonic(2, 1, angles.theta, angles.phi)
    """
    place = "spherical_harmonic"
    twice = 2 * orbital(place, ell)
    twice_m = checked_projection(place, "m", m, twice)
    polar, azimuth = (floating(place, angle, REAL) for angle in (theta, phi))
    scale = math.sqrt((twice + 1) / (4 * math.pi))
    return scale * _small_d(twice, twice_m, 0, polar) * _phase(twice_m / 2 * azimuth)


def clebsch_gordan(j1: Spin, m1: Spin, j2: Spin, m2: Spin, j: Spin, m: Spin) -> float:
    """<j1 m1, j2 m2 | j m>, as a number. It is 0 where a selection rule forbids it.

    Examples:
        >>> gw.physics.clebsch_gordan(1, 0, 0.5, 0.5, 1.5, 0.5)
    """
    place = "clebsch_gordan"
    a, b, c = (
        checked_spin(place, "j1", j1),
        checked_spin(place, "j2", j2),
        checked_spin(place, "j", j),
    )
    x, y, z = _doubled(place, "m1", m1), _doubled(place, "m2", m2), _doubled(place, "m", m)
    counts = (a + b - c, a - b + c, b + c - a, a + x, a - x, b + y, b - y, c + z, c - z)
    if x + y != z or any(count < 0 or count % 2 for count in counts):
        return 0.0

    def factorials(*doubled: int) -> int:
        return math.prod(math.factorial(count // 2) for count in doubled)

    # Racah's formula, in exact arithmetic.
    series = Fraction(0)
    for k in range(0, a + b - c + 1, 2):
        rest = (k, a + b - c - k, a - x - k, b + y - k, c - b + x + k, c - a - y + k)
        if min(rest) >= 0:
            series += Fraction((-1) ** (k // 2), factorials(*rest))
    square = series**2 * (c + 1) * factorials(*counts) / factorials(a + b + c + 2)
    return math.copysign(math.sqrt(square), -1 if series < 0 else 1)

"""Two-body momenta, barrier factors and resonances."""

import math

from gradwire._base.errors import InvalidArgumentError
from gradwire._model import functions as fn
from gradwire._model.expression import NUMBER, REAL, Expression, Operand, constant, floating
from gradwire.physics._spin import orbital

_ONE_FERMI = 1 / 0.1973  # In 1/GeV, rounded as laddu rounds it.
_MAX_ELL = 20


def _root_or_zero(square: Expression) -> Expression:
    # The comparison is this way round so that NaN stays NaN.
    return fn.where(square <= 0, 0.0, fn.sqrt(square))


def breakup_momentum(
    s: Operand, m1: Operand, m2: Operand, *, continued: bool = False
) -> Expression:
    """The momentum of either daughter in the rest frame of a pair of squared mass `s`.

    It is real, and 0 below threshold. If `continued`, it is complex: the principal root of its
    square, which is positive imaginary below threshold.
    """
    s, m1, m2 = (floating("breakup_momentum", value, REAL) for value in (s, m1, m2))
    excess = s - (m1 + m2) ** 2
    square = excess * (s - (m1 - m2) ** 2) / (4 * s)
    if continued:
        return fn.complex(_root_or_zero(square), _root_or_zero(-square))
    return fn.where(excess <= 0, 0.0, fn.sqrt(square))


def barrier_factor(q: Operand, ell: int, radius: Operand = _ONE_FERMI) -> Expression:
    """The Blatt-Weisskopf factor, with its q**ell, scaled to be 1 where q * radius is 1."""
    ell = orbital("barrier_factor", ell, _MAX_ELL)
    x = floating("barrier_factor", q, REAL) * floating("barrier_factor", radius, REAL)
    # x**(2 ell + 2) |h(x)|**2, for the spherical Hankel function h, is a polynomial in x**2.
    coefficients = [math.comb(2 * k, k) * math.perm(ell + k, 2 * k) / 4**k for k in range(ell + 1)]
    polynomial = constant(1.0)
    for coefficient in coefficients[1:]:
        polynomial = polynomial * x**2 + coefficient
    return x**ell * fn.sqrt(sum(coefficients) / polynomial)


def running_width(
    s: Operand,
    mass: Operand,
    width: Operand,
    m1: Operand,
    m2: Operand,
    ell: int,
    radius: Operand = _ONE_FERMI,
) -> Expression:
    """The width at `s` of a resonance that decays to two bodies, and has `width` at `mass`."""
    place = "running_width"
    ell = orbital(place, ell, _MAX_ELL)
    s, mass, width, m1, m2 = (floating(place, value, REAL) for value in (s, mass, width, m1, m2))
    if all(value._operation == "real_constant" for value in (mass, m1, m2)):
        threshold = m1._attribute + m2._attribute
        if not mass._attribute > threshold:
            raise InvalidArgumentError(
                f"{place}: the mass must be above the threshold, {threshold:g}, "
                f"but is {mass._attribute:g}"
            )

    def rate(square: Expression) -> Expression:
        q = breakup_momentum(square, m1, m2)
        closed = square <= (m1 + m2) ** 2
        return fn.where(closed, 0.0, q / fn.sqrt(square) * barrier_factor(q, ell, radius) ** 2)

    # Dividing by 0 would give an infinite width, and so an amplitude of 0 that looks valid.
    return fn.where(mass > m1 + m2, width / rate(mass**2), math.nan) * rate(s)


def breit_wigner(s: Operand, mass: Operand, width: Operand) -> Expression:
    """1 / (mass**2 - s - i mass width). The width may be a `running_width`."""
    s, width = (floating("breit_wigner", value, NUMBER) for value in (s, width))
    mass = floating("breit_wigner", mass, REAL)
    if s.kind == width.kind == "real":
        return 1 / fn.complex(mass**2 - s, -mass * width)
    return 1 / (mass**2 - s - 1j * mass * width)

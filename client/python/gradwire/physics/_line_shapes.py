"""Two-body momenta, barrier factors and resonances."""

import math
from collections.abc import Iterable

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
    """The momentum of two daughters of the masses `m1` and `m2`, in the rest frame of their squared
    mass `s`.

    It is real, and 0 below threshold. If `continued`, it is complex: the principal root of its
    square, which is positive imaginary below threshold.

    Examples:
        >>> q = gw.physics.breakup_momentum(s, 0.494, 0.140)
    """
    s, m1, m2 = (floating("breakup_momentum", value, REAL) for value in (s, m1, m2))
    excess = s - (m1 + m2) ** 2
    square = excess * (s - (m1 - m2) ** 2) / (4 * s)
    if continued:
        return fn.complex(_root_or_zero(square), _root_or_zero(-square))
    return fn.where(excess <= 0, 0.0, fn.sqrt(square))


def barrier_factor(q: Operand, ell: int, radius: Operand = _ONE_FERMI) -> Expression:
    """The Blatt-Weisskopf factor at the momentum `q`, for the orbital momentum `ell`.

    It includes q**ell, and is 1 where q times the `radius` is 1. That is by default 1 fm, in
    1/GeV.

    Examples:
        >>> barrier = gw.physics.barrier_factor(q, ell=2)
    """
    ell = orbital("barrier_factor", ell, _MAX_ELL)
    x = floating("barrier_factor", q, REAL) * floating("barrier_factor", radius, REAL)
    return x**ell * fn.sqrt(sum(_barrier_coefficients(ell)) / barrier_polynomial(x**2, ell))


def _barrier_coefficients(ell: int) -> list[float]:
    return [math.comb(2 * k, k) * math.perm(ell + k, 2 * k) / 4**k for k in range(ell + 1)]


def barrier_polynomial(z: Expression, ell: int) -> Expression:
    """x**(2 ell + 2) |h(x)|**2, for the spherical Hankel function h, in terms of z = x**2."""
    polynomial = constant(1.0)
    for coefficient in _barrier_coefficients(orbital("barrier_factor", ell, _MAX_ELL))[1:]:
        polynomial = polynomial * z + coefficient
    return polynomial


def phase_space_factor(s: Operand, m1: Operand, m2: Operand) -> Expression:
    """2 q / sqrt(`s`) for daughters of the masses `m1` and `m2`. It is imaginary below threshold.

    Examples:
        >>> rho = gw.physics.phase_space_factor(s, 0.494, 0.494)
    """
    return 2 * breakup_momentum(s, m1, m2, continued=True) / fn.sqrt(s)


def running_width(
    s: Operand,
    mass: Operand,
    width: Operand,
    m1: Operand,
    m2: Operand,
    ell: int,
    radius: Operand = _ONE_FERMI,
) -> Expression:
    """The width at the squared mass `s` of a resonance that has this `width` at its `mass`.

    It decays to the masses `m1` and `m2`. `ell` and `radius` are those of the `barrier_factor`.

    Examples:
        >>> width = gw.physics.running_width(s, 0.892, 0.05, 0.494, 0.140, ell=1)
    """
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
    """1 / (mass**2 - s - i mass width). The width may be a `running_width`.

    Examples:
        >>> rho = gw.physics.breit_wigner(s, 0.775, 0.149)
    """
    s, width = (floating("breit_wigner", value, NUMBER) for value in (s, width))
    mass = floating("breit_wigner", mass, REAL)
    if s.kind == width.kind == "real":
        return 1 / fn.complex(mass**2 - s, -mass * width)
    return 1 / (mass**2 - s - 1j * mass * width)


def flatte(
    s: Operand, mass: Operand, channels: Iterable[tuple[Operand, Operand, Operand]]
) -> Expression:
    """1 / (`mass`**2 - `s` - i sum(g rho)), for a resonance that couples to several `channels`.

    Each channel is (g, m1, m2): its squared coupling in GeV**2, and its particles' masses.
    rho is their `phase_space_factor`.

    Examples:
        >>> f0 = gw.physics.flatte(s, 0.965, [(0.165, 0.140, 0.140), (0.695, 0.494, 0.494)])
    """
    s, mass = (floating("flatte", value, REAL) for value in (s, mass))
    widths = fn.add(*(g * phase_space_factor(s, m1, m2) for g, m1, m2 in channels))
    return 1 / (mass**2 - s - 1j * widths)


def gounaris_sakurai(s: Operand, mass: Operand, width: Operand, pion_mass: Operand) -> Expression:
    """The P wave of two pions at `s`, for a resonance of this `mass` and `width`.

    It is that of Phys. Rev. Lett. 21, 244 (1968), over mass**2, so that its scale is that of
    `breit_wigner`. Both pions have the `pion_mass`.

    Examples:
        >>> rho = gw.physics.gounaris_sakurai(s, 0.775, 0.149, 0.1396)
    """
    s, mass, width, m = (floating("gounaris_sakurai", v, REAL) for v in (s, mass, width, pion_mass))
    root, q, q0 = fn.sqrt(s), breakup_momentum(s, m, m), fn.sqrt(mass**2 / 4 - m**2)

    def loop(momentum: Expression, energy: Expression) -> Expression:
        return 2 / math.pi * momentum / energy * fn.log((energy + 2 * momentum) / (2 * m))

    at_mass = loop(q0, mass)
    derivative = at_mass * (1 / (8 * q0**2) - 1 / (2 * mass**2)) + 1 / (2 * math.pi * mass**2)
    scale = width * mass**2 / q0**3
    shift = scale * (q**2 * (loop(q, root) - at_mass) + (mass**2 - s) * q0**2 * derivative)
    # This makes the result 1 / mass**2 where s is 0.
    d = 3 * m**2 * mass * at_mass / (2 * q0**3) + mass / (2 * math.pi * q0) * (1 - 2 * m**2 / q0**2)
    return (1 + d * width / mass) / fn.complex(mass**2 - s + shift, -scale * q**3 / root)


def lass(
    s: Operand,
    mass: Operand,
    width: Operand,
    m1: Operand,
    m2: Operand,
    scattering_length: Operand,
    effective_range: Operand,
) -> Expression:
    """The LASS S wave at `s`: sqrt(s) / q sin(delta) exp(i delta), which is unitary.

    delta is the phase of a resonance of this `mass` and `width`, plus one whose cotangent is
    1 / (`scattering_length` q) + `effective_range` q / 2. q is the momentum of `m1` and `m2`.

    Examples:
        >>> k_pi = gw.physics.lass(s, 1.425, 0.27, 0.494, 0.140, 2.07, 3.32)
    """
    s, mass, width, a, r = (
        floating("lass", value, REAL)
        for value in (s, mass, width, scattering_length, effective_range)
    )
    q, q0 = breakup_momentum(s, m1, m2), breakup_momentum(mass**2, m1, m2)
    smooth = 1 / fn.complex(1 / a + r * q**2 / 2, -q)
    resonance = breit_wigner(s, mass, running_width(s, mass, width, m1, m2, 0))
    return fn.sqrt(s) * smooth + (1 + 2j * q * smooth) * (width * mass**2 / q0) * resonance

"""Production by a linearly polarised photon beam, as in Mathieu et al., PRD 100, 054017 (2019)."""

from gradwire._base.errors import InvalidArgumentError
from gradwire._model import functions as fn
from gradwire._model.expression import NUMBER, REAL, Expression, Operand, floating
from gradwire.physics._spin import spherical_harmonic
from gradwire.physics._vectors import Angles, FourVector, check_vectors, cross, dot


def polarisation_angle(direction: Operand, *, beam: FourVector, recoil: FourVector) -> Expression:
    """Phi, the angle between the beam's polarisation and the plane of `beam` and `recoil`.

    `direction` is the azimuth of the polarisation in the laboratory, in radians.

    Examples:
        >>> big_phi = gw.physics.polarisation_angle(math.pi / 2, beam=beam, recoil=proton)
    """
    check_vectors("polarisation_angle", beam=beam, recoil=recoil)
    azimuth = floating("polarisation_angle", direction, REAL)
    field = FourVector(0, fn.cos(azimuth), fn.sin(azimuth), 0)._space
    normal = cross(recoil._space, beam._space)
    return fn.atan2(dot(normal, field) * beam.momentum, dot(beam._space, cross(field, normal)))


def polarised(
    amplitude: Operand, big_phi: Operand, degree: Operand, reflectivity: int
) -> Expression:
    """`amplitude` times exp(-i `big_phi`), with its parts weighted by the `degree` of polarisation.

    For a `reflectivity` r of 1 or -1, the real part has the factor sqrt(1 + r degree) and the
    imaginary part sqrt(1 - r degree). The two parts go into separate coherent sums.

    Examples:
        >>> z = gw.physics.polarised(angular_amplitude, big_phi, 0.35, +1)
    """
    if reflectivity not in (1, -1):
        raise InvalidArgumentError(f"the reflectivity must be 1 or -1 but is {reflectivity!r:.80}")
    angle, size = (floating("polarised", value, REAL) for value in (big_phi, degree))
    if size._operation == "real_constant" and not 0 <= size._attribute <= 1:
        raise InvalidArgumentError(
            f"the degree of polarisation must be from 0 to 1 but is {size._attribute}"
        )
    z = floating("polarised", amplitude, NUMBER) * fn.complex(fn.cos(angle), -fn.sin(angle))
    signed = reflectivity * size
    return fn.complex(fn.sqrt(1 + signed) * fn.real(z), fn.sqrt(1 - signed) * fn.imag(z))


def polarised_harmonic(
    ell: int, m: int, angles: Angles, big_phi: Operand, degree: Operand, reflectivity: int
) -> Expression:
    """GlueX's Zlm: `polarised` of the spherical harmonic of `ell` and `m` at these `angles`.

    `big_phi`, `degree` and `reflectivity` are as for `polarised`.

    Examples:
        >>> z = gw.physics.polarised_harmonic(2, 2, angles, big_phi, 0.35, +1)
        >>> intensity = gw.norm_sqr(c * gw.real(z)) + gw.norm_sqr(c * gw.imag(z))
    """
    harmonic = spherical_harmonic(ell, m, angles.theta, angles.phi)
    return polarised(harmonic, big_phi, degree, reflectivity)

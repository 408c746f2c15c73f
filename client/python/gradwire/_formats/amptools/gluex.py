"""The amplitudes of GlueX's library halld_sim, with its arguments and its conventions.

Particle 0 is the beam and particle 1 the recoil.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from gradwire import physics
from gradwire._base.errors import InvalidArgumentError, unknown_name
from gradwire._base.optional import require
from gradwire._formats.amptools.arguments import AmplitudeArguments
from gradwire._formats.amptools.lines import number, whole
from gradwire._model import functions as fn
from gradwire._model.expression import Expression, Operand
from gradwire._model.tables import histogram
from gradwire.physics import Angles, FourVector
from gradwire.physics._vectors import angles_of, cross, dot

Particles: TypeAlias = Sequence[FourVector]
Factor: TypeAlias = Callable[[Particles, AmplitudeArguments], Operand]

_TARGET = FourVector(0.938, 0, 0, 0)  # A proton at rest, rounded as in halld_sim.


def _expect(arguments: AmplitudeArguments, *counts: int) -> None:
    if len(arguments) not in counts:
        wanted = " or ".join(map(str, counts))
        raise InvalidArgumentError(f"it takes {wanted} arguments but has {len(arguments)}")


def _first(particles: Particles, count: int) -> Particles:
    if len(particles) < count:
        raise InvalidArgumentError(f"it needs {count} particles, but has {len(particles)}")
    return particles[:count]


def _sign(word: str) -> int:
    if (sign := whole(word)) not in (1, -1):
        raise InvalidArgumentError(f"expected +1 or -1 but got {word!r:.80}")
    return sign


def _momentum(s: Operand, first: FourVector, second: FourVector) -> Expression:
    """Below threshold this is the size of the imaginary momentum."""
    a, b = first.mass_squared, second.mass_squared
    return fn.sqrt(abs((s - a - b) ** 2 - 4 * a * b) / (4 * s))


class _Beam(NamedTuple):
    momentum: FourVector
    direction: Operand  # Of the polarisation, in radians.
    degree: Operand

    @staticmethod
    def in_tree(beam: FourVector, along: Expression) -> _Beam:
        """Its px and py hold the polarisation."""
        degree = fn.sqrt(beam.px**2 + beam.py**2)
        return _Beam(FourVector(beam.e, 0, 0, along), fn.atan2(beam.py, beam.px), degree)

    def part(self, amplitude: Operand, recoil: FourVector, part: int, sign: int) -> Expression:
        """The real `part`, +1, or the imaginary one, times sqrt(1 + sign degree)."""
        big_phi = physics.polarisation_angle(self.direction, beam=self.momentum, recoil=recoil)
        z = physics.polarised(amplitude, big_phi, self.degree, part * sign)
        return fn.real(z) if part == 1 else fn.imag(z)


def _by_energy(
    arguments: AmplitudeArguments, file: str, name: str, energy: Expression, outside: float
) -> Expression:
    """The degree of polarisation, from a ROOT histogram of the beam's energy."""
    path, uproot = arguments._file(file), require("uproot", "reading a ROOT file", "files")
    try:
        with path.open("rb") as raw, uproot.open(raw) as opened:
            heights, edges = opened[name].to_numpy()
    except Exception as error:  # uproot has no one class for a damaged file.
        reason = str(error).strip().partition("\n")[0]
        raise InvalidArgumentError(f"{path} has no readable histogram {name!r}: {reason}") from None
    inside = (energy >= edges[0]) & (energy < edges[-1])
    return fn.where(inside, histogram((np.asarray(heights, float), edges), energy), outside)


def _zlm(particles: Particles, arguments: AmplitudeArguments) -> Expression:
    _expect(arguments, 4, 6, 8)
    photon, recoil, first, second = _first(particles, 4)
    if len(arguments) == 4:
        beam = _Beam.in_tree(photon, photon.e)
    else:
        degree: Operand = arguments.number(5)
        if len(arguments) == 8:
            degree = _by_energy(arguments, arguments[6], arguments[7], photon.e, 0.0)
        beam = _Beam(photon, math.radians(arguments.number(4)), degree)
    # The normal is taken in the laboratory, so the axes are square only if momentum is conserved.
    z = (-recoil.in_rest_frame_of(first + second))._space
    y, p = cross(recoil._space, beam.momentum._space), first.in_rest_frame_of(first + second)._space
    y_size, z_size = fn.sqrt(dot(y, y)), fn.sqrt(dot(z, z))
    along = dot(p, cross(y, z)) / (y_size * z_size), dot(p, y) / y_size, dot(p, z) / z_size
    angles = FourVector(0, *along).angles
    harmonic = physics.spherical_harmonic(
        arguments.whole(0), arguments.whole(1), angles.theta, angles.phi
    )
    return beam.part(harmonic, recoil, _sign(arguments[2]), _sign(arguments[3]))


def _breit_wigner(_: Particles, arguments: AmplitudeArguments) -> Expression:
    _expect(arguments, 5)
    mass, width, ell = arguments.value(0), arguments.value(1), arguments.whole(2)
    first, second = arguments.momentum(3), arguments.momentum(4)
    s = (first + second).mass_squared
    q, q0 = _momentum(s, first, second), _momentum(mass**2, first, second)
    barrier = physics.barrier_factor(q, ell)
    ratio = mass / fn.sqrt(s) * q / q0 * (barrier / physics.barrier_factor(q0, ell)) ** 2
    scale = fn.sqrt(mass * width / 3.1416)  # That is how halld_sim rounds pi.
    return scale * barrier * physics.breit_wigner(s, mass, width * ratio)


def _flatte(particles: Particles, arguments: AmplitudeArguments) -> Expression:
    _expect(arguments, 10)
    mass, s = arguments.value(0), (arguments.momentum(3) + arguments.momentum(4)).mass_squared
    pairs = [(arguments.number(k), arguments.number(k + 1)) for k in (5, 7)]
    widths = [
        arguments.value(k) * physics.breakup_momentum(s, *pair, continued=True)
        for k, pair in enumerate(pairs, 1)
    ]
    if (channel := arguments.whole(9)) not in (1, 2):
        raise InvalidArgumentError(f"its channel must be 1 or 2 but is {channel}")
    lighter = widths[0 if sum(pairs[0]) < sum(pairs[1]) else 1]
    shape = physics.breit_wigner(s, mass, widths[0] + widths[1])
    return mass * fn.sqrt(lighter * widths[channel - 1]) * shape


def _complex(form: str, first: Expression, second: Expression) -> Expression:
    if form not in ("ReIm", "MagPhi"):
        raise unknown_name("form", form, ("ReIm", "MagPhi"))
    return fn.complex(first, second) if form == "ReIm" else abs(first) * fn.exp(1j * second)


def _piecewise(_: Particles, arguments: AmplitudeArguments) -> Expression:
    """An event outside all the bins has the value of the first, as in halld_sim."""
    low, high, count = arguments.number(0), arguments.number(1), max(arguments.whole(2), 1)
    _expect(arguments, 6 + 2 * count)
    mass, width = arguments.momentum(3).mass, (high - low) / count
    value, *others = (
        _complex(arguments[5], arguments.value(6 + 2 * k), arguments.value(7 + 2 * k))
        for k in range(count)
    )
    for k, own in enumerate(others, 1):
        value = fn.where((mass > low + k * width) & (mass < low + (k + 1) * width), own, value)
    return value


def _vector_options(words: list[str]) -> dict[str, str]:
    """Those of Vec_ps_refl, which may be named, as in polAngle=90, or stand in order."""
    flags, options = ("omega3pi", "omegagpi0", "nobarrier"), dict[str, str]()
    names = ("polAngle", "polFraction", "polFile", "polHist", "gHelicity")
    in_order = ["polAngle", "polFraction"] if not any("=" in word for word in words) else []
    for word in words:
        name, named, value = word.partition("=")
        if word in flags:
            options[word], in_order = "", ["gHelicity"] * (word == "omegagpi0")
        elif named and name in names:
            options[name] = value
        elif named or not in_order:
            raise unknown_name("option", name, (*flags, *names))
        elif (name := in_order.pop(0)) == "polFraction" and ".root" in word:
            options["polFile"], in_order = word, ["polHist"]
        else:
            options[name] = word
    given = options.keys() & {"polAngle", "polFraction", "polFile", "polHist"}
    if given not in (set(), {"polAngle", "polFraction"}, {"polAngle", "polFile", "polHist"}):
        raise InvalidArgumentError(
            "it needs polAngle with polFraction, or with polFile and polHist"
        )
    if ("gHelicity" in options) != ("omegagpi0" in options) or {*flags[:2]} <= options.keys():
        raise InvalidArgumentError("omegagpi0 goes with a photon's helicity, and not with omega3pi")
    return options


def _cascade_angles(
    direction: tuple[Expression, Expression, Expression], parent: FourVector, before: FourVector
) -> Angles:
    """z is along the `parent`, and y along `before` x z."""
    return angles_of(direction, z=parent._space, y=cross(before._space, parent._space))


def _vector_pseudoscalar(particles: Particles, arguments: AmplitudeArguments) -> Expression:
    j, m, ell = map(arguments.whole, range(3))
    part, sign = _sign(arguments[3]), _sign(arguments[4])
    options = _vector_options(list(arguments)[5:])
    photon, _, bachelor, *products = _first(particles, 6 if "omega3pi" in options else 5)
    if "polAngle" not in options:
        beam = _Beam.in_tree(photon, photon.pz)
    else:
        angle = number(options["polAngle"])
        degree: Operand = number(options.get("polFraction", "0"))
        if "polFile" in options:
            degree = _by_energy(
                arguments, options["polFile"], options["polHist"], photon.e, math.nan
            )
        beam = _Beam(photon, math.radians(angle) if abs(angle) > 2 * math.pi else angle, degree)

    vector, whole_frame = sum(products[1:], products[0]), beam.momentum + _TARGET
    meson = (vector + bachelor).in_rest_frame_of(whole_frame)

    def in_meson(particle: FourVector) -> FourVector:
        return particle.in_rest_frame_of(whole_frame).in_rest_frame_of(meson)

    seen = [in_meson(each).in_rest_frame_of(in_meson(vector))._space for each in products]
    incoming = beam.momentum.in_rest_frame_of(whole_frame)
    outer = _cascade_angles(in_meson(vector)._space, meson, incoming)
    analyser = cross(seen[1], seen[2]) if "omega3pi" in options else seen[0]
    inner = _cascade_angles(analyser, in_meson(vector), meson)

    gamma = _sign(options["gHelicity"]) if "gHelicity" in options else 0
    terms: list[Operand] = [0j]
    for helicity in range(-min(j, 1), min(j, 1) + 1):
        weight, turned = physics.clebsch_gordan(ell, 0, 1, helicity, j, helicity), helicity
        if gamma:
            weight, turned = weight * (-1 if helicity else gamma), -helicity
        first = physics.wigner_D(j, m, helicity, outer.phi, outer.theta)
        terms.append(
            weight * fn.conj(first * physics.wigner_D(1, turned, gamma, inner.phi, inner.theta))
        )
    # The recoil is what balances the meson, whatever was measured.
    value = beam.part(fn.add(*terms), -meson, part, sign)
    if "nobarrier" not in options:
        q = _momentum((vector + bachelor).mass_squared, vector, bachelor)
        value *= physics.barrier_factor(q, ell)
    return value if part == 1 else 1j * value


def _omega_dalitz(particles: Particles, arguments: AmplitudeArguments) -> Expression:
    _expect(arguments, 4, 7)
    named = len(arguments) == 7
    neutral, plus, minus = map(arguments.momentum, (4, 5, 6)) if named else _first(particles, 6)[3:]
    omega, threshold = neutral + plus + minus, 2 * plus.mass + neutral.mass
    s, t, u = ((a + b).mass_squared for a, b in ((plus, minus), (plus, neutral), (minus, neutral)))
    unit = 2 * omega.mass * (omega.mass - threshold)
    x, y = math.sqrt(3) * (t - u) / unit, (t + u - 2 * s) / unit
    z, triple = x**2 + y**2, y * (3 * x**2 - y**2)  # That is z**1.5 sin(3 theta).
    normal = cross(plus.in_rest_frame_of(omega)._space, minus.in_rest_frame_of(omega)._space)
    p_wave = 108 * dot(normal, normal) / (omega.mass_squared - threshold**2) ** 2
    terms = (arguments.value(k) * term for k, term in enumerate((z, triple, z**2, z * triple)))
    return fn.sqrt(abs(p_wave * (1 + 2 * fn.add(*terms))))


def _phase_offset(_: Particles, arguments: AmplitudeArguments) -> Expression:
    _expect(arguments, 1)
    return fn.exp(1j * arguments.value(0))


def _complex_coefficient(_: Particles, arguments: AmplitudeArguments) -> Expression:
    _expect(arguments, 3)
    return _complex(arguments[2], arguments.value(0), arguments.value(1))


FACTORS: dict[str, Factor] = {
    "BreitWigner": _breit_wigner,
    "ComplexCoeff": _complex_coefficient,
    "Flatte": _flatte,
    "OmegaDalitz": _omega_dalitz,
    "PhaseOffset": _phase_offset,
    "Piecewise": _piecewise,
    "Uniform": lambda *_: 1.0,
    "Vec_ps_refl": _vector_pseudoscalar,
    "Zlm": _zlm,
}

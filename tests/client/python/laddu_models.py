"""Models written in laddu, and events for them, in both its form and ours."""

import laddu as ld
import numpy as np

KAON, PROTON = 0.4976, 0.9383
PARTICLES = ("beam", "proton", "kshort1", "kshort2")


def scalar_events(count, seed):
    """s runs from below every threshold of `k_matrix` to above them all."""
    rng = np.random.default_rng(seed)
    columns = {"s": rng.uniform(0.02, 3.5, count), "x": rng.uniform(-1, 1, count)}
    weights = rng.uniform(-0.3, 1.5, count)
    return columns | {"weight": weights}, ld.Dataset.from_arrays(
        p4s={}, scalars=columns, weights=weights
    )


def four_vector_events(count, seed):
    rng = np.random.default_rng(seed)

    def particle(mass, forward):
        p = rng.normal(size=(count, 3)) * 0.3 + [0, 0, forward]
        return np.column_stack([np.sqrt(mass**2 + (p**2).sum(axis=1)), p])

    final = [particle(PROTON, 0.4), particle(KAON, 4), particle(KAON, 4)]
    p4s = dict(
        zip(PARTICLES, [np.outer(rng.uniform(8, 9, count), [1, 0, 0, 1]), *final], strict=True)
    )
    weights = rng.uniform(-0.3, 1.5, count)
    columns = {
        f"{name}_{part}": np.ascontiguousarray(p4[:, k])
        for name, p4 in p4s.items()
        for k, part in enumerate(("e", "px", "py", "pz"))
    }
    return columns | {"weight": weights}, ld.Dataset.from_arrays(
        p4s=p4s, scalars={}, weights=weights
    )


def coupling(name, re, im):
    return ld.complex(
        ld.parameter(f"{name} re", initial=re), ld.parameter(f"{name} im", initial=im)
    )


def k_matrix(s, spin, pole=1.05):
    """Two poles in three channels. The lighter pole lies below the last threshold."""
    first, second = [0.135, 0.494, 0.548], [0.135, 0.494, 0.958]
    poles = ld.vector([pole, 1.6])
    couplings = ld.matrix([[0.7, 0.2], [-0.3, 0.5], [0.4, -0.25]])
    barriers = ld.blatt_weisskopf_barriers(
        s,
        channel_mass_1=ld.vector(first),
        channel_mass_2=ld.vector(second),
        pole_masses=poles,
        l=spin,
    )
    shared = dict(pole_masses=poles, couplings=couplings, barriers=barriers)
    background = ld.matrix([[0.03, 0.01, 0], [0.01, -0.05, 0], [0, 0, 0.02]])
    loops = [ld.chew_mandelstam(s, mass1=a, mass2=b) for a, b in zip(first, second, strict=True)]
    production = ld.vector([coupling("beta1", 1.0, 0.3), coupling("beta0", -0.4, 0.8)])
    return ld.f_vector(
        s,
        pole_masses=poles,
        k=ld.k_matrix(s, background=background, **shared),
        p=ld.p_vector(s, production=production, **shared),
        phase_space=ld.matrix([[loops[i] if i == j else 0 for j in range(3)] for i in range(3)]),
    )[1]


def two_kaons():
    """A K-matrix S wave and a Breit-Wigner D wave in the helicity frame, from four-vectors."""
    beam, proton, first, second = map(ld.Vec4.event, PARTICLES)
    pair = first + second
    kaon, recoil, photon = (p.boost(-pair.beta()).vec3() for p in (first, proton, beam))
    z = (-recoil).unit()
    y = photon.cross(z).unit()
    local = ld.Vec3(kaon.dot(y.cross(z)), kaon.dot(y), kaon.dot(z))
    shape = ld.relativistic_breit_wigner(
        pair.m2(),
        mass=ld.parameter("mass", initial=1.3, bounds=(1.1, 1.6)),
        width=ld.parameter("width", initial=(0.1, 0.2)),
        mass1=KAON,
        mass2=KAON,
        l=2,
    )
    harmonic = ld.spherical_harmonic(2, 1, costheta=local.costheta(), phi=local.phi())
    d_wave = ld.polar_complex(ld.parameter("size", fixed=0.3), ld.parameter("phase", initial=0.7))
    waves = k_matrix(pair.m2(), 0).tagged("S") + (d_wave * shape * harmonic).tagged("D")
    return waves.norm_sqr()

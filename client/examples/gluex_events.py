"""Toy events of photoproduction, in the layout of GlueX's trees.

As a script, it writes data.root, accmc.root and genmc.root for an S wave and a D wave of eta pi0.
"""

from collections.abc import Sequence
from pathlib import Path

import awkward as ak
import numpy as np
import uproot
from numpy.typing import NDArray

import gradwire as gw
from gradwire import physics

Reals = NDArray[np.float64]
Events = NDArray[np.float32]  # By particle, component (E, px, py, pz) and event.


def boosted(p: Reals, frame: Reals) -> Reals:
    """From the rest frame of `frame`."""
    mass = np.sqrt(frame[0] ** 2 - (frame[1:] ** 2).sum(0))
    energy = (frame[0] * p[0] + (frame[1:] * p[1:]).sum(0)) / mass
    return np.array([energy, *(p[1:] + frame[1:] * (p[0] + energy) / (frame[0] + mass))])


def split(
    rng: np.random.Generator, parent: Reals, first: Reals | float, second: Reals | float
) -> tuple[Reals, Reals]:
    s = parent[0] ** 2 - (parent[1:] ** 2).sum(0)
    size = np.sqrt((s - (first + second) ** 2) * (s - (first - second) ** 2) / (4 * s))
    direction = rng.normal(size=(3, len(s)))
    p = size * direction / np.linalg.norm(direction, axis=0)
    one = boosted(np.array([np.hypot(size, first), *p]), parent)
    return one, parent - one


def events(seed: int, count: int, masses: Sequence[float] = (0.548, 0.135)) -> Events:
    """The beam, a proton and mesons of these masses, which a cascade of decays gives."""
    rng = np.random.default_rng(seed)
    energy = rng.uniform(8.2, 8.8, count)
    beam = np.array([energy, 0 * energy, 0 * energy, energy])
    left = rng.uniform(0.95, 1.6, count)
    rest, proton = split(rng, beam + np.array([[0.938], [0], [0], [0]]), left, 0.938)
    particles = [beam, proton]
    for k, mass in enumerate(masses[:-1], 1):
        share = rng.uniform(0.3, 0.8, count) * (k < len(masses) - 1)
        left = sum(masses[k:]) + share * (left - mass - sum(masses[k:]))
        meson, rest = split(rng, rest, mass, left)
        particles.append(meson)
    return np.array([*particles, rest]).astype(np.float32)


def write(path: str | Path, particles: Events, weights: Reals | None = None) -> None:
    names = "E", "Px", "Py", "Pz"
    branches = {f"{name}_Beam": particles[0, k] for k, name in enumerate(names)}
    final = {name: ak.from_regular(particles[1:, k].T.copy()) for k, name in enumerate(names)}
    branches["FinalState"] = ak.zip(final)
    if weights is not None:
        branches["Weight"] = np.asarray(weights, np.float32)
    with uproot.recreate(path) as file:
        file.mktree(
            "kin",
            {name: ak.type(values).content for name, values in branches.items()},
            counter_name=lambda _: "NumFinalState",
            field_name=lambda outer, inner: f"{inner}_{outer}",
        ).extend(branches)


def intensity(particles: Events) -> Reals:
    beam, proton, eta, pion = map(physics.FourVector.from_columns, "0123")
    s, angles = (
        (eta + pion).mass_squared,
        physics.helicity_angles(eta, eta + pion, beam=beam, recoil=proton),
    )
    big_phi = physics.polarisation_angle(0.0, beam=beam, recoil=proton)
    width = physics.running_width(s, 1.318, 0.107, eta.mass, pion.mass, ell=2)
    barrier = physics.barrier_factor(physics.breakup_momentum(s, eta.mass, pion.mass), ell=2)
    d_wave = (0.2 + 0.15j) * barrier * physics.breit_wigner(s, 1.318, width)
    s0, d2 = (physics.polarised_harmonic(ell, ell, angles, big_phi, 0.35, +1) for ell in (0, 2))
    model = sum(gw.norm_sqr(part(s0) + d_wave * part(d2)) for part in (gw.real, gw.imag))
    columns = {
        f"{k}_{name}": particles[k, place]
        for k in range(4)
        for place, name in enumerate(("e", "px", "py", "pz"))
    }
    with gw.local() as client:
        values: Reals = client.compile(model).evaluate(columns).values
    return values


def accepted(particles: Events) -> Events:
    """The detector misses an eta or a pion of under 0.5 GeV."""
    return particles[..., particles[2:, 0].min(axis=0) > 0.5]


if __name__ == "__main__":
    generated, trials = events(1, 200_000), accepted(events(2, 200_000))
    heights = intensity(trials)
    kept = np.random.default_rng(3).uniform(0, heights.max(), len(heights)) < heights
    write("data.root", trials[..., kept])
    write("accmc.root", accepted(generated))
    write("genmc.root", generated)

"""Small files of photoproduction in the layout of GlueX's trees."""

import awkward as ak
import numpy as np
import uproot


def boosted(p, frame):
    """From the rest frame of `frame`."""
    mass = np.sqrt(frame[0] ** 2 - (frame[1:] ** 2).sum(0))
    energy = (frame[0] * p[0] + (frame[1:] * p[1:]).sum(0)) / mass
    return np.array([energy, *(p[1:] + frame[1:] * (p[0] + energy) / (frame[0] + mass))])


def split(rng, parent, first, second):
    s = parent[0] ** 2 - (parent[1:] ** 2).sum(0)
    size = np.sqrt((s - (first + second) ** 2) * (s - (first - second) ** 2) / (4 * s))
    direction = rng.normal(size=(3, len(s)))
    p = size * direction / np.linalg.norm(direction, axis=0)
    one = boosted(np.array([np.hypot(size, first), *p]), parent)
    return one, parent - one


def events(seed, count, masses=(0.548, 0.135)):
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


def write(path, particles, weights=None, tree="kin"):
    names = "E", "Px", "Py", "Pz"
    branches = {f"{name}_Beam": particles[0, k] for k, name in enumerate(names)}
    final = {name: ak.from_regular(particles[1:, k].T.copy()) for k, name in enumerate(names)}
    branches["FinalState"] = ak.zip(final)
    if weights is not None:
        branches["Weight"] = np.asarray(weights, np.float32)
    with uproot.recreate(path) as file:
        file.mktree(
            tree,
            {name: ak.type(values).content for name, values in branches.items()},
            counter_name=lambda _: "NumFinalState",
            field_name=lambda outer, inner: f"{inner}_{outer}",
        ).extend(branches)

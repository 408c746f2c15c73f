"""Families of seeded likelihoods, whose start ranges are far wider than their errors."""

import numpy as np

import gradwire as gw
from gradwire import physics

x, y = gw.column("x"), gw.column("y")


def _gauss(mean, sigma):
    return gw.exp(-0.5 * ((x - mean) / sigma) ** 2) / (sigma * np.sqrt(2 * np.pi))


def _grid(client):
    return client.upload({"x": np.linspace(0.01, 9.99, 500)}, weights=np.full(500, 0.02))


def _spectrum(rng, *peaks):
    """Peaks of 300 events on a falling background, from 0 to 10."""
    falling = -4 * np.log1p(rng.random(700) * np.expm1(-2.5))
    return np.concatenate([falling, *(rng.normal(mean, 0.4, 300) for mean in peaks)])


def _peak(name):
    mean = gw.parameter(f"mean {name}", 5, bounds=(2, 8))
    return _gauss(mean, gw.parameter(f"sigma {name}", 1, bounds=(0.1, 2)))


def peak(client, rng):
    f, slope = gw.parameter("f", 0.5, bounds=(0, 1)), gw.parameter("slope", -0.5, bounds=(-2, 2))
    falling = gw.exp(slope * x)
    model = f * _peak("a") + (1 - f) * falling / gw.integral(falling, _grid(client))
    return client.likelihood(model, client.upload({"x": _spectrum(rng, 5)}), _grid(client))


def yields(client, rng):
    a, b, rest = (gw.parameter(name, 100, bounds=(0, 5000)) for name in ("a", "b", "rest"))
    falling = gw.exp(gw.parameter("slope", -0.5, bounds=(-2, 0)) * x)
    model = a * _peak("a") + b * _peak("b") + rest * falling
    data = client.upload({"x": _spectrum(rng, 4, 6)})
    return client.likelihood(model, data, _grid(client), extended=True)


def sidebands(client, rng):
    """A polynomial that may go negative, under weights that may be."""
    signal = rng.beta(2, 1.5, 1500) * 8 + 1
    events = np.concatenate([signal, rng.uniform(1, 9, 500), rng.uniform(1, 9, 1000)])
    weights = np.repeat([1, -0.5], [2000, 1000])
    terms = (gw.parameter(f"c{k}", 0, start_range=(-1, 1)) * (x / 5 - 1) ** k for k in (1, 2, 3))
    mc = client.upload({"x": np.linspace(1, 9, 500)})
    return client.likelihood(1 + gw.add(*terms), client.upload({"x": events}, weights=weights), mc)


def _waves(client, rng, couplings, events=1000):
    def basis(xp, a, b):
        return [xp.cos((k // 4) * a) * xp.exp(1j * (k % 4) * b) for k in range(len(couplings))]

    pool, mc = (rng.uniform(0, [[np.pi], [2 * np.pi]], (2, n * events)) for n in (10, 5))
    true = np.append(1, rng.uniform(-0.7, 0.7, 2 * len(couplings) - 2).view(complex))
    density = np.abs(true @ basis(np, *pool)) ** 2
    data = pool[:, rng.choice(len(density), events, p=density / density.sum())]
    terms = (c * f for c, f in zip(couplings, basis(gw, x, y), strict=True))
    uploads = (client.upload({"x": a, "y": b}) for a, b in (data, mc))
    return client.likelihood(gw.norm_sqr(gw.add(*terms)), *uploads)


def _couplings(count):
    return [physics.complex_parameter(f"c{k}", 0.5, start_range=(-1.5, 1.5)) for k in range(count)]


def cartesian_waves(client, rng):
    return _waves(client, rng, [1.0, *_couplings(5)])


def many_waves(client, rng):
    """Their Hessian is dear."""
    return _waves(client, rng, [1.0, *_couplings(15)], events=3000)


def unpinned_waves(client, rng):
    """The overall scale and phase are flat directions."""
    return _waves(client, rng, _couplings(5))


def polar_waves(client, rng):
    def coupling(k):
        phase = gw.parameter(f"phase {k}", 0, bounds=(-np.pi, np.pi), periodic=True)
        size = gw.parameter(f"size {k}", 0.5, bounds=(0, 50), start_range=(0, 2))
        return size * gw.exp(1j * phase)

    return _waves(client, rng, [1.0, *map(coupling, range(4))])


def decays(client, rng):
    t = np.linspace(0, 5, 40)
    measured = 3 * np.exp(-0.5 * t) + 2 * np.exp(-3 * t) + rng.normal(0, 0.02, len(t))
    a, b, p, q = (gw.parameter(name, 1, start_range=(0.1, 6)) for name in "abpq")
    residual = (y - a * gw.exp(-p * x) - b * gw.exp(-q * x)) / 0.02
    return client.least_squares(residual, data=client.upload({"x": t, "y": measured}))


def scales(client, rng):
    """A mass in MeV that is known to a part in a million, beside a lifetime in seconds."""
    mass = gw.parameter("mass", 3097, start_range=(3096, 3098))
    width = gw.parameter("width", 0.1, bounds=(1e-3, 10), start_range=(0.02, 1))
    life = gw.parameter("life", 1e-12, bounds=(1e-14, 1e-10), start_range=(2e-13, 5e-12))
    model = width / ((x - mass) ** 2 + width**2) * gw.exp(-y / life) / life
    events = {"x": 3096.9 + 0.05 * rng.standard_cauchy(500), "y": rng.exponential(1.5e-12, 500)}
    return client.likelihood(model, client.upload(events))


FAMILIES = [
    peak,
    yields,
    sidebands,
    cartesian_waves,
    many_waves,
    unpinned_waves,
    polar_waves,
    decays,
    scales,
]


def random_starts(nll, rng, count):
    """Those at which the likelihood is valid."""
    free = [p for p in nll.parameters if p.name in nll.parameter_names]
    low, high = np.transpose([p.start_range or p.bounds for p in free])
    drawn = rng.uniform(low, high, (20 * count, len(free)))
    return drawn[np.isfinite(nll(drawn))][:count]

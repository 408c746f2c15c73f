"""Pulls of toy experiments that each have a simulation of their own.

GRADWIRE_TOYS=1000 runs the full study, which holds each width to 7%.
"""

import math
import os

import numpy as np
import pytest
from one_column import drawn, par, sample, x

import gradwire as gw

TOYS = int(os.environ.get("GRADWIRE_TOYS", "120"))
TOLERANCE = max(0.07, 3.1 / math.sqrt(2 * TOYS))


def bump(xp, at, centre, width):
    return xp.exp(-(((at - centre) / width) ** 2) / 2)


def narrow_peak(client, rng):
    """Some 25 events of the simulation are under the peak."""
    share, width = 0.05, 1.2e-4
    peak = rng.normal(0.5, width, rng.binomial(4000, share))
    data = sample(client, np.append(peak, rng.random(4000 - len(peak))))
    f = par("f", share)
    model = f * bump(gw, x, 0.5, width) / (width * math.sqrt(math.tau)) + 1 - f
    return client.likelihood(model, data, sample(client, rng.random(80_000))), {"f": share}


def six_waves(client, rng):
    true = [0.3 + 0.1j, -0.2j, 0.15, -0.1 + 0.1j, 0.1j]

    def intensity(xp, at, couplings):
        return abs(1 + sum(c * xp.exp(1j * k * at) for k, c in enumerate(couplings, 1))) ** 2

    model = intensity(gw, x, [gw.physics.complex_parameter(f"c{k}", c) for k, c in enumerate(true)])
    data = sample(client, drawn(rng, 3000, lambda v: intensity(np, v, true), 0, math.tau))
    nll = client.likelihood(model, data, sample(client, rng.uniform(0, math.tau, 9000)))
    return nll, dict(zip(nll.parameter_names, nll.start, strict=True))


def extended(client, rng):
    truth = {"n": 3000 * 3 / -math.expm1(-3), "slope": -3.0}
    data = sample(client, drawn(rng, rng.poisson(3000), lambda v: np.exp(-3 * v), 0, 1))
    model = par("n", truth["n"]) * gw.exp(par("slope", -3.0) * x)
    mc = sample(client, rng.random(3000), weights=np.full(3000, 1 / 3000))
    return client.likelihood(model, data, mc, extended=True), truth


def mixture(client, rng):
    truth = {"f": 0.3, "mean": 0.5, "width": 0.05, "slope": -1.5}
    f, mean, width, slope = (par(name, value) for name, value in truth.items())
    peak = rng.normal(0.5, 0.05, rng.binomial(4000, 0.3))
    rest = drawn(rng, 4000 - len(peak), lambda v: np.exp(-1.5 * v), 0, 1)
    mc, signal, smooth = (
        sample(client, rng.random(8000)),
        bump(gw, x, mean, width),
        gw.exp(slope * x),
    )
    model = f * signal / gw.integral(signal, mc) + (1 - f) * smooth / gw.integral(smooth, mc)
    return client.likelihood(model, sample(client, np.append(peak, rest))), truth


def sidebands(client, rng):
    signal = drawn(rng, rng.poisson(3000), lambda v: np.exp(0.8 * v - 1.2 * v**2), -1, 1)
    under, beside = (drawn(rng, rng.poisson(n), lambda v: 1.5 - v, -1, 1) for n in (1500, 3000))
    weights = np.repeat([1, -0.5], [len(signal) + len(under), len(beside)])
    data = sample(client, np.concatenate([signal, under, beside]), weights=weights)
    model = gw.exp(par("a", 0.8) * x + par("b", -1.2) * x**2)
    return client.likelihood(model, data, sample(client, rng.uniform(-1, 1, 3000))), {
        "a": 0.8,
        "b": -1.2,
    }


@pytest.mark.parametrize("toy", [narrow_peak, six_waves, extended, mixture, sidebands])
def test_pulls_have_width_1(client, toy):
    offsets, errors, data_errors = [], [], []
    for seed in range(TOYS):
        nll, truth = toy(client, np.random.default_rng(seed))
        result = gw.fit(nll)
        assert result.valid, (seed, result)
        offsets.append([result.values[name] - value for name, value in truth.items()])
        errors.append([result.errors[name] for name in truth])
        data_errors.append([result.data_errors[name] for name in truth])
    widths, without = (np.std(np.divide(offsets, e), axis=0, ddof=1) for e in (errors, data_errors))
    print(
        f"{toy.__name__}: widths {widths.round(3)}, and with the data's errors {without.round(2)}"
    )
    assert np.abs(widths - 1).max() < TOLERANCE
    assert (without / widths).max() > 1.1  # The simulation matters here.

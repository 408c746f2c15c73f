"""Errors under sideband weights, against the spread of toy experiments."""

import math

import numpy as np
import pytest

import gradwire as gw

TOYS, SIGNAL, BACKGROUND = 300, 1500, 1000
TRUE = {"a": 0.8, "b": -1.2, "n": SIGNAL}
GRID = np.linspace(-1, 1, 1001)[1::2]  # A quadrature, so that the simulation adds no noise.

x = gw.column("x")
a, b = gw.parameter("a", 0.5), gw.parameter("b", -1.0)
n = gw.parameter("n", 1000, bounds=(1, None))
# The offset cancels in the normalisation, but shifts the score of a sandwich that is not centred.
SHAPE = gw.exp(a * (x + 2) + b * x**2)


def draw(rng, count, density):
    edges = np.linspace(-1, 1, 4001)
    cumulative = np.append(0, density((edges[1:] + edges[:-1]) / 2).cumsum())
    return np.interp(rng.random(rng.poisson(count)), cumulative / cumulative[-1], edges)


@pytest.fixture(scope="module")
def toys(client):
    """The background is subtracted with a sideband that is 1.25 times as wide as the peak."""
    rng, datasets = np.random.default_rng(2026), []
    for _ in range(TOYS):
        signal = draw(rng, SIGNAL, lambda x: np.exp(TRUE["a"] * x + TRUE["b"] * x**2))
        under, beside = (draw(rng, k * BACKGROUND, lambda x: 1.5 - x) for k in (1, 1.25))
        weights = np.repeat([1, -0.8], [signal.size + under.size, beside.size])
        datasets.append(client.upload({"x": np.r_[signal, under, beside]}, weights=weights))
    return datasets


@pytest.mark.parametrize("form", ["normalised", "extended", "constrained"])
def test_pulls_have_mean_0_and_width_1(client, toys, form):
    mc, rng = client.upload({"x": GRID}), np.random.default_rng(7)
    likelihoods = []
    for data in toys:
        if form == "extended":
            nll = client.likelihood(n * SHAPE / gw.integral(SHAPE, mc), data, mc, extended=True)
        else:
            nll = client.likelihood(SHAPE, data, mc)
        if form == "constrained":  # Each experiment has its own measurement, as good as its data.
            measured = gw.parameter("measured", rng.normal(TRUE["b"], 0.15), fixed=True)
            nll += gw.constraint(b - measured, 0, 0.15)
        likelihoods.append(nll)

    results = [found.best for found in gw.fit_many(likelihoods)]
    assert all(result.valid and result.error_method == "sandwich" for result in results)
    for name in results[0].parameter_names:
        pulls = np.array([(r.values[name] - TRUE[name]) / r.errors[name] for r in results])
        print(f"{form} {name}: mean {pulls.mean():.3f}, width {pulls.std(ddof=1):.3f}")
        assert abs(pulls.mean()) < 3 / math.sqrt(TOYS)
        assert abs(pulls.std(ddof=1) - 1) < 3 / math.sqrt(2 * TOYS)

    # The toys could tell: errors from the Hessian alone fail the same test.
    place = results[0].parameter_names.index("a")
    naive = [np.linalg.inv(r.likelihood.hessian(r.point))[place, place] ** 0.5 for r in results]
    assert np.std([r.values["a"] for r in results]) / np.mean(naive) > 1.3

"""A density may leave the range of a double, since only its logarithm and its ratios matter."""

import math

import numpy as np
import pytest
from one_column import drawn, fitted, midpoints, normal, par, sample, x
from pytest import approx
from scipy import stats

import gradwire as gw

RNG = np.random.default_rng(8)
MASSES = np.append(
    drawn(RNG, 3000, lambda m: np.exp(-0.2 * (m - 5270)), 5270, 5290), RNG.normal(5280, 1, 500)
)
mean, width, f = (
    par("mean", 0.0),
    par("width", 1.0, bounds=(0.01, 1e4)),
    par("f", 0.3, bounds=(0, 1)),
)


@pytest.mark.parametrize("outlier", [50, 1e4])
def test_a_far_outlier_has_its_logarithm(client, outlier):
    values = np.append(RNG.normal(size=3000), outlier)
    nll = client.likelihood(normal(mean, width), sample(client, values))
    assert nll() == approx(-stats.norm.logpdf(values).sum(), rel=1e-12)
    assert nll.grad() == approx([-values.sum(), (1 - values**2).sum()], rel=1e-10)
    assert nll.why_invalid() is None
    result = gw.fit(nll)
    assert result.valid and result.values["width"] == approx(values.std(), rel=1e-4)


def test_an_outlier_of_a_mixture_belongs_to_the_wider_part(client):
    values = np.array([0.0, 1.0, 300.0])
    nll = client.likelihood(f * normal(0, width) + (1 - f) * normal(0, 2), sample(client, values))
    parts = np.log([[0.3], [0.7]]) + [stats.norm.logpdf(values, 0, s) for s in (1, 2)]
    assert nll() == approx(-np.logaddexp(*parts).sum(), rel=1e-12)


@pytest.mark.parametrize("start", [-0.01, -0.3, 0.2])
@pytest.mark.parametrize("form", ["mc", "integral", "formula", "weighted"])
def test_an_exponential_in_mev_is_the_same_about_any_origin(client, form, start):
    slope, mc = (
        par("slope", start),
        sample(client, np.random.default_rng(1).uniform(5270, 5290, 4000)),
    )
    weights = np.random.default_rng(1).uniform(-0.2, 1, len(MASSES)) if form == "weighted" else None

    def about(origin):
        falling, peak = gw.exp(slope * (x - origin)), normal(5280, width)
        data = sample(client, MASSES, weights=weights)
        if form in ("mc", "weighted"):
            return gw.fit(client.likelihood(falling, data, mc))
        if form == "integral":
            model = f * peak / gw.integral(peak, mc) + (1 - f) * falling / gw.integral(falling, mc)
        else:
            ends = gw.exp(slope * (5290 - origin)) - gw.exp(slope * (5270 - origin))
            model = f * peak + (1 - f) * slope * falling / ends
        return gw.fit(client.likelihood(model, data))

    raw, centred = about(0), about(5280)
    assert raw.valid and centred.valid and raw.objective == approx(centred.objective, abs=1e-5)
    assert raw.errors == approx(centred.errors, rel=2e-3)


@pytest.mark.parametrize("scale", [1e-300, 1e-170, 1e170, 1e300])
def test_the_scale_of_an_intensity_does_not_matter(client, scale):
    shape, mc = 1 + par("a", 0.1) * x, sample(client, np.random.default_rng(1).random(2000))
    values = drawn(np.random.default_rng(2), 1000, lambda v: 1 + v, 0, 1)
    scaled, plain = (fitted(client, factor * shape, values, mc) for factor in (scale, 1))
    assert scaled.valid and scaled.errors == approx(plain.errors, rel=1e-3)


def test_a_steep_power_is_taken_by_its_logarithm(client):
    values = 5000 * (1 + np.random.default_rng(1).pareto(199, 2000))
    result = fitted(client, x ** -par("n", 150.0), values, midpoints(client, 5000, 6000, 20_000))
    assert result.valid
    assert result.values["n"] == approx(1 + 1 / np.log(values / 5000).mean(), rel=1e-3)


def test_a_poisson_term_takes_any_count(client):
    rate = par("rate", 1e6)
    result = fitted(client, rate**x * gw.exp(-rate) / gw.exp(gw.lgamma(x + 1)), [2e6])
    assert result.valid and result.errors["rate"] == approx(math.sqrt(2e6), rel=1e-3)


def test_the_event_at_fault_is_the_negative_one(client):
    nll = client.likelihood(normal(mean, 1) * (x + 5), sample(client, [100, 0, -6]))
    assert nll() == math.inf
    assert nll.why_invalid().startswith("1 data rows") and nll.why_invalid().endswith("row 2")


def test_derived_quantities_are_the_same_about_any_origin(client):
    mc = sample(client, np.random.default_rng(1).uniform(5000, 5050, 20_000))
    values = np.append(5000 + RNG.exponential(5, 5000) % 50, RNG.normal(5020, 1, 500))
    found = []
    for origin in 0, 5000:
        falling, share = gw.exp(par("k", -0.15) * (x - origin)), par("share", 0.1)
        smooth = (1 - share) * falling / gw.integral(falling, mc)
        model = (share * normal(5020, 1.0) / 400).tagged("peak") + smooth
        result = fitted(client, model, values)
        mean = result.propagate(gw.integral(falling * x, mc) / gw.integral(falling, mc))
        found.append([*mean, *result.fractions(model, mc)["peak"]])
    assert found[0] == approx(found[1], rel=1e-3)

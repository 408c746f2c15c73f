"""Starts and scales from which a plain descent would not reach the minimum."""

import numpy as np
import pytest

import gradwire as gw
from gradwire import physics
from gradwire._calls.fit_calls import fit_one
from gradwire._fitting.objectives import as_likelihoods
from gradwire.v1 import fit_pb2

x, y = gw.column("x"), gw.column("y")


@pytest.mark.parametrize("side", [1, -1])
def test_fit_leaves_a_saddle_that_lies_on_a_bound(client, side):
    a = gw.parameter("a", 0.0, bounds=sorted([0, 5 * side]))
    found = gw.fit((a * a - 4) ** 2, client=client)
    assert found.valid
    assert found.values["a"] == pytest.approx(2 * side)


def test_coupling_that_runs_off_comes_back_with_the_other_sign(client):
    """From 50 the value falls all the way to infinity, and the minimum is near -5."""
    c, xs = gw.parameter("c", 50.0), np.linspace(-1, 1, 4001)
    data = client.upload({"x": xs}, counts=(1 - 5 * xs) ** 2 + 10 * (1 + 25 / 3))
    model = (1 + c * x) ** 2 + 10 * (1 + c * c / 3)
    found = gw.fit(client.likelihood(model, data, client.upload({"x": xs})))
    assert found.valid
    assert found.values["c"] == pytest.approx(-5, rel=1e-3)


def test_polar_and_cartesian_couplings_share_their_minimum(client):
    target = 2 * np.exp(2j)
    size = gw.parameter("size", 0.0, bounds=(0, 10))
    phase = gw.parameter("phase", -1.0, bounds=(-np.pi, np.pi), periodic=True)
    for coupling in size * gw.exp(1j * phase), physics.complex_parameter("c", 0j):
        found = gw.fit(gw.norm_sqr(coupling - target), client=client)
        assert found.valid
        assert found.objective == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_unit_of_the_residuals_scales_the_errors_and_nothing_else(client, unit):
    xs = np.linspace(0, 2, 30)
    ys = 2 * np.exp(0.7 * xs) + np.random.default_rng(1).normal(0, 1, 30)
    residual = y - gw.parameter("a", 1.0) * gw.exp(gw.parameter("b", 0.1) * x)
    data = client.upload({"x": xs, "y": ys})
    plain, scaled = (gw.fit(client.least_squares(k * residual, data=data)) for k in (1, unit))
    assert scaled.valid
    for name, error in plain.errors.items():
        assert scaled.values[name] == pytest.approx(plain.values[name], abs=1e-3 * error)
        assert scaled.errors[name] * unit == pytest.approx(error, rel=1e-3)


def test_bootstrap_whose_constraints_overflow_is_invalid(client):
    a, b = gw.parameter("a", 0.0), gw.parameter("b", 0.0)
    (nll,) = as_likelihoods([8e307 * a * a + 1.6e308 * a * b + 3e-309 * b * b], client, "the test")
    tasks = [fit_pb2.FitTask(bootstrap={"draw": {"number": k}, "data": True}) for k in range(16)]
    assert fit_pb2.FIT_STATUS_INVALID in {fit_one(nll._sent(), task, None).status for task in tasks}


def test_bootstrap_of_unweighted_events_that_are_scaled_is_refused(client):
    data = client.upload({"x": np.arange(10.0)})
    nll = 4 * client.least_squares(x - gw.parameter("mean", 0.0), data=data)
    with pytest.warns(UserWarning, match="counts each unweighted event 4 times"):
        found = gw.fit_many(nll, bootstrap=5, seed=1)
    assert found.best.valid
    assert np.isnan(found.bootstrap_errors["mean"])


@pytest.mark.parametrize("bounds", [(0.001, 0.1), (0, 1)])
def test_peak_in_wide_bins_does_not_collapse_onto_an_edge(client, bounds):
    m, p = gw.observable("m", 5.0, 5.6), gw.parameter
    peak = gw.pdf.gauss(m, p("mean", 5.3), p("sigma", 0.03, bounds=bounds))
    model = p("ns", 1000) * peak + p("nb", 5000) * gw.pdf.exponential(m, p("slope", 0))
    rng = np.random.default_rng(2)
    masses = np.append(rng.normal(5.28, 0.02, 2000), 5 + rng.exponential(0.5, 10_000))
    for count in 12, 16, 18, 20, 25:
        nll = client.binned_likelihood(model, *np.histogram(masses, count, (5, 5.6)), extended=True)
        result = gw.fit(nll)
        assert result.valid and abs(result.values["sigma"] - 0.02) < 3 * result.errors["sigma"]

"""Fits of histograms, against iminuit's cost functions."""

import hist
import numpy as np
import pytest
from iminuit import Minuit, cost
from one_column import par
from pytest import approx
from scipy import stats

import gradwire as gw

RNG = np.random.default_rng(6)
m, t = gw.observable("m", 0, 10), gw.observable("t", 0, 4)
VALUES = np.append(RNG.normal(5.2, 0.25, 900), RNG.uniform(0, 10, 3000))
EDGES = np.linspace(0, 10, 21)  # Wider than the peak, so that a bin's centre would not do.
START = {"ns": 800.0, "mean": 5.0, "sigma": 0.3, "nb": 3000.0}
ns, mean, sigma, nb = (par(name, value, bounds=(0, None)) for name, value in START.items())


def agrees(result, objective, weighted=False, **start):
    """With weights, each side has its own estimate of the bins' variances."""
    share, spread = (0.15, 0.05) if weighted else (0.02, 0.01)
    peer = Minuit(objective, **start)
    peer.strategy, peer.tol = 2, 1e-3
    assert result.valid and not result.notes and peer.migrad().hesse().valid
    for name in start:
        assert result.values[name] == approx(peer.values[name], abs=share * peer.errors[name])
        assert result.errors[name] == approx(peer.errors[name], rel=spread)


def cumulative(edges, ns, mean, sigma, nb):
    return ns * stats.norm.cdf(edges, mean, sigma) + nb * edges / 10


@pytest.mark.parametrize("written", ["shape", "formula", "plain column"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_model_is_integrated_over_each_bin(client, written, weighted):
    weights = RNG.uniform(0.1, 3, len(VALUES)) if weighted else None
    filled = hist.new.Var(EDGES).Weight().fill(VALUES, weight=weights)
    x = gw.column("m") if written == "plain column" else m
    peak = gw.exp(-0.5 * ((x - mean) / sigma) ** 2) / (sigma * np.sqrt(2 * np.pi))
    model = ns * (gw.pdf.gauss(m, mean, sigma) if written == "shape" else peak) + nb / 10
    result = gw.fit(client.binned_likelihood(model, filled, extended=True))
    pairs = np.column_stack([filled.values(), filled.variances()])
    if weighted:  # As the neighbours would say, since the weights are alike in all the bins.
        pairs[:, 1] = pairs[:, 0] * (weights @ weights) / weights.sum()
    agrees(result, cost.ExtendedBinnedNLL(pairs, EDGES, cumulative), weighted, **START)
    seen = result.projection()
    np.testing.assert_allclose(seen.model, np.diff(cumulative(EDGES, **result.values)), rtol=1e-5)
    np.testing.assert_allclose(seen.data_errors**2, filled.variances())
    assert result.simulation is None and seen.goodness.ndf == 16


@pytest.mark.parametrize(("events", "bins", "step"), [(500, 100, 1), (5000, 20, 10)])
def test_pulls_of_weighted_histograms_are_standard(client, events, bins, step):
    """The weights are widely spread, and in the last case ten times as large in half the range."""
    rng, likelihoods = np.random.default_rng(events), []
    for _ in range(200):
        xs = rng.uniform(0, 10, rng.poisson(events))
        weights = rng.exponential(size=len(xs)) * np.where(xs < 5, 1, step)
        filled = hist.new.Reg(bins, 0, 10).Weight().fill(xs, weight=weights)
        model = nb * gw.where(m < 5, 0.1, 0.1 * step)
        likelihoods.append(client.binned_likelihood(model, filled, extended=True))
    results = [found.best for found in gw.fit_many(likelihoods)]
    pulls = [(result.values["nb"] - events) / result.errors["nb"] for result in results]
    assert abs(np.mean(pulls)) < 0.25 and np.std(pulls) == approx(1, abs=0.15)


def test_a_histogram_of_part_of_the_range_is_normalised_over_its_bins(client):
    counts, edges = np.histogram(RNG.normal(5, 2, 4000), np.linspace(4, 9, 11))
    result = gw.fit(
        client.binned_likelihood(gw.pdf.gauss(m, mean, sigma), (counts, edges)), {"sigma": 2}
    )

    def truncated(edges, mean, sigma):
        return stats.truncnorm.cdf(edges, (4 - mean) / sigma, (9 - mean) / sigma, mean, sigma)

    agrees(result, cost.BinnedNLL(counts, edges, truncated), mean=5, sigma=2)
    assert result.projection().model.sum() == approx(counts.sum())


def test_the_axes_of_a_histogram_are_matched_by_name_or_must_be_listed(client):
    filled = hist.new.Reg(4, 0, 4, name="t").Reg(10, 0, 10, name="m").Double()
    filled.fill(t=RNG.exponential(size=3000), m=RNG.normal(5, 1, 3000))
    model = gw.pdf.gauss(m, mean, sigma) * gw.pdf.decay(t, par("tau", 2.0))
    result = gw.fit(client.binned_likelihood(model, filled), {"sigma": 1.5})
    assert result.values == approx({"mean": 5, "sigma": 1, "tau": 1}, abs=0.07)
    np.testing.assert_array_equal(result.projection("m").data, filled.values().sum(0))
    listed = client.binned_likelihood(model, filled.to_numpy(), axes=[t, "m"])
    assert listed(result.point) == approx(result.objective)
    with pytest.raises(gw.InvalidArgumentError, match="which axis"):
        client.binned_likelihood(model, filled.to_numpy())


@pytest.mark.parametrize(
    ("counts", "edges", "message"),
    [
        ([1, 2], [0, 5, 11], "from 5 to 11 lies only partly in the range"),
        ([1, 2], [0, 10, 11], "events in the bin from 10 to 11, outside the range"),
        ([1, -2], [0, 5, 10], "negative in bin 1"),
        ([1, np.nan], [0, 5, 10], "not finite in bin 1"),
        ([1, 2], None, "needs its edges"),
        (np.histogram([1, 6], 2, (0, 10), weights=[0.5, 2]), None, "not hold whole numbers"),
        (
            hist.new.Reg(2, 0, 10).Double().fill([1, 6], weight=[0.5, 2]),
            None,
            "without keeping its variances",
        ),
    ],
)
def test_a_histogram_that_cannot_be_fitted_is_refused(client, counts, edges, message):
    with pytest.raises(gw.InvalidArgumentError, match=message):
        client.binned_likelihood(gw.pdf.gauss(m, mean, sigma), counts, edges)


@pytest.mark.parametrize("weighted", [False, True])
def test_templates_bring_their_own_errors(client, weighted):
    def filled(values):
        weights = RNG.uniform(0.5, 2, len(values)) if weighted else None
        return hist.new.Var(EDGES).Weight().fill(values, weight=weights)

    tables = [filled(v) for v in (VALUES, RNG.normal(5.2, 0.25, 300), RNG.uniform(0, 10, 1000))]
    given = tables if weighted else [table.values() for table in tables]
    nll = client.template_likelihood(given[0], {"x0": given[1], "x1": given[2]})
    found = gw.fit_many(nll, bootstrap=1000, seed=1)
    data, *templates = (np.column_stack([h.values(), h.variances()]) for h in tables)
    agrees(found.best, cost.Template(data, EDGES, templates), weighted, x0=900, x1=3000)
    assert found.bootstrap_errors == approx(found.best.errors, rel=0.15)
    seen = found.best.projection()
    assert {name: part.sum() for name, part in seen.components.items()} == approx(found.best.values)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ([3, 0], "bin 1 has events, but is empty in every template"),
        ([0.4, 0.6], "does not hold counts"),
        ([1, 2, 3], "must have the bins of the histogram"),
    ],
)
def test_a_template_that_cannot_be_used_is_refused(client, template, message):
    with pytest.raises(gw.InvalidArgumentError, match=message):
        client.template_likelihood([5, 6], {"n": template})

"""Counts are not weights, and nothing counts twice."""

import numpy as np
import pytest
from iminuit import Minuit
from one_column import midpoints, normal, par, sample, x
from pytest import approx

import gradwire as gw

mean = par("mean", 0.3)
BELL = normal(mean, 1.0)
VALUES = np.random.default_rng(5).normal(size=40_000)
COUNTS, EDGES = np.histogram(VALUES, 200, (-5, 5))
CENTRES = (EDGES[1:] + EDGES[:-1]) / 2


def refused(match):
    return pytest.raises(gw.InvalidArgumentError, match=match)


def test_counts_give_the_errors_of_their_events(client):
    nll = client.likelihood(BELL, sample(client, CENTRES, counts=COUNTS).where(x < 9))
    found = gw.fit_many(nll, bootstrap=300, seed=1)
    assert found.best.error_method == "hessian" and found.best.errors["mean"] == approx(0.005)
    assert found.bootstrap_errors["mean"] == approx(0.005, rel=0.12)
    seen = found.best.projection("x", EDGES, over=midpoints(client, -5, 5))
    np.testing.assert_allclose(seen.data_errors, np.sqrt(COUNTS))
    assert nll.errordef == 0.5


@pytest.mark.parametrize("bins", [50, 5000])
def test_an_asimov_error_does_not_depend_on_the_grid(client, bins):
    centres = np.linspace(-6, 6, bins)
    expected = 100 * np.exp(-(centres**2) / 2) / np.exp(-(centres**2) / 2).sum()
    found = gw.fit_many(
        client.likelihood(BELL, sample(client, centres, counts=expected)), bootstrap=300, seed=1
    )
    assert found.best.errors["mean"] == approx(0.1)
    assert found.bootstrap_errors["mean"] == approx(0.1, rel=0.12)


@pytest.mark.parametrize(
    ("values", "weights"),
    [(CENTRES, COUNTS), (CENTRES, COUNTS / 7), (VALUES[:500], np.tile([1, 3], 250))],
    ids=["histogram", "scaled histogram", "whole numbers"],
)
def test_weights_that_could_be_counts_must_be_told_apart(client, values, weights):
    nll = client.likelihood(BELL, sample(client, values, weights=weights))
    with refused('counts= or fit with errors="hessian".*errors="sandwich"'):
        gw.fit(nll)
    as_counts, as_weights = (gw.fit(nll, errors=method) for method in ("hessian", "sandwich"))
    scatter = np.linalg.norm(weights * (values - as_weights.values["mean"]))
    assert as_counts.errors["mean"] == approx(weights.sum() ** -0.5)
    assert as_weights.errors["mean"] == approx(scatter / weights.sum())
    low, high = as_weights.profile("mean", 3).interval()
    assert (high - low) / 2 == approx(as_weights.errors["mean"], rel=1e-3)


def test_the_sandwich_can_be_had_without_weights(client):
    result = gw.fit(client.likelihood(BELL, sample(client, 2 * VALUES)), errors="sandwich")
    assert result.errors["mean"] == approx(np.std(2 * VALUES) / 200)


def test_misused_counts_are_refused(client):
    counted = sample(client, CENTRES, counts=COUNTS)
    with refused("counts cannot be negative, but that of row 1 is"):
        sample(client, [1, 2], counts=[1, -1])
    with refused("weights or counts, but not both"):
        sample(client, [1], weights=[1], counts=[1])
    with refused("counts cannot be reweighted"):
        counted.reweight(x)
    with refused("its data are counts"):
        gw.fit(client.likelihood(BELL, counted), errors="sandwich")
    with refused("errors must be 'hessian', 'sandwich' or None"):
        gw.fit(client.likelihood(BELL, counted), errors="minos")


def test_minuit_gets_the_error_of_weighted_data(client):
    weights = np.random.default_rng(1).uniform(5, 15, len(VALUES))
    nll = client.likelihood(BELL, sample(client, VALUES, weights=weights))
    minuit = Minuit(nll, nll.start, name=nll.parameter_names).migrad().hesse()
    assert minuit.errors["mean"] == approx(np.linalg.norm(weights) / weights.sum(), rel=1e-3)


@pytest.mark.parametrize("how", ["selections", "uploads", "the same", "other models"])
def test_events_that_are_in_two_samples_are_refused(client, how):
    data = sample(client, VALUES)
    first, second = data.where(x < 0.1), data.where(x > -0.1)
    if how == "uploads":
        first, second = sample(client, VALUES[VALUES < 0.1]), sample(client, VALUES[VALUES > -0.1])
    other = normal(mean, par("width", 1.0)) if how == "other models" else BELL
    with refused("samples 0 and 1 read the same columns of the same events.*'mean'"):
        gw.fit(
            client.likelihood(BELL, first)
            + client.likelihood(other, first if how == "the same" else second)
        )


def test_samples_that_only_look_alike_are_fitted(client):
    y = gw.column("y")
    data = client.upload({"x": VALUES[:20_000], "y": VALUES[20_000:]})
    masks = (data.reweight(gw.where(c, 1.0, 0.0)) for c in (gw.row() < 10_000, gw.row() >= 10_000))
    rounded = (sample(client, half.round(2)) for half in np.split(VALUES, 2))
    pairs = {
        "two observables": (
            40_000,
            [client.likelihood(m, data) for m in (BELL, gw.exp(-((y - mean) ** 2) / 2))],
        ),
        "bins": (20_000, [client.likelihood(BELL, part) for part in data.split(y, [-9, 0, 9])]),
        "masks": (20_000, [client.likelihood(BELL, part) for part in masks]),
        "rounded": (40_000, [client.likelihood(BELL, part) for part in rounded]),
        "equal counts": (2, [client.likelihood(BELL, sample(client, [3.0])) for _ in "ab"]),
    }
    for name, (events, parts) in pairs.items():
        assert gw.fit(sum(parts)).errors["mean"] == approx(events**-0.5, rel=0.02), name


@pytest.mark.parametrize(
    "term",
    [lambda: gw.constraint(mean, 0, 0.01), lambda: 0.5 * (mean / 0.01) ** 2],
    ids=["constraint", "by hand"],
)
def test_a_constraint_in_each_category_is_refused(client, term):
    parts = [client.likelihood(BELL, sample(client, half[:50])) for half in np.split(VALUES, 2)]
    with refused("the same constraint on 'mean' is added more than once"):
        gw.fit(sum(part + term() for part in parts))
    assert gw.fit(sum(parts) + term()).errors["mean"] == approx(10_100**-0.5)
    assert gw.fit(sum(parts) + 2 * term()).errors["mean"] == approx(20_100**-0.5)


@pytest.mark.parametrize("edges", [[0, 0.25, 0.5, 0.75, 1], [0, 0.05, 0.1, 0.3, 0.35, 0.9, 1]])
def test_few_or_uneven_bins_are_bins_too(client, edges):
    centres, widths = np.convolve(edges, [0.5, 0.5], "valid"), np.diff(edges)
    model, expected = par("mu", 1.0) * 500 * x + 1001, (500 * centres + 1001) * widths
    rule = sample(client, centres, weights=widths)
    with refused("counts="):
        gw.fit(
            client.likelihood(model, sample(client, centres, weights=expected), rule, extended=True)
        )
    result = gw.fit(
        client.likelihood(model, sample(client, centres, counts=expected), rule, extended=True)
    )
    assert result.errors["mu"] == approx(((500 * centres * widths) ** 2 / expected).sum() ** -0.5)


def test_templates_in_columns_are_bins_too(client):
    s, b = np.random.default_rng(0).uniform([[1], [100]], [[30], [900]], (2, 20))
    model, rows = par("mu", 1.0) * gw.column("s") + gw.column("b"), {"s": s, "b": b}
    rule = client.upload(rows)
    with refused("counts="):
        gw.fit(client.likelihood(model, client.upload(rows, weights=s + b), rule, extended=True))
    result = gw.fit(
        client.likelihood(model, client.upload(rows, counts=s + b), rule, extended=True)
    )
    assert result.errors["mu"] == approx((s * s / (s + b)).sum() ** -0.5)


@pytest.mark.parametrize("stored", ["float32", "rounded", "reweighted"])
def test_an_overlap_is_told_from_values_that_meet_by_chance(client, stored):
    rng = np.random.default_rng(3)
    values = {"float32": (VALUES + 500).astype("f4") - 500, "rounded": VALUES.round(3)}.get(
        stored, VALUES
    )

    def fit(*slices):
        weights = [
            rng.uniform(0.9, 1.1, len(v)) if stored == "reweighted" else None for v in slices
        ]
        uploads = [sample(client, v, weights=w) for v, w in zip(slices, weights, strict=True)]
        return gw.fit(sum(client.likelihood(BELL, each) for each in uploads))

    with refused("count twice"):
        fit(values[:3500], values[500:4000])
    for middle in 30, 2000, 20_000:
        assert fit(values[:middle], values[middle:]).errors["mean"] == approx(0.005, rel=0.01)


def test_two_densities_of_one_column_count_it_twice(client):
    data = sample(client, VALUES)
    with refused("count twice"):
        gw.fit(client.likelihood(BELL, data) + client.likelihood(normal(mean, 1.1), data))


def test_a_poisson_constraint_in_each_category_is_refused(client):
    term = 100 * (1 + mean) - 100 * gw.log(1 + mean)
    halves = [client.likelihood(BELL, sample(client, v)) + term for v in (VALUES[:9], VALUES[9:20])]
    with refused("more than once"):
        gw.fit(sum(halves))

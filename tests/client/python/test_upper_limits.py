"""Intervals, contours, significances, limits and sWeights, against exact results and pyhf."""

import math

import numpy as np
import pyhf
import pytest
from one_column import par
from pytest import approx
from scipy import optimize, special, stats

import gradwire as gw
from gradwire import pdf
from workspaces import workspace

m, s = gw.observable("m", 0, 1), par("s", 1.0, bounds=(0, None))
a, b = par("a", 0.0), par("b", 0.0)
RNG = np.random.default_rng(24)


def refused(match):
    return pytest.raises(gw.InvalidArgumentError, match=match)


def counted(client, seen, background, written="term"):
    if written == "term":
        return gw.fit(s + background - seen * gw.log(s + background), client=client)
    model = (s + background) * pdf.chebyshev(m, [])
    if written == "binned":
        return gw.fit(client.binned_likelihood(model, [seen], [0, 1], extended=True))
    return gw.fit(client.likelihood(model, client.upload({"m": RNG.random(seen)}), extended=True))


def poisson_limit(seen, background, level=0.95):
    def excess(signal):
        return stats.poisson.cdf(seen, signal + background) / stats.poisson.cdf(seen, background)

    return optimize.brentq(lambda signal: excess(signal) - (1 - level), 0, 1000)


@pytest.mark.parametrize(
    ("seen", "background", "written"),
    [(0, 0, "events"), (2, 0, "term"), (0, 1.5, "term"), (5, 3, "binned"), (1, 3, "term")],
)
def test_with_few_events_the_default_limit_is_the_exact_poisson_one(
    client, seen, background, written
):
    limit = counted(client, seen, background, written).upper_limit("s", seed=1)
    assert limit.method == "toys" and limit.failed == 0 and limit.error < 0.07 * limit.observed
    assert limit.observed == approx(poisson_limit(seen, background), abs=3 * limit.error)
    median = poisson_limit(stats.poisson.median(background) if background else 0, background)
    assert limit.expected[2] == approx(median, rel=0.08)


def test_too_few_toys_give_no_limit(client):
    with refused(r"it needs about toys=\d+"):
        counted(client, 0, 6).upper_limit("s", toys=500)


def test_with_many_events_the_formulae_are_used_and_are_near_the_exact_limit(client, tmp_path):
    limit = counted(client, 380, 400).upper_limit("s", 0.9)
    assert limit.method == "asymptotic" and "at 90% CL" in str(limit)
    assert limit.observed == approx(poisson_limit(380, 400, 0.9), rel=0.02)
    exact = [poisson_limit(400 + 20 * n, 400, 0.9) for n in range(-2, 3)]
    assert limit.expected == approx(exact, rel=0.04)
    limit.save_plot(tmp_path / "cls.svg")
    assert "Observed" in (tmp_path / "cls.svg").read_text()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_histfactory_limit_is_pyhfs(client):
    spec = workspace(3, channels=2, bins=3, systematics=2)
    del spec["channels"][0], spec["observations"][0]
    result = gw.fit(gw.from_pyhf(client, spec))
    limit, model = result.upper_limit("mu"), pyhf.Workspace(spec).model()
    data = pyhf.Workspace(spec).data(model)
    assert limit.method == "asymptotic"
    assert pyhf.infer.hypotest(limit.observed, data, model) == approx(0.05, rel=0.02)
    for k in 0, 2, 4:
        band = pyhf.infer.hypotest(limit.expected[k], data, model, return_expected_set=True)[1]
        assert band[k] == approx(0.05, rel=0.02)
    p_value = pyhf.infer.hypotest(0, data, model, test_stat="q0")
    assert result.significance("mu") == approx(stats.norm.isf(p_value), abs=0.01)


def test_a_significance_is_from_toys_only_if_events_are_few(client):
    few = counted(client, 3, 0.5)
    assert few.significance("s", seed=1) == approx(
        stats.norm.isf(stats.poisson.sf(2, 0.5)), abs=0.08
    )
    formula = math.sqrt(2 * (3 * math.log(6) - 2.5))
    assert few.significance("s", method="asymptotic") == approx(formula, rel=1e-4)
    many = math.sqrt(2 * (1200 * math.log(1.2) - 200))
    assert counted(client, 1200, 1000).significance("s") == approx(many, rel=1e-4)
    assert counted(client, 900, 1000).significance("s") == 0
    with refused("only 0 of 10,000 toys"):
        counted(client, 30, 0.5).significance("s")


def test_a_background_that_fits_to_0_can_rise_when_there_is_no_signal(client):
    """Four events are seen, and none in a sideband that is five times as wide."""
    rest = par("rest", 1.0, bounds=(0, None))
    result = gw.fit(
        s + rest - 4 * gw.log(s + rest) + 5 * rest - 0 * gw.log(5 * rest), client=client
    )
    assert result.values["rest"] == 0
    assert result.significance("s", method="asymptotic") == approx(math.sqrt(8 * math.log(6)))
    assert result.interval("s", 4)[0] == 0
    on, off = np.meshgrid(np.arange(1, 30), np.arange(60))
    best = special.xlogy(on, on) + special.xlogy(off, off / 5)
    extreme = (on > off / 5) & (best - (on + off) * np.log((on + off) / 6) > 4 * math.log(6) - 1e-9)
    chance = (stats.poisson.pmf(on, 2 / 3) * stats.poisson.pmf(off, 10 / 3))[extreme].sum()
    assert result.significance("s", toys=150_000, seed=1) == approx(
        stats.norm.isf(chance), abs=0.15
    )


def test_an_upper_bound_neither_hides_a_signal_nor_calls_for_toys(client):
    def fitted(seen):
        bounded = par("s", 1.0, bounds=(0, 50)) + 10_000
        return gw.fit(bounded - seen * gw.log(bounded), client=client)

    with refused("at its upper bound"):
        fitted(10_250).significance("s")
    limit = fitted(10_020).upper_limit("s")
    assert limit.method == "asymptotic" and limit.observed == math.inf


def test_a_test_is_refused_if_the_fit_looked_elsewhere(client):
    model = s * pdf.gauss(m, par("mean", 0.5), 0.02) + par("n", 500.0)
    result = gw.fit(
        client.likelihood(
            model, client.generate(model, 550, seed=1, point={"s": 50}), extended=True
        )
    )
    for test in result.significance, result.upper_limit:
        with refused("'mean' has no effect when there is no signal"):
            test("s")
    with refused("no parameter 'z'"):
        result.upper_limit("z")


def test_an_interval_is_that_of_the_profile(client):
    def rise(signal):
        return signal + 1 - 4 - 4 * math.log((signal + 1) / 4)

    for sigmas in 1, 2:
        high = optimize.brentq(lambda v, z=sigmas: rise(v) - z**2 / 2, 3, 20)
        low = optimize.brentq(lambda v, z=sigmas: rise(v) - z**2 / 2, 0, 3)
        assert counted(client, 4, 1).interval("s", sigmas) == approx((low, high), abs=1e-3)
    assert counted(client, 0, 1).interval("s") == approx((0, 0.5), abs=1e-3)


def test_a_contour_lies_where_the_profile_has_risen(client, tmp_path):
    c = par("c", 0.0)
    result = gw.fit(0.5 * (a**2 + (b - 0.2 * a**2 - 2 * a + c) ** 2 + c**2), client=client)
    for options, height in ({}, 1.1479), ({"level": 0.95}, 2.9957), ({"sigmas": 1}, 0.5):
        contour = result.contour("a", "b", **options)
        first, second = contour.points.T
        rises = 0.5 * (first**2 + (second - 0.2 * first**2 - 2 * first) ** 2 / 2)
        np.testing.assert_allclose(rises, height, rtol=2e-3)
        turns = np.diff(np.unwrap(np.arctan2(second, first)))
        assert len(first) == 60 and (turns > 0).all()
    assert (second.min(), second.max()) == approx(result.interval("b"), rel=0.01)
    contour.save_plot(tmp_path / "contour.svg")
    assert "39.3%" in (tmp_path / "contour.svg").read_text()


def test_a_contour_follows_a_bound(client):
    result = gw.fit(0.5 * ((s - 0.5) ** 2 + (a - s) ** 2), client=client)
    first, second = result.contour("a", "s", sigmas=2).points.T
    inside = second > 1e-9
    assert second.min() == approx(0, abs=1e-9) and 20 < inside.sum() < 60
    np.testing.assert_allclose(((second - 0.5) ** 2 + (first - second) ** 2)[inside], 4, rtol=2e-3)


def test_a_contour_under_weights_spans_the_sandwich_errors(client):
    xs, ys = RNG.normal(size=(2, 3000))
    data = client.upload({"x": xs, "y": ys}, weights=np.abs(xs) + 0.1)
    model = gw.exp(-0.5 * ((gw.column("x") - a) ** 2 + (gw.column("y") - b) ** 2))
    result = gw.fit(client.likelihood(model, data))
    spans = np.ptp(result.contour("a", "b", sigmas=1).points, axis=0)
    assert spans / 2 == approx(list(result.errors.values()), rel=0.01)


@pytest.mark.parametrize("simulated", [False, True])
def test_sweights_add_up_to_their_yields_and_single_out_a_component(client, simulated):
    masses = np.append(RNG.normal(0.5, 0.05, 2000), RNG.random(6000))
    data = client.upload({"m": masses, "is_signal": 1.0 * (np.arange(8000) < 2000)})
    mc = client.upload({"m": (np.arange(2000) + 0.5) / 2000}, weights=np.full(2000, 5e-4))
    model = par("ns", 1e3) * pdf.gauss(m, par("mean", 0.5), 0.05) + 2 * par(
        "nb", 1e3
    ) * pdf.chebyshev(m, [a])
    result = gw.fit(client.likelihood(model, data, mc if simulated else None, extended=True))
    weights = result.sweights(["ns", "nb"])
    signal, rest = (data.evaluate(weights[name]) for name in ("ns", "nb"))
    np.testing.assert_allclose(signal + rest, 1, atol=1e-3)
    assert (signal.sum(), rest.sum()) == approx(
        (result.values["ns"], 2 * result.values["nb"]), rel=1e-4
    )
    assert abs(signal[2000:].sum()) < 3 * np.linalg.norm(signal[2000:])
    for names in ["ns"], ["ns", "mean"]:
        with refused("must be a sum with one term for each"):
            result.sweights(names)

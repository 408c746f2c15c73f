"""Likelihoods that are normalised over the ranges of observables."""

import math
import pickle

import numpy as np
import pytest
from one_column import drawn, par
from pytest import approx
from scipy import optimize, special, stats

import gradwire as gw
from gradwire import pdf

m, t = gw.observable("m", 0, 10), gw.observable("t", 0, 4)
mean, sigma = par("mean", 5.1), par("sigma", 0.4, bounds=(1e-9, 3))
RNG = np.random.default_rng(23)
MASSES = np.append(RNG.normal(5, 0.3, 600), drawn(RNG, 1400, lambda v: np.exp(-v / 5), 0, 10))


def refused(match):
    return pytest.raises(gw.InvalidArgumentError, match=match)


def bell(x, centre, width):
    return gw.exp(-0.5 * ((x - centre) / width) ** 2)


def mixture(peak, smooth):
    return (par("ns", 500.0) * peak).tagged("signal") + (par("nb", 1500.0) * smooth).tagged("rest")


SHAPES = mixture(pdf.gauss(m, mean, sigma), pdf.exponential(m, par("slope", 0.0)))
BY_HAND = mixture(gw.normalised(bell(m, mean, sigma)), gw.normalised(gw.exp(par("slope", 0.0) * m)))


def test_a_cut_lifetime_is_the_root_of_its_likelihood_equation(client):
    times = drawn(RNG, 3000, lambda v: np.exp(-v / 1.5), 0, 4)
    right = optimize.brentq(lambda tau: tau - 4 / math.expm1(4 / tau) - times.mean(), 0.1, 10)
    for model in gw.exp(-t / par("tau", 1.0)), pdf.decay(t, par("tau", 1.0)):
        result = gw.fit(client.likelihood(model, client.upload({"t": times})))
        assert result.valid and result.simulation is None and not result.notes
        assert result.values["tau"] == approx(right, abs=0.02 * result.errors["tau"])


@pytest.mark.parametrize("model", [SHAPES, BY_HAND], ids=["shapes", "by hand"])
@pytest.mark.parametrize(
    "weights", [None, RNG.uniform(0.2, 3, len(MASSES))], ids=["plain", "weighted"]
)
def test_an_extended_fit_is_that_on_a_fine_grid(client, model, weights):
    data = client.upload({"m": MASSES}, weights=weights)
    grid = client.upload({"m": (np.arange(20_000) + 0.5) / 2000}, weights=np.full(20_000, 1 / 2000))
    found = gw.fit_many(client.likelihood(model, data, extended=True), bootstrap=300, seed=1)
    right = gw.fit(client.likelihood(SHAPES, data, grid, extended=True))
    assert found.best.valid and not found.best.notes
    assert found.best.objective == approx(right.objective, abs=1e-3)
    assert found.best.errors == approx(right.errors, rel=2e-3)
    assert found.bootstrap_errors == approx(right.errors, rel=0.15)


@pytest.mark.parametrize("outside", [-1e-9, 10.5, math.nan])
def test_an_event_outside_the_range_is_refused_by_its_row(client, outside):
    values = {"m": [0.0, 10.0, outside, outside, 3.0]}
    with refused("data: 'm' is outside its range, 0 to 10, for 1 of 5 events, first at row 3"):
        client.likelihood(SHAPES, client.upload(values, weights=[1, 1, 0, 1, 1]))
    with refused("mc: 'm' is outside"):
        client.likelihood(SHAPES, client.upload({"m": MASSES}), client.upload(values))


@pytest.mark.parametrize("width", [1e-2, 1e-4, 1e-6])
@pytest.mark.parametrize("written", ["gauss", "squares", "logarithm"])
def test_a_narrow_peak_is_never_missed(client, width, written):
    """The likelihood is right wherever the peak is moved to, and not only at the start."""
    distance = {
        "gauss": m - mean,
        "squares": (m**2 - mean**2) / (2 * mean),
        "logarithm": mean * (gw.log(m) - gw.log(mean)),
    }[written]
    model = 1 + gw.exp(-0.5 * (distance / sigma) ** 2) / (sigma * math.sqrt(math.tau))
    nll = client.likelihood(model, client.upload({"m": [0.5]}), extended=True)
    assert nll({"mean": 7.123456, "sigma": width}) == approx(11, rel=1e-6)


def test_a_peak_that_no_breakpoint_marks_is_found_by_refining(client):
    rng, position = np.random.default_rng(1), lambda v: v + 0.01 * v**2
    values = np.append(rng.normal(4, 0.002, 500), rng.uniform(0, 10, 2000))
    area = sigma * math.sqrt(math.tau) / 1.08  # Since the position has that slope at 4.
    model = par("ns", 400.0) * bell(position(m), position(4.0), sigma) / area + par("nb", 2e3) / 10
    nll = client.likelihood(model, client.upload({"m": values}), extended=True)
    for result in gw.fit(nll, {"sigma": 0.003}), gw.fit_many(nll, starts=[{"sigma": 0.003}]).best:
        assert result.valid and result.values["ns"] + result.values["nb"] == approx(2500, abs=1)
        assert result.values["ns"] == approx(500, abs=5)


def test_a_quadrature_that_cannot_be_made_accurate_gives_no_number(client):
    def model(frequency):
        ripple = 1.01 + gw.sin(par("k", frequency, fixed=True) * m * t)
        return ripple**40 * gw.exp(par("a", 0.0) * m)

    values = RNG.uniform(0, [[10], [4]], (2, 200_000))
    data = client.upload({"m": values[0], "t": values[1]})
    with refused("quadrature over 'm' does not converge"):
        client.likelihood(model(3e5), data)
    result = gw.fit(client.likelihood(model(0.0), data), {"k": 3e5})
    assert result.status == "unconverged" and "quadrature over" in result.notes[0]


u, a = gw.observable("u", -1, 1), par("a", 0.3)
INTEGRALS = {
    "a product": (pdf.gauss(m, mean, sigma) * gw.exp(-t) * u**2, (1 - math.exp(-4)) * 2 / 3),
    "a term that lacks an observable": (
        pdf.gauss(m, 5, 1) * pdf.decay(t, a) + pdf.gauss(m, 4, 1),
        5,
    ),
    "a conditional shape": (pdf.gauss(m, 3 + a * t, 1) * pdf.decay(t, 1.0), 1),
    "a shape times an efficiency": (pdf.gauss(m, 5, 0.1) * (1 + a * m), 2.5),
    "a flat shape": (pdf.gauss(m, 5, a) * pdf.chebyshev(t, []), 1),
    "a binned acceptance": (
        pdf.gauss(m, 5, a) * gw.histogram([a, 1, 3], m, edges=[0, 5, 5.3, 10]),
        0.15 + 0.5 + 2 * stats.norm.sf(1),
    ),
    "a step": (gw.where(m < 10 * a, 2.0, 1.0), 13),
    "a root at an edge": (gw.where(u**2 < a**2, gw.sqrt(a**2 - u**2), 0.0), math.pi * 0.09 / 2),
    "a disc": (gw.where((m - 5) ** 2 + u**2 < 1, 1.0, a), math.pi * 0.7 + 6),
    "a narrow ridge": (bell(m, 3 + t, 1e-3 * a), 4 * 3e-4 * math.sqrt(math.tau)),
    "three axes": (1 + gw.sin(a * m * t * u) + (m + t + u) ** 2, 80 * (1 + 49 + 120 / 12)),
    "a histogram": (gw.histogram([1, 2, a], m, edges=[0, 1, 7, 10]) * (1 + m), 1.5 + 60 + 8.55),
    "a spline": (gw.spline(m, [0, 3, 10], [1, a, 2], kind="linear"), 1.95 + 8.05),
    "a template by index": (gw.lookup([a, 1, 2, 3, 4], gw.to_int(m / 2)), 20.6),
}


@pytest.mark.parametrize("name", INTEGRALS)
def test_the_yield_is_the_integral(client, name):
    model, right = INTEGRALS[name]
    nobody = client.upload({"m": [5.0], "t": [1.0], "u": [0.0]}, weights=[0.0])
    nll = client.likelihood(1e4 * model, nobody, extended=True)
    assert nll() == approx(1e4 * right, abs=0.004)


def test_a_step_that_a_parameter_moves_has_its_slope_in_the_yield(client):
    nobody = client.upload({"m": [5.0]}, weights=[0.0])
    assert client.likelihood(INTEGRALS["a step"][0], nobody, extended=True).grad() == approx([10])


def test_plain_columns_are_conditional(client):
    errors, tags = RNG.uniform(0.2, 3, 300), RNG.choice([-1.0, 1.0], 300)
    values = RNG.uniform(0, 10, 300)
    data, width = client.upload({"m": values, "dm": errors, "q": tags}), sigma * gw.column("dm")
    scale = 0.4 * errors
    right = -stats.truncnorm.logpdf(values, -5.1 / scale, 4.9 / scale, 5.1, scale).sum()
    for model in pdf.gauss(m, mean, width), bell(m, mean, width):
        assert client.likelihood(model, data)() == approx(right, abs=0.004)
    extended = client.likelihood(
        par("n", 7.0) * gw.normalised(bell(m, mean, width)), data, extended=True
    )
    assert extended() == approx(right + 7 - 300 * math.log(7), abs=0.004)
    with refused("yield depends on column 'dm'"):
        client.likelihood(bell(m, mean, width), data, extended=True)

    asymmetry = client.likelihood(gw.exp(-m) * (1 + a * gw.column("q") * gw.cos(m)), data)
    even, odd = -math.expm1(-10), ((1 - np.exp(-10 + 10j)) / (1 - 1j)).real
    densities = np.exp(-values) * (1 + 0.3 * tags * np.cos(values)) / (even + 0.3 * tags * odd)
    assert asymmetry() == approx(-np.log(densities).sum())
    assert "each event: " in str(asymmetry.explain()) and "@integral1" in str(asymmetry.explain())


def test_a_density_that_goes_negative_where_there_are_no_events_is_impossible(client):
    data = client.upload({"m": RNG.triangular(0, 0, 7, 300)})
    nll = client.likelihood(pdf.chebyshev(m, [par("c", 0.0, bounds=(-1.5, 1.5))]), data)
    for result in gw.fit(nll), gw.fit_many(nll, starts=2, seed=1).results[0]:
        assert result.status == "impossible" and "negative at 'm' = 10" in result.notes[0]


@pytest.mark.parametrize("model", [SHAPES, BY_HAND], ids=["shapes", "by hand"])
def test_a_model_is_the_same_once_it_is_saved_or_pickled(client, tmp_path, model):
    data = client.upload({"m": MASSES})
    model.save(tmp_path / "model.json")
    assert model.column_names == ("m",)
    for copy in gw.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert copy.tags == model.tags and copy.parameters == model.parameters
        assert client.likelihood(copy, data)() == client.likelihood(model, data)()


def test_fixing_scaling_and_profiles_keep_the_normalisation(client):
    data = client.upload({"m": MASSES})
    results = [
        gw.fit(2 * client.likelihood(model, data, extended=True).fix(sigma=0.3))
        for model in (SHAPES, BY_HAND)
    ]
    assert results[0].values["ns"] + results[0].values["nb"] == approx(2000, abs=0.5)
    assert results[1].profile("ns", 3).interval() == approx(
        results[0].profile("ns", 3).interval(), rel=1e-4
    )


@pytest.mark.parametrize("model", [SHAPES, BY_HAND], ids=["shapes", "by hand"])
def test_a_projection_has_the_integrals_of_its_bins(client, model, tmp_path):
    result = gw.fit(client.likelihood(model, client.upload({"m": MASSES}), extended=True))
    seen, v = result.projection(bins=20, range=(2, 12)), result.values
    peak = v["ns"] * np.diff(stats.norm.cdf(seen.edges, v["mean"], v["sigma"]))
    rest = np.diff(np.exp(v["slope"] * np.minimum(seen.edges, 10))) / math.expm1(10 * v["slope"])
    np.testing.assert_allclose(seen.components["signal"], peak, atol=1e-6)
    np.testing.assert_allclose(seen.model, peak + v["nb"] * rest, atol=1e-6)
    assert seen.model.sum() + sum(seen.model_outside) == approx(v["ns"] + v["nb"])
    places, heights, parts = seen.curve
    assert np.nanmax(parts["signal"]) == approx(
        0.5 * v["ns"] / v["sigma"] / math.tau**0.5, rel=1e-3
    )
    assert np.isnan(heights[places > 10]).all()

    chi2 = ((seen.data - seen.model)[:16] ** 2 / seen.model[:16]).sum()
    assert seen.goodness == approx((chi2, 11, special.chdtrc(11, chi2)))
    seen.save(tmp_path / "fit.svg")
    squared = result.projection(m**2, seen.edges**2)
    np.testing.assert_allclose(squared.model, seen.model, rtol=1e-3, atol=1e-6)


def test_a_projection_integrates_over_other_observables_and_averages_conditional_columns(client):
    errors = RNG.uniform(0.1, 1, 2000)
    times = drawn(RNG, 2000, lambda v: np.exp(-v), 0, 4)
    data = client.upload({"m": RNG.normal(5, errors), "dm": errors, "t": times})
    model = pdf.gauss(m, mean, sigma * gw.column("dm")) * gw.exp(-t / par("tau", 1.0))
    result = gw.fit(client.likelihood(model, data))
    seen, v = result.projection("m", 10), result.values
    each = np.diff(stats.norm.cdf(seen.edges, v["mean"], v["sigma"] * errors[:, None]))
    np.testing.assert_allclose(seen.model, (each / each.sum(1, keepdims=True)).sum(0), rtol=1e-6)
    fall = np.exp(-np.linspace(0, 4, 6) / v["tau"])
    np.testing.assert_allclose(result.projection(t, 5).model, 2000 * np.diff(fall) / (fall[-1] - 1))


def test_the_goodness_of_fit_is_even_for_a_true_model_and_tiny_for_a_false_one(client):
    def p_value(values, model):
        result = gw.fit(client.likelihood(model, client.upload({"m": values})))
        return result.projection(bins=40).goodness.p_value

    rng, model = np.random.default_rng(0), pdf.gauss(m, mean, sigma)
    assert (
        stats.kstest([p_value(rng.normal(5, 1, 400), model) for _ in range(60)], "uniform").pvalue
        > 0.01
    )
    assert p_value(MASSES, pdf.exponential(m, par("slope", 0.0))) < 1e-30


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((1, 0), "low < high"),
        ((0, math.inf), "finite"),
        ((0,), "both ends"),
        (([(0, 2), (1, 3)],), "overlap"),
    ],
)
def test_a_bad_range_is_refused(given, message):
    with refused(message):
        gw.observable("m", *given)


def test_one_name_has_one_range(client):
    data = client.upload({"m": MASSES})
    for other in gw.column("m"), gw.observable("m", 0, 11):
        with refused("declared in two ways"):
            client.likelihood(pdf.gauss(m, mean, sigma) * other, data)


@pytest.mark.parametrize("count", [1000, 30_000])
def test_the_joint_of_a_tail_is_not_taken_for_a_kink(client, count):
    rng = np.random.default_rng(count)
    tail = par("alpha", 1.3, bounds=(0.2, 5))
    model = pdf.crystal_ball(m, mean, sigma, tail, 3.0, par("beta", 1.5, bounds=(0.2, 5)), 5.0)
    density = client.compile(model)
    for _ in range(6):
        data = client.upload(
            {"m": drawn(rng, count, lambda v: density.evaluate({"m": v}).values, 0, 10)}
        )
        result = gw.fit(nll := client.likelihood(model, data))
        assert result.valid and not result.notes
        np.testing.assert_allclose(
            result.covariance, np.linalg.inv(nll.hessian(result.point)), rtol=1e-6
        )


def test_a_binned_acceptance_takes_an_error_for_each_event(client):
    edges, errors = np.linspace(0, 4, 11), RNG.uniform(0.05, 0.3, 50)
    heights, times = 1 - np.exp(-edges[1:]), RNG.uniform(0, 4, 50)
    model = gw.histogram(heights, t, edges=edges) * pdf.decay(t, par("tau", 1.5), gw.column("dt"))
    smeared = stats.exponnorm(1.5 / errors, scale=errors)
    whole = heights @ np.diff(smeared.cdf(edges[:, None]), axis=0)
    right = -np.log(heights[np.digitize(times, edges) - 1] * smeared.pdf(times) / whole).sum()
    assert client.likelihood(model, client.upload({"t": times, "dt": errors}))() == approx(right)


def test_a_function_of_an_observable_has_the_projection_of_that_observable(client):
    model = pdf.gauss(m, mean, 1.0) * pdf.decay(t, 1.0) * pdf.chebyshev(u, [0.3])
    events = {"m": RNG.normal(5, 1, 500), "t": RNG.uniform(0, 4, 500), "u": RNG.random(500)}
    result = gw.fit(client.likelihood(model, client.upload(events)))
    for x, ends in (m, (0, 10_000)), (t, (0, 4000)), (u, (-1000, 1000)):
        exact, scaled = result.projection(x), result.projection(1000 * x, range=ends)
        np.testing.assert_allclose(scaled.model, exact.model, rtol=0.003)


def test_a_projection_over_events_keeps_a_conditional_normalisation(client):
    scales = np.tile([0.3, 3.0], 200)
    data = client.upload({"t": RNG.uniform(0, 2, 400), "c": scales})
    result = gw.fit(client.likelihood(gw.exp(-t / (par("tau", 1.0) * gw.column("c"))), data))
    over = client.upload(
        {"t": np.repeat((np.arange(2000) + 0.5) / 500, 2), "c": np.tile(scales[:2], 2000)}
    )
    summed = result.projection("t", 10, range=(0, 4), over=over)
    np.testing.assert_allclose(summed.model, result.projection("t", 10).model, rtol=1e-4)


def test_a_conditional_density_that_goes_negative_is_impossible(client):
    data = client.upload({"m": RNG.triangular(0, 0, 7, 300), "c": RNG.uniform(0.95, 1, 300)})
    shape = pdf.chebyshev(m, [par("a", 0.0, bounds=(-1.5, 1.5)) * gw.column("c")])
    result = gw.fit(client.likelihood(shape, data))
    assert result.status == "impossible" and "'m' = 10, with row" in result.notes[0]

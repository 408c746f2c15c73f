"""Single fits, against estimators known in closed form."""

import math

import numpy as np
import pytest
from iminuit import Minuit
from numpy.testing import assert_allclose
from scipy import optimize

import gradwire as gw

x, a, b = gw.column("x"), gw.parameter("a", 0.5), gw.parameter("b", 2.0)
sigma = gw.parameter("sigma", 1.0, bounds=(0.1, None))
rng = np.random.default_rng(4)
NORMAL = rng.normal(1.0, 2.0, 2000)
GRID = np.linspace(-1, 1, 801)[1::2]
# Drawn from 1 + 0.95 x, whose fit lies close to where the density is negative for some events.
SLOPED = (np.sqrt(0.05**2 + 4 * 0.95 * np.random.default_rng(5).random(3000)) - 1) / 0.95
BEST_SLOPE = optimize.brentq(lambda slope: (SLOPED / (1 + slope * SLOPED)).sum(), 0, 1)


def gaussian(mean, sigma):
    return gw.exp(-0.5 * ((x - mean) / sigma) ** 2) / sigma


def test_fit_finds_the_mean_and_width_of_a_sample(client):
    model = gaussian(a, gw.parameter("sigma", 1.0, bounds=(0.1, None)))
    result = gw.fit(client.likelihood(model, data=client.upload({"x": NORMAL})))
    error = NORMAL.std() / math.sqrt(2000)
    assert result.valid
    assert result.notes == ()
    assert result.objective == pytest.approx(2000 * (0.5 + math.log(NORMAL.std())), abs=1e-3)
    best = {"a": NORMAL.mean(), "sigma": NORMAL.std()}
    assert result.values == pytest.approx(best, abs=0.03 * error)
    assert result.errors == pytest.approx({"a": error, "sigma": error / math.sqrt(2)}, rel=1e-4)
    assert "valid minimum" in str(result)
    assert str(result).splitlines()[3].split()[0] == "sigma"


def test_fit_keeps_a_fixed_parameter_at_the_value_in_its_start(client):
    model = gaussian(a, gw.parameter("sigma", 1.0, fixed=True))
    result = gw.fit(client.likelihood(model, data=client.upload({"x": NORMAL})), {"sigma": 5.0})
    assert result.errors == pytest.approx({"a": 5 / math.sqrt(2000)}, rel=1e-4)


def test_fit_stops_at_a_bound_and_says_so(client):
    model = gaussian(gw.parameter("mean", 0.0, bounds=(None, 0.5)), 2.0)
    result = gw.fit(client.likelihood(model, data=client.upload({"x": NORMAL})))
    assert 0.499 < result.values["mean"] <= 0.5
    assert result.valid
    assert math.isnan(result.errors["mean"])
    assert "at a bound" in str(result)


def test_fit_crosses_the_bounds_of_a_periodic_parameter(client):
    angles = rng.vonmises(-3.0, 2.0, 1000)
    phase = gw.parameter("phase", 2.8, bounds=(-math.pi, math.pi), periodic=True)
    nll = client.likelihood(gw.exp(2 * gw.cos(x - phase)), data=client.upload({"x": angles}))
    assert gw.fit(nll).values["phase"] == pytest.approx(
        np.angle(np.exp(1j * angles).sum()), abs=1e-3
    )


@pytest.mark.parametrize("start", [-0.9, 0.0, 0.5, 0.99])
def test_fit_steps_back_from_invalid_points(client, start):
    result = gw.fit(client.likelihood(1 + a * x, data=client.upload({"x": SLOPED})), [start])
    assert result.valid
    assert result.values["a"] == pytest.approx(BEST_SLOPE, abs=0.003 * result.errors["a"])


@pytest.mark.parametrize("fit", [gw.fit, lambda nll: gw.fit_many(nll).results[0]])
def test_fit_that_ends_against_invalid_points_says_so(client, fit):
    intensity = gw.where(a < 1, gw.exp(-((a - 2) ** 2)), -1)
    result = fit(client.likelihood(intensity, data=client.upload({"x": [1.0]})))
    assert result.values["a"] < 1
    assert not result.valid
    assert "against invalid points, where 1 data rows" in str(result)
    assert "row 0" in str(result)


def test_fit_that_cannot_start_says_why(client):
    data = client.upload({"x": [1.0, 2.0, -3.0]})
    with pytest.raises(gw.Error, match=r"invalid point: 1 data rows .* row 2"):
        gw.fit(client.likelihood(a * x, data=data))
    with pytest.raises(gw.Error, match="no free parameters"):
        gw.fit(client.likelihood(x, data=data))
    with pytest.raises(gw.Error, match=r"'p' starts at 3\.0, outside"):
        gw.fit(client.likelihood(gw.parameter("p", 1, bounds=(0, 2)) * x, data=data), [3])


def test_fit_with_no_minimum_is_not_valid(client):
    result = gw.fit(client.likelihood(gw.exp(a * x), data=client.upload({"x": [1.0]})))
    assert not result.valid
    assert "NOT a valid minimum" in str(result)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_weighted_mean_has_the_textbook_error_in_any_unit_of_weight(client, unit):
    weights = np.random.default_rng(6).uniform(-0.3, 1.5, NORMAL.size)
    data = client.upload({"x": NORMAL}, weights=unit * weights)
    result = gw.fit(client.likelihood(gaussian(a, 2.0), data=data))
    mean = np.average(NORMAL, weights=weights)
    error = np.linalg.norm(weights * (NORMAL - mean)) / weights.sum()
    assert (result.status, result.error_method) == ("minimum", "sandwich")
    assert result.values["a"] == pytest.approx(mean, abs=0.003 * error)
    assert result.errors["a"] == pytest.approx(error, rel=1e-6)
    assert "sandwich" in str(result)


def test_sandwich_centres_the_scores_when_simulation_normalises(client):
    weights = np.random.default_rng(7).uniform(-0.3, 1.5, SLOPED.size)
    data, mc = client.upload({"x": SLOPED}, weights=weights), client.upload({"x": GRID})
    result = gw.fit(client.likelihood(gw.exp(a * (x + 5)), data=data, mc=mc))
    density = np.exp(result.values["a"] * GRID)
    mean = np.average(GRID, weights=density)
    curvature = weights.sum() * np.average((GRID - mean) ** 2, weights=density)
    expected = np.linalg.norm(weights * (SLOPED - mean)) / curvature
    assert result.errors["a"] == pytest.approx(expected, rel=1e-9)


def test_covariance_of_a_line_is_that_of_least_squares(client):
    xs = np.linspace(1000, 1010, 50)  # The slope and the intercept are correlated to 1 - 4e-6.
    ys = 2 * xs + np.random.default_rng(8).normal(size=50)
    model = gw.exp(-0.5 * ((gw.column("y") - a * x - b) / 100) ** 2)
    result = gw.fit(client.likelihood(model, client.upload({"x": xs, "y": ys})), {"a": 2.0})
    line, covariance = np.polyfit(xs, ys, 1, w=np.full(50, 0.01), cov="unscaled")
    assert (result.status, result.error_method) == ("minimum", "hessian")
    assert_allclose(result.covariance, covariance, rtol=1e-7)
    assert_allclose(list(result.values.values()), line, rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "undetermined"),
    [
        (b * (1 + a * x), ("b",)),
        (gw.norm_sqr(gw.exp(1j * b)) * (1 + a * x), ("b",)),
        (1 + a * b * x, ("a", "b")),
        (1 + (a + b) / 4 * x + gw.parameter("c", 0.0) * x**2, ("a", "b")),
        (b + a * x + gw.parameter("c", 0.1) * x**2, ("b", "a", "c")),
    ],
    ids=["scale", "phase", "product", "sum", "common scale"],
)
def test_singular_hessian_names_what_is_not_determined(client, model, undetermined):
    data, mc = client.upload({"x": SLOPED[:500] * 0.9}), client.upload({"x": GRID * 0.9})
    result = gw.fit(client.likelihood(model, data=data, mc=mc), {"a": 0.1})
    assert (result.status, result.valid, result.converged) == ("singular", False, True)
    assert result.undetermined == undetermined
    assert ", ".join(map(repr, undetermined)) in result.notes[0]
    for name, error in result.errors.items():
        assert math.isnan(error) == (name in undetermined)


def test_what_a_singular_fit_does_determine_has_its_error(client):
    data = client.upload({"x": SLOPED})
    plain = gw.fit(client.likelihood(1 + a * x, data=data))
    redundant = gw.fit(client.likelihood(1 + a * b * x, data=data), {"a": 0.1})
    assert redundant.propagate(a * b) == pytest.approx((BEST_SLOPE, plain.errors["a"]), rel=1e-4)
    assert math.isnan(redundant.propagate(a + b).error)


def test_fit_leaves_a_saddle_and_a_bound_on_which_it_starts(client):
    data = client.upload({"x": SLOPED})
    squared = gw.fit(client.likelihood(1 + a**2 * x, data=data), [0.0])
    assert squared.valid
    assert squared.values["a"] ** 2 == pytest.approx(BEST_SLOPE, abs=1e-4)
    bounded = gw.fit(client.likelihood(1 + gw.parameter("c", 0, bounds=(0, 1)) * x, data=data))
    assert bounded.values["c"] == pytest.approx(BEST_SLOPE, abs=1e-4)


def test_spike_on_a_negative_weight_is_flagged_with_its_event(client):
    # The likelihood falls without limit as the density at x = -1 goes to 0.
    xs, weights = np.append(0.5 * SLOPED[:100] + 0.3, -1), np.append(np.ones(100), -0.5)
    data = client.upload({"x": np.roll(xs, 8)}, weights=np.roll(weights, 8))
    result = gw.fit(client.likelihood(1 + a * x, data=data))
    assert (result.status, result.converged) == ("spike", False)
    assert "row 7, with weight -0.5" in result.notes[0]
    assert math.isnan(result.errors["a"])


def test_narrow_well_on_a_negative_weight_is_a_spike_too(client):
    data = client.upload({"x": [*NORMAL[:50], 30.0]}, weights=[*np.ones(50), -1])
    model = gw.where(x < 30, gaussian(a, 2.0), (a - 1.1) ** 2 + 1e-6)
    result = gw.fit(client.likelihood(model, data=data), [1.1001])
    assert result.status == "spike"
    assert "row 50" in result.notes[0]


def test_errors_come_from_differences_where_there_is_no_exact_hessian(client):
    exact = gw.fit(client.likelihood(gaussian(a, sigma), data=client.upload({"x": NORMAL})))
    with gw.local(backend="reference") as slow:
        found = gw.fit(slow.likelihood(gaussian(a, sigma), data=slow.upload({"x": NORMAL})))
    assert found.errors == pytest.approx(exact.errors, rel=1e-5)
    assert "differences of the gradient" in found.notes[0]
    given = gw.gradient_kernel(1 + a * x, [x])
    found = gw.fit(client.likelihood(given, data=client.upload({"x": SLOPED})))
    scores = SLOPED / (1 + found.values["a"] * SLOPED)
    assert found.errors["a"] == pytest.approx(1 / np.linalg.norm(scores), rel=1e-6)


@pytest.mark.parametrize(("centre", "width"), [(0, 1e-13), (9460.3, 5e-5), (0, 1e8)])
def test_differences_find_the_scale_of_each_parameter(client, centre, width):
    mass, gamma = gw.parameter("m", centre + width / 2), gw.parameter("g", 2 * width)
    below = (x - mass) ** 2 + gamma**2
    slopes = [2 * gamma * (x - mass) / below**2, 1 / below - 2 * gamma**2 / below**2]
    order = [p.name for p in (gamma / below).parameters]
    given = gw.gradient_kernel(gamma / below, [slopes["mg".index(name)] for name in order])
    quantiles = np.tan(np.pi * (np.arange(400) + 0.5) / 400 - np.pi / 2)
    found = gw.fit(client.likelihood(given, client.upload({"x": centre + width * quantiles})))
    # A Cauchy event's information is 1 / (2 width^2) on each.
    assert found.errors == pytest.approx(dict.fromkeys("mg", width / 200**0.5), rel=0.01, abs=0)


@pytest.mark.parametrize(
    "settings", [{}, {"bounds": (-4, 4)}, {"bounds": (-math.pi, math.pi), "periodic": True}]
)
def test_magnitude_does_not_stick_at_0_behind_the_wrong_phase(client, settings):
    size, phase = gw.parameter("r", 0.1, bounds=(0, 1)), gw.parameter("phase", 0, **settings)
    angles = np.random.default_rng(9).vonmises(1.0, 0.5, 2000)
    nll = client.likelihood(1 + size * gw.cos(x - phase), client.upload({"x": angles}))
    near = gw.fit(nll, [0.4, 1.0])
    for start in [0, -2.1], [0.05, -2.1]:
        found = gw.fit(nll, start)
        assert found.valid
        assert found.objective == pytest.approx(near.objective, abs=1e-3)


def test_constraint_on_a_phase_goes_the_short_way_round(client):
    phase = gw.parameter("phase", -3.0, bounds=(-math.pi, math.pi), periodic=True)
    data = client.likelihood(gw.exp(100 * gw.cos(x - phase)), client.upload({"x": [-3.0]}))
    between = (3.1 - 2 * math.pi - 3.0) / 2  # The two are equally precise.
    found = gw.fit(data + gw.constraint(phase, 3.1, 0.1))
    assert (found.values["phase"], found.notes) == (pytest.approx(between, abs=1e-3), ())
    # This term does not repeat, so wrapping the value would leave the minimum.
    found = gw.fit(data + 50 * (phase - 3.1) ** 2)
    assert found.values["phase"] == pytest.approx(between + 2 * math.pi, abs=1e-3)
    assert "does not repeat" in found.notes[0]


def test_sandwich_notes_too_few_events_but_not_a_sum_of_constraints(client):
    few = client.upload({"x": NORMAL[:50]}, weights=np.r_[1000.5, np.ones(49)])
    assert "worth only 1.1 events" in gw.fit(client.likelihood(gaussian(a, 2.0), few)).notes[0]
    nll = client.likelihood(
        gaussian(a, b), client.upload({"x": NORMAL}, weights=np.full(2000, 2.5))
    )
    assert gw.fit(nll + sum([gw.constraint(a, 1, 1), gw.constraint(b, 2, 1)])).notes == ()
    assert "extended=True" in gw.fit(nll + (gw.constraint(a, 1, 1) + b)).notes[0]


@pytest.mark.parametrize("by_name", [False, True])
def test_likelihood_plugs_into_iminuit(client, by_name):
    nll = client.likelihood(gaussian(a, sigma), data=client.upload({"x": NORMAL}))
    minuit = Minuit(nll, a=0.5, sigma=1.0) if by_name else Minuit(nll, nll.start)
    minuit.migrad().hesse()
    assert minuit.valid
    assert minuit.ngrad > 0
    assert minuit.limits["sigma"] == (0.1, math.inf)
    assert minuit.values["a"] == pytest.approx(NORMAL.mean(), abs=1e-3)
    assert minuit.errors["a"] == pytest.approx(NORMAL.std() / math.sqrt(2000), rel=0.01)


@pytest.mark.parametrize("method", ["L-BFGS-B", "BFGS", "SLSQP"])
def test_scipy_survives_a_step_into_an_invalid_region(client, method):
    nll = client.likelihood(1 + a * x, data=client.upload({"x": SLOPED}))
    f = nll.for_scipy()
    bounds = None if method == "BFGS" else f.bounds
    found = optimize.minimize(f, f.x0, jac=True, bounds=bounds, method=method)
    assert f.invalid_steps > 0
    assert found.x[0] == pytest.approx(BEST_SLOPE, abs=1e-4)
    with pytest.raises(gw.Error, match=r"starts at an invalid point: \d+ data rows"):
        nll.for_scipy()([5.0])

"""A likelihood with several minima: its solutions, and the intervals about the lowest."""

import math
import pickle

import numpy as np
import pytest
from one_column import drawn, fitted, midpoints, normal, par, sample, x
from pytest import approx
from scipy import optimize

import gradwire as gw

a = par("a", 1.0, start_range=(-3, 3))


def test_equal_minima_are_listed_and_printed(client, tmp_path):
    phase = par("phase", 0.0, bounds=(0, math.tau), periodic=True)
    found = gw.fit_many(
        gw.constraint([a**2, phase], [4, 0], [0.1, 0.1]), starts=20, seed=1, client=client
    )
    assert sorted(result.values["a"] for result in found.solutions) == approx([-2, 2])
    assert "AMBIGUOUS: 2 distinct solutions" in repr(found)
    found.save(tmp_path / "fits.json")
    assert gw.load_result(tmp_path / "fits.json").solutions == found.solutions


def test_a_far_higher_minimum_is_a_solution_but_no_rival(client):
    found = gw.fit_many(
        gw.constraint([a**2, a], [4, 2], [0.1, 0.5]), starts=20, seed=1, client=client
    )
    assert [round(result.values["a"]) for result in found.solutions] == [2, -2]
    assert "reached the lowest minimum, and the next is 31.9 higher" in repr(found)


def test_the_ends_of_an_interval_do_not_depend_on_the_scan(client):
    """Three events: the profile is n - 3 ln n."""
    n = par("n", 1.0, bounds=(0, None))
    result = fitted(client, n * x, [1, 1, 1], sample(client, [1]), extended=True)
    for values in [2.9, 3, 3.1], [0.01, 50, 100], [20]:
        for sigmas in 1, 3:

            def excess(v, sigmas=sigmas):
                return v - 3 - 3 * math.log(v / 3) - sigmas**2 / 2

            right = optimize.brentq(excess, 1e-9, 3), optimize.brentq(excess, 3, 99)
            assert result.profile("n", values).interval(sigmas) == approx(right, rel=2e-3)


def test_a_profile_that_levels_off_has_an_infinite_end(client):
    result = gw.fit(gw.constraint(gw.tanh(a), 0.8, 0.15), client=client)
    low, high = result.profile("a", 5).interval(2)
    assert low == approx(math.atanh(0.5), rel=1e-3) and high == math.inf


def test_a_lower_minimum_in_a_scan_is_reported_and_has_the_interval(client):
    result = gw.fit(gw.constraint([a**2, a], [4, -2], [0.1, 2]), client=client)
    assert result.values["a"] == approx(2, abs=0.01)
    with pytest.warns(UserWarning, match="the scan went below the fit, by 2 at a = -2"):
        scan = result.profile("a", [-2.02, 0, 2])
    assert scan.lower_minimum.valid and scan.lower_minimum.values["a"] == approx(-2)
    assert pickle.loads(pickle.dumps(scan)).interval() == approx((-2.025, -1.975), abs=1e-3)
    assert "went below the fit" in repr(scan)


def test_a_fits_point_serves_any_part_of_its_model(client):
    f, mc = par("f", 0.5, bounds=(0, 1)), midpoints(client, 0, 4, 50)
    peak, slope = normal(par("mean", 2.1), 0.3), par("slope", 0.0)
    model = (f * peak).tagged("peak") + ((1 - f) * gw.exp(slope * x)).tagged("smooth")
    values = drawn(
        np.random.default_rng(1), 500, lambda v: 1 + 3 * np.exp(-((v - 2) ** 2) / 0.18), 0, 4
    )
    point = fitted(client, model, values, mc).point
    shares = [mc.evaluate(model.project(tag), point) for tag in ("peak", "smooth")]
    assert sum(shares) == approx(mc.evaluate(model, point))
    assert mc.evaluate(peak, {**point, "mean": 1.0}) == approx(mc.evaluate(normal(1.0, 0.3)))
    for expression, given in (peak, point | {"maen": 1.0}), (normal(par("maen", 2.0), 0.3), point):
        with pytest.raises(gw.InvalidArgumentError, match="there is no parameter"):
            mc.evaluate(expression, given)


@pytest.mark.parametrize("reference", ["real", "complex"])
def test_a_free_scale_or_phase_neither_hides_nor_makes_solutions(client, reference):
    """|S + P x + D x^2|^2 cannot tell a root from its conjugate: two roots make four solutions."""
    s = par("S", 1.0) if reference == "real" else gw.physics.complex_parameter("S", 1 + 0j)
    p, d = gw.physics.complex_parameter("P", 0.5j), gw.physics.complex_parameter("D", 0.5 + 0j)
    values = drawn(
        np.random.default_rng(0),
        20_000,
        lambda v: abs((v - 0.5 - 0.2j) * (v + 0.4 - 0.5j)) ** 2,
        -1,
        1,
    )
    nll = client.likelihood(
        gw.norm_sqr(s + p * x + d * x**2), sample(client, values), midpoints(client, -1, 1, 200)
    )
    found = gw.fit_many(nll, starts=40, seed=1)
    lowest = [r for r in found.solutions if r.objective < found.best.objective + 0.01]
    assert found.best.status == "singular" and len(lowest) == 4

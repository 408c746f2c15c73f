"""What follows from a fit: derived quantities, fractions, profiles and saved files."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire as gw

x = gw.column("x")
re, im, flat = gw.parameter("re", 0.5), gw.parameter("im", 0.5), gw.parameter("flat", 0.2)
mean, sigma = gw.parameter("mean", 0.0), gw.parameter("sigma", 1.0, bounds=(0.1, None))
GAUSS = gw.exp(-0.5 * ((x - mean) / sigma) ** 2) / sigma
S, P = gw.exp(2j * x), gw.complex(re, im) * (x + 0.4)
rng = np.random.default_rng(31)
NORMAL, WEIGHTS = rng.normal(1, 2, 200), rng.uniform(0.2, 3, 200)
MC, MC_WEIGHTS = rng.uniform(-1, 1, 3000), rng.uniform(0.5, 1.5, 3000)


def parts(xs, re, im, flat):
    s, p = np.exp(2j * xs), (re + 1j * im) * (xs + 0.4)
    return np.array([abs(s) ** 2, abs(p) ** 2, flat * xs**2, 2 * (s.conj() * p).real])


@pytest.fixture(scope="module")
def waves(client):
    pool = np.random.default_rng(32).uniform(-1, 1, 20_000)
    density = parts(pool, 0.7, 0.9, 1.5).sum(0)
    events = np.random.default_rng(33).choice(pool, 4000, p=density / density.sum())
    mc = client.upload({"x": MC}, weights=MC_WEIGHTS)
    model = gw.norm_sqr(S.tagged("S") + P.tagged("P")) + (flat * x**2).tagged("flat")
    result = gw.fit(client.likelihood(model, client.upload({"x": events}), mc))
    assert result.valid
    return model, mc, result


def expected_shares(result):
    """S, P, flat and the interference, each with its error.

    A simulated event moves a share directly, and through the parameters by its pull on the fit.
    """

    def shares(point):
        sums = parts(MC, *point) @ MC_WEIGHTS
        return sums / sums.sum()

    best = np.array(list(result.values.values()))
    slopes = np.array([(shares(best + h) - shares(best - h)) / 2e-6 for h in 1e-6 * np.eye(3)])
    each = parts(MC, *best) * MC_WEIGHTS
    intensity, total = each.sum(0), each.sum()
    moved = np.array([parts(MC, *(best + h)) - parts(MC, *(best - h)) for h in 1e-6 * np.eye(3)])
    gradients = moved.sum(1) / 2e-6 * MC_WEIGHTS
    pulls = 4000 / total * (gradients - np.outer(gradients.sum(1), intensity) / total)
    inverse = np.linalg.inv(result.likelihood.hessian(result.point))
    effects = (each - np.outer(shares(best), intensity)) / total - slopes.T @ inverse @ pulls
    variances = np.diag(slopes.T @ inverse @ slopes) + (effects**2).sum(1)
    return np.column_stack([shares(best), variances**0.5])


def test_fractions_and_interference_follow_their_definitions(waves):
    model, mc, result = waves
    found = result.fractions(model, over=mc)
    ours = [found["S"], found["P"], found["flat"], found["P", "S"]]
    assert_allclose(ours, expected_shares(result), rtol=1e-7)
    assert found["S", "flat"].value == pytest.approx(0, abs=1e-14)
    assert "S with P" in str(found)
    assert "with flat" not in str(found)
    assert json.loads(json.dumps(found.to_dict()))["components"]["S"]["value"] == found["S"].value
    grouped = result.fractions(model, mc, {"waves": ["S", "P"], "rest": "flat"})
    assert grouped["waves"] == pytest.approx((1 - found["flat"].value, found["flat"].error))


def test_untagged_amplitude_is_a_component_of_its_own(waves):
    _, mc, result = waves
    found = result.fractions(gw.norm_sqr(S + P.tagged("P")) + (flat * x**2).tagged("flat"), mc)
    ours = [found["(untagged)"], found["P"], found["flat"], found["P", "(untagged)"]]
    assert_allclose(ours, expected_shares(result), rtol=1e-7)


def test_components_may_mix_parts_and_tags_beside_an_untagged_amplitude(waves):
    _, mc, result = waves
    model = gw.norm_sqr(S + P.tagged("P", "all")) + (flat * x**2).tagged("flat", "all")
    _, p, incoherent, interference = expected_shares(result)[:, 0]
    found = result.fractions(model, mc, {"P": "P", "all": "all", "twice": ["P", "all"]})
    for name, share in {"P": p, "all": p + incoherent, "twice": p + incoherent}.items():
        assert (found[name].value, found[name, "(untagged)"].value) == pytest.approx(
            (share, interference)
        )
    with pytest.raises(KeyError, match="share a part"):
        found["P", "all"]


def test_what_a_bound_holds_has_no_error(client, tmp_path):
    size = gw.parameter("size", 0.3, bounds=(0, None))
    model = gw.exp(mean * x).tagged("smooth") + (size * gw.exp(-50 * x**2)).tagged("peak")
    mc = client.upload({"x": MC})
    nll = client.likelihood(model, client.upload({"x": MC[abs(MC) > 0.05]}), mc)
    many = gw.fit_many(nll, bootstrap=10, seed=1)
    many.save(tmp_path / "fits.json")
    assert math.isnan(many.bootstrap_errors["size"])
    for found in many.best, many, gw.load_result(tmp_path / "fits.json").best:
        shares = found.fractions(model, client.upload({"x": -MC}))
        assert np.isnan([shares["peak"].error, shares["smooth"].error]).all()
        assert found.propagate(mean + size, client=client).error > 0.01
    low, high = many.best.profile("size", np.linspace(0, 0.02, 9)).interval()
    assert low == 0 < high < 0.02


def test_fractions_of_a_mixture_keep_each_normalisation_whole(waves):
    model, mc, result = waves
    found = result.fractions(model / gw.integral(model, mc), mc)
    assert_allclose([found["S"], found["P"]], expected_shares(result)[:2], rtol=1e-7)
    assert found.total.value == pytest.approx(1)


def test_propagation_is_linear_in_the_covariance(waves):
    model, mc, result = waves
    a, b = result.values["re"], result.values["im"]
    slopes = np.array([-b, a, 0]) / (a**2 + b**2)
    share = gw.integral(model.project("P"), mc) / gw.integral(model, mc)
    found = result.propagate({"phase": gw.arg(gw.complex(re, im)), "share": share})
    assert found["phase"] == pytest.approx(
        (math.atan2(b, a), math.sqrt(slopes @ result.covariance @ slopes)), rel=1e-12
    )
    assert_allclose(found["share"], expected_shares(result)[1], rtol=1e-7)
    assert f"{result.propagate(re):.2f}" == f"{a:.2f} +- {result.errors['re']:.2f}"


def test_propagation_uses_the_fixed_values_of_the_fit(client):
    nll = client.likelihood(GAUSS.fix("sigma"), client.upload({"x": NORMAL}))
    result = gw.fit(nll, {"sigma": 3.0})
    expected = 3 * NORMAL.mean(), 9 / math.sqrt(200)
    assert result.propagate(mean * sigma) == pytest.approx(expected, rel=1e-3)
    with pytest.raises(gw.Error, match="no fitted parameter 're'"):
        result.propagate(re)
    with pytest.raises(gw.Error, match="'mean' was fitted, but is fixed in this expression"):
        result.propagate(mean.fix("mean"))
    with pytest.raises(gw.Error, match="parameters alone"):
        result.propagate(mean * x)
    with pytest.raises(gw.Error, match="is not finite at the fitted point"):
        result.propagate(gw.log(-mean))


def test_profile_is_the_known_curve_and_compiles_nothing(client):
    result = gw.fit(client.likelihood(GAUSS, client.upload({"x": NORMAL})))
    compiles = client.status().cache.compiles
    scan = result.profile("mean")
    assert client.status().cache.compiles == compiles
    variances = NORMAL.var() + (scan.values - NORMAL.mean()) ** 2
    assert_allclose(scan.delta, 100 * np.log(variances / NORMAL.var()), atol=1e-5)
    assert_allclose(scan.points[:, 1], np.sqrt(variances), rtol=1e-3)
    reach = NORMAL.std() * math.sqrt(math.expm1(4 / 200))
    assert scan.interval(2) == pytest.approx(NORMAL.mean() + np.array([-reach, reach]), abs=1e-4)
    beyond = NORMAL.std() * math.sqrt(math.expm1(25 / 200))
    assert scan.interval(5) == pytest.approx(NORMAL.mean() + np.array([-beyond, beyond]), abs=1e-4)


def test_interval_holds_when_no_value_is_at_the_minimum(client):
    data = client.upload({"x": NORMAL})
    centre, error = NORMAL.mean(), 2 / math.sqrt(200)
    free = gw.fit(client.likelihood(GAUSS.fix(sigma=2.0), data))
    # With the mean fixed away from its best value, the scan has to find that for itself.
    model = GAUSS.fix(sigma=2.0, mean=centre + 1.3 * error) * gw.exp(-(flat**2))
    fixed = gw.fit(client.likelihood(model, data))
    for result in free, fixed:
        scan = result.profile("mean", centre + error * np.array([-2, 0.5, 2]))
        assert scan.interval() == pytest.approx((centre - error, centre + error), abs=1e-4)
        assert "went below" not in str(scan)
    aside = fixed.profile("mean", centre + error * np.array([1, 2, 3]))
    assert aside.interval() == pytest.approx((centre - error, centre + error), abs=1e-4)


def test_profile_under_weights_is_rescaled_or_says_that_it_is_not(client):
    data = client.upload({"x": NORMAL}, weights=WEIGHTS)
    result = gw.fit(client.likelihood(GAUSS.fix(sigma=2.0), data))
    compiles = client.status().cache.compiles
    scan, of_fixed = result.profile("mean", 7), result.profile("sigma", [1.8, 2.0, 2.2])
    assert client.status().cache.compiles == compiles
    centre = np.average(NORMAL, weights=WEIGHTS)
    error = np.linalg.norm(WEIGHTS * (NORMAL - centre)) / WEIGHTS.sum()
    assert scan.interval() == pytest.approx((centre - error, centre + error), abs=1e-4)
    assert "rescaled" in str(scan)
    assert not of_fixed.calibrated
    assert of_fixed.delta[1] == pytest.approx(0, abs=1e-6)
    assert "NOT calibrated" in str(of_fixed)
    with pytest.raises(gw.Error, match="not calibrated"):
        of_fixed.interval()


def strict(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def test_saved_results_open_whole(client, waves, tmp_path):
    model, mc, result = waves
    data = client.upload({"x": NORMAL})
    singular = gw.fit(client.likelihood(GAUSS * flat, data, client.upload({"x": MC * 9})))
    many = gw.fit_many(client.likelihood(GAUSS, data), starts=[[0, 1], [1e9, 1]], bootstrap=3)
    for found in (singular, many, result):
        found.save(tmp_path / "fit.json")
        loaded = gw.load_result(tmp_path / "fit.json")
        assert (loaded.to_json(), str(loaded)) == (found.to_json(), str(found))
        assert strict(found.to_json())["version"] == 2
    assert_array_equal(loaded.covariance, result.covariance)
    other = client.upload({"x": -MC})
    assert loaded.fractions(model, other).components == result.fractions(model, other).components
    with pytest.warns(UserWarning, match="the fit's own simulation"):
        loaded.fractions(model, mc)
    assert loaded.propagate(re * im, client=client) == result.propagate(re * im)
    with pytest.raises(gw.Error, match="has no likelihood"):
        loaded.profile("re")


def test_seed_may_be_written_with_a_point(tmp_path):
    saved = json.loads((Path(__file__).parent / "saved/fit_set_v1.json").read_text())
    (tmp_path / "fits.json").write_text(json.dumps(saved | {"seed": 7.0}))
    assert repr(gw.load_result(tmp_path / "fits.json").seed) == "7"


def test_files_of_version_1_open():
    folder = Path(__file__).parent / "saved"
    found = gw.load_result(folder / "fit_set_v1.json")
    assert [result.status for result in found.results] == ["minimum", "invalid"]
    assert found.results[1].objective == math.inf
    assert found.best.values["mean"] == pytest.approx(2.5, abs=1e-3)  # Of 1, 2, 3 and 4.
    assert found.bootstrap_errors["mean"] > 0
    result = gw.load_result(folder / "fit_result_v1.json")
    assert (result.errors, result.fixed) == ({"mean": pytest.approx(1.0)}, {"sigma": 2.0})
    assert (result.simulation, result.data_errors) == (None, result.errors)


def test_errors_of_version_1_say_that_they_leave_the_simulation_out(tmp_path):
    saved = json.loads((Path(__file__).parent / "saved/fit_result_v1.json").read_text())
    (tmp_path / "fit.json").write_text(json.dumps(saved | {"effective_mc_size": 1e4}))
    result = gw.load_result(tmp_path / "fit.json")
    assert result.simulation == "left out"
    assert "leave out the noise of the simulation" in str(result)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:50], "cannot load"),
        (lambda text: "[]", "not a saved fit"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "has version 3"),
        (lambda text: text.replace('"notes"', '"nots"'), "lacks the field 'notes'"),
        (lambda text: text.replace('"covariance": [[', '"covariance": [[1, '), "not of the size"),
        (lambda text: text.replace('"re": ', '"re": "x", "": '), "in place of a number"),
    ],
)
def test_damaged_result_is_refused(waves, tmp_path, change, message):
    (tmp_path / "fit.json").write_text(change(waves[2].to_json()))
    with pytest.raises(gw.InvalidArgumentError, match=message):
        gw.load_result(tmp_path / "fit.json")


def test_table_shows_a_name_as_text(client):
    name = "m\x1b[2J\n"
    result = gw.fit(client.likelihood(GAUSS.rename({"mean": name}), client.upload({"x": NORMAL})))
    assert str(result).splitlines()[2].split()[0] == r"m\x1b[2J\n"

"""Errors include the noise of a random simulation, and none for a quadrature."""

import math

import numpy as np
import pytest
from one_column import drawn, fitted, midpoints, normal, par, sample, x
from pytest import approx
from scipy import stats

import gradwire as gw

RNG = np.random.default_rng(21)
DATA, UNIFORM = drawn(RNG, 3000, lambda v: np.exp(-2 * v), 0, 1), RNG.random(1500)
slope = par("slope", -1.0)
FALLING = gw.exp(slope * x)


def variances_of_slope(fitted_slope, weights=1.0):
    """The fit matches the simulation's mean of x to the data's, so it has the errors of means."""
    share = weights * np.exp(fitted_slope * UNIFORM)
    share /= share.sum()
    offsets = UNIFORM - share @ UNIFORM
    spread = share @ offsets**2
    return 1 / (len(DATA) * spread), (
        share**2 / np.where(weights is COUNTS, COUNTS, 1)
    ) @ offsets**2 / spread**2


COUNTS = RNG.integers(1, 5, len(UNIFORM))


@pytest.mark.parametrize("form", ["mc", "integral", "nested", "by hand", "weighted", "counts"])
def test_every_way_to_normalise_gives_the_error_of_a_mean(client, form):
    weights = {"weighted": 1 + UNIFORM, "counts": COUNTS}.get(form, 1.0)
    options = {"weighted": {"weights": weights}, "counts": {"counts": weights}}.get(form, {})
    data, mc = sample(client, DATA), sample(client, UNIFORM, **options)
    area = gw.integral(FALLING, mc)
    if form == "integral":
        nll = client.likelihood(FALLING / area, data)
    elif form == "nested":
        nll = client.likelihood(FALLING / area / gw.integral(FALLING / area, mc), data)
    elif form == "by hand":
        nll = gw.integral(-gw.log(FALLING), data) + len(DATA) * gw.log(area)
    else:
        nll = client.likelihood(FALLING, data, mc)
    result = gw.fit(nll)
    of_data, of_mc = variances_of_slope(result.values["slope"], weights)
    assert result.valid and result.simulation == "random"
    assert result.data_errors["slope"] ** 2 == approx(of_data, rel=1e-6)
    assert result.errors["slope"] ** 2 == approx(of_data + of_mc, rel=1e-6)
    assert "include the noise of the simulation" in repr(result)


def test_given_derivatives_have_their_noise_from_bootstrap_samples(client):
    result = fitted(
        client, gw.gradient_kernel(FALLING, {"slope": x * FALLING}), DATA, sample(client, UNIFORM)
    )
    assert result.errors["slope"] ** 2 == approx(
        sum(variances_of_slope(result.values["slope"])), rel=0.2
    )


def test_the_reference_backend_finds_the_same_noise():
    with gw.local(backend="reference") as slow:
        result = fitted(slow, FALLING / gw.integral(FALLING, sample(slow, UNIFORM)), DATA)
    assert result.errors["slope"] ** 2 == approx(
        sum(variances_of_slope(result.values["slope"])), rel=1e-5
    )


def test_a_yield_has_the_noise_of_a_mean_and_its_own_sum_has_none(client):
    scale, mc = par("scale", 1.0), sample(client, UNIFORM)
    model = (scale * (1 + 3 * x)).tagged("all")
    result = fitted(client, model, DATA, mc, extended=True)
    of_mc = np.var(1 + 3 * UNIFORM) / np.mean(1 + 3 * UNIFORM) ** 2 / len(UNIFORM)
    relative = result.errors["scale"] / result.values["scale"]
    assert relative**2 == approx(1 / len(DATA) + of_mc, rel=1e-3)
    # The fit sets this sum to the data's count, whatever the simulation does.
    assert result.fractions(model, mc).total.error == approx(len(DATA) ** 0.5, rel=1e-3)
    assert result.propagate(gw.integral(model, mc)).error == approx(len(DATA) ** 0.5, rel=1e-3)


def test_a_yield_has_the_error_of_an_efficiency_if_the_generated_events_are_counted(client):
    result = fitted(
        client, par("n", 1.0) + 0 * x, DATA, sample(client, UNIFORM, generated=6000), extended=True
    )
    relative = result.errors["n"] / result.values["n"]
    assert relative**2 == approx(1 / len(DATA) + (1 - 0.25) / len(UNIFORM), rel=1e-3)
    with pytest.raises(gw.InvalidArgumentError, match="generated is 10, but 1500 events were"):
        sample(client, UNIFORM, generated=10)


def test_a_fraction_has_the_noise_of_the_dataset_that_it_is_taken_over(client):
    a = par("a", 1.0)
    model = gw.norm_sqr((a * x).tagged("rising") + (1 + 0 * x).tagged("flat"))
    result = gw.fit(gw.constraint(a, 2, 1e-9), client=client)
    found = result.fractions(model, sample(client, UNIFORM))
    whole = (1 + 2 * UNIFORM) ** 2
    for key, own in ("rising", 4 * UNIFORM**2), (("rising", "flat"), 4 * UNIFORM):
        error = np.linalg.norm(own - found[key].value * whole) / whole.sum()
        assert found[key].error == approx(error, rel=1e-6)
    assert result.fractions(model, midpoints(client, 0, 1))["rising"].error < 1e-9


def test_an_efficiency_is_binomial_though_its_two_sums_share_events(client):
    generated = client.upload({"x": UNIFORM, "luck": np.random.default_rng(1).random(len(UNIFORM))})
    accepted = generated.where(gw.column("luck") < 0.8)
    result = gw.fit(gw.constraint(slope, 0, 1e-9), client=client)
    found = result.propagate(gw.integral(FALLING, accepted) / gw.integral(FALLING, generated))
    assert found.error == approx(math.sqrt(0.8 * 0.2 / len(UNIFORM)), rel=0.15)


def test_bins_of_one_simulation_share_its_fixed_size(client):
    mc, scale = sample(client, UNIFORM), par("scale", 1.0)
    bins = zip(*(each.split(x, [0, 0.3, 1]) for each in (sample(client, DATA), mc)), strict=True)
    result = gw.fit(sum(client.likelihood(scale + 0 * x, d, m, extended=True) for d, m in bins))
    assert result.errors == approx(result.data_errors, rel=1e-6)


def gauss_panels(order, panels):
    nodes, weights = np.polynomial.legendre.leggauss(order)
    edges = np.linspace(0, 1, panels + 1) ** 1.5
    halves = np.diff(edges)[:, None] / 2
    return {"x": (edges[:-1, None] + halves * (1 + nodes)).ravel()}, (halves * weights).ravel()


def mesh(count, inside=lambda u, v: u < 2):
    u, v = (axis.ravel() for axis in np.meshgrid(*[(np.arange(count) + 0.5) / count] * 2))
    return {"x": u[inside(u, v)], "y": v[inside(u, v)]}


def shuffled(columns):
    order = np.random.default_rng(1).permutation(len(columns["x"]))
    return {name: values[order] for name, values in columns.items()}


SAMPLES = {
    "linspace": (True, {"x": np.linspace(0, 1, 101)}, None),
    "float32": (True, {"x": np.linspace(0, 1, 100_000, dtype=np.float32)}, None),
    "5 nodes": (True, *gauss_panels(5, 1)),
    "200 nodes": (True, *gauss_panels(200, 1)),
    "panels": (True, *gauss_panels(6, 40)),
    "geometric": (True, {"x": np.geomspace(1e-6, 1, 300)}, np.geomspace(1e-6, 1, 300)),
    "shuffled grid": (True, shuffled({"x": np.linspace(0, 1, 50_000)}), None),
    "mesh": (True, mesh(300), None),
    "disc": (True, shuffled(mesh(100, lambda u, v: np.hypot(u - 0.5, v - 0.5) < 0.51)), None),
    "function of a mesh": (True, mesh(80) | {"y": np.hypot(*mesh(80).values())}, None),
    "sorted": (False, {"x": np.sort(RNG.random(30_000))}, None),
    "few": (False, {"x": RNG.random(60)}, None),
    "rounded": (False, {"x": RNG.random(30_000).round(2)}, None),
    "rounded and sorted": (False, {"x": np.sort(RNG.random(1000).round(3))}, None),
    "mirrored": (False, {"x": np.append(UNIFORM, 1 - UNIFORM)}, None),
    "grid beside noise": (False, {"x": np.linspace(0, 1, 1500), "y": UNIFORM}, None),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_rule_is_told_from_a_random_sample(client, name):
    exact, columns, weights = SAMPLES[name]
    model = FALLING * (1 + 1e-9 * gw.column("y")) if "y" in columns else FALLING
    data = client.upload({"x": DATA, "y": np.full(len(DATA), 0.5)})
    result = gw.fit(client.likelihood(model, data, client.upload(columns, weights=weights)))
    assert result.valid and result.simulation == ("exact" if exact else "random")
    assert (result.errors == result.data_errors) == exact


def test_an_upload_may_say_what_it_is(client):
    assert fitted(client, FALLING, DATA, sample(client, UNIFORM, exact=True)).simulation == "exact"
    said = sample(client, np.linspace(0, 1, 100), exact=False).where(x >= 0)
    assert fitted(client, FALLING, DATA, said).simulation == "random"
    with pytest.raises(gw.InvalidArgumentError, match="exact must be True, False or None"):
        sample(client, UNIFORM, exact="yes")


def test_a_grid_is_not_resampled_and_has_no_band(client):
    nll = client.likelihood(FALLING, sample(client, DATA), midpoints(client, 0, 1, 40))
    both, alone = (gw.fit_many(nll, bootstrap=20, resample=r, seed=1) for r in ("both", "data"))
    assert both.bootstrap_errors == alone.bootstrap_errors
    assert not both.best.notes and both.best.effective_mc_size == math.inf
    assert not both.best.projection("x", 10, range=(0, 1)).model_errors.any()


def test_an_interval_is_as_wide_as_the_whole_error(client):
    result = fitted(client, FALLING, DATA, sample(client, UNIFORM))
    low, high = result.profile("slope", 3).interval()
    assert (high - low) / 2 == approx(result.errors["slope"], rel=0.01)


def test_many_starts_examine_a_large_simulation_once(watched, wire):
    mc = sample(watched, np.random.default_rng(1).random(200_000))
    nll = watched.likelihood(FALLING, sample(watched, DATA), mc)
    found = gw.fit_many(nll, starts=8, seed=1)
    assert [len(call.request.header.tasks) for call in wire.named("Fit")] == [8, 1]
    alone = gw.fit(nll)
    for result in found.results:
        assert result.simulation == "random" and result.errors == approx(alone.errors, rel=1e-4)


def test_a_saved_result_keeps_both_errors(client, tmp_path):
    result = fitted(client, FALLING, DATA, sample(client, UNIFORM))
    result.save(tmp_path / "fit.json")
    loaded = gw.load_result(tmp_path / "fit.json")
    assert loaded == result and loaded.data_errors == result.data_errors != result.errors


def test_a_density_below_zero_on_the_simulation_is_impossible(client):
    model = par("s", 1.0) * normal(5, 0.4) + par("b", 30.0) / 10
    values = np.append(np.linspace(0.1, 4.3, 15), np.linspace(5.7, 9.9, 15))
    mc = midpoints(client, 0, 10, 1000)
    result = fitted(client, model, values, mc, extended=True)
    first = np.argmax(mc.evaluate(model, result.point) < 0)
    assert result.status == "impossible" and not result.converged
    assert f"the first being row {first};" in result.notes[0]


def test_a_mixture_of_integrals_can_be_impossible_too(client):
    f, mc = par("f", 0.1), midpoints(client, 0, 10, 1000)
    peak, flat = normal(5, 0.4), 1 + 0 * x
    model = f * peak / gw.integral(peak, mc) + (1 - f) * flat / gw.integral(flat, mc)
    values = np.append(np.linspace(0.1, 4.3, 15), np.linspace(5.7, 9.9, 15))
    assert fitted(client, model, values).status == "impossible"


@pytest.mark.parametrize("random", [False, True])
def test_data_beyond_the_simulation_are_impossible(client, random):
    mc = sample(client, 0.9 * UNIFORM) if random else midpoints(client, 0, 0.99)
    result = fitted(client, FALLING, DATA, mc)
    assert result.status == "impossible"
    assert f'column "x" reaches {DATA.max():.6g} at row {DATA.argmax()},' in result.notes[0]


def test_a_simulation_that_thins_out_has_no_edge_to_be_beyond(client):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        values, mc = (stats.t.rvs(2, size=count, random_state=rng) for count in (2000, 2000))
        assert fitted(client, gw.exp(slope * gw.atan(x)), values, sample(client, mc)).valid


def test_an_interval_at_a_bound_has_the_noise_too(client):
    data = sample(client, np.random.default_rng(5).random(20_000))
    mc = sample(client, np.random.default_rng(4).random(4000), weights=np.full(4000, 1 / 4000))

    def scan(bounds):
        model = par("s", 10.0, bounds=bounds) * normal(0.5, 0.02) + par("b", 2e4)
        result = gw.fit(client.likelihood(model, data, mc, extended=True))
        return result.values["s"], result.profile("s", [300.0])

    best, free = scan((None, None))
    _, held = scan((best + 1, None))
    assert free.scale < 0.3 and held.scale == approx(free.scale, rel=0.03)


def test_a_rule_for_one_narrow_component_need_not_cover_the_data(client):
    peak, share = gw.exp(-(((x - par("mean", 5.0)) / 0.2) ** 2) / 2), par("share", 0.5)
    model = share * peak / gw.integral(peak, midpoints(client, 4, 6, 200)) + (1 - share) / 10
    assert fitted(client, model, np.append(RNG.normal(5, 0.2, 500), RNG.uniform(0, 10, 500))).valid

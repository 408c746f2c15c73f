"""Where the derivatives mislead, the values have the last word."""

import math

import numpy as np
import pytest
from one_column import drawn, fitted, midpoints, normal, par, sample, x
from pytest import approx
from scipy import optimize, special

import gradwire as gw

t = gw.column("t")


def laplace(centre, scale):
    return gw.exp(-abs(x - centre) / scale) / (2 * scale)


@pytest.mark.parametrize("count", [200, 201, 5000])
@pytest.mark.parametrize("written", ["abs", "where", "root"])
def test_a_laplace_peak_is_at_the_median(client, count, written):
    centre, scale = par("centre", 0.4), par("scale", 1.5, bounds=(0.01, 10))
    distance = {
        "abs": abs(x - centre),
        "where": gw.where(x > centre, x - centre, centre - x),
        "root": gw.sqrt((x - centre) ** 2 + 1e-300),
    }[written]
    values = np.random.default_rng(count).laplace(size=count)
    result = fitted(client, gw.exp(-distance / scale) / (2 * scale), values)
    low, high = np.sort(values)[[(count - 1) // 2, count // 2]]
    assert result.valid and low - 1e-4 < result.values["centre"] < high + 1e-4
    assert result.values["scale"] == approx(np.abs(values - np.median(values)).mean(), rel=1e-3)
    assert result.errors == approx(
        {"centre": count**-0.5, "scale": count**-0.5}, rel=2 * count**-0.25
    )


@pytest.mark.parametrize("origin", [0, 1000])
def test_a_robust_line_has_the_pulls_of_its_errors(client, origin):
    model, likelihoods = laplace(par("offset", 0.0) + par("slope", 0.0) * t, 1.0), []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        times = origin + rng.random(1000)
        likelihoods.append(
            client.likelihood(model, client.upload({"x": rng.laplace(size=1000), "t": times}))
        )
    results = [found.results[0] for found in gw.fit_many(likelihoods)]
    assert all(result.valid for result in results)
    assert np.median([r.errors["slope"] for r in results]) == approx(math.sqrt(12 / 1000), rel=0.15)
    assert np.std([r.values["slope"] for r in results]) == approx(math.sqrt(12 / 1000), rel=0.25)


def test_a_weighted_laplace_peak_has_the_sandwich_of_its_values(client):
    rng = np.random.default_rng(1)
    values, weights = rng.laplace(size=20_000), rng.uniform(0, 0.2, 20_000)
    result = gw.fit(
        client.likelihood(laplace(par("centre", 1.0), 1.0), sample(client, values, weights=weights))
    )
    assert result.valid
    assert result.errors["centre"] == approx(np.linalg.norm(weights) / weights.sum(), rel=0.25)


def test_a_cusp_on_a_smooth_peak_adds_its_curvature(client):
    """The square in exp(-x^2/2 - |x|) gives an information of 1, and the cusp twice the peak."""
    values = drawn(
        np.random.default_rng(3), 40_000, lambda v: np.exp(-(v**2) / 2 - np.abs(v)), -7, 7
    )
    centre = par("centre", 0.5)
    result = fitted(client, gw.exp(-((x - centre) ** 2) / 2 - abs(x - centre)), values)
    area = math.sqrt(2 * math.pi) * special.erfcx(math.sqrt(0.5))
    assert result.valid
    assert result.errors["centre"] == approx((40_000 * (1 + 2 / area)) ** -0.5, rel=0.1)


def test_lasso_is_the_soft_threshold(client):
    measured = np.array([3.0, -0.4, 0.9, -2.0, 0.1, 0.0, 1.5, -0.7])
    names = [par(f"c{k}", 0.5) for k in range(len(measured))]
    result = gw.fit(
        gw.constraint(names, measured, np.ones(8)) + sum(map(abs, names)), client=client
    )
    expected = np.sign(measured) * np.maximum(np.abs(measured) - 1, 0)
    assert result.valid and list(result.values.values()) == approx(expected, abs=5e-3)
    assert result.errors["c0"] == approx(1, rel=0.02)


def test_lasso_switches_off_only_the_waves_that_are_absent(client):
    rng = np.random.default_rng(2)
    couplings = [gw.physics.complex_parameter(f"c{k}", 0.2 + 0.1j) for k in (1, 2, 3)]
    model = gw.norm_sqr(1 + sum(c * gw.exp(1j * k * x) for k, c in enumerate(couplings, 1)))
    values = drawn(rng, 3000, lambda v: np.abs(1 + 0.5 * np.exp(1j * v)) ** 2, 0, math.tau)
    nll = client.likelihood(model, sample(client, values), midpoints(client, 0, math.tau, 64))
    result = gw.fit(nll + 250 * sum(map(abs, couplings)))
    found = np.array(list(result.values.values()))
    assert result.valid and 0.3 < found[0] < 0.5 and np.abs(found[2:]).max() < 1e-5


def test_a_kink_does_not_hide_a_symmetry(client):
    a, b = (gw.physics.complex_parameter(name, 1 + 0.5j) for name in "ab")
    model = gw.norm_sqr(a + b * gw.exp(1j * x)) * laplace(par("centre", 0.3), 1.0)
    values = drawn(
        np.random.default_rng(1), 3000, lambda v: (1.25 + np.cos(v)) * np.exp(-abs(v)), -6, 6
    )
    result = fitted(client, model, values, midpoints(client, -6, 6, 6000), extended=True)
    assert not result.valid


def test_the_endpoint_of_argus_is_not_caught_in_a_ripple(client):
    def shape(m):
        return m * np.sqrt(1 - (m / 5.29) ** 2) * np.exp(20 * (m / 5.29) ** 2 - 20)

    end, f = par("end", 5.294, bounds=(5.28, 5.3)), par("f", 0.8, bounds=(0, 1))
    q, root = 1 - (x / end) ** 2, gw.sqrt(20 * (1 - (5.2 / end) ** 2))
    argus = gw.where(q > 0, x * gw.sqrt(q) * gw.exp(-20 * q), 0.0)
    area = (
        end**2 / 2 / 20**1.5 * (math.sqrt(math.pi) / 2 * gw.erf(root) - root * gw.exp(-(root**2)))
    )
    pulls = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        values = np.append(drawn(rng, 3000, shape, 5.2, 5.29), rng.uniform(5.2, 5.3, 300))
        result = fitted(client, f * argus / area + (1 - f) * 10, values)
        scan = [[result.values["f"], each] for each in np.linspace(5.288, 5.292, 401)]
        assert result.valid and result.objective < result.likelihood(scan).min() + 0.1
        pulls.append((result.values["end"] - 5.29) / result.errors["end"])
    assert np.std(pulls) == approx(1, abs=0.3)


def test_a_floating_threshold_is_not_caught_between_two_cusps(client):
    def flatte(root, at, threshold):
        return abs(1 / (4.8 - at - 1j * (0.3 + 0.6 * root(at - threshold + 0j)))) ** 2

    model, mc = flatte(gw.sqrt, x, par("threshold", 5.2)), midpoints(client, 0, 10, 20_000)
    for seed in range(15):
        values = drawn(np.random.default_rng(seed), 3000, lambda v: flatte(np.sqrt, v, 5), 0, 10)
        result = fitted(client, model, values, mc)
        assert result.valid and result.values["threshold"] == approx(5, abs=0.03)


def test_a_hinge_converges_though_its_kinks_add_little_curvature(client):
    model = 1 + par("rise", 0.6) * gw.max(x - par("knee", 5.2), 0.0)
    for seed in range(20):
        values = drawn(
            np.random.default_rng(seed), 3000, lambda v: 1 + np.maximum(v - 5, 0) / 2, 0, 10
        )
        result = fitted(client, model, values, midpoints(client, 0, 10))
        assert result.valid and abs(result.values["knee"] - 5) < 4 * result.errors["knee"]


@pytest.mark.parametrize("events", [100, 100_000])
@pytest.mark.parametrize("constrained", [False, True])
def test_a_parameter_that_moves_a_step_is_refused_by_name(client, events, constrained):
    rng, edge = np.random.default_rng(1), par("edge", 4.0, bounds=(1, 9))
    values = np.append(rng.uniform(0, 3, events), rng.uniform(0, 10, events))
    f = par("f", 0.4, bounds=(0, 1))
    nll = client.likelihood(
        f * gw.where(x < edge, 1 / edge, 0.0) + (1 - f) / 10, sample(client, values)
    )
    result = gw.fit(nll + gw.constraint(edge, 4, 0.5) if constrained else nll)
    assert result.status == "unconverged" and "'edge' moves a step" in result.notes[0]


def test_a_step_that_is_fixed_can_be_scanned(client):
    rng, edge = np.random.default_rng(1), par("edge", 4.0, fixed=True)
    values, f = (
        np.append(rng.uniform(0, 3, 500), rng.uniform(0, 10, 500)),
        par("f", 0.4, bounds=(0, 1)),
    )
    result = fitted(client, f * gw.where(x < edge, 1 / edge, 0.0) + (1 - f) / 10, values)
    low, high = result.profile("edge", np.linspace(2, 4, 101)).interval(3)
    assert result.valid and 2.9 < low < 3 < high < 3.15


def crystal_ball(mean, width, alpha, n):
    z = (x - mean) / width
    tail = gw.exp(-(alpha**2) / 2) * (1 - alpha / n * (alpha + z)) ** -n
    return gw.where(z > -alpha, gw.exp(-(z**2) / 2), tail)


@pytest.mark.parametrize("events", [300, 3000])
def test_branches_that_join_smoothly_keep_the_hessians_errors(client, events):
    names = {"mean": (0, -1, 1), "width": (1, 0.3, 3), "alpha": (1, 0.1, 5), "n": (3, 1, 50)}
    model = crystal_ball(*(par(n, v, bounds=(low, high)) for n, (v, low, high) in names.items()))
    kernel, mc = client.compile(model), midpoints(client, -15, 5, 4000)
    likelihoods = []
    for seed in range(40):
        values = drawn(
            np.random.default_rng(seed), events, lambda v: kernel.evaluate({"x": v}).values, -15, 5
        )
        likelihoods.append(client.likelihood(model, sample(client, values), mc))
    results = [found.results[0] for found in gw.fit_many(likelihoods)]
    assert all(result.valid for result in results)
    assert (
        sum(any("from the likelihood's values" in note for note in r.notes) for r in results) <= 2
    )


@pytest.mark.parametrize("distance", [1e-5, 1e-6, 1e-7, 1e-8])
def test_a_hessian_that_has_lost_its_digits_is_replaced(client, distance):
    """K / (1 - iK) is a Breit-Wigner, but passes through infinity at the pole."""
    mass, width = par("mass", 1.0), 0.2
    k = width / (mass - x)
    usual, plain = gw.norm_sqr(k / (1 - 1j * k)), width**2 / ((mass - x) ** 2 + width**2)
    values = np.append(1 + width * np.random.default_rng(1).standard_cauchy(1000), 1)
    for _ in range(6):
        right = fitted(client, plain, values)
        values[-1] = right.values["mass"] + distance
    result = gw.fit(client.likelihood(usual, sample(client, values)), right.point)
    assert result.valid and result.errors == approx(right.errors, rel=0.05)
    assert result.values["mass"] == approx(right.values["mass"], abs=0.05 * right.errors["mass"])


def test_an_inflection_is_no_minimum(client):
    values = drawn(np.random.default_rng(1), 2000, lambda v: 1 - 0.4 * np.cos(v), 0, math.tau)
    result = fitted(client, 1 + par("a", 0.5) ** 3 * gw.cos(x), values)
    best = optimize.minimize_scalar(lambda c: -np.log1p(c * np.cos(values)).sum(), bounds=(-0.9, 0))
    assert result.valid and result.values["a"] ** 3 == approx(best.x, abs=1e-3)


@pytest.mark.parametrize("degree", [1, 2, 3, 4, 5])
def test_a_polynomial_in_mev_gives_the_other_parameters_their_errors(client, degree):
    rng = np.random.default_rng(4)
    masses = np.append(rng.normal(3097, 8, 4000), rng.uniform(3050, 3150, 20_000))
    mc = midpoints(client, 3050, 3150, 500)

    def about(origin):
        terms = (par(f"c{k}", 0.0) * (x - origin) ** k for k in range(1, degree + 1))
        return fitted(
            client,
            par("s", 1000.0) * normal(3097, 8) + par("c0", 200.0) + sum(terms),
            masses,
            mc,
            extended=True,
        )

    raw, centred = about(0), about(3100)
    if degree > 2 and not raw.valid:
        assert not abs(raw.errors["s"] / centred.errors["s"] - 1) > 0.05
        return
    assert raw.valid and raw.errors["s"] == approx(centred.errors["s"], rel=0.01)
    assert raw.values["s"] == approx(centred.values["s"], abs=0.05 * centred.errors["s"])


@pytest.mark.parametrize("origin", [1e5, 1e6, 1e9])
def test_what_a_double_cannot_resolve_hides_no_variance(client, origin):
    """Far from its origin a line cannot be resolved, and then the bump's height has no error."""
    times = np.linspace(-1, 1, 300)
    values = np.random.default_rng(1).normal(size=300)
    bump = np.exp(-(times**2))
    data = client.upload({"x": values, "t": origin + times, "bump": bump})
    line = (
        par("a", 0.0) + par("b", 0.0) * t + par("height", 0.0) * (gw.column("bump") + (t - origin))
    )
    result = gw.fit(client.least_squares(x - line, data))
    design = np.column_stack([np.ones(300), times, bump + times])
    error = np.linalg.inv(design.T @ design)[2, 2] ** 0.5
    if origin < 1e7:
        assert result.valid and result.errors["height"] == approx(error, rel=0.05)
    else:
        assert not result.valid and not abs(result.errors["height"] / error - 1) > 0.05


def test_a_plateau_is_left_or_is_not_convergence(client):
    times = np.linspace(1, 10, 30)
    data = client.upload({"x": 200 * -np.expm1(-0.5 * times), "t": times})
    result = gw.fit(
        client.least_squares(x - par("top", 100.0) * -gw.expm1(-par("rate", 900.0) * t), data)
    )
    assert result.valid and result.values == approx({"top": 200, "rate": 0.5})
    lost = fitted(
        client,
        0.5 * normal(par("mean", 900.0, bounds=(0, 1000)), 1.0) + 0.005,
        np.random.default_rng(1).normal(50, 1, 100),
    )
    assert lost.valid and lost.values["mean"] == approx(50, abs=0.5)


@pytest.mark.parametrize(
    ("bounds", "unit"), [((-math.pi, math.pi), 1), ((-3.14, 3.14), 1), ((-180, 180), math.pi / 180)]
)
def test_an_angle_goes_on_across_its_plain_bounds(client, bounds, unit):
    values = 2.8 + np.random.default_rng(1).vonmises(0, 2, 1000)
    angle = par("angle", -2.5 / unit, bounds=bounds)
    result = fitted(client, gw.exp(2 * gw.cos(x - unit * angle)), values)
    assert result.valid and not result.notes
    assert unit * result.values["angle"] == approx(np.angle(np.exp(1j * values).sum()), abs=1e-3)


def test_the_phase_of_an_absent_wave_is_undetermined_and_at_no_bound(client):
    size, phase = par("size", 0.3, bounds=(0, 1)), par("phase", 0.5, bounds=(-3, 3))
    model = gw.norm_sqr(1 + size * gw.exp(1j * (phase - x)))
    nll = client.likelihood(
        model, sample(client, np.linspace(0, 6, 50)), midpoints(client, 0, math.tau, 64)
    )
    result = gw.fit(nll + 1000 * size)
    assert result.status == "singular" and result.undetermined == ("phase",)
    assert next(note for note in result.notes if "at a bound" in note).endswith("errors: 'size'")


@pytest.mark.parametrize("written", ["periodic", "arg", "degrees"])
def test_a_difference_of_phases_is_constrained_the_short_way_round(client, written):
    a, b = (par(n, v, bounds=(-math.pi, math.pi), periodic=True) for n, v in (("a", 3), ("b", -3)))
    difference = b - a if written != "arg" else gw.arg(gw.exp(1j * b)) - gw.arg(gw.exp(1j * a))
    unit = 180 / math.pi if written == "degrees" else 1
    own = gw.constraint([a, b], [3, -3], [0.1, 0.1])
    result = gw.fit(
        own + gw.constraint(unit * difference, unit * (math.tau - 6), unit * 0.1), client=client
    )
    assert result.valid and result.objective == approx(0, abs=1e-9)
    assert result.errors["a"] == approx(0.1 * math.sqrt(2 / 3))


@pytest.mark.parametrize("seed", range(4))
def test_lasso_switches_off_several_complex_waves(client, seed):
    rng = np.random.default_rng(seed)
    values = drawn(rng, 600, lambda v: abs(1 + (0.6 + 0.3j) * np.exp(1j * v)) ** 2, 0, math.tau)

    def fit(count):
        waves = [gw.physics.complex_parameter(f"c{k}", 0.1 + 0.1j) for k in range(count)]
        model = gw.norm_sqr(1 + sum(c * gw.exp(1j * (k + 1) * x) for k, c in enumerate(waves)))
        nll = client.likelihood(model, sample(client, values), midpoints(client, 0, math.tau, 32))
        return gw.fit(nll + 90 * sum(map(abs, waves)))

    result, reduced = fit(3), fit(1)
    assert result.valid and result.objective == approx(reduced.objective, abs=0.01)
    assert result.errors["c0_re"] == approx(reduced.errors["c0_re"], rel=0.1)


def test_the_edge_of_a_flat_density_is_a_step(client):
    edge = par("edge", 1.5)
    result = fitted(client, gw.where(x < edge, 1 / edge, 0.0), np.random.default_rng(0).random(500))
    assert not result.valid and "'edge' moves a step" in result.notes[0]


@pytest.mark.parametrize("seed", range(3))
def test_coefficients_that_run_off_come_back_with_the_other_sign(client, seed):
    rng = np.random.default_rng(seed)
    values = np.append(rng.normal(5279, 15, 500), 5100 + 400 * rng.beta(1, 1.2, 5000))
    rule, share = midpoints(client, 5100, 5500, 200), par("share", 0.05)

    def fit(u):
        smooth = 1 + par("c1", 0.0) * u + par("c2", 0.0) * u**2
        smooth /= gw.integral(smooth, rule)
        return fitted(client, share * normal(5279.0, 15.0) + (1 - share) * smooth, values)

    raw, centred = fit(x), fit((x - 5300) / 200)
    assert raw.valid and raw.objective == approx(centred.objective, abs=0.01)
    assert raw.errors["share"] == approx(centred.errors["share"], rel=0.02)

"""Events that the server draws: from ranges, from a simulation, and in phase space."""

import math
import signal

import numpy as np
import pytest
from one_column import par
from pytest import approx
from scipy import stats

import gradwire as gw
from gradwire import pdf
from gradwire.physics import FourVector

m, t = gw.observable("m", 0, 1000), gw.observable("t", 0, 4)
RNG = np.random.default_rng(24)


def refused(match):
    return pytest.raises(gw.InvalidArgumentError, match=match)


def follows(values, cdf):
    return stats.kstest(values, cdf).pvalue > 1e-3


@pytest.mark.parametrize("width", [10, 1e-2, 1e-7])
@pytest.mark.parametrize("unit", [1, 1000])
def test_a_narrow_peak_on_a_wide_floor_has_its_share_and_its_shape(client, width, unit):
    distance = (unit * m - par("mean", 333.0 * unit)) / (unit * par("width", width))
    model = 0.3 * gw.exp(-0.5 * distance**2) / (width * math.sqrt(math.tau)) + 7e-4
    values = client.generate(model, 200_000, seed=1).evaluate(m)
    assert follows(values, lambda v: 0.3 * stats.norm.cdf(v, 333, width) + 7e-4 * v)


def test_an_envelope_that_proves_too_low_is_raised(client):
    """The spike is between two probes, at no zero of a difference, and too small to be missed."""
    spike = 40 * abs(gw.cos(m / 159.17)) ** 2e11
    values = client.generate(1 + spike, 4_000_000, seed=1).evaluate(m)
    area = 40 * 159.17 * math.sqrt(math.tau / 2e11)
    near = np.count_nonzero(np.abs(values - 159.17 * math.pi) < 0.002)
    expected = 4_000_000 * (area + 0.004) / 1000
    assert near == approx(expected, abs=4 * math.sqrt(expected))


SHAPES = {
    "a steep fall": (pdf.exponential(m, -1e4), stats.expon(scale=1e-4).cdf),
    "a singular edge": (1 / gw.sqrt(t), lambda v: np.sqrt(v) / 2),
    "a histogram": (
        pdf.histogram([1, 0, 3], t, edges=[0, 1, 3.999, 4]),
        lambda v: np.interp(v, [0, 1, 3.999, 4], [0, 0.25, 0.25, 1]),
    ),
    "sidebands": (
        gw.observable("t", [(0, 1), (3, 4)]),
        lambda v: np.where(v < 2, v**2, v**2 - 8) / 8,
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_events_follow_their_density(client, name):
    model, cdf = SHAPES[name]
    events = client.generate(model, 100_000, seed=2)
    assert follows(events.evaluate(gw.column(model.column_names[0])), cdf)


def test_peaks_in_two_observables_keep_their_correlation(client):
    peaks, rest = (
        pdf.gauss(m, 300, 0.1) * pdf.gauss(t, 1, 0.01),
        pdf.exponential(m, 0) * pdf.decay(t, 1),
    )
    events = client.generate(0.2 * peaks + 0.8 * rest, 100_000, seed=1).evaluate({"m": m, "t": t})
    peak = np.abs(events["m"] - 300) < 0.6
    assert peak.mean() == approx(0.2 + 0.8 * 1.2e-3, abs=0.005)
    assert follows(events["t"][~peak], stats.truncexpon(4).cdf)
    assert np.mean(np.abs(events["t"][peak] - 1) < 0.01) == approx(0.68, abs=0.015)


def test_five_observables_that_do_not_factor_need_no_integral(client):
    xs = [gw.observable(f"x{k}", 0, 1) for k in range(5)]
    total = client.generate(gw.exp(-gw.add(*xs)), 50_000, seed=1).evaluate(gw.add(*xs))
    assert total.mean() == approx(5 * stats.truncexpon(1).mean(), abs=0.012)


def test_conditional_columns_keep_the_distribution_of_their_dataset(client):
    errors = client.upload({"dt": [0.01, 3.0, 1.0], "tag": [1, 2, 3]}, weights=[1.0, 3.0, 0.0])
    model = gw.exp(-0.5 * ((t - 2) / gw.column("dt")) ** 2)
    events = client.generate(model, 40_000, seed=1, conditional=errors)
    times, widths, tags = events.evaluate({n: gw.column(n) for n in ("t", "dt", "tag")}).values()
    assert np.mean(tags == 1) == approx(0.25, abs=0.01) and not events.weighted
    assert follows(stats.truncnorm.cdf(times, -2 / widths, 2 / widths, 2, widths), "uniform")
    with refused("plain column 'dt', so it needs conditional="):
        client.generate(model, 10)


def test_a_seed_and_a_point_are_a_recipe_that_survives_a_restart(start):
    model, server = pdf.voigt(t, par("mean", 1.0), 0.1, 0.1), start("--threads=1")
    with gw.connect(server.address) as one, gw.connect(start("--threads=2").address) as two:
        events = one.generate(model, 70_000, seed=5, point={"mean": 2})
        values = events.evaluate(t)
        assert np.median(values) == approx(2, abs=0.01)
        server.restart(signal.SIGKILL)
        np.testing.assert_array_equal(events.evaluate(t), values)
        longer = two.generate(model, 80_000, seed=5, point={"mean": 2}).evaluate(t)
        np.testing.assert_array_equal(longer[:70_000], values)
        assert not np.isin(
            two.generate(model, 100, seed=6, point={"mean": 2}).evaluate(t), values
        ).any()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (1 - 0.3 * t, r"density is -\S+ at 't' = 3\.3"),
        (gw.where(t < 2, 1, gw.sqrt(-t)), "nan|does not"),
        (0 * t, "nan|integral is 0"),
        (gw.column("x"), "needs a model of gw.observable"),
        (pdf.gauss(m, 500 + 100 * t, 1e-6) * pdf.decay(t, 1), "too narrow|one candidate in"),
    ],
)
def test_what_cannot_be_drawn_is_refused(client, model, message):
    with refused(message):
        client.generate(model, 1000, seed=1)


@pytest.mark.parametrize(("count", "message"), [(-1, "from 0"), (1e3, "whole number")])
def test_a_count_is_a_whole_number(client, count, message):
    with refused(message):
        client.generate(t, count)


def test_more_events_than_memory_holds_are_refused_at_once(client):
    with pytest.raises(gw.ResourceExhaustedError):
        client.generate(t, 10**13)


def test_a_sample_of_a_simulation_has_its_acceptance_and_no_event_twice(client):
    xs = RNG.random(300_000)
    mc = client.upload({"x": xs, "other": 2 * xs}, weights=xs)
    drawn = mc.sample(gw.column("x") ** par("power", 1.0), 40_000, seed=1, point={"power": 2})
    values, other = drawn.evaluate({n: gw.column(n) for n in ("x", "other")}).values()
    assert not drawn.weighted and len(np.unique(values)) == 40_000
    assert follows(values, lambda v: v**4) and (other == 2 * values).all()
    with refused("too small for 200000"):
        mc.sample(gw.column("x") ** 2, 200_000)
    with refused(f"intensity is -.* at row {np.argmax(xs < 0.01)}"):
        mc.sample(gw.column("x") - 0.01, 10)


def test_three_bodies_fill_the_dalitz_plot_evenly(client):
    masses = {"a": 0.494, "b": 0.14, "c": 0.0}
    events = client.phase_space(1.865, masses, 100_000, seed=1)
    a, b, c = map(FourVector.from_columns, masses)

    def squared(p):
        return events.evaluate(p.e**2 - p.px**2 - p.py**2 - p.pz**2)

    for name, vector in zip(masses, (a, b, c), strict=True):
        np.testing.assert_allclose(squared(vector), masses[name] ** 2, atol=1e-12)
    whole = a + b + c
    for part, right in zip((whole.e, whole.px, whole.py, whole.pz), (1.865, 0, 0, 0), strict=True):
        np.testing.assert_allclose(events.evaluate(part), right, atol=1e-12)
    # The plot's width at each s is the product of two momenta.
    s = np.linspace(0.14**2, (1.865 - 0.494) ** 2, 10_001)
    width = (1 - 0.14**2 / s) * np.sqrt(np.abs(((1.865 + 0.494) ** 2 - s) * (s[-1] - s)))
    assert follows(squared(b + c), lambda v: np.interp(v, s, width.cumsum() / width.sum()))
    assert follows(events.evaluate(a.pz / gw.sqrt(a.e**2 - 0.494**2)), stats.uniform(-1, 2).cdf)


@pytest.mark.parametrize("bodies", [2, 4, 9])
def test_each_of_some_massless_bodies_has_the_known_spectrum(client, bodies):
    events = client.phase_space(10, dict.fromkeys("abcdefghi"[:bodies], 0), 30_000, seed=1)
    for name in "a", "abcdefghi"[bodies - 1]:
        shares = events.evaluate(gw.column(f"{name}_e")) / 5
        assert follows(shares, stats.beta(2, bodies - 2).cdf) if bodies > 2 else shares == approx(1)
    with refused("add up to less than 1"):
        client.phase_space(1, {"a": 0.5, "b": 0.5}, 10)


def test_asimov_data_have_their_minimum_at_the_truth(client):
    model = par("ns", 300.0) * pdf.gauss(t, par("mean", 2.0), 1e-3) + par("nb", 2e3) * pdf.decay(
        t, 1
    )
    nll = client.likelihood(model, client.generate(model, 10, seed=1), extended=True)
    asimov = nll.asimov({"ns": 50})
    assert asimov.weight_sum == approx(2050)
    result = gw.fit(client.likelihood(model, asimov, extended=True))
    assert result.values == approx({"ns": 50, "mean": 2, "nb": 2000}, rel=1e-4)
    assert result.errors["nb"] == approx(math.sqrt(2000), rel=0.01)

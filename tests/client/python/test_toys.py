"""Studies of toys, against their truth."""

import math
import pickle
import signal

import numpy as np
import pytest
from one_column import par
from pytest import approx

import gradwire as gw
from gradwire import pdf
from workspaces import workspace

m, x = gw.observable("m", 0, 10), gw.column("x")
ns, nb, mean = par("ns", 400.0), par("nb", 1600.0), par("mean", 5.0)
sigma, slope = par("sigma", 0.4, bounds=(0.05, 3)), par("slope", -0.2)
PEAK = ns * pdf.gauss(m, mean, sigma) + nb * pdf.exponential(m, slope)
RNG = np.random.default_rng(24)
EDGES = np.linspace(0, 10, 31)


def refused(match):
    return pytest.raises(gw.InvalidArgumentError, match=match)


def peak(client):
    return client.likelihood(PEAK, client.generate(PEAK, 2000, seed=1), extended=True)


def simulated(client, model, extended):
    mc = client.upload(
        {"x": RNG.triangular(0, 8, 10, 40_000)}, weights=RNG.uniform(0, 1e-3, 40_000)
    )
    return client.likelihood(model, client.upload({"x": np.full(1500, 5.0)}), mc, extended=extended)


def conditional(client):
    data = client.upload({"m": np.full(1000, 5.0), "dm": RNG.uniform(0.1, 4, 1000)})
    return client.likelihood(pdf.gauss(m, mean, sigma * gw.column("dm")), data)


def constrained(client):
    """Each constraint knows more than the data do, and its own mean is far from the truth."""
    pair = gw.constraint([sigma, slope], [0.5, 0], covariance=[[1e-5, 9e-6], [9e-6, 1e-5]])
    sidebands = 10 * nb - 15_000 * gw.log(10 * nb)
    return peak(client) + pair + gw.constraint(gw.log(ns), 6.5, 0.01) + sidebands


def categories(client):
    other = client.likelihood(
        pdf.gauss(m, mean, par("wide", 1.0)), client.upload({"m": RNG.random(500)})
    )
    return peak(client) + other


def templates(client):
    shapes = {ns: RNG.normal(5, 1, 6000), nb: RNG.uniform(0, 10, 3000)}
    tables = [np.histogram(values, EDGES)[0] for values in shapes.values()]
    return client.template_likelihood(np.full(30, 60), dict(zip(("ns", "nb"), tables, strict=True)))


BUMP = ns * gw.exp(-0.5 * (x - mean) ** 2)
LIKELIHOODS = {
    "extended": peak,
    "conditional": conditional,
    "constrained": constrained,
    "categories": categories,
    "simulated": lambda client: simulated(client, BUMP + 100, False),
    "simulated and extended": lambda client: simulated(client, BUMP + nb / 20, True),
    "binned": lambda client: client.binned_likelihood(PEAK.fix("nb"), np.full(30, 70), EDGES),
    "binned and extended": lambda client: client.binned_likelihood(
        PEAK, np.ones(30), EDGES, extended=True
    ),
    "templates": templates,
    "HistFactory": lambda client: gw.from_pyhf(client, workspace(1, 2, 6, 2)).fix(
        *(f"free[{k}]" for k in range(6))
    ),
}


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_pulls_are_standard(client, name):
    study = gw.toys(LIKELIHOODS[name](client), 1000, seed=1)
    assert study.valid.mean() > 0.99
    for parameter, summary in study.summary.items():
        assert summary.pull_mean == approx(0, abs=0.2), parameter
        assert summary.pull_width == approx(1, abs=0.1), parameter
        assert summary.coverage == approx(0.683, abs=0.06), parameter


def test_only_an_extended_toy_has_a_poisson_count(client):
    study = gw.toys(peak(client), 600, point={"ns": 100}, seed=2)
    totals = study.values["ns"] + study.values["nb"]
    assert (totals.mean(), totals.std()) == approx((1700, math.sqrt(1700)), abs=5)
    assert gw.toys(conditional(client), 3, seed=2).data(2).row_count == 1000


def test_any_toy_can_be_made_again(client):
    study = gw.toys(peak(client), 50, seed=3)
    again = gw.fit(client.likelihood(PEAK, study.data(37), extended=True))
    assert again.values == study.fit(37).values == {n: v[37] for n, v in study.values.items()}
    assert again.errors == {name: errors[37] for name, errors in study.errors.items()}
    with refused("from 0 to 49"):
        study.data(50)


def test_toys_of_one_model_show_the_bias_of_another(client):
    data = client.upload({"m": np.full(1000, 5.0)})
    truth = client.likelihood(pdf.two_sided_gauss(m, mean, 0.5, par("right", 0.5)), data)
    fitted = client.likelihood(pdf.gauss(m, mean, sigma), data)
    study = gw.toys(fitted, 200, truth=truth, point={"right": 0.8}, seed=1)
    bias, error, *_ = study.summary["mean"]
    assert bias == approx(math.sqrt(2 / math.pi) * 0.3, abs=4 * error)
    assert (
        np.isnan(study.pulls["sigma"]).all()
        and study.fit(1).values["mean"] == study.values["mean"][1]
    )


def test_a_truth_with_other_ranges_or_bins_is_refused(client):
    data, half = client.upload({"m": [1.0] * 50}), gw.observable("m", 0, 5)
    truth = client.likelihood(pdf.exponential(m, slope), data)
    with refused("outside the ranges"):
        gw.toys(client.likelihood(pdf.exponential(half, slope), data), 5, truth=truth)
    binned = client.binned_likelihood(pdf.exponential(m, slope), [30, 20], [0, 5, 10])
    for other in truth, client.binned_likelihood(pdf.exponential(m, slope), np.ones(30), EDGES):
        with refused("must have the bins"):
            gw.toys(binned, 5, truth=other)
    assert gw.toys(binned, 5, truth=binned.fix("slope"), seed=1).valid.all()


def test_replicas_threads_and_a_restart_change_no_bit(client, start, wire):
    def values(own):
        return [list(column) for column in gw.toys(constrained(own), 3000, seed=4).values.values()]

    servers = {server.address: server for server in (start("--threads=1") for _ in range(2))}
    expected = values(client)
    with gw.connect(list(servers)) as replicas:
        wire.break_fit_after(2, lambda call: servers[call.address].restart(signal.SIGKILL))
        assert values(replicas) == expected
    assert {call.address for call in wire.named("Fit")} == servers.keys()


def test_toys_leave_nothing_on_the_server(start):
    with gw.connect(start().address) as client:
        nll = simulated(client, ns * gw.exp(gw.sin(x) * gw.cos(3 * x)) + nb / 20, True)
        held = []
        for count in 10, 300:
            gw.toys(nll, count, seed=1, point={"ns": 50})
            held.append(client.status().memory)
        assert held[0] == held[1]


def test_failed_fits_are_counted_and_a_study_is_saved_whole(client, tmp_path):
    model = par("f", 0.02, bounds=(0, 1)) * pdf.gauss(m, mean, 0.4) + 0.1
    study = gw.toys(client.likelihood(model, client.upload({"m": np.full(30, 5.0)})), 200, seed=1)
    failed = np.flatnonzero(~study.valid)
    assert 0 < len(failed) < 200 and np.isnan(study.pulls["mean"][failed]).all()
    assert f"of which {200 - len(failed)} are valid" in str(study) and "the first is number" in str(
        study
    )
    assert study.fit(failed[0]).status == study.statuses[failed[0]]
    study.save(tmp_path / "study.json")
    for copy in gw.load_result(tmp_path / "study.json"), pickle.loads(pickle.dumps(study)):
        assert str(copy) == str(study)
        np.testing.assert_array_equal(copy.errors["f"], study.errors["f"])
        with refused("seed=1 makes the same"):
            copy.data(0)
    study.save_plot(tmp_path / "pulls.svg")
    assert "Pull of mean" in (tmp_path / "pulls.svg").read_text()


def small_simulation(client):
    mc = client.upload({"x": RNG.uniform(0, 10, 500)})
    return client.likelihood(BUMP + 100, client.upload({"x": np.full(1000, 5.0)}), mc)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda c: c.likelihood(PEAK, c.upload({"m": [1.0, 2]}, weights=[0.3, 0.4])), "weights"),
        (lambda c: 2 * peak(c), "scaled"),
        (lambda c: peak(c) + abs(ns), "cannot be measured anew"),
        (lambda c: c.least_squares(x - mean, c.upload({"x": [1.0]})), "sum of squares"),
        (lambda c: c.likelihood(BUMP, c.upload({"x": [1.0]})), "neither observables"),
        (lambda c: c.likelihood(PEAK, c.upload({"m": [1.0, 2]}, shards=2)), "shards=1"),
        (lambda c: c.likelihood(1 + slope * m / 1.5, c.upload({"m": [1.0]})), "density is -"),
        (small_simulation, "simulation is worth only"),
    ],
)
def test_what_has_no_toys_is_refused(client, make, message):
    with refused(message):
        gw.toys(make(client), 5000)

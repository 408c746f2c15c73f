"""Restarts and bootstraps that advance together."""

import math

import numpy as np
import pytest

import gradwire as gw

x = gw.column("x")
mean = gw.parameter("mean", 0.0, start_range=(-8, 8))
CAUCHY = 1 / (1 + (x - mean) ** 2)
GAUSS = gw.exp(-0.5 * (x - mean) ** 2)
rng = np.random.default_rng(21)
TWO_HUMPS = np.r_[rng.normal(-5, 0.2, 40), rng.normal(5, 0.2, 45)]
NORMAL, WEIGHTS = rng.normal(0, 1, 400), rng.uniform(0.2, 2, 400)


def test_restarts_find_every_minimum_and_the_lowest_is_best(client):
    found = gw.fit_many(
        client.likelihood(CAUCHY, client.upload({"x": TWO_HUMPS})), starts=30, seed=1
    )
    assert len(found.results) == 30
    assert {round(result.values["mean"]) for result in found.results} == {-5, 5}
    assert round(found.best.values["mean"]) == 5
    assert "30 starts: 30 minimum" in str(found)
    assert "and the next is" in str(found)


def test_fits_end_as_they_would_alone(client):
    likelihoods = [client.likelihood(CAUCHY, client.upload({"x": TWO_HUMPS + k})) for k in range(5)]
    starts = np.linspace(-7, 7, 12)[:, None]
    for nll, found in zip(likelihoods, gw.fit_many(likelihoods, starts=starts), strict=True):
        assert list(found.results) == [gw.fit(nll, start) for start in starts]
    assert gw.fit_many(nll, starts=3).results[0] == gw.fit(nll)


def test_results_follow_from_the_seed_and_not_from_the_threads(client, start):
    nll = client.likelihood(CAUCHY, client.upload({"x": TWO_HUMPS}))
    first = gw.fit_many(nll, starts=9, bootstrap=7)
    for threads in 1, 3:
        with gw.connect(start(f"--threads={threads}").address) as other:
            same = other.likelihood(CAUCHY, other.upload({"x": TWO_HUMPS}))
            again = gw.fit_many(same, starts=9, bootstrap=7, seed=first.seed)
        assert again.to_json() == first.to_json()
    for seed in first.seed + 1, first.seed + 2**64:
        different = gw.fit_many(nll, starts=9, bootstrap=7, seed=seed)
        assert different.bootstrap_errors != first.bootstrap_errors


def test_one_failure_spoils_no_other(client):
    good, gone = client.upload({"x": NORMAL}), client.upload({"x": NORMAL + 1}, weights=WEIGHTS)
    inexact = client.upload({"x": np.array([2**53 + 1])})
    likelihoods = [client.likelihood(GAUSS, data) for data in (gone, good, inexact)]
    likelihoods.append(client.likelihood(GAUSS * x, good))
    gone.release()
    with pytest.warns(UserWarning, match="6 fits failed"):
        released, fine, refused, invalid = gw.fit_many(likelihoods, starts=3, bootstrap=2, seed=1)
    assert fine.best.values["mean"] == pytest.approx(NORMAL.mean(), abs=1e-4)
    assert len(fine.replicas) == 2
    assert released.best is refused.best is invalid.best is None
    assert "has been released" in released.results[0].notes[0]
    assert "no float64 equals" in refused.results[0].notes[0]
    assert f"row {np.argmax(NORMAL < 0)}" in invalid.results[0].notes[0]
    assert "no fit converged" in str(invalid)


def test_random_start_that_is_invalid_draws_back(client):
    slope = gw.parameter("slope", 0.0, start_range=(-50, 50))
    nll = client.likelihood(1 + slope * x, client.upload({"x": NORMAL}))
    assert all(result.valid for result in gw.fit_many(nll, starts=10, seed=1).results)


def test_spike_is_never_the_best(client):
    xs, weights = np.append(rng.uniform(-0.8, 0.8, 60), -1), np.append(np.ones(60), -1)
    nll = client.likelihood(1 + mean * x, client.upload({"x": xs}, weights=weights))
    found = gw.fit_many(nll, starts=[[0.0], [1 - 1e-4]])
    sound, spike = found.results
    assert (sound.status, spike.status) == ("undercut", "spike")
    assert spike.objective < sound.objective
    assert found.best is sound
    assert sound.converged and not sound.valid
    assert "NOT a valid minimum (undercut)" in repr(found)
    assert "1 of 2 starts went lower" in sound.notes[0]


def test_bootstrap_says_what_may_spoil_its_errors(client):
    # A replica with no event on one side has no minimum.
    lopsided = client.likelihood(1 + mean * x, client.upload({"x": [-1.0, 1.0, 1.0]}))
    assert "samples did not converge" in gw.fit_many(lopsided, bootstrap=30, seed=1).best.notes[0]
    root = gw.parameter("root", 10.0)
    by_hand = client.likelihood(root**2 * x, client.upload({"x": np.ones(400)})) + root**2
    assert gw.fit_many(by_hand).best.notes == ()
    assert "extended=True" in gw.fit_many(by_hand, bootstrap=2).best.notes[0]


def test_best_fit_of_each_bin_has_the_size_of_its_simulation(client):
    mc = client.upload({"x": 3 * NORMAL})
    bins = [client.likelihood(GAUSS, client.upload({"x": NORMAL + k / 9}), mc) for k in range(5)]
    for found in gw.fit_many(bins, starts=2, seed=1):
        density = np.exp(-0.5 * (3 * NORMAL - found.best.values["mean"]) ** 2)
        assert found.best.effective_mc_size == pytest.approx(
            density.sum() ** 2 / (density @ density)
        )


REPLICAS = 400
NOISE = 3 / math.sqrt(2 * REPLICAS)  # Of a standard deviation.


def test_bootstrap_gives_the_error_of_a_weighted_mean_with_no_upload(client):
    datasets = [client.upload({"x": NORMAL + k}, weights=WEIGHTS) for k in (0, 1)]
    held = client.status().memory.dataset_count
    sets = gw.fit_many([client.likelihood(GAUSS, d) for d in datasets], bootstrap=REPLICAS, seed=2)
    assert client.status().memory.dataset_count <= held
    error = np.linalg.norm(WEIGHTS * (NORMAL - np.average(NORMAL, weights=WEIGHTS))) / WEIGHTS.sum()
    for found in sets:
        assert found.bootstrap_errors["mean"] == pytest.approx(error, rel=NOISE)
    assert sets[0].propagate(3 * mean).error == pytest.approx(3 * sets[0].bootstrap_errors["mean"])
    # The same counts in both would move the two means as one.
    correlation = np.corrcoef([found.bootstrap_values[:, 0] for found in sets])[0, 1]
    assert abs(correlation) < 3 / math.sqrt(REPLICAS)
    assert "bootstrap" in str(sets[0])


@pytest.mark.parametrize("through_integral", [False, True])
@pytest.mark.parametrize(
    ("resample", "variance"), [("data", 1 / 400), ("mc", 1 / 900), ("both", 1 / 400 + 1 / 900)]
)
def test_bootstrap_of_a_yield_has_the_counting_errors(client, resample, variance, through_integral):
    data, mc = client.upload({"x": np.ones(400)}), client.upload({"x": np.ones(900)})
    rate = gw.parameter("rate", 0.5, bounds=(0.01, None)) * x
    if through_integral:
        nll = client.likelihood(rate * gw.exp(-gw.integral(rate, mc) / gw.integral(x, data)), data)
    else:
        nll = client.likelihood(rate, data, mc, extended=True)
    found = gw.fit_many(nll, bootstrap=REPLICAS, resample=resample, seed=3)
    assert found.bootstrap_errors["rate"] == pytest.approx(4 / 9 * math.sqrt(variance), rel=NOISE)


def test_bootstrap_varies_the_constraints_with_the_data(client):
    nll = client.likelihood(GAUSS, client.upload({"x": NORMAL})) + gw.constraint(mean, 0, 0.025)
    found = gw.fit_many(nll, bootstrap=REPLICAS, seed=4)
    assert found.bootstrap_errors["mean"] == pytest.approx((400 + 0.025**-2) ** -0.5, rel=NOISE)


def test_bootstrap_of_a_phase_ignores_its_wrapping(client):
    phase = gw.parameter("phase", 3.0, bounds=(-math.pi, math.pi), periodic=True)
    angles = np.r_[NORMAL, -NORMAL] / 2 + math.pi
    nll = client.likelihood(gw.exp(4 * gw.cos(x - phase)), client.upload({"x": angles}))
    found = gw.fit_many(nll, bootstrap=50, seed=5)
    assert {np.sign(replica.values["phase"]) for replica in found.replicas} == {-1, 1}
    assert found.bootstrap_errors["phase"] < 0.03


def test_bootstrap_of_a_derived_phase_does_not_jump_at_pi(client):
    real, y = gw.parameter("real", -1.0), gw.column("y")
    events = client.upload({"x": NORMAL - NORMAL.mean(), "y": NORMAL[::-1] - NORMAL.mean() - 1})
    nll = client.likelihood(GAUSS * gw.exp(-0.5 * (y - real) ** 2), events)
    found = gw.fit_many(nll, bootstrap=50, seed=5)
    followed = np.degrees(np.angle(-found.bootstrap_values @ [1j, 1]))
    for phase in gw.arg(gw.complex(real, mean)), gw.atan2(mean, real):
        estimate = found.propagate(phase * 180 / math.pi)
        assert abs(estimate.value) == pytest.approx(180, abs=0.1)
        assert estimate.error == pytest.approx(followed.std(ddof=1))


def test_progress_counts_the_fits(client, capsys):
    gw.fit_many(client.likelihood(GAUSS, client.upload({"x": NORMAL})), starts=4, progress=True)
    assert "4/4" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"starts": 0}, "at least 1"),
        ({"starts": [[math.nan]]}, "starts at nan"),
        ({"starts": [{"maen": 1}]}, "the nearest are 'mean'"),
        ({"bootstrap": -1}, "bootstrap must be a whole number"),
        ({"seed": 1.5}, "seed must be a whole number"),
        ({"resample": "all"}, "resample must be"),
        ({"bootstrap": 2, "resample": "mc"}, "has no simulation"),
    ],
)
def test_mistakes_are_refused_before_any_fit(client, options, message):
    with pytest.raises(gw.InvalidArgumentError, match=message):
        gw.fit_many([client.likelihood(GAUSS, client.upload({"x": NORMAL}))], **options)

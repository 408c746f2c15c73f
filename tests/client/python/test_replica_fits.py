"""Which replica runs which fit, and that this changes no bit."""

import numpy as np
import pytest
from test_fit_calls import GAUSS, GRID, NORMAL, WEIGHTS, tasks_of, width, x
from test_replica_failures import connect
from test_replicas import held

import gradwire as gw
from gradwire._calls import dealing


def likelihood(client, shards):
    data = client.upload({"x": NORMAL}, weights=WEIGHTS, shards=shards).where(abs(x) < 3)
    model = GAUSS / gw.integral(GAUSS, client.upload({"x": GRID}, shards=shards))
    return client.likelihood(model, data) + gw.constraint(width, 1, 0.5)


def study(nll):
    found = gw.fit_many(nll, starts=12, bootstrap=12, resample="both", seed=1)
    assert found.best.valid
    return found.to_json(), found.best.profile("mean", 6).delta.tolist(), gw.fit(nll).to_json()


def test_one_fit_goes_to_the_replica_that_has_its_data(start, wire):
    with connect([start() for _ in range(3)]) as client:
        nll = client.likelihood(GAUSS, client.upload({"x": NORMAL}))
        (home,) = (call.address for call in wire.named("Upload"))
        wire.take_names()
        assert gw.fit(nll).valid
        assert [(call.name, call.address) for call in wire.calls] == [("Fit", home)]


def test_fits_of_whole_datasets_are_dealt_out_with_copies(client, start, wire):
    with connect([start() for _ in range(3)]) as three:
        nll = likelihood(three, 1)
        assert study(nll) == study(likelihood(client, 1))
        wire.take_names()
        gw.fit_many(nll, starts=12, seed=1)
        first_round = wire.named("Fit")[:3]
        assert len({call.address for call in first_round}) == 3
        assert [len(tasks_of(call)) for call in first_round] == [4, 4, 4]
        assert not wire.named("Sum")
        three._cluster.flush_releases()
        assert sum(held(three)) == 2


def test_fits_of_sharded_datasets_are_relayed_and_copy_nothing(client, start, wire):
    with connect([start() for _ in range(3)]) as three:
        nll = likelihood(three, 3)
        wire.take_names()
        assert study(nll) == study(likelihood(client, 3))
        assert len({call.address for call in wire.named("Sum")}) == 3
        assert not wire.named("Upload")


def test_replica_with_no_room_for_a_copy_is_left_out(start, wire):
    servers = [start(), start("--dataset_memory_mib=1")]
    with connect(servers) as client:
        xs = np.resize(NORMAL, 200_000)
        nll = client.likelihood(GAUSS, client.upload({"x": xs}, shards=1))
        assert all(result.valid for result in gw.fit_many(nll, starts=6, seed=1).results)
        assert {call.address for call in wire.named("Fit")} == {servers[0].address}


@pytest.mark.parametrize("shards", [1, 3], ids=["dealt out", "relayed"])
def test_killing_a_replica_that_is_running_fits_changes_no_bit(start, wire, shards):
    servers = {server.address: server for server in (start() for _ in range(3))}
    with connect(servers.values()) as client:
        nll = likelihood(client, shards)
        expected = study(nll)
        wire.break_fit_after(2, lambda call: servers[call.address].stop())
        assert study(nll) == expected
        assert sorted(client.replicas.values()) == [False, True, True]


def test_sum_that_is_refused_in_a_relay_fails_only_its_own_fits(start):
    with connect([start() for _ in range(2)]) as client:
        inexact = np.append(np.arange(9), 2**53 + 1)
        bins = [
            client.likelihood(GAUSS, client.upload({"x": xs}, shards=2)) for xs in (NORMAL, inexact)
        ]
        with pytest.warns(
            UserWarning, match="2 fits failed, the first because .*no float64 equals"
        ):
            good, _ = gw.fit_many(bins, starts=2, seed=1)
        assert good.best.values["mean"] == pytest.approx(NORMAL.mean(), abs=1e-3)
        with pytest.raises(gw.InvalidArgumentError, match="no float64 equals"):
            gw.fit(bins[1])


def test_deadline_that_passes_while_data_are_copied_loses_no_fit(start, wire, monkeypatch):
    monkeypatch.setattr(dealing, "_COPYING_SECONDS", 600)  # So that one call takes several copies.

    def expire(call):
        if call.name == "Upload" and len(wire.named("Upload")) == 2:
            raise gw.DeadlineExceededError("the deadline has passed")

    with connect([start() for _ in range(2)]) as client:
        uploads = (client.upload({"x": NORMAL + k}) for k in range(40))
        homes = {data: wire.calls[-1].address for data in uploads}
        together = [data for data, home in homes.items() if home == max(homes.values())][:8]
        bins = [client.likelihood(GAUSS, data) for data in together]
        wire.take_names()
        wire.before = expire
        with pytest.warns(UserWarning, match="fits failed, the first because the deadline"):
            sets = gw.fit_many(bins)
    assert [len(found.results) for found in sets] == [1] * 8


def test_checks_of_a_fit_see_every_shard(client, start):
    """The noise, an outlier's logarithm and the surveys all need sums that the leader makes up."""
    uniform = np.random.default_rng(1).uniform(-8, 60, 9000)

    def outcomes(on):
        data, mc = (on.upload({"x": xs}, shards=3) for xs in (np.append(NORMAL, 59), uniform))
        result = gw.fit(on.likelihood(GAUSS.fix(width=1.0) * (9 + x), data, mc))
        assert result.valid and result.errors["mean"] > 1.1 * result.data_errors["mean"]
        beyond = gw.fit(on.likelihood(GAUSS, data, mc.where(x < 30)))
        assert "reaches 59 at row 400," in beyond.notes[0]
        with pytest.raises(gw.InvalidArgumentError, match="count twice"):
            gw.fit(
                on.likelihood(GAUSS, data.where(x < 0.2)) + on.likelihood(GAUSS, data.where(x > 0))
            )
        return result.to_json(), beyond.to_json()

    with connect([start() for _ in range(3)]) as three:
        assert outcomes(three) == outcomes(client)

"""How long datasets stay on a server: with living and dead clients, and under kept results."""

import signal
import subprocess
import sys
import time

import grpc
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradwire as gw
from gradwire._base.errors import CallFailure
from gradwire._calls import uploads

x = gw.column("x")
mean, slope = gw.parameter("mean", 0.1), gw.parameter("slope", 0.1, bounds=(-0.9, 5))
LINE = gw.constant(1.0).tagged("flat") + (slope * x).tagged("slope")

JOB = """
import sys
import gradwire as gw
from gradwire._transport import connection, holds

connection.LEASE_SECONDS = holds.LEASE_SECONDS = 1
data = gw.connect(sys.argv[1]).upload({"x": [1.0, 2.0]})
print("held", flush=True)
input()
print(data.evaluate(gw.column("x")).sum(), flush=True)
input()
"""


def count(client):
    client._cluster.flush_releases()
    return sum(status.memory.dataset_count for status in client.statuses().values())


def wait_until_empty(client):
    end = time.monotonic() + 60
    while count(client):
        assert time.monotonic() < end, "the hold never lapsed"
        time.sleep(0.05)


@pytest.mark.parametrize("replicas", [False, True])
def test_an_idle_client_keeps_data_that_it_could_not_send_again(start, replicas):
    address = start("--idle_seconds=2").address
    with gw.connect([address] if replicas else address) as client:
        xs = np.array([1.0, 2.0])
        data = client.upload({"x": xs}).derive({"y": 2 * x})
        xs[:] = 0
        time.sleep(2.5)
        assert_array_equal(data.evaluate(gw.column("y")), [2, 4])


def test_a_shared_server_is_asked_for_minutes_and_a_private_one_for_ever(client):
    assert client.upload({"x": [1.0]})._shards[0].hold.idle_seconds == 180
    with gw.local() as private:
        assert private.upload({"x": [1.0]})._shards[0].hold.idle_seconds == 0
        assert private.status().limits["idle_seconds"] > 100 * 365 * 86_400


def test_holds_lapse_when_a_job_is_suspended_or_killed_and_it_can_go_on(start):
    address = start().address
    command = [sys.executable, "-c", JOB, address]
    with gw.connect(address) as client, subprocess.Popen(command, stdin=-1, stdout=-1) as job:
        try:
            assert job.stdout.readline() == b"held\n"
            job.send_signal(signal.SIGSTOP)
            wait_until_empty(client)
            job.send_signal(signal.SIGCONT)
            job.stdin.write(b"\n")
            job.stdin.flush()
            assert job.stdout.readline() == b"3.0\n"
        finally:
            job.kill()
        wait_until_empty(client)


def test_a_loop_of_toys_can_keep_more_results_than_there_is_room_for_datasets(start):
    toys = np.random.default_rng(1).normal(size=(6, 80_000))  # 0.6 MiB each.
    with gw.connect(start("--dataset_memory_mib=1").address, overload_timeout=0) as client:
        results = [gw.fit(client.least_squares(x - mean, client.upload({"x": t}))) for t in toys]
        assert count(client) == 0
        profiles = [result.profile("mean", 3) for result in results]
        assert count(client) == 0
        for toy, result, profile in zip(toys, results, profiles, strict=True):
            assert result.likelihood([0.0]) == pytest.approx((toy**2).sum() / 2, rel=1e-12)
            error = len(toy) ** -0.5
            ends = toy.mean() - 2 * error, toy.mean() + 2 * error
            assert profile.interval(2) == pytest.approx(ends, abs=0.02 * error)


@pytest.mark.parametrize("form", ["mc", "integral in the model", "integral in a term"])
@pytest.mark.parametrize("shards", [1, 2])
def test_a_result_gives_the_same_answers_once_its_datasets_have_gone(start, form, shards):
    random = np.random.default_rng(2)
    events, simulated = np.sqrt(random.uniform(0.2, 1, 300)) ** 3, random.uniform(size=500)

    def answers(result):
        with client.upload({"x": simulated}, shards=shards) as over:
            return [
                repr(result.fractions(LINE, over)),
                result.propagate(gw.integral(LINE, over)),
                result.projection("x", 4, over=over).model.tolist(),
                result.profile("slope", 3).delta.tolist(),
                result.likelihood(result.point),
            ]

    def likelihood():
        data, mc = (client.upload({"x": xs}, shards=shards) for xs in (events, simulated))
        if form == "mc":
            return client.likelihood(LINE, data, mc.where(x >= 0))
        if form == "integral in the model":
            return client.likelihood(LINE / gw.integral(LINE, mc), data)
        return client.likelihood(LINE, data) + len(events) * gw.log(gw.integral(LINE, mc))

    with gw.connect(start().address) as client:
        nll = likelihood()
        result, many = gw.fit(nll), gw.fit_many(nll, starts=2, seed=1)
        assert result.likelihood is nll
        before = answers(result)
        del nll
        assert count(client) == 0
        assert answers(result) == before
        assert count(client) == 0
        again = many.best.likelihood
        assert again(result.point) == before[-1]
        assert count(client) == 2 * shards


def test_a_result_says_why_its_events_cannot_be_sent_again(start):
    with gw.connect(start().address) as client:
        xs = np.array([1.0, 2.0, 4.0])
        changed = gw.fit(client.least_squares(x - mean, client.upload({"x": xs})))
        with client.upload({"x": -xs}) as data:
            released = gw.fit(client.least_squares(x - mean, data))
        del data
        xs[0] = 0
        with pytest.raises(gw.DataChangedError, match="arrays have changed"):
            changed.profile("mean")
        with pytest.raises(gw.InvalidArgumentError, match="has been released"):
            released.profile("mean")


@pytest.mark.parametrize("replicas", [1, 2])
def test_an_upload_that_can_never_fit_is_refused_before_it_is_hashed(start, monkeypatch, replicas):
    addresses = [start("--dataset_memory_mib=1").address for _ in range(replicas)]
    monkeypatch.setattr(uploads.Content, "add", lambda *_: pytest.fail("it was hashed"))
    # As the server keeps them, these take 8 + 16 + 32 + 8 bytes an event.
    columns = {"n": np.int32(1), "z": np.complex64(1), "v": np.ones(2)}
    columns = {name: np.broadcast_to(v, (1 << 16, *v.shape)) for name, v in columns.items()}
    message = f"needs 4.0 MiB, but the limit is {replicas}.0 MiB"
    with (
        gw.connect(addresses if replicas > 1 else addresses[0]) as client,
        pytest.raises(gw.ResourceExhaustedError, match=message),
    ):
        client.upload(columns, weights=np.ones(1 << 16))


def test_a_server_that_came_back_larger_is_not_taken_for_its_old_size(start):
    server = start("--dataset_memory_mib=1")
    with gw.connect(server.address) as client:
        server.command.append("--dataset_memory_mib=4")
        server.restart()
        assert client.upload({"x": np.zeros(1 << 18)}).row_count == 1 << 18


def test_hashing_stops_at_the_deadline(start):
    endless = np.broadcast_to(1.0, 1 << 38)  # Hours of hashing.
    with (
        gw.connect(start("--dataset_memory_mib=4000000").address) as client,
        pytest.raises(gw.DeadlineExceededError),
        gw.deadline(0.05),
    ):
        client.upload({"x": endless})


def test_a_call_that_grpc_resets_because_its_buffers_are_full_is_made_again(client):
    words = "Stream removed (RST_STREAM (Received RST_STREAM with error code 11))"
    failures = [CallFailure(grpc.StatusCode.RESOURCE_EXHAUSTED, words)]

    def attempt(server):
        if failures:
            raise failures.pop()
        return "answered"

    assert client._cluster.call(attempt) == "answered"

"""Replicas that die, freeze, return, move, fill up or are busy."""

import contextlib
import itertools
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from test_replicas import EVENTS, GAUSSIAN, ROWS, WEIGHTS, held, x

import gradwire as gw
from gradwire._base.errors import CallFailure
from gradwire._fitting.histograms import Binner
from gradwire._readers.row_reader import RowReader
from gradwire._transport import recovery
from gradwire._transport.replica import _given_up
from gradwire._transport.waiting import Backoff
from gradwire.v1 import service_pb2

SIMULATION = {"x": np.linspace(-2, 4, 60_000)}


def connect(servers, **options):
    return gw.connect([server.address for server in servers], **options)


def freeze(server):
    server.process.send_signal(signal.SIGSTOP)
    os.waitpid(server.process.pid, os.WUNTRACED)


def wait_for(client, count):
    deadline = time.monotonic() + 60
    while len(client.statuses()) != count:
        assert time.monotonic() < deadline, client.replicas
        time.sleep(0.02)


def fit(client, mishaps=None):
    """Each of `mishaps`, by round of calls, strikes after that round has chosen its servers."""
    data = client.upload(EVENTS, weights=WEIGHTS).where(abs(x - 1) < 3)
    nll = client.likelihood(GAUSSIAN, data, client.upload(SIMULATION))
    mishaps, rounds = dict(mishaps or {}), itertools.count()
    ask_each = client._cluster.ask_each

    def disturbed(method, requests, take):
        if method == "Sum" and (strike := mishaps.pop(next(rounds), None)):
            strike()
        return ask_each(method, requests, take)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(client._cluster, "ask_each", disturbed)
        result = gw.fit(nll)
    assert result.valid
    assert not mishaps, "the fit was over too soon"
    return result


def test_killing_one_mid_fit_changes_no_bit(start):
    servers = [start() for _ in range(3)]
    with connect(servers) as client:
        expected = fit(client).to_json()
        assert fit(client, {3: servers[1].stop}).to_json() == expected
        assert client.replicas[servers[1].address] is False


def test_freezing_one_changes_no_bit_and_it_is_used_again_when_it_thaws(start):
    servers = [start() for _ in range(3)]
    frozen = servers[0].process
    with connect(servers, replica_timeout=1.5) as client:
        expected = fit(client).to_json()
        result = fit(client, {3: lambda: frozen.send_signal(signal.SIGSTOP)})
        assert result.to_json() == expected
        assert client.replicas[servers[0].address] is False
        del result
        frozen.send_signal(signal.SIGCONT)
        wait_for(client, 3)
        assert fit(client).to_json() == expected
    with connect(servers) as later:
        assert held(later) == [0, 0, 0]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_restarting_all_in_turn_changes_no_bit(start, how):
    servers = [start() for _ in range(3)]
    with connect(servers) as client:
        expected = fit(client).to_json()
        mishaps = {}
        for k, server in enumerate(servers):
            mishaps[1 + 2 * k] = lambda server=server: server.stop(how)
            # Or the last to be up may get every shard, and end the fit with no more rounds.
            mishaps[2 + 2 * k] = lambda server=server: (server.start(), wait_for(client, 3))
        assert fit(client, mishaps).to_json() == expected


def test_threads_get_the_same_bits_while_replicas_come_and_go(start):
    servers = [start() for _ in range(3)]
    with connect(servers) as client, ThreadPoolExecutor(4) as pool:
        kernel, data = client.compile(GAUSSIAN), client.upload(EVENTS).where(x > 0)
        calls = [
            lambda: kernel.sum(data, gradient=True).gradient,
            lambda: kernel.sum(data.reweight(x)).value,
            lambda: kernel.evaluate(data).values,
            lambda: kernel.evaluate(EVENTS).values,
        ]
        going = True

        def repeat(call, expected):
            while going:
                assert np.array_equal(call(), expected)

        runs = [pool.submit(repeat, call, call()) for call in calls]
        try:
            for server in servers * 2:
                server.stop()
                time.sleep(0.1)
                server.start()
                wait_for(client, 3)
        finally:
            going = False
        for run in runs:
            run.result()


def test_shards_return_to_a_replica_that_comes_back_unless_their_source_changed(start):
    servers, xs = [start() for _ in range(3)], EVENTS["x"].copy()
    with connect(servers) as client:
        kernel, data = client.compile(x), client.upload({"x": xs})
        expected = kernel.sum(data).value

        def counts():
            assert kernel.sum(data).value == expected
            client._cluster.flush_releases()
            return held(client)

        servers[0].stop()
        assert counts() == [6, 6]
        servers[0].start()
        wait_for(client, 3)
        assert counts() == [4, 4, 4]

        servers[0].stop()
        assert counts() == [6, 6]
        xs += 1
        servers[0].start()
        wait_for(client, 3)
        assert counts() == [0, 6, 6]
        servers[1].stop()
        with pytest.raises(gw.DataChangedError, match="arrays have changed"):
            kernel.sum(data)


def test_lost_shards_are_read_again_from_their_files(start, tmp_path):
    def write(k, shift=0):
        part = np.array_split(EVENTS["x"], 4)[k] + shift
        pq.write_table(pa.table({"x": part}), tmp_path / f"{k}.parquet", row_group_size=3000)

    for k in range(4):
        write(k)
    servers = [start() for _ in range(3)]
    with connect(servers) as client:
        data = client.upload(str(tmp_path / "*.parquet"))
        servers[2].stop()
        assert np.array_equal(data.evaluate(x), EVENTS["x"])
        write(2, shift=1)
        servers[0].stop()
        with pytest.raises(gw.DataChangedError, match=r"2\.parquet"):
            data.evaluate(x)


def test_changed_file_that_is_put_right_is_sent_at_the_next_call(start, tmp_path):
    server, path = start(), tmp_path / "x.csv"
    path.write_text("x\n1\n2\n")
    with connect([server]) as client:
        kernel, data = client.compile(x), client.upload(path, shards=2)
        path.write_text("x\n9\n2\n")
        server.restart()
        with pytest.raises(gw.DataChangedError):
            kernel.sum(data)
        path.write_text("x\n1\n2\n")
        assert kernel.sum(data).value == 3


def test_dataset_larger_than_any_replica_is_fitted_and_is_never_summed_in_part(start):
    servers = [start("--dataset_memory_mib=4") for _ in range(3)]
    events = {"x": np.random.default_rng(2).normal(1, 1, 1_300_000)}
    with gw.connect(servers[0].address) as alone, pytest.raises(gw.ResourceExhaustedError):
        alone.upload(events)
    with connect(servers, reconnect_timeout=1) as client:
        nll = client.likelihood(GAUSSIAN, client.upload(events))
        result = gw.fit(nll)
        truth = {"mean": events["x"].mean(), "width": events["x"].std()}
        assert result.values == pytest.approx(truth, abs=1e-5)

        servers[1].stop()
        with pytest.raises(gw.ResourceExhaustedError, match="is down, and no other has room"):
            nll(result.point)
        servers[1].start()
        wait_for(client, 3)
        assert gw.fit(nll).to_json() == result.to_json()


def test_shards_go_where_there_is_room(start):
    with connect([start("--dataset_memory_mib=1"), start()]) as client:
        data = client.upload({"x": np.ones(1_200_000) + np.arange(1_200_000)})
        assert held(client) == [1, 11]
        assert client.compile(x).sum(data).value == 1_200_000 * 1_200_001 / 2


def test_with_every_replica_down_a_call_waits_and_then_says_so(start):
    servers = [start() for _ in range(2)]
    with connect(servers, reconnect_timeout=0.5) as client:
        kernel, data = client.compile(x), client.upload({"x": np.ones(ROWS)})
        for server in servers:
            server.stop()
        with pytest.raises(gw.UnavailableError, match="every replica went away"):
            kernel.sum(data)
        with pytest.raises(gw.UnavailableError, match="no gradwire server answers"):
            connect(servers)
        servers[1].start()
        with pytest.warns(UserWarning, match=servers[0].address), connect(servers) as fresh:
            assert sorted(fresh.replicas.values()) == [False, True]
        # gRPC's pause before it dials again can outlast the wait of a call, or of a few.
        for _ in range(20):
            with contextlib.suppress(gw.UnavailableError):
                client.status()
                break
        assert kernel.sum(data).value == ROWS


def test_projection_restores_a_shard_whose_twin_is_on_another_replica(start):
    servers = [start() for _ in range(2)]
    with connect(servers) as client:
        data = client.upload({"x": [1.0, 2.0] * 2}, shards=2)
        binner = Binner("data", data, [x], counts=False)
        for server in servers:
            server.restart()
            wait_for(client, 2)
            assert binner.spans() == [(1, 2)]


def test_closing_waits_for_one_release_on_a_frozen_replica_and_not_for_each(start, monkeypatch):
    monkeypatch.setattr("gradwire._transport.holds._RELEASE_SECONDS", 0.5)
    server = start()
    with connect([server], replica_timeout=600) as client:
        data = client.upload(EVENTS)
        holds, attempts = client._cluster.servers[0].holds, []
        release = holds._release

        def counted(*arguments, **options):
            attempts.append(closing.wait())
            release(*arguments, **options)

        closing, close_later = threading.Event(), holds.close_later
        monkeypatch.setattr(holds, "_release", counted)
        monkeypatch.setattr(holds, "close_later", lambda: (close_later(), closing.set()))
        freeze(server)
        del data
    assert len(attempts) == 1


def test_idle_client_that_releases_notices_a_frozen_replica(start, monkeypatch):
    monkeypatch.setattr("gradwire._transport.seats._IDLE_SECONDS", 0.3)
    monkeypatch.setattr("gradwire._transport.holds._RELEASE_SECONDS", 60)
    servers = [start() for _ in range(2)]
    with connect(servers, replica_timeout=0.5) as client:
        data = client.upload(SIMULATION, shards=2)
        time.sleep(1)
        freeze(servers[0])
        try:
            data.release()
            assert not client.replicas[servers[0].address]
        finally:
            servers[0].process.send_signal(signal.SIGCONT)


def test_upload_that_outgrows_the_replicas_names_the_shard(start):
    with connect([start("--dataset_memory_mib=1") for _ in range(2)], overload_timeout=0) as client:
        with pytest.raises(gw.ResourceExhaustedError, match=r"^shard 3 of 3, .* needs 0.6 MiB"):
            client.upload({"x": np.arange(240_000.0)}, shards=np.int64(3))
        client._cluster.flush_releases()
        assert held(client) == [0, 0]


def test_release_that_timed_out_is_repeated_though_the_replica_stayed_up(start):
    with connect([start()]) as client:
        holds = client._cluster.servers[0].holds
        data, release, lost = client.upload(EVENTS, shards=2), holds._release, []

        def lose_the_first_two(request, **options):
            if len(lost) < 2:
                lost.append(request)
                raise CallFailure(grpc.StatusCode.DEADLINE_EXCEEDED, "behind an upload")
            release(request, **options)

        holds._release = lose_the_first_two
        data.release()
        with gw.deadline(60):
            while client.status().memory.dataset_count:
                time.sleep(0.05)
        assert len(lost) == 2


def test_call_to_a_replica_that_was_just_given_up_on_ends_at_once(start):
    server = start()
    with connect([server], replica_timeout=600) as client, gw.deadline(30):
        replica = client._cluster.servers[0]
        client._cluster._seats.stop()  # As for one that has lost its seat, and is not watched.
        client._cluster._seats._thread.join()
        freeze(server)
        replica._give_up(_given_up())
        requests = {"Sum": service_pb2.SumRequest(), "Status": service_pb2.StatusRequest()}
        for method, request in requests.items():
            with pytest.raises(grpc.RpcError) as caught:
                replica.begin(method, request).result()
            assert caught.value.code() in recovery._OUTAGE


def test_call_that_loses_its_replica_again_and_again_says_why(start):
    server = start()
    with connect([server], replica_timeout=0.2) as client:

        def attempt(replica):
            freeze(server)
            return replica.status(service_pb2.StatusRequest())

        def thaw_and_view(view=client._cluster.view):
            server.process.send_signal(signal.SIGCONT)
            return view()

        client._cluster.view = thaw_and_view
        with pytest.raises(gw.UnavailableError, match=f"gave up .* answers at {server.address}"):
            client._cluster.call(attempt)


def test_deadline_ends_the_wait_for_a_shard_that_another_thread_is_moving(start):
    with connect([start()]) as client, ThreadPoolExecutor(1) as pool:
        kernel, data = client.compile(x), client.upload({"x": [1.0]}).where(x > 0)

        def hurried():
            with gw.deadline(0.2):
                kernel.sum(data)

        with data._shards[0]._moving:  # A derived shard settles when it is first used.
            assert isinstance(pool.submit(hurried).exception(30), gw.DeadlineExceededError)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_replica_can_fail_while_a_file_is_first_read(start, client, tmp_path, monkeypatch, how):
    path, servers = tmp_path / "x.parquet", [start() for _ in range(2)]
    pq.write_table(pa.table(EVENTS), path, row_group_size=3000)
    batches, count = RowReader.batches, itertools.count()

    def disturbed(*arguments):
        for batch in batches(*arguments):
            yield batch
            if next(count) == 0:  # The first shard's slot is the row count.
                sorted(servers, key=lambda s: s.address)[ROWS % 2].process.send_signal(how)

    monkeypatch.setattr(RowReader, "batches", disturbed)
    with connect(servers, replica_timeout=3) as two:
        data = two.upload(path)
        assert data.id == client.upload(path).id
        assert np.array_equal(data.evaluate(x), EVENTS["x"])


def test_replica_that_is_busy_for_a_moment_still_gets_its_shards(start, monkeypatch):
    servers = [start("--max_calls=1"), start()]
    with connect(servers) as client, gw.connect(servers[0].address) as other:
        stream = other.compile(x).stream(itertools.repeat({"x": [1.0]}))
        next(stream)
        pause = Backoff.pause
        monkeypatch.setattr(Backoff, "pause", lambda backoff: stream.close() or pause(backoff))
        with client.upload(EVENTS):
            stream.close()
            assert held(client) == [6, 6]

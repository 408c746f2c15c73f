"""A restart costs time, and never a result."""

import signal
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradwire as gw
from gradwire._readers.columns import Table
from gradwire._transport.waiting import Backoff
from gradwire.v1 import service_pb2

x, a = gw.column("x"), gw.parameter("a", 2.0)


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def client(server):
    with gw.connect(server.address) as opened:
        yield opened


def restart_at_batch(monkeypatch, server, moments):
    """Restarts the server as the numbered wire batches are encoded. Returns all their sizes."""
    batches, sizes = Table.batches, []

    def interrupted(table, *rows):
        for batch in batches(table, *rows):
            sizes.append(batch.row_count)
            if len(sizes) in moments:
                server.restart()
            yield batch

    monkeypatch.setattr(Table, "batches", interrupted)
    return sizes


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_fit_interrupted_by_restarts_ends_with_the_same_bits(server, wire, client, how):
    rng = np.random.default_rng(1)
    data, mc = (client.upload({"x": xs}) for xs in (rng.power(2, 500), rng.random(2000)))
    nll = client.likelihood(gw.exp(a * x + gw.parameter("b", 0.0) * x**2), data=data, mc=mc)
    undisturbed = gw.fit(nll)

    def interrupt(call):
        if call.name in names:
            names.remove(call.name)
            server.restart(how)

    names, wire.before = ["Fit", "Upload", "Compile"], interrupt
    assert gw.fit(nll) == undisturbed
    assert not names


def test_call_waits_for_a_server_that_is_down(server, client):
    kernel, data = client.compile(a * x), client.upload({"x": [1.0, 2.0]})
    server.stop()
    starter = threading.Timer(0.3, server.start)
    starter.start()
    try:
        assert kernel.sum(data).value == 6
    finally:
        starter.join()


def test_wait_for_a_server_ends(server):
    with gw.connect(server.address, reconnect_timeout=0.2) as client:
        server.stop()
        with pytest.raises(gw.UnavailableError, match=r"not back within 0\.2 s"):
            client.status()


def test_stream_resumes_between_batches(server, client):
    def batches():
        for k in range(4):
            if k == 2:
                server.restart()
            yield {"x": [k, np.nan]}

    results = client.compile(a * x).stream(batches())
    assert [(r.values[0], r.first_invalid_row) for r in results] == [(0, 1), (2, 3), (4, 5), (6, 7)]


def test_stream_resumes_within_a_batch_and_counts_no_event_twice(server, client, monkeypatch):
    xs = np.arange(2_000_000.0)
    xs[5::1000] = np.nan
    kernel = client.compile(a * x)
    sizes = restart_at_batch(monkeypatch, server, {14})
    result = kernel.evaluate({"x": xs}, [[1.0], [2.0]])
    assert_array_equal(result.values, [xs, 2 * xs])
    assert_array_equal(result.invalid_count, [2000, 2000])
    assert_array_equal(result.first_invalid_row, [5, 5])
    assert len(xs) < sum(sizes) < len(xs) + sum(sizes[:14])  # Some rows went twice, but not all.


def test_broken_upload_starts_again(server, client, monkeypatch):
    xs = np.arange(500_000.0)
    sizes = restart_at_batch(monkeypatch, server, {6})  # The first four are hashed, not sent.
    assert client.compile(a * x).sum(client.upload({"x": xs})).value == 2 * xs.sum()
    assert len(sizes) >= 10


def test_chain_of_derived_datasets_is_rebuilt_from_released_sources(server, client):
    data = client.upload({"c0": [1.0, 2.0]}, weights=[1.0, 10.0])
    for k in range(12):
        with data as source:
            data = source.derive(client.compile({f"c{k + 1}": a + gw.column(f"c{k}")}), [k])
    kernel = client.compile(gw.column("c12"))
    server.restart()
    assert kernel.sum(data).value == 67 + 680
    server.restart()
    assert_array_equal(kernel.evaluate(data).values, [67, 68])
    data.release()
    assert client.status().memory.dataset_count == 0


@pytest.mark.parametrize("shards", [1, 3])
def test_datasets_that_shared_columns_share_them_again(server, client, shards):
    xs, weights = np.arange(3000.0), np.arange(3000.0) % 7
    source = client.upload({"x": xs}, weights=weights, shards=shards)
    with source.where(x > 9) as selected, selected.derive({"y": 2 * x}) as widened:
        siblings = [widened.reweight(gw.column("y") + k) for k in range(3)]
    datasets, kernel = [source.reweight(x), *siblings, source], client.compile(x)
    factors = [xs, *((xs > 9) * (2 * xs + k) for k in range(3)), 1]
    before = client.status().memory
    server.restart()
    assert [kernel.sum(d).value for d in datasets] == [np.sum(weights * xs * f) for f in factors]
    client._cluster.flush_releases()
    after = client.status().memory
    assert (after.dataset_bytes, after.dataset_count) == (before.dataset_bytes, 5 * shards)


def test_derive_and_explain_resend_what_they_need(server, client):
    data, kernel = client.upload({"x": [1.0, 2.0]}), client.compile({"y": a * x})
    server.restart()
    assert client.compile(gw.column("y")).sum(data.derive(kernel)).value == 6
    server.restart()
    assert "%2 = %0 * %1" in kernel.explain().listing


def test_changed_array_fails_its_resend_and_names_the_dataset(server, client):
    xs = np.array([1.0, 2.0])
    kernel, data = client.compile(a * x), client.upload({"x": xs})
    xs[0] = 5
    assert kernel.sum(data).value == 6
    server.restart()
    with pytest.raises(gw.DataChangedError, match=rf"dataset {data.id[:12]} \(2 rows of \['x'\]"):
        kernel.sum(data)
    xs[0] = 1
    assert kernel.sum(data).value == 6


def test_resends_end_if_the_server_keeps_losing_a_kernel(server, client, monkeypatch):
    kernel = client.compile(a * x)
    server.restart()
    monkeypatch.setattr(kernel._sent, "_resend", lambda _: None)
    with pytest.raises(gw.Error, match="gave up after 8 retries") as caught:
        kernel.evaluate({"x": [1.0]})
    assert caught.value.code.name == "NOT_FOUND"


def test_changed_array_fails_the_datasets_derived_from_it(server, client):
    xs, weights = np.array([1.0, 2.0]), np.ones(2)
    kernel, kept = client.compile(a * x), client.upload({"x": xs}, weights=weights).where(x > 1)
    weights[1] = 3
    server.restart()
    for call in kernel.sum, kernel.evaluate:
        with pytest.raises(gw.DataChangedError):
            call(kept)
    assert client.status().memory.dataset_count == 0


def test_array_that_changes_while_its_upload_is_broken_is_refused(server, client, monkeypatch):
    xs, restart = np.arange(500_000.0), server.restart
    monkeypatch.setattr(server, "restart", lambda: (xs.put(0, -1), restart()))
    restart_at_batch(monkeypatch, server, {6})
    with pytest.raises(gw.DataChangedError):
        client.upload({"x": xs})
    assert client.status().memory.dataset_bytes == 0


def test_holder_keeps_what_another_sent_again_and_then_released(server, client):
    xs = np.array([1.0, 2.0])
    kernel, ours = client.compile(a * x), client.upload({"x": xs})
    with gw.connect(server.address) as other:
        theirs = other.upload({"x": [1.0, 2.0]})
        xs[0] = 5  # So a re-send of ours could only fail.
        server.restart()
        assert other.compile(a * x).sum(theirs).value == 6
        assert kernel.sum(ours).value == 6
    assert kernel.sum(ours).value == 6
    ours.release()
    assert client.status().memory.dataset_count == 0


def test_long_drain_does_not_use_up_a_calls_retries(start_server, monkeypatch):
    server = start_server("--drain_seconds=600")
    with gw.connect(server.address) as client, gw.connect(server.address) as other:
        kernel, data = client.compile(a * x), client.upload({"x": [1.0, 2.0]})
        finish, pauses = threading.Event(), []

        def slow_upload():
            header = {"weighted": True, "hold": {"holder": "slow"}}
            yield service_pb2.UploadRequest(header=header)
            finish.wait()

        def pause(_):
            pauses.append(None)
            if len(pauses) == 40:
                finish.set()
                server.process.wait()
                server.restart()
            time.sleep(0.005)
            return True

        in_flight = other._cluster.servers[0].upload(slow_upload())
        next(in_flight)
        monkeypatch.setattr(Backoff, "pause", pause)
        server.process.terminate()
        while not pauses:
            assert kernel.sum(data).value == 6
        assert len(pauses) >= 40

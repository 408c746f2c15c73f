"""Connecting to replicas: lists, names that change, and balancers."""

import itertools
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from test_replica_failures import connect, freeze, wait_for
from test_replicas import EVENTS, ROWS, held, x

import gradwire as gw
from gradwire._transport import addresses


def test_newcomer_that_is_seated_during_closing_is_not_left_open(start):
    late = start().address
    with connect([start()]) as client:
        seats = client._cluster._seats
    seats._thread.join()
    seats._seat([addresses.Target(late, late)])
    assert len(seats.replicas) == 2
    assert not any(server.holds._thread.is_alive() for server in seats.replicas)


def test_stuck_lookup_does_not_hide_a_freeze(start, monkeypatch):
    asked, answer = threading.Event(), threading.Event()
    servers = [start() for _ in range(2)]
    with connect(servers, replica_timeout=1.5) as client:
        kernel, data = client.compile(x), client.upload({"x": np.ones(ROWS)})
        monkeypatch.setattr("gradwire._transport.seats._IDLE_SECONDS", 600)
        monkeypatch.setattr("gradwire._transport.seats._LOOKUP_SECONDS", 0)
        monkeypatch.setattr(
            "gradwire._transport.seats.targets_of", lambda _: (asked.set(), answer.wait(), [])[2]
        )
        asked.wait()
        freeze(servers[0])
        try:
            with gw.deadline(60):
                assert kernel.sum(data).value == ROWS
        finally:
            answer.set()
            servers[0].stop()


def test_name_with_no_address_is_warned_of(start, monkeypatch):
    monkeypatch.setattr(addresses, "look_up", lambda _: set())
    good = start().address
    with (
        pytest.warns(UserWarning, match="no address is known for typo.invalid:1") as caught,
        gw.connect([good, "typo.invalid:1"]) as client,
    ):
        assert client.replicas == {good: True, "typo.invalid:1": False}
    assert caught[0].filename == __file__


def test_replica_that_is_down_is_warned_of(start):
    good = start().address
    with (
        pytest.warns(UserWarning, match=f"no gradwire server answers at {good}-typo") as caught,
        gw.connect([good, f"{good}-typo"]) as client,
    ):
        assert client.replicas == {good: True, f"{good}-typo": False}
    assert [warning.filename for warning in caught] == [__file__]


def test_connecting_waits_for_busy_replicas_to_tell_their_features(start):
    server = start("--max_calls=1")
    with gw.connect(server.address) as other:
        stream = other.compile(x).stream(itertools.repeat({"x": [1.0]}))
        next(stream)
        with pytest.raises(gw.ResourceExhaustedError):
            connect([server], overload_timeout=0)
        stream.close()


def test_bad_lists_and_tokens_are_refused_at_once(start, tokens):
    for bad in [], ["localhost:1", 2]:
        with pytest.raises(gw.InvalidArgumentError, match=r"is empty|but got 2"):
            gw.connect(bad)
    with connect([start(), start()]) as client, pytest.raises(gw.Error, match="as a list"):
        gw.connect(client.address)
    with pytest.raises(gw.AuthenticationError, match="has no token"):
        connect([start(), start(tokens.flag)])


def test_a_name_is_followed_to_new_addresses_and_checked_under_tls(
    start, certificates, monkeypatch
):
    with socket.create_server(("127.0.0.1", 0)) as finder:
        port = finder.getsockname()[1]
    identity = certificates.authority.server("DNS:replicas.test")
    hosts = {"127.0.0.2", "127.0.0.3"}
    monkeypatch.setattr(addresses, "look_up", lambda _: set(hosts))
    monkeypatch.setattr("gradwire._transport.seats._LOOKUP_SECONDS", 0.1)

    def on(host):
        tls = f"--tls_cert={identity.cert}", f"--tls_key={identity.key}"
        return start(f"--listen={host}:{port}", *tls)

    servers, trust = list(map(on, sorted(hosts))), {"tls_ca": certificates.authority.cert}
    with pytest.raises(gw.AuthenticationError, match="another host name"):
        gw.connect(f"other.test:{port}", **trust)
    with gw.connect(f"replicas.test:{port}", **trust) as client:
        kernel, data = client.compile(x), client.upload(EVENTS)
        expected = kernel.sum(data).value
        assert held(client) == [6, 6]
        servers[0].stop()
        wait_for(client, 1)
        on("127.0.0.4")
        hosts = {"127.0.0.3", "127.0.0.4"}
        wait_for(client, 2)
        assert kernel.sum(data).value == expected
        assert list(client.replicas) == [f"127.0.0.4:{port}", f"127.0.0.3:{port}"]
        assert held(client) == [6, 6]


class Balancer(grpc.GenericRpcHandler):
    """Passes each call to the next server."""

    def __init__(self, channels):
        self._channels = itertools.cycle(channels)

    def service(self, details):
        def forward(requests, context):
            try:
                yield from next(self._channels).stream_stream(details.method)(requests)
            except grpc.RpcError as failure:
                context.set_trailing_metadata(failure.trailing_metadata())
                context.abort(failure.code(), failure.details())

        return grpc.stream_stream_rpc_method_handler(forward)


@pytest.mark.parametrize("listed", [False, True])
def test_balancer_that_scatters_calls_is_named(start, listed):
    channels = [grpc.insecure_channel(start().address) for _ in range(2)]
    with ThreadPoolExecutor(4) as pool, channels[0], channels[1]:
        front = grpc.server(pool, [Balancer(channels)])
        address = f"127.0.0.1:{front.add_insecure_port('127.0.0.1:0')}"
        front.start()
        try:
            with (
                gw.connect([address] if listed else address) as client,
                pytest.raises(gw.LoadBalancerError, match="load balancer"),
            ):
                client.compile(x).sum(client.upload(EVENTS))
        finally:
            front.stop(0).wait()

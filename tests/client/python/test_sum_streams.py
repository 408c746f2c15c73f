"""The streams that carry a fit's steps."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from test_interrupting import SLOW, computing, interrupted_when, python, wait_until
from test_replica_failures import freeze

import gradwire as gw
from gradwire._likelihood import step_call
from gradwire._transport import bare_stream, sum_streams

x, a = gw.column("x"), gw.parameter("a", 2.0)


@pytest.fixture(params=["lone", "replica"])
def connect(request):
    """To one server, in each of the two ways."""

    def connected(server, **settings):
        address = server.address if request.param == "lone" else [server.address]
        return gw.connect(address, **settings)

    return connected


@pytest.fixture
def opened(monkeypatch):
    """Lists the streams as they are opened. No pause is too long for one, and none ends of age."""
    streams, stream = [], sum_streams._Stream
    monkeypatch.setattr(sum_streams, "_GAP_SECONDS", 600)
    monkeypatch.setattr(sum_streams, "_LIFE_SECONDS", 600)
    monkeypatch.setattr(
        sum_streams, "_Stream", lambda *given: streams.append(stream(*given)) or streams[-1]
    )
    return streams


def summer(client):
    """Gives 6 a."""
    kernel, data = client.compile(a * x), client.upload({"x": [1.0, 2.0, 3.0]}, shards=3)
    return lambda value: kernel.sum(data, [value]).value


def streaming(client):
    """The same, with a stream open."""
    total = summer(client)
    assert [total(0), total(1)] == [0, 6]
    return total


def keepers():
    return {thread for thread in threading.enumerate() if thread.name == "gradwire-sums"}


def test_steps_after_the_first_share_one_stream(shared_server, connect, opened):
    with connect(shared_server) as client:
        total = summer(client)
        assert total(7) == 42
        assert not opened
        assert [total(k) for k in range(5)] == [0, 6, 12, 18, 24]
    assert len(opened) == 1
    assert not opened[0].keeper.is_alive()


def test_sums_that_are_far_apart_hold_no_stream(shared_server, connect, opened, monkeypatch):
    monkeypatch.setattr(sum_streams, "_GAP_SECONDS", 0.01)
    with connect(shared_server) as client:
        total = summer(client)
        for k in range(3):
            assert total(k) == 6 * k
            time.sleep(0.02)
    assert not opened


def test_idle_stream_makes_way_for_another_client(start_server, connect, opened, monkeypatch):
    monkeypatch.setattr(sum_streams, "_LIFE_SECONDS", 0.25)
    server = start_server("--max_calls=1")
    with gw.connect(server.address) as other, connect(server) as client:
        total = summer(client)
        while not opened:
            client._cluster.servers[0].sum_streams._crowded_until = 0
            assert total(1) == 6
        assert summer(other)(2) == 12
        assert total(3) == 18


def test_client_that_meets_the_limit_on_calls_holds_no_stream(start_server, connect, opened):
    with connect(start_server("--max_calls=1")) as client:
        total = summer(client)
        while not opened or opened[-1].call.done():
            client._cluster.servers[0].sum_streams._crowded_until = 0
            assert total(1) == 6
        count = len(opened)
        assert client.compile(a + x).parameter_names == ("a",)  # Refused until the stream ends.
        assert [total(k) for k in range(3)] == [0, 6, 12]
        assert len(opened) == count


def test_release_that_meets_the_limit_on_calls_gets_through(start_server, connect, opened):
    with connect(start_server("--max_calls=1")) as client:
        spare, total = client.upload({"x": [7.0]}, shards=1), summer(client)
        while not opened or opened[-1].call.done():
            client._cluster.servers[0].sum_streams._crowded_until = 0
            assert total(1) == 6
        spare.release()
        assert client.status().memory.dataset_count == 3


def test_step_that_is_refused_once_makes_way_too(start_server, opened, monkeypatch):
    server = start_server("--max_calls=1")
    with gw.connect([server.address]) as client, gw.connect(server.address) as other:
        nll = client.likelihood(a * x, data=client.upload({"x": [0.5]}))
        others_total = summer(other)
        assert nll([2.0]) == 0
        held = other._cluster.servers[0].sum_streams
        while not opened or opened[-1].call.done():
            held._crowded_until = 0
            assert others_total(1) == 6

        def once_there_is_room(*given):
            held.close()
            return send_terms(*given)

        send_terms = step_call.send_terms
        monkeypatch.setattr(step_call, "send_terms", once_there_is_room)
        own = client._cluster.servers[0].sum_streams
        own._crowded_until = 0
        assert nll([2.0]) == 0
        assert own._crowded_until > 0


def test_threads_get_their_own_answers_as_streams_end_under_them(
    shared_server, connect, monkeypatch
):
    monkeypatch.setattr(sum_streams, "_LIFE_SECONDS", 0.002)
    before = keepers()
    with connect(shared_server) as client, ThreadPoolExecutor(4) as pool:
        with gw.deadline(60):
            total = summer(client)
        assert list(pool.map(total, range(1000))) == list(range(0, 6000, 6))
        wait_until(lambda: keepers() <= before)


def test_answer_that_was_given_up_on_is_not_taken_for_the_next(
    shared_server, connect, opened, monkeypatch
):
    def interrupted(_):
        raise KeyboardInterrupt

    with connect(shared_server) as client:
        total = streaming(client)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(sum_streams._Asked, "result", interrupted)
            total(2)
        assert total(3) == 18
        wait_until(lambda: not opened[0].keeper.is_alive())


def test_ctrl_c_on_a_stream_stops_the_server(start_server, connect, opened):
    server = start_server("--threads=1")
    with connect(server) as client:
        data = client.upload({"x": np.linspace(0, 1, 4_000_000)})
        kernel, total = client.compile(SLOW, summand="value"), streaming(client)
        with interrupted_when(computing(server.process.pid)):
            kernel.sum(data, np.linspace(1, 3, 1000)[:, None])
        assert len(opened) == 1

        def idle():
            busy = computing(server.process.pid)
            time.sleep(1)
            return not busy()

        wait_until(idle)
        assert total(2) == 12


def test_refusal_on_a_stream_keeps_its_code_and_detail(start_server, connect, opened):
    with connect(start_server()) as client:
        total, server = streaming(client), client._cluster.servers[0]
        with pytest.raises(grpc.RpcError) as caught:
            server.begin("Sum", b"").result()
        assert len(opened) == 1
        error = gw._base.errors.from_failure(caught.value)
        assert isinstance(error, gw.InvalidArgumentError) and error.request_id
        assert "the request has no terms" in str(error)
        assert total(2) == 12


def test_deadline_covers_its_own_steps_and_no_others(start_server, connect, opened):
    server = start_server()
    with connect(server, replica_timeout=600) as client:
        total = streaming(client)
        with gw.deadline(1):
            assert [total(2), total(3)] == [12, 18]
        time.sleep(1)
        assert [total(4), total(5)] == [24, 30]
        assert len(opened) == 3
        with pytest.raises(gw.DeadlineExceededError), gw.deadline(1):
            assert total(6) == 36
            freeze(server)
            total(7)
        assert len(opened) == 4
        server.stop()


def test_closing_does_not_wait_for_a_frozen_server_to_end_a_stream(start_server, connect, opened):
    server = start_server()
    with connect(server, replica_timeout=600) as client:
        streaming(client)
        freeze(server)
        client._cluster.servers[0].sum_streams.close()
        wait_until(lambda: not opened[0].keeper.is_alive())
        server.stop()


def test_withdrawn_token_is_replaced_on_a_stream(start_server, connect, tokens, tmp_path, opened):
    server, file = start_server(tokens.flag), tmp_path / "token"
    file.write_text(tokens.of["alice"])
    with connect(server, token_file=file) as client, gw.deadline(60):
        total = streaming(client)
        file.write_text(tokens.of["bob"])
        tokens.write(f"alice {tokens.of['bob']}\n")
        while len(opened) == 1:
            assert total(2) == 12


@pytest.mark.parametrize("lacking", ["a name", "a wrapped channel", "threads"])
def test_steps_go_on_where_no_stream_can_be_had(
    shared_server, connect, opened, monkeypatch, lacking
):
    def refuse(_):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    if lacking == "a name":
        monkeypatch.setattr(bare_stream, "_NEEDED", ("SegregatedCall.renamed",))
        monkeypatch.setattr(bare_stream, "_core", bare_stream._core.__wrapped__)
    elif lacking == "a wrapped channel":  # As tracing libraries make.
        plain = grpc.insecure_channel

        class Passing(grpc.StreamUnaryClientInterceptor):
            def intercept_stream_unary(self, continuation, details, requests):
                return continuation(details, requests)

        monkeypatch.setattr(
            grpc, "insecure_channel", lambda *to: grpc.intercept_channel(plain(*to), Passing())
        )
    else:
        start = threading.Thread.start
        monkeypatch.setattr(
            threading.Thread, "start", lambda t: (refuse if t.name == "gradwire-sums" else start)(t)
        )
    with connect(shared_server) as client:
        total = summer(client)
        assert [total(k) for k in range(4)] == [0, 6, 12, 18]
        assert not client._cluster.servers[0].sum_streams._idle


@pytest.mark.parametrize("support", ["0", "1"])
def test_child_forked_amid_steps_runs(tmp_path, monkeypatch, support):
    monkeypatch.setitem(os.environ, "GRPC_ENABLE_FORK_SUPPORT", support)
    code = """
        gw._transport.sum_streams._GAP_SECONDS = gw._transport.sum_streams._LIFE_SECONDS = 600
        with gw.local(backend="reference") as client:
            data, kernel = client.upload({"x": [1.0, 2.0]}), client.compile(x)
            print([kernel.sum(data).value for _ in range(3)])
            if os.fork() == 0:
                print("child")
                os._exit(0)
            os.wait()
            print(kernel.sum(data).value)
        """
    with python(code, tmp_path) as process:
        assert process.stdout.read() == "[3.0, 3.0, 3.0]\nchild\n3.0\n"


def test_step_has_the_bits_of_the_general_path(start_server, shared_server):
    servers = [start_server(f"--cache_dir={shared_server.cache}", "--max_terms=4"), shared_server]
    events = {"x": np.random.default_rng(0).uniform(1, 2, 1000)}
    steps = []
    for chosen in servers[:1], servers[1:], servers:  # Only on the second do 12 fit in a request.
        with gw.connect([server.address for server in chosen]) as client:
            nll = client.likelihood(gw.exp(a * x) + a, client.upload(events, shards=12))
            value, gradient = nll.value_and_gradient([0.3])
            steps.append((value, *gradient))
    assert steps[0] == steps[1] == steps[2]

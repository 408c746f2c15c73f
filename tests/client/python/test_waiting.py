"""Back-off from an overloaded server, limits that an operator has lowered, and deadlines."""

import contextlib
import itertools
import os
import signal
import threading

import grpc
import numpy as np
import pytest

import gradwire as gw
from gradwire._transport import waiting

x, a = gw.column("x"), gw.parameter("a", 2.0)


@pytest.fixture
def at_pause(monkeypatch):
    """Lists the back-off's pauses. `at_pause.then` runs in the third."""

    class Pauses(list):
        then = None

    pauses, pause = Pauses(), waiting.Backoff.pause

    def counted(backoff):
        pauses.append(backoff)
        if len(pauses) == 3 and pauses.then:
            pauses.then()
        return pause(backoff)

    monkeypatch.setattr(waiting.Backoff, "pause", counted)
    return pauses


def test_pauses_double_up_to_a_second_and_differ_between_clients(monkeypatch):
    slept = []
    monkeypatch.setattr(waiting.time, "sleep", slept.append)
    for backoff in waiting.Backoff(3600), waiting.Backoff(3600):
        assert all(backoff.pause() for _ in range(9))
    pauses, ceilings = np.reshape(slept, (2, 9)), np.minimum(0.02 * 2.0 ** np.arange(9), 1)
    assert np.all((ceilings / 2 <= pauses) & (pauses <= ceilings))
    assert np.all(pauses[0] != pauses[1])


def test_every_call_waits_its_turn_at_a_busy_server(start_server, at_pause):
    server = start_server("--max_calls=1")
    with gw.connect(server.address) as client, gw.connect(server.address) as other:
        kernel, data = client.compile(a * x), client.upload({"x": [1.0, 2.0]})
        blocker, kept = other.compile(x), []
        calls = {
            "compile": (lambda: client.compile(x * x).parameter_names, ()),
            "upload": (lambda: kept.append(client.upload({"x": [5.0]})) or kept[-1].row_count, 1),
            "derive": (lambda: kept.append(data.where(x > 1)) or kept[-1].row_count, 1),
            "sum": (lambda: kernel.sum(data).value, 6),
            "explain": (lambda: bool(kernel.explain().listing), True),
            "evaluate": (lambda: list(kernel.evaluate(data).values), [2, 4]),
            "stream": (lambda: [r.values[0] for r in kernel.stream([{"x": [3.0]}] * 2)], [6, 6]),
        }
        for name, (call, expected) in calls.items():
            at_pause.then = None
            open_stream = blocker.stream(itertools.repeat({"x": [1.0]}))
            next(open_stream)
            at_pause.clear()
            at_pause.then = open_stream.close
            assert call() == expected, name
            assert len(at_pause) >= 3, name


def test_upload_waits_for_room_but_never_for_what_cannot_fit(start_server, at_pause):
    address = start_server("--dataset_memory_mib=4").address
    with gw.connect(address) as client, gw.connect(address, overload_timeout=0.1) as hasty:
        with pytest.raises(gw.ResourceExhaustedError) as caught:
            client.upload({"x": np.ones(600_000)})
        assert not caught.value.waiting_may_help and not at_pause

        first = client.upload({"x": np.zeros(400_000)})
        with pytest.raises(
            gw.ResourceExhaustedError, match=r"still refused after 0\.1 s"
        ) as caught:
            hasty.upload({"x": np.ones(400_000)})
        assert caught.value.waiting_may_help
        with pytest.raises(gw.DeadlineExceededError), gw.deadline(0.1):
            client.upload({"x": np.ones(400_000)})

        at_pause.clear()
        at_pause.then = first.release
        assert client.compile(x).sum(client.upload({"x": np.ones(400_000)})).value == 400_000


def test_requests_are_cut_to_lowered_limits(start_server):
    server = start_server("--max_points=3", "--max_terms=2", "--max_result_mib=1")
    with gw.connect(server.address) as client:
        data, kernel = client.upload({"x": [1.0, 2.0]}), client.compile(a * x)
        points = np.arange(7.0)[:, None]
        assert np.array_equal(kernel.sum(data, points).value, 3 * points[:, 0])
        assert np.array_equal(kernel.evaluate(data, points).values, points * [1, 2])
        assert np.array_equal(kernel.evaluate({"x": [1.0, 2.0]}, points).values, points * [1, 2])

        nll = client.likelihood(a * x, data)
        assert (nll + nll + nll)([2.0]) == pytest.approx(-3 * np.log(8))

        wide = client.compile(gw.add(*(gw.parameter(f"p{k}", 0.0) for k in range(400))) * x)
        assert np.array_equal(wide.sum(data, moments=True).moments.outer, np.full((400, 400), 5))


@contextlib.contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        os.waitid(os.P_PID, server.process.pid, os.WSTOPPED)
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def test_deadline_ends_every_call_and_leaves_the_client_usable(start_server):
    server = start_server()
    with gw.connect(server.address) as client:
        kernel, data = client.compile(a * x), client.upload({"x": [1.0, 2.0]})
        stream = kernel.stream(itertools.repeat({"x": [1.0]}))
        next(stream)  # Its call is opened before there is any deadline.
        calls = [
            lambda: next(stream),
            client.status,
            lambda: client.compile(x * x),
            lambda: kernel.sum(data),
            lambda: kernel.evaluate(data),
            lambda: kernel.evaluate({"x": [1.0]}),
            lambda: gw.connect(server.address),
            lambda: client.upload({"x": [3.0]}),
        ]
        with frozen(server):
            for call in calls:
                with pytest.raises(gw.DeadlineExceededError) as caught, gw.deadline(0.05):
                    call()
                assert caught.value.code == grpc.StatusCode.DEADLINE_EXCEEDED
        assert kernel.sum(data).value == 6

        server.stop()
        with pytest.raises(gw.DeadlineExceededError), gw.deadline(0.05):
            client.status()


def test_deadline_is_of_one_thread_and_cannot_be_extended(client):
    answers = []
    with gw.deadline(0):
        with pytest.raises(gw.DeadlineExceededError), gw.deadline(float("inf")):
            client.status()
        thread = threading.Thread(target=lambda: answers.append(client.status()))
        thread.start()
        thread.join()
    with gw.deadline(float("inf")):
        answers.append(client.status())
    assert len(answers) == 2
    with pytest.raises(gw.InvalidArgumentError, match="seconds"), gw.deadline(float("nan")):
        pass

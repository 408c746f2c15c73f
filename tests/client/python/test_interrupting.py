"""Ctrl-C and forks."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import gradwire as gw
from gradwire._calls.shard_uploads import ShardUpload
from gradwire._readers.columns import Table
from processes import children, cpu_seconds, ends_soon

x, a = gw.column("x"), gw.parameter("a", 2.0, bounds=(1, 3))
SLOW = gw.add(*(gw.lgamma(2 + gw.sin(k * a * x)) for k in range(1, 30)))


def wait_until(condition):
    end = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.01)


@pytest.fixture(scope="module")
def private():
    with gw.local(backend="cpu", threads=1) as client:
        yield client


@pytest.fixture
def pid(private):
    """The private server's. After the test it must fall idle, and still answer."""
    pid = private._cluster.servers[0]._server._process.pid
    yield pid

    def idle():
        before = cpu_seconds(pid)
        time.sleep(0.2)
        return cpu_seconds(pid) - before < 0.005 and not children(pid)

    wait_until(idle)
    assert private.compile(a * x).sum(private.upload({"x": [1.0, 2.0]})).value == 6


@contextlib.contextmanager
def interrupted_when(condition):
    def interrupt():
        wait_until(condition)
        os.kill(os.getpid(), signal.SIGINT)

    thread = threading.Thread(target=interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            thread.start()
            yield
    finally:
        thread.join()


def computing(pid):
    start = cpu_seconds(pid)
    return lambda: cpu_seconds(pid) > start + 0.2


def test_ctrl_c_cancels_a_sum_of_many_minutes(private, pid):
    data = private.upload({"x": np.linspace(0, 1, 4_000_000)})
    kernel = private.compile(SLOW, summand="value")
    with interrupted_when(computing(pid)):
        kernel.sum(data, np.linspace(1, 3, 1000)[:, None])


@pytest.mark.parametrize("fit", [gw.fit, lambda nll: gw.fit_many(nll, starts=200, seed=1)])
def test_ctrl_c_cancels_fits(private, pid, fit):
    nll = private.likelihood(SLOW + 100, private.upload({"x": np.linspace(0, 1, 4_000_000)}))
    before = set(threading.enumerate())
    with interrupted_when(computing(pid)):
        fit(nll)
    wait_until(lambda: set(threading.enumerate()) <= before)


def test_ctrl_c_cancels_a_compile(private, pid):
    def compiler_is_frozen():  # So that only the server can end it.
        for child in children(pid):
            os.kill(child, signal.SIGSTOP)
            return True
        return False

    with interrupted_when(compiler_is_frozen):
        private.compile(gw.add(*(gw.sin(k * a + x) ** 2 for k in range(2000))), gradient=True)


def test_ctrl_c_cancels_an_upload(private, pid, monkeypatch):
    batches, passes, stalled = Table.batches, [], threading.Event()

    def stalling(table, first=0):
        passes.append(table)
        for batch in batches(table, first):
            yield batch
            while len(passes) == 2:  # The first pass only hashes.
                stalled.set()
                time.sleep(0.01)

    def held():
        private._cluster.servers[0].holds.flush()
        return private.status().memory.dataset_bytes

    monkeypatch.setattr(Table, "batches", stalling)
    with interrupted_when(lambda: stalled.is_set() and held() >= 8e6):
        private.upload({"x": np.zeros(1_000_000)})
    wait_until(lambda: held() < 8e6)


@contextlib.contextmanager
def python(code, tmp_path):
    """In a process group of its own, as under a shell. Forked children end with its stdin."""
    prelude = "import os, signal, sys, time, gradwire as gw\nx = gw.column('x')\n"
    command = [sys.executable, "-u", "-c", prelude + textwrap.dedent(code)]
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        env=os.environ | {"TMPDIR": str(tmp_path)},
    ) as process:
        watchdog = threading.Timer(90, os.killpg, (process.pid, signal.SIGKILL))
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()


def test_ctrl_c_at_a_terminal_spares_the_private_server(tmp_path):
    code = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with gw.local(backend="reference") as client:
            try:
                os.killpg(0, signal.SIGINT)
                time.sleep(60)
            except KeyboardInterrupt:
                print(client.compile(x).sum(client.upload({"x": [1.0, 2.0]})).value)
        """
    with python(code, tmp_path) as process:
        assert process.stdout.read() == "3.0\n"


@pytest.mark.parametrize(("replicas", "tls"), [(1, False), (1, True), (2, False)])
@pytest.mark.parametrize(("moments", "fewest"), [("random", 200), ("locks", 1)])
def test_client_works_and_exits_after_many_interrupts(
    start, certificates, monkeypatch, replicas, tls, moments, fewest
):
    flags = ["--listen=127.0.0.1:0", *certificates.tls_flags] if tls else []
    monkeypatch.setenv("GRADWIRE_TLS_CA", str(certificates.authority.cert) if tls else "")
    addresses = [start(*flags).address for _ in range(replicas)]
    command = [sys.executable, Path(__file__).with_name("interrupted_loop.py"), moments, *addresses]
    assert int(subprocess.check_output(command, timeout=120)) >= fewest
    with gw.connect(addresses) as client:
        wait_until(lambda: not any(s.memory.dataset_count for s in client.statuses().values()))


def test_copy_that_arrives_after_its_own_release_is_let_go_at_the_end(start, monkeypatch):
    addresses = [start().address for _ in range(2)]
    late = []

    def interrupted(*arguments):
        late.append(arguments)
        raise KeyboardInterrupt

    def held(client):
        return sum(status.memory.dataset_count for status in client.statuses().values())

    with gw.connect(addresses) as client:
        nll = client.likelihood(a * x + 1, client.upload({"x": [1.0, 2.0]}))
        send = ShardUpload.send
        monkeypatch.setattr(ShardUpload, "send", interrupted)
        with pytest.raises(KeyboardInterrupt):
            gw.fit_many(nll, starts=[[1.5], [2.5]])
        client._cluster.flush_releases()
        send(*late[0])
        assert held(client) == 2
    with gw.connect(addresses) as client:
        assert held(client) == 0


def test_exit_does_not_wait_for_ever_for_a_channel_to_close(shared_server, tmp_path):
    code = f"""
        gw._transport.holds._CLOSE_SECONDS = 0.1
        gw._transport.channel.Channel.close = lambda _: time.sleep(600)
        client = gw.connect({shared_server.address!r})
        """
    with python(code, tmp_path) as process:
        assert process.wait() == 0


def test_forked_child_is_told_why_not_and_leaves_its_parent_alone(tmp_path):
    code = """
        with gw.local(backend="reference") as client:
            data, kernel = client.upload({"x": [1.0, 2.0]}), client.compile(x)
            streams = [kernel.stream({"x": [float(k)]} for k in range(n)) for n in (1, 2, 2)]
            for stream in streams:
                next(stream)
            if os.fork() == 0:
                for call in [
                    lambda: kernel.sum(data),
                    lambda: client.upload({"x": [3.0]}),
                    lambda: next(streams[0]),
                    lambda: next(streams[1]),
                    lambda: gw.connect(client.address),
                    gw.local,
                ]:
                    try:
                        call()
                    except gw.InvalidArgumentError as error:
                        print("after a fork" in str(error), end=" ")
                data.release()
                sys.exit()  # Through the `with`, the exit handlers and the finalisers.
            print(os.wait()[1], client.status().memory.dataset_count, end=" ")
            print(kernel.sum(data).value, next(streams[1]).values, next(streams[2]).values)
        """
    with python(code, tmp_path) as process:
        assert process.stdout.read() == 6 * "True " + "0 1 3.0 [1.] [1.]\n"
    assert process.returncode == 0


def test_child_forked_before_the_first_client_can_connect(tmp_path):
    code = """
        if os.fork() == 0:
            print(gw.local(backend="reference").status().backend)
        else:
            os.wait()
        """
    with python(code, tmp_path) as process:
        assert process.stdout.read() == "reference\n"


def test_private_server_dies_with_its_parent_though_a_forked_child_lives(tmp_path):
    code = """
        client = gw.local(backend="reference")
        if os.fork() == 0:
            print(client._cluster.servers[0]._server._process.pid)
        sys.stdin.read()
        """
    with python(code, tmp_path) as parent:
        server = int(parent.stdout.readline())
        parent.kill()
        assert ends_soon(server)

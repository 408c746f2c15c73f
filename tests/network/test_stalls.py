"""Both clients, when a replica is there but its answers are held up."""

import contextlib
import socket
import subprocess
import threading
import time

import pytest

import gradwire as gw
from delay_proxy import delayed
from hosts import PIPES
from program import LANGUAGES, Program, command

TIMEOUT = 2


class Relay:
    """From a loopback port to the Unix socket of `server`, which may be changed."""

    def __init__(self, server):
        self.server = server
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._gates, self._sockets = [], [self._listener]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.socket(socket.AF_UNIX)
                self._sockets += near, far
                far.connect(self.server.address.removeprefix("unix:"))
                self._gates.append(gate := threading.Event())
                gate.set()
                for ends in (near, far), (far, near):
                    threading.Thread(target=self._carry, args=(*ends, gate), daemon=True).start()

    @staticmethod
    def _carry(source, sink, gate):
        with contextlib.suppress(OSError):
            while (piece := source.recv(1 << 16)) and gate.wait():
                sink.sendall(piece)
            sink.shutdown(socket.SHUT_WR)

    @contextlib.contextmanager
    def stalled(self):
        """The connections that are open now."""
        for gate in self._gates:
            gate.clear()
        try:
            yield
        finally:
            for gate in self._gates:
                gate.set()

    def close(self):
        for each in self._sockets:
            with each, contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


@pytest.fixture(params=LANGUAGES)
def fitting(request, start):
    """A program with two shards behind a relay, and two on a server that is reached directly."""
    with contextlib.closing(Relay(start())) as relay:
        other = start()
        words = command(request.param, [relay.address, other.address], replica_timeout=TIMEOUT)
        with subprocess.Popen(words, **PIPES) as process:
            try:
                program = Program(process)
                program.do("upload", 10_000)
                program.do("sum", 0)
                yield program, relay, other
            finally:
                process.kill()


def held_by(server):
    with gw.connect(server.address) as client:
        return client.status().memory.dataset_count


def test_replica_that_answers_a_new_connection_keeps_its_shards(fitting):
    program, relay, other = fitting
    with relay.stalled():
        program.tell("sum", 0)
        time.sleep(2.5 * TIMEOUT)
        assert program.busy and held_by(other) == 2
    program.check()


def test_another_server_behind_a_balancer_cannot_vouch_for_a_silent_one(fitting, start):
    program, relay, other = fitting
    relay.server = start()
    with relay.stalled():
        began = time.monotonic()
        program.do("sum", 0)
        assert held_by(other) == 4
        assert time.monotonic() - began < 25, "only gRPC's keepalive ended the wait"


@pytest.mark.parametrize("language", LANGUAGES)
def test_client_connects_to_replicas_that_take_over_a_second_to_answer(language, start):
    with delayed(start().address, 1.2) as one, delayed(start().address, 1.2) as other:
        words = command(language, [one, other])
        ended = subprocess.run(words, input="", capture_output=True, text=True, check=True)
    assert ended.stdout == "0\n"

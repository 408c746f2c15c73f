"""A connection to one of several servers, which is given up on rather than waited for."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

import grpc

from gradwire._base.errors import CallFailure
from gradwire._transport.addresses import Target
from gradwire._transport.channel import Shape
from gradwire._transport.connection import REFUSALS, Connection, Pending
from gradwire._transport.connection_settings import ConnectionSettings
from gradwire._transport.open_calls import OpenCall
from gradwire._transport.waiting import seconds_left
from gradwire.v1 import service_pb2

_PROBE_SECONDS = 1.0
_LATE = grpc.StatusCode.DEADLINE_EXCEEDED


def _given_up() -> CallFailure:
    return CallFailure(grpc.StatusCode.UNAVAILABLE, "the replica does not answer")


class _Calls:
    """Those that are open, so that another thread can end them all."""

    def __init__(self) -> None:
        self.allowed = False
        # A WeakSet forgets a member in Python code, where Ctrl-C would be lost.
        self._open: set[weakref.ref[OpenCall]] = set()

    def add(self, call: OpenCall) -> OpenCall:
        self._open.add(weakref.ref(call, self._open.discard))
        if not self.allowed:  # The replica was given up on after the caller chose it.
            call.cancel()
        return call

    def unfinished(self) -> list[OpenCall]:
        calls = (reference() for reference in self._open.copy())
        return [call for call in calls if call is not None and not call.done()]


class Replica(Connection):
    """It is down until it has answered."""

    def __init__(self, settings: ConnectionSettings, target: Target) -> None:
        self._calls = _Calls()
        self._starts: dict[str, Callable[..., Any]] = {}
        super().__init__(settings, target)
        self.up = False
        self._ask = self.channel.method("Status", wait=False)
        self._probe: OpenCall | None = None
        self._probed_at = -_PROBE_SECONDS
        self._vouched: threading.Event | None = None  # Once this probe has been repeated aside.

    def _method(self, name: str, shape: Shape = "unary_unary") -> Callable[..., Any]:
        # A release has a short timeout, and may come at exit, when a future can start no thread.
        blocks = name in ("Release", "Renew")
        calls, start = self._calls, self.channel.method(name, shape, wait=blocks)
        if shape == "unary_unary":
            self._starts[name] = start

        def attempt(*arguments: Any, **options: Any) -> Any:
            if shape != "unary_unary":
                return calls.add(start(*arguments, **options))
            if not calls.allowed:
                raise _given_up()
            call = start(*arguments, **options)
            return call if blocks else calls.add(call).result()

        return attempt

    def begin(self, name: str, request: object) -> Pending:
        return self._calls.add(self._starts[name](request))

    @property
    def busy(self) -> bool:
        return bool(self._calls.unfinished())

    @property
    def probing(self) -> bool:
        return self._probe is not None

    def await_server(self, failure: grpc.RpcError) -> None:
        """Asks once, since moving shards costs more than that."""
        try:
            self.ask_status(self.settings.replica_timeout)
        except grpc.RpcError as latest:
            seconds_left()  # The caller's own deadline says nothing of the replica.
            if self.up and latest.code() not in REFUSALS:
                self._give_up(latest)

    def start_probe(self) -> None:
        """Only one thread at a time may call this and `read_probe`."""
        now, timeout = time.monotonic(), self.settings.replica_timeout
        waited = now - self._probed_at
        if self._probe is None:
            if not self.up or waited >= _PROBE_SECONDS:
                self._probe = self._ask(service_pb2.StatusRequest(), timeout)
                self._probed_at, self._vouched = now, None
        elif self.up and self._vouched is None and timeout / 10 <= waited < timeout:
            self._ask_aside(timeout - waited)

    def _ask_aside(self, timeout: float) -> None:
        """On a slow link, the probe may only be queued behind our own events."""
        vouched = self._vouched = threading.Event()
        channel, instance = self.channel, self.instance

        def ask() -> None:
            # Behind a balancer, a new connection may reach another server.
            if channel.instance_aside(timeout) == instance != "":
                vouched.set()

        threading.Thread(target=ask, name="gradwire-probe", daemon=True).start()

    def read_probe(self) -> grpc.RpcError | None:
        """Takes the replica as up or down, if the answer has come. Returns any failure."""
        if self._probe is None or not self._probe.done():
            return None
        probe, self._probe = self._probe, None
        failure = None
        try:
            self.note(probe.result())
        except grpc.RpcError as caught:
            failure = caught.with_traceback(None)  # Or this frame would keep the replica alive.
            if failure.code() == _LATE and self._vouched is not None and self._vouched.is_set():
                return None
            if failure.code() not in REFUSALS:
                self._give_up(failure)
                return failure
        self._calls.allowed = True
        if failure is None or not self.up:
            self.holds.release_again()
        self.up = True
        return failure

    def _give_up(self, failure: grpc.RpcError) -> None:
        self.fault = self.channel.no_answer(failure)
        self.up = self._calls.allowed = False
        for call in self._calls.unfinished():
            call.cancel()

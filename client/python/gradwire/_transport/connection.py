"""A connection to one server."""

import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import grpc

from gradwire._base.errors import (
    Error,
    InvalidArgumentError,
    LoadBalancerError,
    UnavailableError,
    detail_of,
)
from gradwire._transport.addresses import Target
from gradwire._transport.channel import Channel, Shape, check_not_forked
from gradwire._transport.connection_settings import ConnectionSettings
from gradwire._transport.holds import LEASE_SECONDS, Holds
from gradwire._transport.private_server import PrivateServer
from gradwire._transport.waiting import Backoff, seconds_left
from gradwire.v1 import service_pb2

_CONNECT_SECONDS = 10
_MOST_PROBES, _ENOUGH_ALIKE = 16, 8

# Failures that show a server to be there.
REFUSALS = grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.RESOURCE_EXHAUSTED


class Pending(Protocol):
    """A unary call whose answer has not been taken."""

    def result(self) -> Any: ...

    def cancel(self) -> object: ...


class _Deferred(NamedTuple):
    """Is made when its answer is wanted: with one server, a future would only cost time."""

    method: Callable[..., Any]
    request: object

    def result(self) -> Any:
        return self.method(self.request)

    def cancel(self) -> None:
        pass


class Connection:
    """Thread-safe. It lives, with its private server, while anything refers to it.

    Each of its calls is one attempt, and lets grpc.RpcError through.
    """

    up = True  # A lone server is waited for, so it never counts as down.
    fault: Error | None = None  # Why a replica was last given up on.

    def __init__(
        self, settings: ConnectionSettings, target: Target, server: PrivateServer | None = None
    ) -> None:
        self.settings, self.target, self.address = settings, target, target.address
        # As the server last gave them.
        self.instance = ""
        self.features: frozenset[str] = frozenset()
        self.limits: Mapping[str, int] = {}
        self._server = server
        self._closed = False
        channel = self.channel = Channel(settings, target)

        self.compile: Callable[..., service_pb2.CompileResponse] = self._method("Compile")
        self.derive: Callable[..., service_pb2.DeriveResponse] = self._method("Derive")
        self.explain: Callable[..., service_pb2.ExplainResponse] = self._method("Explain")
        self.status: Callable[..., service_pb2.StatusResponse] = self._method("Status")
        self.sum: Callable[..., service_pb2.SumResponse] = self._method("Sum")
        self.evaluate_likelihood = self._method("EvaluateLikelihood")
        self.evaluate = self._method("Evaluate", "stream_stream")
        self.upload = self._method("Upload", "stream_stream")
        self.upload_whole: Callable[..., service_pb2.UploadResponse] = self._method("Upload")
        self.fit = self._method("Fit", "unary_stream")
        self.fit_once = self._method("Fit")
        self.fit_relayed = self._method("Fit", "stream_stream")

        def disconnect() -> None:
            channel.close()
            if server is not None:
                server.stop()

        self.holds = Holds(
            self._method("Release"), self._method("Renew"), channel.read_token, disconnect
        )
        weakref.finalize(self, self.holds.close_later).atexit = False

    def _method(self, name: str, shape: Shape = "unary_unary") -> Callable[..., Any]:
        """It must not refer to `self`, or the thread of the holds would keep that alive."""
        return self.channel.method(name, shape)

    def begin(self, name: str, request: object) -> Pending:
        return _Deferred(getattr(self, name.lower()), request)

    def greet(self) -> None:
        try:
            self.ask_status(_CONNECT_SECONDS)
        except grpc.RpcError as failure:
            if failure.code() in REFUSALS:
                raise
            seconds_left()
            raise self.channel.no_answer(failure) from None

    def ask_status(self, timeout: float) -> None:
        self.note(self.status(service_pb2.StatusRequest(), timeout))

    def note(self, status: service_pb2.StatusResponse) -> None:
        self.features, self.limits = frozenset(status.features), dict(status.limits)
        self.instance = status.server_instance
        if "renew" in self.features:
            # A private server ends with this process, so its holds need never lapse.
            self.holds.lease = LEASE_SECONDS if self._server is None else 0
            self.holds.renew_within(self.limits["idle_seconds"])

    def heard_from(self, instance: str) -> None:
        """Tells a restart, after which one process answers, from a balancer that scatters calls."""
        if instance == self.instance or not instance:
            return
        changes = alike = 0
        for _ in range(_MOST_PROBES):
            try:
                self.ask_status(_CONNECT_SECONDS)
                latest = self.instance
            except grpc.RpcError as failure:
                latest = detail_of(failure).server_instance
                if failure.code() not in REFUSALS or not latest:
                    return
            changes, alike = (changes, alike + 1) if latest == instance else (changes + 1, 0)
            instance = latest
            if changes == 3:
                self.instance = ""  # So that the next call fails too.
                raise LoadBalancerError(
                    f"calls to {self.address} reach different servers, as behind a load balancer "
                    "that scatters them, but a dataset lives on one; connect to the replicas "
                    "themselves, by a list of addresses or a name that resolves to them all"
                )
            if alike == _ENOUGH_ALIKE:
                return

    def close_later(self) -> None:
        self._closed = True
        self.holds.close_later()

    def close(self) -> None:
        self._closed = True
        self.holds.close()

    @property
    def has_ended(self) -> bool:
        """Whether its server is a private one that no longer runs."""
        return self._server is not None and self._server.has_ended

    def check_open(self) -> None:
        if self._closed:
            raise InvalidArgumentError("the client is closed")
        check_not_forked()

    def await_server(self, failure: grpc.RpcError) -> None:
        """After an outage, returns once a server answers, even with a refusal."""
        backoff = Backoff(self.settings.reconnect_timeout)
        while backoff.pause():
            self.check_open()
            if self._server is not None:
                self._server.check_running()  # Nobody would restart it.
            try:
                self.ask_status(min(max(backoff.left, 1), _CONNECT_SECONDS))
            except grpc.RpcError as latest:
                if fault := self.channel.lasting_fault(latest):
                    raise fault from None
                if latest.code() not in REFUSALS:
                    continue
            return
        raise UnavailableError(
            f"the server at {self.address} went away, and was not back within "
            f"{self.settings.reconnect_timeout:g} s: {failure.details()}"
        )

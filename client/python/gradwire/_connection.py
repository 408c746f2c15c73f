"""The channel to a server, and the rules for retrying a call: see docs/protocol.md."""

import os
import re
import time
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import grpc

from gradwire._errors import InvalidArgumentError, UnavailableError, detail_of, from_failure
from gradwire._holds import Holds
from gradwire._private_server import PrivateServer
from gradwire.v1 import service_pb2

_T = TypeVar("_T")

_SERVICE = "/gradwire.v1.EvaluationService"
_CONNECT_SECONDS = 10
_RETRIES = 8  # Of one call, for each cause: an outage, or one thing that goes missing.
# A server that is shutting down cancels its calls, and ABORTED is a broken upload.
_OUTAGE = grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.ABORTED

_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # Or a new channel would inherit an old one's failure to connect.
    ("grpc.use_local_subchannel_pool", 1),
    # Notices a server that vanished during a long call without closing its socket.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
]


class Resendable(Protocol):
    """A kernel or a dataset, which the server may lose at any time."""

    @property
    def id(self) -> str: ...

    def _resend(self) -> None:
        """Makes one attempt, and lets grpc.RpcError through."""


class Connection:
    """Thread-safe. It lives, with its private server, while any handle refers to it."""

    def __init__(
        self, address: str, reconnect_seconds: float, server: PrivateServer | None = None
    ) -> None:
        self.address = address
        self._reconnect_seconds = reconnect_seconds
        self._server = server
        self._process = os.getpid()
        self._closed = False

        # gRPC would send even a loopback address to $http_proxy.
        loopback = re.match(r"(localhost|127\.[0-9.]+|\[::1\]):", address)
        options = [*_OPTIONS, ("grpc.enable_http_proxy", int(not loopback))]
        channel = grpc.insecure_channel(address, options)

        def method(shape: Callable[..., Any], name: str) -> Callable[..., Any]:
            callable_: Callable[..., Any] = shape(
                f"{_SERVICE}/{name}",
                getattr(service_pb2, f"{name}Request").SerializeToString,
                getattr(service_pb2, f"{name}Response").FromString,
            )
            return callable_

        self.compile: Callable[..., service_pb2.CompileResponse]
        self.derive: Callable[..., service_pb2.DeriveResponse]
        self.explain: Callable[..., service_pb2.ExplainResponse]
        self.status: Callable[..., service_pb2.StatusResponse]
        self.compile, self.derive, self.explain, self.status = (
            method(channel.unary_unary, name) for name in ("Compile", "Derive", "Explain", "Status")
        )
        # Its requests come already encoded.
        self.sum: grpc.UnaryUnaryMultiCallable[bytes, service_pb2.SumResponse]
        self.sum = channel.unary_unary(f"{_SERVICE}/Sum", None, service_pb2.SumResponse.FromString)
        self.evaluate = method(channel.stream_stream, "Evaluate")
        self.upload = method(channel.stream_stream, "Upload")

        def disconnect() -> None:
            channel.close()
            if server is not None:
                server.stop()

        self.holds = Holds(method(channel.unary_unary, "Release"), disconnect)
        weakref.finalize(self, self.holds.close_later).atexit = False
        try:
            status = self.status(service_pb2.StatusRequest(), timeout=_CONNECT_SECONDS)
        except grpc.RpcError as failure:
            self.close()
            raise from_failure(failure, f"no gradwire server answers at {address}: ") from None
        self.features = frozenset(status.features)

    def close(self) -> None:
        self._closed = True
        self.holds.close()

    def check_open(self) -> None:
        if self._closed:
            raise InvalidArgumentError("the client is closed")
        if os.getpid() != self._process:
            raise InvalidArgumentError(
                "a client cannot be used after a fork; start workers with the 'spawn' method, and "
                "connect in each"
            )

    def call(self, attempt: Callable[[], _T], needs: Sequence[Resendable] = ()) -> _T:
        """Runs `attempt` until it succeeds, re-sending those of `needs` that the server lacks."""
        recovery = None
        while True:
            self.check_open()
            try:
                return attempt()
            except grpc.RpcError as caught:
                failure = caught
            recovery = recovery or Recovery(self, needs)
            recovery.prepare_retry(failure)

    def await_server(self, failure: grpc.RpcError) -> None:
        deadline = time.monotonic() + self._reconnect_seconds
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(0.02)
            self.check_open()
            if self._server is not None:
                self._server.check_running()  # Nobody would restart it.
            try:
                self.status(service_pb2.StatusRequest(), timeout=min(left, _CONNECT_SECONDS))
            except grpc.RpcError:
                continue
            return
        raise UnavailableError(
            f"the server at {self.address} went away, and was not back within "
            f"{self._reconnect_seconds:g} s: {failure.details()}"
        )


class Recovery:
    """Counts the retries of one call, so that they end."""

    def __init__(self, connection: Connection, needs: Sequence[Resendable]) -> None:
        self._connection = connection
        self._needs = {need.id: need for need in needs}
        self._retries: Counter[str] = Counter()

    def prepare_retry(self, failure: grpc.RpcError) -> None:
        """Removes the cause of `failure`, or raises it as one of our errors."""
        self._connection.check_open()
        if failure.code() in _OUTAGE:
            self._count("outage", failure)
            self._connection.await_server(failure)
            return
        detail = detail_of(failure)
        named = dict.fromkeys([*detail.missing_kernel_ids, *detail.missing_dataset_ids])
        missing = [self._needs[name] for name in named if name in self._needs]
        if failure.code() != grpc.StatusCode.NOT_FOUND or not missing:
            raise from_failure(failure) from None
        try:
            for need in missing:
                self._count(need.id, failure)
                need._resend()
        except grpc.RpcError as second:
            # If something else went missing meanwhile, the retry starts the re-send over.
            if second.code() != grpc.StatusCode.NOT_FOUND:
                self.prepare_retry(second)

    def _count(self, cause: str, failure: grpc.RpcError) -> None:
        self._retries[cause] += 1
        if self._retries[cause] > _RETRIES:
            raise from_failure(failure, f"gave up after {_RETRIES} retries: ") from None

"""A connection to a server, and the rules for retrying a call: see docs/protocol.md."""

import sys
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, TypeVar

import grpc

from gradwire._channel import Channel, check_not_forked
from gradwire._connection_settings import ConnectionSettings
from gradwire._errors import (
    InvalidArgumentError,
    UnavailableError,
    detail_of,
    from_failure,
    waiting_may_help,
)
from gradwire._holds import Holds
from gradwire._private_server import PrivateServer
from gradwire._waiting import Backoff, seconds_left
from gradwire.v1 import service_pb2

_T = TypeVar("_T")
_Code = grpc.StatusCode

_CONNECT_SECONDS = 10
_RETRIES = 8  # Of one call, for each cause: a restart, or one thing that goes missing.
# A server that is shutting down cancels its calls, and ABORTED is a broken upload.
_OUTAGE = _Code.UNAVAILABLE, _Code.CANCELLED, _Code.ABORTED


class Resendable(Protocol):
    """A kernel or a dataset, which the server may lose at any time."""

    @property
    def id(self) -> str: ...

    def _resend(self) -> None:
        """Makes one attempt, and lets grpc.RpcError through."""


class Connection:
    """Thread-safe. It lives, with its private server, while any handle refers to it."""

    def __init__(self, settings: ConnectionSettings, server: PrivateServer | None = None) -> None:
        self.settings = settings
        self.address = settings.address
        # As the server last gave them.
        self.instance = ""
        self.features: frozenset[str] = frozenset()
        self._limits: Mapping[str, int] = {}
        self._server = server
        self._closed = False
        channel = self.channel = Channel(settings)

        self.compile: Callable[..., service_pb2.CompileResponse] = channel.method("Compile")
        self.derive: Callable[..., service_pb2.DeriveResponse] = channel.method("Derive")
        self.explain: Callable[..., service_pb2.ExplainResponse] = channel.method("Explain")
        self.status: Callable[..., service_pb2.StatusResponse] = channel.method("Status")
        self.sum: Callable[[bytes], service_pb2.SumResponse] = channel.method("Sum", encoded=True)
        self.evaluate = channel.method("Evaluate", stream=True)
        self.upload = channel.method("Upload", stream=True)

        def disconnect() -> None:
            channel.close()
            if server is not None:
                server.stop()

        self.holds = Holds(channel.method("Release"), disconnect)
        weakref.finalize(self, self.holds.close_later).atexit = False
        try:
            self.call(self._greet)
        except BaseException:
            self.close()
            raise

    def _greet(self) -> None:
        try:
            self._ask_status(_CONNECT_SECONDS)
        except grpc.RpcError as failure:
            if failure.code() in (_Code.UNAUTHENTICATED, _Code.RESOURCE_EXHAUSTED):
                raise
            seconds_left()
            raise self.channel.no_answer(failure) from None

    def _ask_status(self, timeout: float) -> None:
        status = self.status(service_pb2.StatusRequest(), timeout)
        self.features, self._limits = frozenset(status.features), dict(status.limits)
        self.instance = status.server_instance

    def limit(self, name: str) -> int:
        """One of those that Status reports. An operator may have lowered it."""
        return self._limits.get(name, sys.maxsize)

    def close(self) -> None:
        self._closed = True
        self.holds.close()

    def check_open(self) -> None:
        if self._closed:
            raise InvalidArgumentError("the client is closed")
        check_not_forked()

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
        """Returns once a server answers, even with a refusal."""
        backoff = Backoff(self.settings.reconnect_timeout)
        while backoff.pause():
            self.check_open()
            if self._server is not None:
                self._server.check_running()  # Nobody would restart it.
            try:
                self._ask_status(min(max(backoff.left, 1), _CONNECT_SECONDS))
            except grpc.RpcError as latest:
                if fault := self.channel.lasting_fault(latest):
                    raise fault from None
                if latest.code() not in (_Code.UNAUTHENTICATED, _Code.RESOURCE_EXHAUSTED):
                    continue
            return
        raise UnavailableError(
            f"the server at {self.address} went away, and was not back within "
            f"{self.settings.reconnect_timeout:g} s: {failure.details()}"
        )


class Recovery:
    """Counts and times the retries of one call, so that they end."""

    def __init__(self, connection: Connection, needs: Sequence[Resendable]) -> None:
        self._connection = connection
        self._needs = {need.id: need for need in needs}
        self._retries: Counter[str] = Counter()
        self._overload: Backoff | None = None
        self._outage: Backoff | None = None

    def prepare_retry(self, failure: grpc.RpcError) -> None:
        """Removes the cause of `failure`, or raises it as one of our errors."""
        self._connection.check_open()
        if failure.code() in _OUTAGE:
            self._after_outage(failure)
        elif waiting_may_help(failure):
            self._after_overload(failure)
        elif failure.code() == _Code.UNAUTHENTICATED:
            self._after_refusal(failure)
        elif failure.code() == _Code.NOT_FOUND:
            self._resend(failure)
        else:
            raise from_failure(failure) from None

    def _after_outage(self, failure: grpc.RpcError) -> None:
        connection = self._connection
        before = connection.instance
        connection.await_server(failure)
        if connection.instance != before:
            self._count("restart", failure)  # This very call may be what ends each server.
            self._overload = self._outage = None
            return
        # The same server: the network broke, or it is draining and still answers Status.
        self._outage = self._outage or Backoff(connection.settings.reconnect_timeout)
        if not self._outage.pause():
            self._count("outage", failure)

    def _after_overload(self, failure: grpc.RpcError) -> None:
        seconds = self._connection.settings.overload_timeout
        self._overload = self._overload or Backoff(seconds)
        if not self._overload.pause():
            context = f"still refused after {seconds:g} s: " if seconds else ""
            raise from_failure(failure, context) from None

    def _after_refusal(self, failure: grpc.RpcError) -> None:
        """A token that has been withdrawn may have been replaced in its file."""
        channel = self._connection.channel
        self._retries["token"] += 1
        if self._connection.settings.token_file is None or self._retries["token"] > 1:
            raise channel.refusal(failure) from None
        channel.read_token()

    def _resend(self, failure: grpc.RpcError) -> None:
        detail = detail_of(failure)
        named = dict.fromkeys([*detail.missing_kernel_ids, *detail.missing_dataset_ids])
        missing = [self._needs[name] for name in named if name in self._needs]
        if not missing:
            raise from_failure(failure) from None
        for need in missing:
            try:
                need._resend()
            except grpc.RpcError as second:
                if second.code() != _Code.NOT_FOUND:  # Which has a bound of its own.
                    self.prepare_retry(second)
                    return
                # Something else went missing meanwhile, so the retry starts the re-send over.
                self._count(need.id, failure)
                return
            self._count(need.id, failure)

    def _count(self, cause: str, failure: grpc.RpcError) -> None:
        self._retries[cause] += 1
        if self._retries[cause] > _RETRIES:
            raise from_failure(failure, f"gave up after {_RETRIES} retries: ") from None

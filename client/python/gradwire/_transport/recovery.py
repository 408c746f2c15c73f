"""The rules for retrying a call: see docs/internals/protocol.md."""

from collections import Counter
from collections.abc import Iterable
from typing import Protocol

import grpc

from gradwire._base.errors import UnavailableError, detail_of, from_failure, waiting_may_help
from gradwire._transport.connection import Connection
from gradwire._transport.waiting import Backoff

_Code = grpc.StatusCode

_RETRIES = 8  # Of one call, for each cause: a restart, or one thing that goes missing.
# A server that is shutting down cancels its calls, and ABORTED is a broken upload.
_OUTAGE = _Code.UNAVAILABLE, _Code.CANCELLED, _Code.ABORTED


class Resendable(Protocol):
    """A kernel or a shard, which a server may lose at any time."""

    @property
    def id(self) -> str: ...

    def _resend(self, server: Connection) -> None:
        """Makes one attempt, and lets grpc.RpcError through."""


class Recovery:
    """Counts and times the retries of one call, so that they end."""

    def __init__(self) -> None:
        self._retries: Counter[tuple[str, str]] = Counter()  # By address and cause.
        self._overload: Backoff | None = None
        self._outage: Backoff | None = None

    def prepare_retry(
        self, server: Connection, failure: grpc.RpcError, needs: Iterable[Resendable] = ()
    ) -> None:
        """Removes the cause of `failure`, or raises it as one of our errors.

        A replica may be down afterwards, so the retry must choose its server anew.
        """
        server.check_open()
        if failure.code() in _OUTAGE:
            self._after_outage(server, failure)
        elif waiting_may_help(failure):
            self._after_overload(server, failure)
        elif failure.code() == _Code.UNAUTHENTICATED:
            self._after_refusal(server, failure)
        elif failure.code() == _Code.NOT_FOUND:
            self._resend(server, failure, needs)
        else:
            raise from_failure(failure) from None

    def _after_outage(self, server: Connection, failure: grpc.RpcError) -> None:
        before = server.instance
        server.await_server(failure)
        if server.instance != before or not server.up:
            self._count(server, "restart", failure)  # This very call may be what ends each server.
            self._overload = self._outage = None
            return
        # The same server: the network broke, or it is draining and still answers Status.
        self._outage = self._outage or Backoff(server.settings.reconnect_timeout)
        if not self._outage.pause():
            self._count(server, "outage", failure)

    def _after_overload(self, server: Connection, failure: grpc.RpcError) -> None:
        seconds = server.settings.overload_timeout
        self._overload = self._overload or Backoff(seconds)
        if not self._overload.pause():
            context = f"still refused after {seconds:g} s: " if seconds else ""
            raise from_failure(failure, context) from None

    def _after_refusal(self, server: Connection, failure: grpc.RpcError) -> None:
        """A token that has been withdrawn may have been replaced in its file."""
        self._retries[server.address, "token"] += 1
        if server.settings.token_file is None or self._retries[server.address, "token"] > 1:
            raise server.channel.refusal(failure) from None
        server.channel.read_token()

    def _resend(
        self, server: Connection, failure: grpc.RpcError, needs: Iterable[Resendable]
    ) -> None:
        detail = detail_of(failure)
        server.heard_from(detail.server_instance)
        named = {*detail.missing_kernel_ids, *detail.missing_dataset_ids}
        missing = list({need.id: need for need in needs if need.id in named}.values())
        if not missing:
            raise from_failure(failure) from None
        for need in missing:
            try:
                need._resend(server)
            except grpc.RpcError as second:
                if second.code() != _Code.NOT_FOUND:  # Which has a bound of its own.
                    self.prepare_retry(server, second)
                    return
                # Something else went missing meanwhile, so the retry starts the re-send over.
                self._count(server, need.id, failure)
                return
            self._count(server, need.id, failure)

    def _count(self, server: Connection, cause: str, failure: grpc.RpcError) -> None:
        self._retries[server.address, cause] += 1
        if self._retries[server.address, cause] <= _RETRIES:
            return
        context = f"gave up after {_RETRIES} retries: "
        if not server.up:  # The call's own failure may only be that we cancelled it.
            raise UnavailableError(f"{context}{server.fault}") from None
        raise from_failure(failure, context) from None

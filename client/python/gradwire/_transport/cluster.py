"""One client's servers, and calls to any or all of them: see docs/operations/replicas.md."""

from __future__ import annotations

import sys
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import grpc

from gradwire._base.errors import UnavailableError, from_code
from gradwire._transport.addresses import Target
from gradwire._transport.channel import check_not_forked
from gradwire._transport.connection import Connection, Pending
from gradwire._transport.connection_settings import ConnectionSettings
from gradwire._transport.private_server import PrivateServer
from gradwire._transport.recovery import Recovery, Resendable
from gradwire._transport.seats import Seats, targets_of
from gradwire._transport.waiting import Backoff

# Only this process's other threads could make room on a private server.
_PRIVATE_OVERLOAD_SECONDS = 2.0


class Job(Protocol):
    """Work that must be done where its data is."""

    def home(self) -> Connection: ...

    def needs(self) -> Sequence[Resendable]: ...


_T = TypeVar("_T")
_J = TypeVar("_J", bound=Job)


class View(NamedTuple):
    """The servers at one moment. The same object serves until something changes."""

    seats: Sequence[Connection]
    up: Sequence[Connection]

    def choices(self, slot: int) -> list[Connection]:
        """Where a shard may be, best first."""
        turn, seat = divmod(slot, len(self.seats))
        others = [server for server in self.up if server is not self.seats[seat]]
        start = turn % max(len(others), 1)
        own = [self.seats[seat]] if len(others) < len(self.up) else []
        return own + others[start:] + others[:start]


class Cluster:
    """Thread-safe. A lone server is a cluster of one, whose datasets are whole."""

    def __init__(self, settings: ConnectionSettings, server: PrivateServer | None = None) -> None:
        check_not_forked()
        self.settings = settings
        self._seats: Seats | None = None
        targets = targets_of(settings)
        if isinstance(settings.address, tuple) or len(targets) > 1:
            self._seats = Seats(settings, targets)
            self._view = View(self._seats.replicas, ())
        else:  # gRPC looks the name up itself, and again whenever it reconnects.
            lone = Connection(settings, Target(settings.address, settings.address), server)
            self._view = View((lone,), (lone,))
        try:
            # A replica that was too busy is up, but has not told its features and limits.
            if not any(known.instance for known in self.servers):
                self.call(Connection.greet)
            if self._seats is not None and (faults := self._seats.faults()):
                warnings.warn(f"carrying on without some replicas: {faults}", stacklevel=3)
        except BaseException:
            self.close()
            raise

    @property
    def sharded(self) -> bool:
        return self._seats is not None

    @property
    def servers(self) -> Sequence[Connection]:
        return self._view.seats if self._seats is None else self._seats.replicas

    @property
    def in_use(self) -> dict[str, bool]:
        """By address. A name that has had no address stands for itself, and is not in use."""
        unknown = dict.fromkeys(() if self._seats is None else self._seats.unknown_names, False)
        return {server.address: server.up for server in self.servers} | unknown

    @property
    def features(self) -> frozenset[str]:
        """Those that every server has."""
        known = [server.features for server in self.servers if server.features]
        return frozenset.intersection(*known) if known else frozenset()

    def require(self, feature: str, lack: str) -> None:
        """Fails, with `lack` as the message, unless every server has the feature."""
        if feature not in self.features:
            raise from_code(grpc.StatusCode.UNIMPLEMENTED, lack)

    def limit(self, name: str) -> int:
        """One of those that Status reports, the lowest of any server's."""
        return min(server.limits.get(name, sys.maxsize) for server in self.servers)

    def check_open(self) -> None:
        self.servers[0].check_open()

    def close(self) -> None:
        if self._seats is not None:
            self._seats.stop()
        for server in self.servers:  # So that frozen ones are waited for together.
            server.close_later()
        for server in self.servers:
            server.close()

    def flush_releases(self) -> None:
        for server in self.servers:
            server.holds.flush(partial(self._answers, server))

    def _answers(self, server: Connection) -> bool:
        if self._seats is not None:
            self._seats.used_at = time.monotonic()  # An idle client would not notice a freeze.
        return server.up

    def view(self) -> View:
        """Waits until a server is up."""
        if self._seats is None:
            return self._view
        backoff = None
        while True:
            self._seats.used_at = time.monotonic()
            seats, last = self._seats.replicas, self._view
            if up := [replica for replica in seats if replica.up]:
                if last.seats != seats or last.up != up:
                    last = self._view = View(seats, up)
                return last
            self.check_open()
            backoff = backoff or Backoff(self.settings.reconnect_timeout)
            if not backoff.pause():
                raise UnavailableError(
                    f"every replica went away, and none was back within "
                    f"{self.settings.reconnect_timeout:g} s: {self._seats.faults()}"
                )

    def call(self, attempt: Callable[[Connection], _T], needs: Sequence[Resendable] = ()) -> _T:
        """Runs `attempt` on any server until it succeeds, re-sending what that lacks of `needs`."""
        recovery = None
        while True:
            server = self.view().up[0]
            server.check_open()
            try:
                return attempt(server)
            except grpc.RpcError as caught:
                failure = caught
            recovery = recovery or Recovery()
            recovery.prepare_retry(server, failure, needs)

    def spread(
        self,
        method: str,
        jobs: Sequence[_J],
        pack: Callable[[Sequence[_J]], tuple[int, object]],
        take: Callable[[Connection, Sequence[_J], Any], None],
    ) -> None:
        """Has each job answered once, with one request at a time to every server at once.

        `pack` makes a request of a server's first jobs, and says of how many. `take` gets the
        server, those jobs and the response.
        """
        recovery = Recovery()
        batches: list[tuple[Connection, list[_J]]] = []
        while jobs:
            self.check_open()
            queues: dict[Connection, list[_J]] = {}
            for job in jobs:
                queues.setdefault(job.home(), []).append(job)
            requests, batches[:] = [], []
            for server, queue in queues.items():
                count, request = pack(queue)
                requests.append((server, request))
                batches.append((server, queue[:count]))
            failures = self.ask_each(method, requests, lambda k, answer: take(*batches[k], answer))
            if len(failures) < len(batches):  # Retries are bounded only while they achieve nothing.
                recovery = Recovery()
            for k, (server, sent) in enumerate(batches):
                if k in failures:
                    needs = [need for job in sent for need in job.needs()]
                    recovery.prepare_retry(server, failures[k], needs)
                else:
                    del queues[server][: len(sent)]
            jobs = [job for queue in queues.values() for job in queue]

    def ask_each(
        self,
        method: str,
        requests: Sequence[tuple[Connection, object]],
        take: Callable[[int, Any], None],
    ) -> dict[int, grpc.RpcError]:
        """Makes one attempt at them all at once. Responses and failures go by their places."""
        calls: list[Pending] = []
        failures = {}
        try:
            for server, request in requests:
                calls.append(server.begin(method, request))
            for k, call in enumerate(calls):
                try:
                    response = call.result()
                except grpc.RpcError as failure:
                    failures[k] = failure
                    continue
                requests[k][0].heard_from(response.server_instance)
                take(k, response)
        except BaseException:
            for call in calls:
                call.cancel()
            raise
        return failures

    def ask_all(self, method: str, request: object) -> dict[str, Any]:
        """The responses of the servers that are up, by address. There is at least one."""
        responses: dict[str, Any] = {}
        self.spread(
            method,
            [_Visit(self, server) for server in self.view().up],
            lambda visits: (len(visits), request),
            lambda server, _, response: responses.update({server.address: response}),
        )
        return responses


def private_cluster(flags: list[str]) -> Cluster:
    """Starts a server, which ends when the cluster is closed or nothing refers to it."""
    check_not_forked()
    # Its holds must outlast any suspension of this process, and end with it anyway.
    server = PrivateServer([f"--idle_seconds={2**32 - 1}", *flags])
    settings = ConnectionSettings(server.address, overload_timeout=_PRIVATE_OVERLOAD_SECONDS)
    return Cluster(settings, server)


@dataclass(frozen=True)
class _Visit:
    """A job for one server or, if that goes down, for any."""

    cluster: Cluster
    server: Connection

    def home(self) -> Connection:
        return self.server if self.server.up else self.cluster.view().up[0]

    def needs(self) -> Sequence[Resendable]:
        return ()

"""Renews and lets go of datasets, and finally closes the channel, on a thread of its own.

A finaliser can run on any thread, in the middle of anything, gRPC's own locks included. So all that
one does is put an item on a SimpleQueue, which is safe there, and this thread does the rest.
"""

import atexit
import contextlib
import contextvars
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import TypeAlias

import grpc

from gradwire._base.errors import Error, waiting_may_help
from gradwire._transport.open_calls import Latch
from gradwire._transport.waiting import Backoff, current_deadline
from gradwire.v1 import service_pb2

Claim: TypeAlias = tuple[str, str]  # A dataset's id, and the holder.

# How long a hold outlives a client that has died. One that was only suspended sends its data again.
LEASE_SECONDS = 180

_RENEWALS_IN_A_LEASE = 4
_RENEWAL_CLAIMS = 4096  # In one request.
_RELEASE_SECONDS = 5
_ALL_OWED: Claim = "", ""
_CLOSE_SECONDS = 15  # Enough to give up on a frozen server, and to kill it if it is private.


class Holds:
    """The claims that one connection has made. Thread-safe."""

    def __init__(
        self,
        release: Callable[..., object],
        renew: Callable[..., service_pb2.RenewResponse],
        read_token: Callable[[], None],
        disconnect: Callable[[], None],
    ) -> None:
        self.lease = 0  # The idle time to ask for. 0 is the server's longest.
        self._release, self._renew, self._read_token = release, renew, read_token
        self._pause = math.inf  # Between renewals.
        self._renewed_at = time.monotonic()
        self._disconnect = disconnect
        self._claims: set[Claim] = set()
        self._unanswered: set[Claim] = set()  # Never renewed, and released again at the end.
        self._owed: set[Claim] = set()  # Releases that did not get through.
        self._queue: SimpleQueue[Claim | threading.Event | None] = SimpleQueue()
        self._unsent: deque[Claim] = deque()  # As many as are queued or under way.
        self._again = False  # Whether _ALL_OWED is in the queue.
        self._closing = False
        self._process = os.getpid()
        self._thread = threading.Thread(
            # In an empty context, so that it can inherit no deadline.
            target=contextvars.Context().run,
            args=(self._run,),
            name="gradwire-holds",
            daemon=True,
        )
        self._thread.start()
        atexit.register(self.close)

    def renew_within(self, seconds: int) -> None:
        """Has the claims renewed often enough for a server that keeps them so long."""
        pause = min(seconds, LEASE_SECONDS) / _RENEWALS_IN_A_LEASE
        if pause != self._pause:
            self._pause = pause
            self._queue.put(threading.Event())  # It wakes the thread.

    def expect(self, claim: Claim) -> None:
        """It is being asked for. If that call is given up, it may still outrun its own release."""
        self._unanswered.add(claim)

    def answered(self, claim: Claim) -> None:
        self._unanswered.discard(claim)

    def add(self, claim: Claim) -> None:
        self._claims.add(claim)
        self._unanswered.discard(claim)
        self._owed.discard(claim)

    def release_later(self, claim: Claim) -> None:
        self._unsent.append(claim)
        self._queue.put(claim)

    def release_again(self) -> None:
        """Those that did not get through, as in an outage or behind an upload."""
        if self._owed and not self._again:
            self._again = True
            self.release_later(_ALL_OWED)

    def flush(self, answers: Callable[[], bool] = lambda: True) -> None:
        """Waits for the releases asked for so far, until a deadline or `answers` is false."""
        if not self._unsent or os.getpid() != self._process:
            return
        reached, end = Latch(), current_deadline() or math.inf
        self._queue.put(reached)
        # An interrupt inside `is_alive` can make a thread count as ended from then on.
        while self._thread in threading.enumerate() and not reached.wait(0.1):
            if time.monotonic() >= end or not answers():
                return

    def close_later(self) -> None:
        self._closing = True
        self._queue.put(None)

    def close(self) -> None:
        if os.getpid() == self._process:  # A forked child must leave its parent's things alone.
            self.close_later()
            self._thread.join(_CLOSE_SECONDS)

    def _run(self) -> None:
        try:
            while (item := self._next_item()) is not None:
                if isinstance(item, threading.Event):
                    item.set()
                    continue
                try:
                    self._send_owed() if item is _ALL_OWED else self._send(item)
                except grpc.RpcError:  # The hold expires, or has gone with its server.
                    if self._closing:  # A frozen server would be waited for once for each claim.
                        return
                self._unsent.popleft()
            with contextlib.suppress(grpc.RpcError):
                for claim in self._claims.copy() | self._unanswered.copy():
                    self._send(claim)
        finally:
            self._disconnect()
            atexit.unregister(self.close)

    def _next_item(self) -> Claim | threading.Event | None:
        """Renews the claims whenever that falls due meanwhile."""
        while not self._closing and self._pause < math.inf:
            left = self._renewed_at + self._pause - time.monotonic()
            if left <= 0:
                self._renew_all()
                continue
            with contextlib.suppress(Empty):
                return self._queue.get(timeout=left)
        return self._queue.get()

    def _renew_all(self) -> None:
        self._renewed_at = time.monotonic()
        claims = list(self._claims.copy() - self._owed.copy())
        try:
            for first in range(0, len(claims), _RENEWAL_CLAIMS):
                request = service_pb2.RenewRequest()
                for dataset_id, holder in claims[first : first + _RENEWAL_CLAIMS]:
                    hold = request.datasets.add(id=dataset_id).hold
                    hold.holder, hold.idle_seconds = holder, self.lease
                self.renew_within(self._renew(request, timeout=_RELEASE_SECONDS).idle_seconds)
        except grpc.RpcError as failure:
            # The next try comes after a quarter of the usual pause.
            self._renewed_at = time.monotonic() - 0.75 * self._pause
            if failure.code() == grpc.StatusCode.UNAUTHENTICATED:
                with contextlib.suppress(Error):  # The user's next call reports it.
                    self._read_token()
        else:
            self.release_again()

    def _send_owed(self) -> None:
        self._again = False
        for claim in self._owed.copy():
            if claim in self._owed:  # Or its shard has come back meanwhile.
                self._send(claim)

    def _send(self, claim: Claim) -> None:
        request = service_pb2.ReleaseRequest(dataset_id=claim[0], holder=claim[1])
        backoff = Backoff(_RELEASE_SECONDS)
        self._owed.add(claim)
        while True:
            try:
                self._release(request, timeout=_RELEASE_SECONDS)
                break
            except grpc.RpcError as failure:
                if not (waiting_may_help(failure) and backoff.pause()):
                    raise
        self._claims.discard(claim)
        self._owed.discard(claim)

"""Keeps track of which replicas there are, and which of them answer."""

from __future__ import annotations

import contextvars
import threading
import time
import weakref
from queue import SimpleQueue

import grpc

from gradwire._base.errors import AuthenticationError, Error, UnavailableError
from gradwire._transport.addresses import Target, resolve
from gradwire._transport.connection_settings import ConnectionSettings
from gradwire._transport.open_calls import Latch
from gradwire._transport.replica import Replica
from gradwire._transport.waiting import seconds_left

_TICK_SECONDS = 0.1
_LOOKUP_SECONDS = 2.0
_IDLE_SECONDS = 5.0  # A client that has made no call for so long leaves the replicas alone.


class Seats:
    """The replicas in a lasting order, so that a change moves few shards. Thread-safe."""

    def __init__(self, settings: ConnectionSettings, targets: list[Target]) -> None:
        """Returns once each has answered or failed, and raises unless one has answered."""
        self._settings = settings
        self.replicas = tuple(Replica(settings, target) for target in targets)
        self.unknown_names = _unknown_names(settings, targets)
        self.used_at = self._looked_up_at = time.monotonic()
        self._found: SimpleQueue[list[Target]] | None = None  # While a lookup is under way.
        self._stopped = Latch()
        try:
            self._greet()
        except BaseException:
            for replica in self.replicas:
                replica.close()
            raise
        self._thread = threading.Thread(
            # In an empty context, so that it can inherit no deadline.
            target=contextvars.Context().run,
            args=(_watch, weakref.ref(self), self._stopped),
            name="gradwire-replicas",
            daemon=True,
        )
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()

    def _greet(self) -> None:
        if not self.replicas:
            names = ", ".join(self._settings.addresses)
            raise UnavailableError(
                f"no gradwire server answers at {names}: the name has no address"
            )
        for replica in self.replicas:
            replica.start_probe()
        while any(replica.probing for replica in self.replicas):
            time.sleep(0.002)
            for replica in self.replicas:
                failure = replica.read_probe()
                seconds_left()
                if failure is not None and failure.code() == grpc.StatusCode.UNAUTHENTICATED:
                    raise replica.channel.refusal(failure)
                if isinstance(replica.fault, AuthenticationError):
                    raise replica.fault
        if not any(replica.up for replica in self.replicas):
            raise UnavailableError(self.faults())

    def faults(self) -> str:
        """Why the replicas that are not in use are not. It is empty if all are."""
        faults = [str(r.fault) for r in self.replicas if r.fault is not None and not r.up]
        faults += (f"no address is known for {name}" for name in self.unknown_names)
        return "; ".join(faults[:3]) + (f"; and {len(faults) - 3} more" if faults[3:] else "")

    def _tick(self) -> None:
        now = time.monotonic()
        for replica in self.replicas:
            replica.read_probe()
        if now - self.used_at > _IDLE_SECONDS and not any(r.busy for r in self.replicas):
            return
        for replica in self.replicas:
            replica.start_probe()
        if self._found is None:
            if now - self._looked_up_at >= _LOOKUP_SECONDS:
                self._found = _look_up_aside(self._settings)
        elif not self._found.empty():
            targets, self._found, self._looked_up_at = self._found.get(), None, now
            self._seat(targets)

    def _seat(self, targets: list[Target]) -> None:
        """One that answers keeps its seat, whatever a name server says."""
        seated = list(self.replicas)
        vacant = [k for k, r in enumerate(seated) if not r.up and r.target not in targets]
        known = {replica.address for replica in seated}
        for target in targets:
            if target.address not in known:
                newcomer = Replica(self._settings, target)
                if vacant:
                    seated[vacant.pop(0)] = newcomer
                else:
                    seated.append(newcomer)
        self.replicas = tuple(seated)
        found = {target.name for target in targets}
        self.unknown_names = [name for name in self.unknown_names if name not in found]
        if self._stopped.is_set():  # Meanwhile, so the client has not closed these.
            for replica in seated:
                if replica.address not in known:
                    replica.close()


def targets_of(settings: ConnectionSettings) -> list[Target]:
    found = {target.address: target for name in settings.addresses for target in resolve(name)}
    return sorted(found.values())


def _unknown_names(settings: ConnectionSettings, targets: list[Target]) -> list[str]:
    found = {target.name for target in targets}
    # A name is also missing there if another has the same addresses.
    return [name for name in settings.addresses if name not in found and not resolve(name)]


def _look_up_aside(settings: ConnectionSettings) -> SimpleQueue[list[Target]]:
    """A slow name server must not delay the news that a replica has frozen."""
    found: SimpleQueue[list[Target]] = SimpleQueue()
    threading.Thread(
        target=lambda: found.put(targets_of(settings)), name="gradwire-lookup", daemon=True
    ).start()
    return found


def _watch(reference: weakref.ref[Seats], stopped: Latch) -> None:
    while not stopped.wait(_TICK_SECONDS) and (seats := reference()) is not None:
        try:
            seats._tick()
        except (Error, ValueError, RuntimeError):
            # Credentials cannot be read or a thread started just now, or the channels are closed.
            stopped.wait(_LOOKUP_SECONDS)
        del seats

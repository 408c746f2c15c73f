"""Asks a server for sums on streams that stay open from one step to the next.

A call costs both sides more to start than a request on an open stream costs altogether. But a
stream counts against the server's limit on calls even while it is idle. So one is opened only when
sums follow each other closely and the server has calls to spare, and each ends soon.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue

import grpc
from google.protobuf.message import DecodeError

from gradwire._base.errors import Error, detail_of
from gradwire._transport.bare_stream import BareStream
from gradwire._transport.waiting import current_deadline, seconds_left
from gradwire.v1 import service_pb2

_GAP_SECONDS = 0.01  # The longest from one answer to the next request that is worth a stream.
_LIFE_SECONDS = 0.25
_CROWDED_SECONDS = 10.0
_CLOSE_SECONDS = 0.1


class _Stream:
    """It belongs to whoever has taken it out of `idle`, which `dict.pop` does atomically.

    Its last owner leaves it to a thread of its own, since ending it means waiting for the server.
    """

    def __init__(self, call: BareStream, idle: dict[_Stream, bool], every: set[_Stream]) -> None:
        self.call = call
        self.deadline = current_deadline()  # A call has one for all its requests.
        self.ends_at = time.monotonic() + _LIFE_SECONDS
        self._idle, self._every = idle, every
        self._expired = False
        self._cancels: SimpleQueue[bool] = SimpleQueue()
        self.keeper = threading.Thread(target=self._keep, name="gradwire-sums", daemon=True)

    def end(self, cancel: bool = False) -> None:
        """Safe in a finaliser."""
        self._cancels.put(cancel)

    def give_back(self) -> None:
        self._idle[self] = True
        if self._expired and self._idle.pop(self, False):
            self.end()

    def _keep(self) -> None:
        self._every.add(self)
        try:
            cancel = self._cancels.get(timeout=_LIFE_SECONDS)
        except Empty:
            self._expired = True
            cancel = not self._idle.pop(self, False) and self._cancels.get()
        if cancel:
            self.call.cancel()
        self.call.close()
        self._every.discard(self)


class _Asked:
    """A request whose answer has not been taken. Its stream serves no other until it has."""

    def __init__(self, stream: _Stream, streams: SumStreams) -> None:
        self._stream: _Stream | None = stream
        self._streams = streams

    def result(self) -> service_pb2.SumResponse:
        stream = self._stream
        assert stream is not None
        try:
            answer = stream.call.receive()
            if answer is None:
                raise Error("the server ended a stream of sums with a request unanswered")
            self._stream = None
            stream.give_back()
            return service_pb2.SumResponse.FromString(answer)
        except DecodeError:
            raise Error("the server's answer to a sum cannot be parsed") from None
        except grpc.RpcError:
            self._streams.end_idle()  # They may have the same fault, such as a withdrawn token.
            raise
        finally:
            self.cancel()

    def cancel(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            stream.end(cancel=True)

    __del__ = cancel


class SumStreams:
    """Those to one server: one for each thread that is asking. Thread-safe."""

    def __init__(self, open_call: Callable[[], BareStream | None]) -> None:
        self._open_call = open_call
        self._idle: dict[_Stream, bool] = {}
        self._every: set[_Stream] = set()
        self._answered: tuple[float, float | None] = -math.inf, None  # When, under which deadline.
        self._crowded_until = -math.inf

    def begin(self, request: bytes) -> _Asked | None:
        """None if the request should have a call of its own."""
        seconds_left()
        now, deadline = time.monotonic(), current_deadline()
        stream = self._take_idle()
        if stream is not None and (stream.deadline != deadline or now > stream.ends_at):
            stream.end()
            stream = None
        if stream is None:
            then, deadline_then = self._answered
            if now - then > _GAP_SECONDS or deadline != deadline_then or now < self._crowded_until:
                return None
            if (stream := self._open()) is None:
                return None
        asked = _Asked(stream, self)
        stream.call.send(request)
        return asked

    def answered(self) -> None:
        """For each sum, whether or not a stream carried it."""
        self._answered = time.monotonic(), current_deadline()

    def refused(self, failure: grpc.RpcError) -> None:
        """For a failure of any call to the server. Streams make way if it has too many open."""
        if detail_of(failure).too_many_calls:
            self._crowded_until = time.monotonic() + _CROWDED_SECONDS
            self.end_idle()

    def end_idle(self) -> None:
        while (stream := self._take_idle()) is not None:
            stream.end()

    def close(self) -> None:
        """Gives them a moment to end well, and cancels those that do not."""
        self.end_idle()
        for _ in range(2):
            end = time.monotonic() + _CLOSE_SECONDS
            for stream in self._every.copy():
                stream.keeper.join(max(end - time.monotonic(), 0))
                stream.call.cancel()

    def _open(self) -> _Stream | None:
        if (call := self._open_call()) is None:
            return None
        stream = _Stream(call, self._idle, self._every)
        try:
            stream.keeper.start()
        except RuntimeError:  # As while the interpreter exits.
            call.cancel()
            call.close()
            return None
        except BaseException:  # Ctrl-C, as it waits for the thread to run.
            stream.end(cancel=True)
            raise
        return stream

    def _take_idle(self) -> _Stream | None:
        try:
            return self._idle.popitem()[0]
        except KeyError:
            return None

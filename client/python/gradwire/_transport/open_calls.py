"""Calls that stay open while their caller does other things, and that Ctrl-C cannot damage.

Python raises KeyboardInterrupt, or whatever a signal's handler raises, almost anywhere in the main
thread. grpcio and `threading` take locks in Python code, so an interrupt there can leave one held
for good, and every thread that needs it then hangs. So a caller never touches such a call itself.
One thread opens and cancels them all, each stream has a thread that reads it, and they talk to the
caller through SimpleQueues, whose operations cannot be interrupted halfway.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import grpc

from gradwire._base.errors import CallFailure

_T = TypeVar("_T")

# A signal that reaches another thread does not wake this one, so no wait is longer than this.
_WAKE_SECONDS = 0.1


def take(queue: SimpleQueue[_T]) -> _T:
    """Waits for the next item, or for Ctrl-C."""
    while True:
        with contextlib.suppress(Empty):
            return queue.get(timeout=_WAKE_SECONDS)


class Latch(threading.Event):
    """An event that one thread waits for, and that an interrupt cannot leave locked."""

    def __init__(self) -> None:
        self._wakes: SimpleQueue[None] = SimpleQueue()
        self._open = False

    def is_set(self) -> bool:
        return self._open

    def set(self) -> None:
        self._open = True
        self._wakes.put(None)

    def wait(self, timeout: float | None = None) -> bool:
        if not self._open:
            with contextlib.suppress(Empty):
                self._wakes.get(timeout=timeout)
        return self._open


def requests_from(queue: SimpleQueue[Any], owner: object) -> Iterator[Any]:
    """The items of a queue until None, or until `owner` is dropped, as after an interrupt."""
    dropped = weakref.ref(owner, queue.put)
    return itertools.takewhile(lambda item: item is not dropped, iter(queue.get, None))


@functools.cache
def job_queue() -> SimpleQueue[Callable[[], object]]:
    """That of a thread which runs the jobs in order. A job must neither wait nor raise."""
    jobs: SimpleQueue[Callable[[], object]] = SimpleQueue()

    def run() -> None:
        while True:
            jobs.get()()

    threading.Thread(target=run, name="gradwire-calls", daemon=True).start()
    return jobs


def start_thread(name: str, target: Callable[[], object]) -> None:
    """Starts a daemon, which would hang if the `Thread.start` that made it were interrupted."""
    failures: SimpleQueue[RuntimeError | None] = SimpleQueue()

    def start() -> None:
        try:
            threading.Thread(target=target, name=name, daemon=True).start()
            failures.put(None)
        except RuntimeError as failure:
            failures.put(failure)

    job_queue().put(start)
    if failure := take(failures):
        raise failure


def _detached(failure: Exception) -> Exception:
    """grpcio raises the call itself, whose methods take its lock."""
    if isinstance(failure, grpc.RpcError):
        return CallFailure(failure.code(), failure.details() or "", failure.trailing_metadata())
    return failure.with_traceback(None)


class _Rpc:
    """grpcio's call. Its methods never run on the caller's thread."""

    def __init__(self) -> None:
        self.answers: SimpleQueue[Any] = SimpleQueue()  # Responses, and then an exception.
        self.wanted: SimpleQueue[bool] = SimpleQueue()  # True for each response, False to stop.
        self.ended = False
        self._call: Any = None

    def open(self, start: Callable[[], Any], streams: bool) -> None:
        try:
            call = self._call = start()
            if not streams:
                call.add_done_callback(self._deliver)
                return
            if not call.add_callback(self._note_end):
                self._note_end()
            threading.Thread(
                target=self._read, args=(call,), name="gradwire-stream", daemon=True
            ).start()
        except Exception as failure:
            self._end_with(_detached(failure))

    def cancel(self) -> None:
        self._end_with(CallFailure(grpc.StatusCode.CANCELLED, "the client gave up on the call"))
        self.wanted.put(False)
        call, self._call = self._call, None
        if call is not None:
            call.cancel()

    def _deliver(self, call: Any) -> None:
        if not call.cancelled():
            failure = call.exception()
            self._end_with(call.result() if failure is None else _detached(failure))

    def _read(self, call: Any) -> None:
        try:
            while self.wanted.get():
                self.answers.put(next(call))
        except Exception as failure:
            self._end_with(_detached(failure))

    def _end_with(self, answer: object) -> None:
        self.answers.put(answer)
        self._note_end()

    def _note_end(self) -> None:
        self.ended = True


class OpenCall:
    """A call that is under way, and is cancelled if dropped. A unary one has one response.

    Any thread may cancel it, but only one may read it. A failure is raised as a CallFailure.
    """

    def __init__(self, start: Callable[[], Any], streams: bool) -> None:
        """`start` makes grpcio's future, or its stream of responses."""
        self._rpc, self._jobs = _Rpc(), job_queue()
        self._end: Exception | None = None
        self._on_drop = weakref.finalize(self, self._jobs.put, self._rpc.cancel)
        self._on_drop.atexit = False
        self._jobs.put(functools.partial(self._rpc.open, start, streams))

    def __iter__(self) -> OpenCall:
        return self

    def __next__(self) -> Any:
        if self._end is None:
            self._rpc.wanted.put(True)
            answer = take(self._rpc.answers)
            if not isinstance(answer, Exception):
                return answer
            self._end = answer
        raise copy.copy(self._end)  # Its traceback would otherwise tie the caller's frames to us.

    def result(self) -> Any:
        """Waits for the response of a unary call."""
        try:
            return next(self)
        finally:
            self.cancel()  # After Ctrl-C.

    def done(self) -> bool:
        return self._rpc.ended

    def cancel(self) -> None:
        """Returns at once, and is safe in a finaliser."""
        self._jobs.put(self._rpc.cancel)
        self._on_drop.detach()

"""A two-way stream that runs on its caller's thread.

grpcio's own streams hand every message through two more threads, which costs more than all the rest
of a short step. This uses the layer beneath them, on which its blocking calls are built. That layer
is not public, so nothing may depend on it: where it is not as we know it, there is no stream.
"""

from __future__ import annotations

import functools
import importlib
import time
from operator import attrgetter
from typing import Any

import grpc

from gradwire._base.errors import CallFailure

_NEEDED = (
    "BatchOperationEvent.batch_operations",
    "BatchOperationEvent.tag",
    "PropagationConstants.GRPC_PROPAGATE_DEFAULTS",
    "ReceiveInitialMetadataOperation",
    "ReceiveMessageOperation.message",
    "ReceiveStatusOnClientOperation.code",
    "ReceiveStatusOnClientOperation.details",
    "ReceiveStatusOnClientOperation.trailing_metadata",
    "SegregatedCall.cancel",
    "SegregatedCall.next_event",
    "SegregatedCall.operate",
    "SendCloseFromClientOperation",
    "SendInitialMetadataOperation",
    "SendMessageOperation",
)
_CODES = {code.value[0]: code for code in grpc.StatusCode}
_ANSWER, _STATUS = "answer", "status"


@functools.cache
def _core() -> Any:
    try:
        core = importlib.import_module("grpc._cython.cygrpc")
        attrgetter(*_NEEDED)(core)
        # With that on, a forked child would wait for ever for an idle stream to end.
        return None if core.is_fork_support_enabled() else core
    except (ImportError, AttributeError):
        return None


def open_stream(
    channel: Any, path: str, timeout: float | None, metadata: object
) -> BareStream | None:
    """None if this grpcio, or something that wraps its channels, does not allow it."""
    if (core := _core()) is None:
        return None
    deadline = None if timeout is None else time.time() + timeout
    try:
        batches = (
            ((core.SendInitialMetadataOperation(metadata, 0),), None),
            ((core.ReceiveInitialMetadataOperation(0),), None),
            ((core.ReceiveStatusOnClientOperation(0),), _STATUS),
        )
        flags = core.PropagationConstants.GRPC_PROPAGATE_DEFAULTS
        start = channel._channel.segregated_call
        call = start(flags, path.encode(), None, deadline, metadata, None, batches)
    except (AttributeError, TypeError):
        return None
    return BareStream(core, call, len(batches))


class BareStream:
    """Any thread may call `cancel` and `done`, but only one at a time the rest.

    It is freed once `receive` has failed or `close` has returned.
    """

    def __init__(self, core: Any, call: Any, started: int) -> None:
        self._core, self._call = core, call
        # The batches that may be waited for. One wait too many would read freed memory.
        self._due = started
        self._status: Any = None

    def send(self, request: bytes) -> None:
        """Its answer must be received before the next is sent."""
        core = self._core
        self._start(_ANSWER, core.SendMessageOperation(request, 0), core.ReceiveMessageOperation(0))

    def receive(self) -> bytes | None:
        """None if the server ended the stream with no failure."""
        while self._due:
            event = self._wait()
            if event.tag is _ANSWER:
                answer: bytes | None = event.batch_operations[1].message()
                if answer is not None:
                    return answer
        status = self._status
        code = _CODES.get(status.code(), grpc.StatusCode.UNKNOWN)
        if code == grpc.StatusCode.OK:
            return None
        raise CallFailure(code, status.details(), status.trailing_metadata())

    def close(self) -> None:
        """Waits for the server to end its side, unless the stream is cancelled."""
        self._start(None, self._core.SendCloseFromClientOperation(0))
        while self._due:
            self._wait()

    def cancel(self) -> None:
        self._call.cancel(grpc.StatusCode.CANCELLED.value[0], "the client cancelled the call")

    def done(self) -> bool:
        return self._status is not None

    def _start(self, tag: str | None, *operations: object) -> None:
        if self._due and self._call.operate(operations, tag):
            self._due += 1

    def _wait(self) -> Any:
        # grpcio may free the call if the wait is interrupted, as by Ctrl-C. Nothing is then due.
        due, self._due = self._due, 0
        event = self._call.next_event()
        self._due = due - 1
        if event.tag is _STATUS:
            self._status = event.batch_operations[0]
        return event

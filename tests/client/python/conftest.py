"""Lets a test see, and disturb, what passes between the client and its servers."""

from typing import Any, NamedTuple

import grpc
import pytest

import gradwire as gw
from gradwire._base.errors import CallFailure
from gradwire._transport.channel import Channel
from gradwire.v1 import service_pb2


class Call(NamedTuple):
    name: str
    address: str
    request: Any  # An iterator, if the client streams.

    @property
    def streams(self):
        return not hasattr(self.request, "ByteSize")


class Wire:
    """Each attempt at a call, but for those that a client makes in the background."""

    def __init__(self):
        self.calls = []
        self.before = lambda call: None
        self.on_fit_response = lambda call, response: None  # Of a stream. It may edit or raise.

    def take_names(self):
        """Those of the calls since this was last asked."""
        names, self.calls[:] = [call.name for call in self.calls], []
        return names

    def named(self, name):
        return [call for call in self.calls if call.name == name]

    def break_fit_after(self, count, then):
        """Lets `count` outcomes of one Fit stream through, runs `then(call)`, and fails the stream.

        A server could finish before a signal reached it, so the rest are held back here. Returns
        the list that gets the places of the tasks that were answered.
        """
        answered, chosen = [], {}

        def hold_back(call, response):
            if chosen.setdefault("call", call) is not call:
                return
            if len(answered) == count:
                then(call)
                raise CallFailure(grpc.StatusCode.UNAVAILABLE, "the stream broke")
            del response.outcomes[count - len(answered) :]
            answered.extend(outcome.task for outcome in response.outcomes)

        self.on_fit_response = hold_back
        return answered


class _FitStream:
    def __init__(self, wire, call, responses):
        self._wire, self._call, self._responses = wire, call, responses
        self.cancel, self.done = responses.cancel, responses.done

    def __iter__(self):
        for response in self._responses:
            self._wire.on_fit_response(self._call, response)
            yield response
        self._wire.on_fit_response(self._call, service_pb2.FitResponse())  # It may still fail.


@pytest.fixture
def wire(monkeypatch):
    """Watches the clients that connect from now on."""
    wire, method = Wire(), Channel.method

    def watched(channel, name, shape="unary_unary", **options):
        real = method(channel, name, shape, **options)

        def attempt(request, *arguments):
            wire.calls.append(call := Call(name, channel._address, request))
            wire.before(call)
            answer = real(request, *arguments)
            streamed = name == "Fit" and shape != "unary_unary"
            return _FitStream(wire, call, answer) if streamed else answer

        return real if name in ("Status", "Release") else attempt

    monkeypatch.setattr(Channel, "method", watched)
    return wire


@pytest.fixture
def watched(wire, shared_server):
    """A new client, whose calls `wire` sees."""
    with gw.connect(shared_server.address) as opened:
        yield opened

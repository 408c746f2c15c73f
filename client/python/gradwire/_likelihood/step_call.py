"""The sums of one step of a fit, in as little time as can be.

A fit makes the same call thousands of times, and the servers wait while this code runs. So all but
the free values is encoded once, and the sums are plain floats.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import add
from typing import NamedTuple

import grpc
import numpy as np

from gradwire._base.errors import Error
from gradwire._calls.sums import wrong_size
from gradwire._handles.dataset import Dataset, check_usable, locate_rows
from gradwire._handles.kernel import Kernel
from gradwire._handles.sum_calls import (
    Ask,
    Term,
    checked_results,
    how_many_fit,
    room_on,
    send_terms,
)
from gradwire._handles.sum_encoding import (
    DOUBLE,
    POINT_FRAMING,
    TERM_FRAMING,
    term_head,
    term_start,
)
from gradwire._model.points import ParameterSpace, Points
from gradwire._transport.cluster import View
from gradwire._transport.connection import Connection
from gradwire._transport.recovery import Resendable
from gradwire.v1 import service_pb2


class StepTerm(NamedTuple):
    kernel: Kernel  # With no integrals.
    dataset: Dataset
    summand: service_pb2.Summand
    places: list[int]  # Of the kernel's free parameters, among a point's free values.


class StepSum(NamedTuple):
    value: float
    gradient: list[float]  # Empty unless it was asked for.
    valid: bool  # With no search for invalid events, a sum that is not finite passes for valid.


class _Request(NamedTuple):
    """All that one server is asked."""

    server: Connection
    places: list[int]  # Of its terms, among all.
    asked: list[tuple[int, int, int]]


class _Route(NamedTuple):
    """The requests for as long as the servers and the fixed values stay the same."""

    view: View
    starts: list[bytes]
    requests: list[_Request]  # Empty if a server's terms do not fit in one.


class StepCall:
    """Real sums at one point, with no matrices. Its fixed values are `space`'s. Thread-safe."""

    def __init__(
        self,
        terms: Sequence[StepTerm],
        space: ParameterSpace,
        derivatives: service_pb2.Derivatives,
        searches: bool,
    ) -> None:
        unread = space.resolve(None)
        asks = [
            Ask(t.kernel, t.dataset, t.summand, derivatives, unread, searches=searches)
            for t in terms
        ]
        self._cluster = asks[0].kernel._cluster
        self._space = space
        self._datasets = [ask.dataset for ask in asks]
        self._parts = [(ask, shard) for ask in asks for shard in ask.dataset._shards]
        self._needs: list[Resendable] = [
            need for ask, shard in self._parts for need in (ask.kernel, shard)
        ]
        self._heads = [term_head(*part) for part in self._parts]
        self._asked = [(shard.first_row, shard.info.row_count, 1) for _, shard in self._parts]
        self._slopes = [
            len(ask.kernel.parameter_names) * (derivatives != service_pb2.DERIVATIVES_NONE)
            for ask, _ in self._parts
        ]
        # Terms with the same free values share their bytes.
        choices: dict[tuple[int, ...], int] = {}
        self._choice_of = [
            choices.setdefault(tuple(term.places), len(choices))
            for term in terms
            for _ in term.dataset._shards
        ]
        self._choices = [np.array(places, np.intp) for places in choices]
        # One attribute, so that threads never see the parts of different triples.
        self._last: tuple[tuple[float, ...] | None, list[bytes], bool] = None, [], False
        self._route: _Route | None = None

    def __call__(self, point: Points) -> list[StepSum]:
        """One for each term."""
        for dataset in self._datasets:
            check_usable(dataset, self._cluster)  # It may have been released since.
        free = point.free[0].astype(DOUBLE, copy=False)
        chosen = [free[choice].tobytes() for choice in self._choices]
        values = list(map(chosen.__getitem__, self._choice_of))
        fixed, starts, whole = self._last
        if point.fixed is not fixed:  # Not !=, which would take -0.0 for 0.0.
            starts = self._starts(point)
            whole = self._is_whole(starts, values)
            self._last = point.fixed, starts, whole
        try:
            if whole:
                request = b"".join(map(add, starts, values))
                response = self._cluster.call(lambda server: server.sum(request), self._needs)
                return list(map(_read, checked_results(response, self._asked), self._slopes))
            shards = self._by_route(starts, values)
        except Error as error:
            self._last = None, [], False  # The server may have come back with other limits.
            locate_rows(error, self._datasets)
            raise
        if shards is None:
            results = send_terms(self._cluster, self._terms(starts, values))
            shards = list(map(_read, results, self._slopes))
        sums, start = [], 0
        for dataset in self._datasets:
            sums.append(_added(shards[start : (start := start + dataset.shard_count)]))
        return sums

    def _starts(self, point: Points) -> list[bytes]:
        """All of each term but its free values."""
        spaces = (ask.kernel._space for ask, _ in self._parts)
        return [
            term_start(head, 1, len(own.names), self._space.fixed_of(point, own))
            for head, own in zip(self._heads, spaces, strict=True)
        ]

    def _is_whole(self, starts: list[bytes], values: list[bytes]) -> bool:
        """Whether it is one request to a lone server, and no dataset is cut into shards."""
        if self._cluster.sharded or len(self._parts) > len(self._datasets):
            return False
        return how_many_fit(self._terms(starts, values), room_on(self._cluster)) == len(starts)

    def _by_route(self, starts: list[bytes], values: list[bytes]) -> list[StepSum] | None:
        """One attempt. After None, `send_terms` finds what is wrong, and mends or reports it."""
        self._cluster.check_open()
        route, view = self._route, self._cluster.view()
        if route is None or route.view is not view or route.starts is not starts:
            route = self._route = _Route(view, starts, self._requests(starts, values))
        if not route.requests:
            return None
        sent = [
            (request.server, b"".join([starts[k] + values[k] for k in request.places]))
            for request in route.requests
        ]
        results: dict[int, StepSum] = {}

        def take(k: int, response: service_pb2.SumResponse) -> None:
            """Does what it can now, while other servers are still at work."""
            _, places, asked = route.requests[k]
            sizes = map(self._slopes.__getitem__, places)
            answers = map(_read, checked_results(response, asked), sizes)
            results.update(zip(places, answers, strict=True))

        failures: dict[int, grpc.RpcError] = self._cluster.ask_each("Sum", sent, take)
        if failures:
            for k, failure in failures.items():
                route.requests[k].server.sum_streams.refused(failure)
            self._route = None
            return None
        return list(map(results.__getitem__, range(len(self._parts))))

    def _requests(self, starts: list[bytes], values: list[bytes]) -> list[_Request]:
        terms, room = self._terms(starts, values), room_on(self._cluster)
        homes: dict[Connection, list[int]] = {}
        for place, term in enumerate(terms):
            homes.setdefault(term.home(), []).append(place)
        if any(how_many_fit([terms[k] for k in own], room) < len(own) for own in homes.values()):
            return []
        return [
            _Request(server, own, [self._asked[k] for k in own]) for server, own in homes.items()
        ]

    def _terms(self, starts: list[bytes], values: list[bytes]) -> list[Term]:
        framing = TERM_FRAMING + POINT_FRAMING
        return [
            Term(ask, shard, 1, start + own, 0, framing + len(start) + 2 * len(own))
            for (ask, shard), start, own in zip(self._parts, starts, values, strict=True)
        ]


def _read(result: service_pb2.TermResult, size: int) -> StepSum:
    total = result.points[0]
    slopes = total.gradient[:]
    if len(slopes) != size:
        raise wrong_size("gradient", len(slopes), size)
    return StepSum(total.value, slopes, not total.HasField("invalid"))


def _added(shards: Sequence[StepSum]) -> StepSum:
    """In the order of `add_shards`, and so with its bits."""
    value, gradient, valid = shards[0]
    for more, slopes, also_valid in shards[1:]:
        value, gradient, valid = (
            value + more,
            list(map(add, gradient, slopes)),
            valid and also_valid,
        )
    return StepSum(value, gradient, valid)

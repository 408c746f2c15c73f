"""The sums of one step of a fit, in as little time as can be.

A fit makes the same call thousands of times, and the servers wait while this code runs. So all but
the free values is encoded once, and the sums are plain floats.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import add
from typing import NamedTuple

import grpc

from gradwire._cluster import View
from gradwire._connection import Connection
from gradwire._dataset import check_usable, locate_rows
from gradwire._errors import Error
from gradwire._points import Points
from gradwire._recovery import Resendable
from gradwire._sum_calls import Ask, Term, checked_results, how_many_fit, room_on, send_terms
from gradwire._sum_encoding import DOUBLE, POINT_FRAMING, TERM_FRAMING, term_head, term_start
from gradwire._sums import wrong_size
from gradwire.v1 import service_pb2


class StepSum(NamedTuple):
    value: float
    gradient: list[float]  # Empty unless it was asked for.
    valid: bool


class _Request(NamedTuple):
    """All that one server is asked."""

    server: Connection
    template: list[bytes]  # The free values go between these.
    places: list[int]  # Of its terms, among all.
    asked: list[tuple[int, int, int]]


class _Route(NamedTuple):
    """The requests for as long as the servers and the fixed values stay the same."""

    view: View
    template: list[bytes]
    requests: list[_Request]  # Empty if a server's terms do not fit in one.


class StepCall:
    """Real sums of one kernel at one point, with no matrices. Thread-safe.

    The points of the asks are not read.
    """

    def __init__(self, asks: Sequence[Ask]) -> None:
        kernel = asks[0].kernel
        self._cluster = kernel._cluster
        self._side = len(kernel.parameter_names)
        self._slopes = self._side * (asks[0].derivatives != service_pb2.DERIVATIVES_NONE)
        self._datasets = [ask.dataset for ask in asks]
        self._parts = [(ask, shard) for ask in asks for shard in ask.dataset._shards]
        self._whole = not self._cluster.sharded and len(self._parts) == len(asks)
        self._needs: list[Resendable] = [kernel, *(shard for _, shard in self._parts)]
        self._heads = [term_head(*part) for part in self._parts]
        self._asked = [(shard.first_row, shard.info.row_count, 1) for _, shard in self._parts]
        # One attribute, so that threads never see the halves of different pairs.
        self._last_template: tuple[tuple[float, ...] | None, list[bytes]] = None, []
        self._route: _Route | None = None

    def __call__(self, point: Points) -> list[StepSum]:
        """One for each ask."""
        fixed, template = self._last_template
        if point.fixed is not fixed:  # Not !=, which would take -0.0 for 0.0.
            template = [term_start(head, 1, self._side, point.fixed) for head in self._heads]
            template.append(b"")
            self._last_template = point.fixed, template
        for dataset in self._datasets:
            check_usable(dataset, self._cluster)  # It may have been released since.
        values = point.free.astype(DOUBLE, copy=False).tobytes()
        try:
            if self._whole:
                request = values.join(template)
                response = self._cluster.call(lambda server: server.sum(request), self._needs)
                return list(map(self._read, checked_results(response, self._asked)))
            shards = self._by_route(template, values)
        except Error as error:
            locate_rows(error, self._datasets)
            raise
        if shards is None:
            shards = list(map(self._read, send_terms(self._cluster, self._terms(template, values))))
        sums, start = [], 0
        for dataset in self._datasets:
            sums.append(_added(shards[start : (start := start + dataset.shard_count)]))
        return sums

    def _by_route(self, template: list[bytes], values: bytes) -> list[StepSum] | None:
        """One attempt. After None, `send_terms` finds what is wrong, and mends or reports it."""
        self._cluster.check_open()
        route, view = self._route, self._cluster.view()
        if route is None or route.view is not view or route.template is not template:
            route = self._route = _Route(view, template, self._requests(template, values))
        if not route.requests:
            return None
        sent = [(request.server, values.join(request.template)) for request in route.requests]
        results: dict[int, StepSum] = {}

        def take(k: int, response: service_pb2.SumResponse) -> None:
            """Does what it can now, while other servers are still at work."""
            request = route.requests[k]
            answers = map(self._read, checked_results(response, request.asked))
            results.update(zip(request.places, answers, strict=True))

        failures: dict[int, grpc.RpcError] = self._cluster.ask_each("Sum", sent, take)
        if failures:
            for k, failure in failures.items():
                route.requests[k].server.sum_streams.refused(failure)
            self._route = None
            return None
        return list(map(results.__getitem__, range(len(self._parts))))

    def _requests(self, template: list[bytes], values: bytes) -> list[_Request]:
        terms, room = self._terms(template, values), room_on(self._cluster)
        homes: dict[Connection, list[int]] = {}
        for place, term in enumerate(terms):
            homes.setdefault(term.home(), []).append(place)
        if any(how_many_fit([terms[k] for k in own], room) < len(own) for own in homes.values()):
            return []
        return [
            _Request(server, [*(template[k] for k in own), b""], own, [self._asked[k] for k in own])
            for server, own in homes.items()
        ]

    def _terms(self, template: list[bytes], values: bytes) -> list[Term]:
        size = TERM_FRAMING + POINT_FRAMING + 2 * len(values)
        return [
            Term(ask, shard, 1, start + values, 0, size + len(start))
            for (ask, shard), start in zip(self._parts, template, strict=False)
        ]

    def _read(self, result: service_pb2.TermResult) -> StepSum:
        total = result.points[0]
        slopes = total.gradient[:]
        if len(slopes) != self._slopes:
            raise wrong_size("gradient", len(slopes), self._slopes)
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

"""Per-event results, through the Evaluate stream.

The user's thread does all the work: it pulls a batch, feeds slices of it to a queue that gRPC's
thread drains, and reads the answers. So the user's iterator never runs on another thread, and only
a few slices are in flight. Rows count as answered once they are at every point, and a broken stream
is opened again at the first row that is not.

With replicas, each has a lane with part of the rows, and the thread serves the lanes in turn.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import grpc

from gradwire._calls.evaluate_call import EvaluateCall, Results, point_messages
from gradwire._calls.kernels import SentKernel
from gradwire._calls.shards import Shard
from gradwire._calls.sums import derivatives_field
from gradwire._model.points import Points
from gradwire._readers.columns import Table
from gradwire._transport.channel import check_not_forked
from gradwire._transport.connection import Connection
from gradwire._transport.recovery import Recovery
from gradwire._transport.waiting import current_deadline
from gradwire.v1 import service_pb2

_BATCHES_IN_FLIGHT = 4
_FEWEST_ROWS = 4096  # Of a lane, when a batch is cut up.


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A kernel's results for consecutive events.

    With many points, all but `first_row` have a leading axis for them.

    Attributes:
        values: One for each event. For a cache kernel, a dict of such arrays by name.
        gradients: An array of events by free parameters, or None if it was not asked for.
        invalid_count: How many events have a value or a derivative that is not finite.
        first_invalid_row: The row of the first of those, as uploaded. If there is none, it is None,
            or -1 in the array for many points.
        first_row: The place of these events in a stream.

    Examples:
        >>> found = kernel.evaluate(data, gradient=True)
        >>> print(found.values.max(), found.gradients.shape)
    """

    values: Any
    gradients: Any
    invalid_count: Any
    first_invalid_row: Any
    first_row: int


class _Lane:
    """Work for one server, done by generators that yield whenever that has something to do."""

    def __init__(
        self, kernel: SentKernel, groups: list[service_pb2.Points], gradient: bool
    ) -> None:
        self._kernel, self._groups, self._gradient = kernel, groups, gradient
        self.call: EvaluateCall | None = None
        self._call_takes: object = None  # What the open call was made for, and its next row.

    def table(self, table: Table, start: int, results: Results, turn: int) -> Iterator[None]:
        """The rows of `results`, which `table` has from `start` on."""
        for points, group in self._point_groups():
            # These are fixed when a call opens, so new ones need a new call.
            takes = table.schemas, points, current_deadline()
            if self._call_takes != (takes, results.first_row):
                self.drop_call()
            self._call_takes = takes, results.first_row + results.row_count
            yield from self._table_at(table, start, results, turn, points, group)

    def _table_at(
        self,
        table: Table,
        start: int,
        results: Results,
        turn: int,
        points: range,
        group: service_pb2.Points,
    ) -> Iterator[None]:
        done, failed_at = 0, -1
        while done < results.row_count:
            up = self._kernel.cluster.view().up
            call = self.call or self._open(
                up[turn % len(up)], group, columns=table.schemas, first_row=results.first_row + done
            )
            try:
                sent = done
                for batch in table.batches(start + done, start + results.row_count):
                    call.send(batch)
                    sent += batch.row_count
                    last = sent == results.row_count
                    while sent - done > (0 if last else _BATCHES_IN_FLIGHT * table.batch_rows):
                        yield
                        done = results.read_run(call, points, done, sent)
            except grpc.RpcError as failure:
                self.drop_call()
                if done > failed_at:  # Retries are bounded only while they achieve nothing.
                    failed_at, recovery = done, Recovery()
                recovery.prepare_retry(call.server, failure, (self._kernel,))

    def shard(self, shard: Shard, results: Results) -> Iterator[None]:
        recovery = Recovery()
        while True:
            server, attempt = shard.home(), results.part(0, results.row_count, shard.first_row)
            try:
                for points, group in self._point_groups():
                    call = self._open(
                        server, group, dataset=shard.reference, first_row=shard.first_row
                    )
                    done = 0
                    while done < attempt.row_count:
                        yield
                        done = attempt.read_run(call, points, done, attempt.row_count)
                    call.finish()
            except grpc.RpcError as failure:
                recovery.prepare_retry(server, failure, (self._kernel, shard))
            else:
                results.count_in(attempt)
                return

    def drop_call(self) -> None:
        if self.call is not None:
            self.call.cancel()
            self.call = None

    def _point_groups(self) -> Iterator[tuple[range, service_pb2.Points]]:
        start = 0
        for group in self._groups:
            yield range(start, start + group.count), group
            start += group.count

    def _open(self, server: Connection, points: service_pb2.Points, **source: Any) -> EvaluateCall:
        self.drop_call()
        derivatives = derivatives_field(self._gradient)
        header = service_pb2.EvaluateHeader(
            kernel_id=self._kernel.id, points=points, derivatives=derivatives, **source
        )
        self.call = EvaluateCall(server, header)
        return self.call


def _serve_in_turn(works: Iterable[Iterator[None]]) -> None:
    waiting = deque(works)
    while waiting:
        if next(waiting[0], True):
            waiting.popleft()
        else:
            waiting.rotate(-1)


class Evaluator:
    """Evaluates a kernel at fixed points, and keeps its calls open from one batch to the next."""

    def __init__(self, kernel: SentKernel, points: Points, gradient: bool) -> None:
        self._kernel, self._points, self._gradient = kernel, points, gradient
        self._cluster = kernel.cluster
        groups = list(point_messages(points, self._cluster))
        self._lanes: dict[object, _Lane] = defaultdict(lambda: _Lane(kernel, groups, gradient))
        self._next_row = self._next_turn = 0

    def __enter__(self) -> Evaluator:
        return self

    def __exit__(self, *_: object) -> None:
        for lane in self._lanes.values():
            lane.drop_call()

    def batch(self, table: Table) -> Evaluation:
        self._cluster.check_open()
        rows, servers = table.row_count, len(self._cluster.view().up)
        results, parts, works = self._new_results(rows), [], []
        count = max(1, min(servers, rows // _FEWEST_ROWS))
        for start, stop in pairwise(k * rows // count for k in range(count + 1)):
            turn = self._next_turn % servers
            self._next_turn += 1
            if stop > start:
                parts.append(results.part(start, stop - start, self._next_row + start))
                works.append(self._lanes[turn].table(table, start, parts[-1], turn))
        _serve_in_turn(works)
        self._next_row += rows
        return self._evaluation(results, parts)

    def dataset(self, shards: Sequence[Shard]) -> Evaluation:
        results, parts, start = self._new_results(sum(s.info.row_count for s in shards)), [], 0
        works: dict[Connection, list[Iterator[None]]] = defaultdict(list)
        for shard in shards:
            parts.append(results.part(start, shard.info.row_count, shard.first_row))
            start += shard.info.row_count
            home = shard.home()
            works[home].append(self._lanes[home].shard(shard, parts[-1]))
        _serve_in_turn(chain(*queue) for queue in works.values())
        return self._evaluation(results, parts)

    def finish(self) -> None:
        """Checks that the servers have nothing more to say."""
        check_not_forked()
        for lane in self._lanes.values():
            # Every row has its answer, so it no longer matters if a server is gone.
            with suppress(grpc.RpcError):
                if lane.call is not None:
                    lane.call.finish()

    def _new_results(self, row_count: int) -> Results:
        point_count = len(self._points.free)
        return Results(self._kernel, point_count, self._next_row, row_count, self._gradient)

    def _evaluation(self, results: Results, parts: Iterable[Results]) -> Evaluation:
        for part in parts:
            results.count_in(part)
        shaped = self._points.shaped
        outputs = zip(self._kernel.signature.outputs, results.outputs, strict=True)
        named = {schema.name: shaped(array) for schema, array in outputs}
        return Evaluation(
            values=named if self._kernel.form == "cache" else named["value"],
            gradients=None if results.gradients is None else shaped(results.gradients),
            invalid_count=shaped(results.invalid_counts),
            first_invalid_row=self._points.shaped_rows(results.first_invalid_rows),
            first_row=results.first_row,
        )

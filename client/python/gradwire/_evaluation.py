"""Per-event results, through the Evaluate stream.

The user's thread does all the work: it pulls a batch, feeds slices of it to a queue that gRPC's
thread drains, and reads the answers. So the user's iterator never runs on another thread, and only
a few slices are in flight. Rows count as answered once they are at every point, and a broken stream
is opened again at the first row that is not.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

import grpc
import numpy as np

from gradwire._channel import check_not_forked
from gradwire._columns import Array, Table, wire_dtype
from gradwire._connection import Connection, Recovery
from gradwire._dataset import Dataset, check_columns, locate_rows, reference_to
from gradwire._errors import Error
from gradwire._points import Points
from gradwire._sums import derivatives_field
from gradwire._waiting import current_deadline
from gradwire.v1 import data_pb2, service_pb2

if TYPE_CHECKING:
    from gradwire._kernel import Kernel

_BATCHES_IN_FLIGHT = 4

# In a forked child. gRPC cancels a call that is collected, under locks that may never be released.
_parents_calls: list[_Call] = []


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Results for consecutive events. Many points add a leading axis to all but `first_row`."""

    values: Any  # One an event. For a cache kernel, a dict of such arrays by output name.
    gradients: Any  # Events by free parameters. None unless asked for.
    invalid_count: Any  # How many events have a value or derivative that is not finite.
    first_invalid_row: Any  # The first's row as uploaded. None if there is none, or -1 in an array.
    first_row: int  # Of the first event here. Rows are counted from the start of a stream.


def point_messages(points: Points, connection: Connection) -> Iterator[service_pb2.Points]:
    """The points in order, as many at a time as the server takes in one call."""
    for group in points.groups(connection.limit("points")):
        yield from points._replace(free=group).messages()


class _Call:
    """One open Evaluate call."""

    def __init__(self, connection: Connection, header: service_pb2.EvaluateHeader) -> None:
        connection.check_open()
        self._process = os.getpid()
        self._requests: SimpleQueue[service_pb2.EvaluateRequest | None] = SimpleQueue()
        self._requests.put(service_pb2.EvaluateRequest(header=header))
        self._responses = connection.evaluate(iter(self._requests.get, None))

    def send(self, batch: data_pb2.Batch) -> None:
        self._requests.put(service_pb2.EvaluateRequest(batch=batch))

    def receive(self) -> service_pb2.EvaluateResponse | None:
        return next(self._responses, None)

    def finish(self) -> None:
        self._requests.put(None)
        if self.receive() is not None:
            raise Error("the server answered more rows than it was sent")

    def cancel(self) -> None:
        if os.getpid() != self._process:
            _parents_calls.append(self)
            return
        self._responses.cancel()
        self._requests.put(None)


class _Results:
    """The arrays for one batch or dataset, each with a leading axis for the points."""

    def __init__(
        self, kernel: Kernel, point_count: int, first_row: int, row_count: int, gradient: bool
    ) -> None:
        signature = kernel._signature
        dtypes = [wire_dtype(output.kind, output.encoding) for output in signature.outputs]
        shape = point_count, row_count
        self.first_row, self.row_count = first_row, row_count
        self.outputs = [np.empty(shape, dtype) for dtype in dtypes]
        self.gradients: Array | None = None
        if gradient:
            dtype = wire_dtype(signature.derivative_kind, data_pb2.ENCODING_FLOAT64)
            self.gradients = np.empty((*shape, len(kernel.parameter_names)), dtype)
        self.invalid_counts = np.zeros(point_count, np.int64)
        self.first_invalid_rows = np.full(point_count, -1, np.int64)

    def read_run(self, call: _Call, points: range, start: int, sent: int) -> int:
        """Stores answers until all of `points` are level again, and returns the row reached."""
        reached = dict.fromkeys(points, start)
        stop, answered = start, 0
        invalid = []
        while stop == start or answered < len(points) * (stop - start):
            response = call.receive()
            if response is None:
                raise Error(f"the server answered {start} rows of the {sent} that it was sent")
            point, first = points.start + response.point, response.first_row - self.first_row
            if reached.get(point) != first or first + response.row_count > sent:
                raise Error(
                    f"the server answered {response.row_count} rows from row {response.first_row} "
                    f"at point {point} out of turn"
                )
            reached[point] += response.row_count
            answered += response.row_count
            stop = max(stop, reached[point])
            self._store(response, point, slice(first, reached[point]))
            if response.invalid.count:
                invalid.append((point, response.invalid.count, response.invalid.first_row))
        # Only now, because a run that breaks off is asked for again.
        for point, count, row in invalid:
            if self.invalid_counts[point] == 0:
                self.first_invalid_rows[point] = row
            self.invalid_counts[point] += count
        return stop

    def _store(self, response: service_pb2.EvaluateResponse, point: int, rows: slice) -> None:
        targets, contents = [output[point, rows] for output in self.outputs], list(response.outputs)
        if self.gradients is not None:
            targets.append(self.gradients[point, rows])
            contents.append(response.gradients)
        if [len(content) for content in contents] != [target.nbytes for target in targets]:
            raise Error("the server's answer is not of the size that its row count implies")
        for target, content in zip(targets, contents, strict=True):
            target[...] = np.frombuffer(content, target.dtype).reshape(target.shape)


class Evaluator:
    """Evaluates a kernel at fixed points, and keeps its call open from one batch to the next."""

    def __init__(self, kernel: Kernel, points: Points, gradient: bool) -> None:
        self._kernel = kernel
        self._connection = kernel._connection
        self._points = points
        self._groups = list(point_messages(points, self._connection))
        self._gradient = gradient
        self._next_row = 0
        self._call: _Call | None = None
        self._call_takes: object = None

    def __enter__(self) -> Evaluator:
        return self

    def __exit__(self, *_: object) -> None:
        self._drop_call()

    def batch(self, table: Table) -> Evaluation:
        self._connection.check_open()
        results = self._new_results(table.row_count)
        for points, group in self._point_groups():
            # These are fixed when a call opens, so new ones need a new call.
            takes = table.schemas, points, current_deadline()
            if self._call_takes != takes:
                self._drop_call()
                self._call_takes = takes
            self._answer_table(table, results, points, group)
        self._next_row += table.row_count
        return self._evaluation(results)

    def dataset(self, dataset: Dataset) -> Evaluation:
        reference = reference_to(dataset, self._connection)
        check_columns(dataset, self._kernel)

        def attempt() -> _Results:
            results = self._new_results(dataset.row_count)
            for points, group in self._point_groups():
                call = self._open(group, dataset=reference)
                done = 0
                while done < dataset.row_count:
                    done = results.read_run(call, points, done, dataset.row_count)
                call.finish()
            return results

        try:
            return self._evaluation(self._connection.call(attempt, (self._kernel, dataset)))
        except Error as error:
            locate_rows(error, [dataset])
            raise

    def finish(self) -> None:
        """Checks that the server has nothing more to say."""
        check_not_forked()
        if self._call is not None:
            try:
                self._call.finish()
            except grpc.RpcError:
                return  # Every row has its answer, so it no longer matters if the server is gone.

    def _answer_table(
        self, table: Table, results: _Results, points: range, group: service_pb2.Points
    ) -> None:
        done, failed_at = 0, -1
        while done < table.row_count:
            try:
                call = self._call or self._open(
                    group, columns=table.schemas, first_row=results.first_row + done
                )
                sent = done
                for batch in table.batches(done):
                    call.send(batch)
                    sent += batch.row_count
                    last = sent == table.row_count
                    while sent - done > (0 if last else _BATCHES_IN_FLIGHT * table.batch_rows):
                        done = results.read_run(call, points, done, sent)
            except grpc.RpcError as failure:
                self._drop_call()
                if done > failed_at:  # Retries are bounded only while they achieve nothing.
                    failed_at, recovery = done, Recovery(self._connection, (self._kernel,))
                recovery.prepare_retry(failure)

    def _point_groups(self) -> Iterator[tuple[range, service_pb2.Points]]:
        start = 0
        for group in self._groups:
            yield range(start, start + group.count), group
            start += group.count

    def _open(self, points: service_pb2.Points, **source: Any) -> _Call:
        self._drop_call()
        derivatives = derivatives_field(self._gradient)
        header = service_pb2.EvaluateHeader(
            kernel_id=self._kernel.id, points=points, derivatives=derivatives, **source
        )
        self._call = _Call(self._connection, header)
        return self._call

    def _drop_call(self) -> None:
        if self._call is not None:
            self._call.cancel()
            self._call = None

    def _new_results(self, row_count: int) -> _Results:
        point_count = len(self._points.free)
        return _Results(self._kernel, point_count, self._next_row, row_count, self._gradient)

    def _evaluation(self, results: _Results) -> Evaluation:
        shaped = self._points.shaped
        outputs = zip(self._kernel._signature.outputs, results.outputs, strict=True)
        named = {schema.name: shaped(array) for schema, array in outputs}
        return Evaluation(
            values=named if self._kernel._form == "cache" else named["value"],
            gradients=None if results.gradients is None else shaped(results.gradients),
            invalid_count=shaped(results.invalid_counts),
            first_invalid_row=self._points.shaped_rows(results.first_invalid_rows),
            first_row=results.first_row,
        )

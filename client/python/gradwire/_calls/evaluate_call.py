"""One Evaluate stream, and the arrays that its answers are checked into."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator
from queue import SimpleQueue

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import Error
from gradwire._calls.kernels import SentKernel
from gradwire._model.points import Points
from gradwire._readers.columns import wire_dtype
from gradwire._transport.cluster import Cluster
from gradwire._transport.connection import Connection
from gradwire._transport.open_calls import requests_from
from gradwire.v1 import data_pb2, service_pb2

# In a forked child. gRPC cancels a call that is collected, under locks that may never be released.
_parents_calls: list[EvaluateCall] = []


def point_messages(points: Points, cluster: Cluster) -> Iterator[service_pb2.Points]:
    """The points in order, as many at a time as the servers take in one call."""
    return points.messages(cluster.limit("points"))


class EvaluateCall:
    """One open Evaluate call."""

    def __init__(self, server: Connection, header: service_pb2.EvaluateHeader) -> None:
        server.check_open()
        self.server = server
        self._process = os.getpid()
        self._requests: SimpleQueue[service_pb2.EvaluateRequest | None] = SimpleQueue()
        self._requests.put(service_pb2.EvaluateRequest(header=header))
        self._responses = server.evaluate(requests_from(self._requests, self))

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


class Results:
    """The arrays for one batch or dataset, each with a leading axis for the points."""

    def __init__(
        self, kernel: SentKernel, point_count: int, first_row: int, row_count: int, gradient: bool
    ) -> None:
        signature = kernel.signature
        dtypes = [wire_dtype(output.kind, output.encoding) for output in signature.outputs]
        shape = point_count, row_count
        self.first_row, self.row_count = first_row, row_count
        self.outputs = [np.empty(shape, dtype) for dtype in dtypes]
        self.gradients: Array | None = None
        if gradient:
            dtype = wire_dtype(signature.derivative_kind, data_pb2.ENCODING_FLOAT64)
            self.gradients = np.empty((*shape, len(signature.free_parameters)), dtype)
        self.invalid_counts = np.zeros(point_count, np.int64)
        self.first_invalid_rows = np.full(point_count, -1, np.int64)

    def part(self, start: int, count: int, first_row: int) -> Results:
        """Some rows, which a call will number from `first_row`. It shares all but the counts."""
        part, rows = copy.copy(self), slice(start, start + count)
        part.first_row, part.row_count = first_row, count
        part.outputs = [output[:, rows] for output in self.outputs]
        part.gradients = None if self.gradients is None else self.gradients[:, rows]
        part.invalid_counts = np.zeros_like(self.invalid_counts)
        part.first_invalid_rows = np.full_like(self.first_invalid_rows, -1)
        return part

    def count_in(self, part: Results) -> None:
        """Takes on a finished part's invalid events. The parts must come in order."""
        first = self.invalid_counts == 0
        self.first_invalid_rows[first] = part.first_invalid_rows[first]
        self.invalid_counts += part.invalid_counts

    def read_run(self, call: EvaluateCall, points: range, start: int, sent: int) -> int:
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

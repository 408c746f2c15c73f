"""A cache kernel's outputs for a resident dataset, in blocks that the caller does not keep."""

from collections.abc import Callable, Generator
from typing import TypeAlias, TypeVar

import numpy as np

from gradwire._columns import Array, wire_dtype
from gradwire._dataset import Dataset, reference_to
from gradwire._errors import Error
from gradwire._evaluation import _Call, point_messages
from gradwire._kernel import Kernel
from gradwire._points import Point
from gradwire.v1 import service_pb2

_T = TypeVar("_T")

# A point's index, and the outputs by name for some events. Each point's events come in order.
Blocks: TypeAlias = Generator[tuple[int, dict[str, Array]], None, None]


def reduce_blocks(
    kernel: Kernel, dataset: Dataset, point: Point, reduce: Callable[[Blocks], _T]
) -> _T:
    """Returns `reduce` of the blocks. If the server restarts, it is called again from the first."""
    connection = kernel._connection
    reference = reference_to(dataset, connection)
    points = kernel._space.resolve(point)
    dtypes = {out.name: wire_dtype(out.kind, out.encoding) for out in kernel._signature.outputs}

    def outputs(response: service_pb2.EvaluateResponse) -> dict[str, Array]:
        sizes = [response.row_count * dtype.itemsize for dtype in dtypes.values()]
        if [len(content) for content in response.outputs] != sizes:
            raise Error("the server's answer is not of the size that its row count implies")
        contents = zip(dtypes.items(), response.outputs, strict=True)
        return {name: np.frombuffer(content, dtype) for (name, dtype), content in contents}

    def blocks() -> Blocks:
        first = 0
        for group in point_messages(points, connection):
            header = service_pb2.EvaluateHeader(
                kernel_id=kernel.id, points=group, dataset=reference
            )
            reached = dict.fromkeys(range(group.count), 0)
            call = _Call(connection, header)
            try:
                while (response := call.receive()) is not None:
                    if reached.get(response.point) != response.first_row:
                        raise Error(f"the server answered row {response.first_row} out of turn")
                    reached[response.point] += response.row_count
                    yield first + response.point, outputs(response)
            finally:
                call.cancel()
            if set(reached.values()) != {dataset.row_count}:
                raise Error(f"the server did not answer each of {dataset.row_count} rows once")
            first += group.count

    def attempt() -> _T:
        stream = blocks()
        try:
            return reduce(stream)
        finally:
            stream.close()

    return connection.call(attempt, (kernel, dataset))

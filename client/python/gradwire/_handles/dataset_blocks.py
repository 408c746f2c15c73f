"""A cache kernel's outputs for a resident dataset, in blocks that the caller does not keep."""

import contextlib
from collections.abc import Callable, Generator
from typing import TypeAlias, TypeVar

import grpc
import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import Error
from gradwire._calls.evaluate_call import EvaluateCall, point_messages
from gradwire._calls.shards import Shard
from gradwire._handles.dataset import Dataset, check_usable
from gradwire._handles.kernel import Kernel
from gradwire._model.points import Point
from gradwire._readers.columns import wire_dtype
from gradwire._transport.connection import Connection
from gradwire._transport.recovery import Recovery
from gradwire.v1 import service_pb2

_T = TypeVar("_T")

# A point's index, and the outputs by name for some events. Each point's events come in order.
Blocks: TypeAlias = Generator[tuple[int, dict[str, Array]], None, None]


def reduce_blocks(
    kernel: Kernel, dataset: Dataset, point: Point, reduce: Callable[[Blocks], _T]
) -> _T:
    """Returns `reduce` of the blocks. If a server goes, it is called again from the first."""
    check_usable(dataset, kernel._cluster)
    points = kernel._space.resolve(point)
    dtypes = {
        out.name: wire_dtype(out.kind, out.encoding) for out in kernel._sent.signature.outputs
    }

    def outputs(response: service_pb2.EvaluateResponse) -> dict[str, Array]:
        sizes = [response.row_count * dtype.itemsize for dtype in dtypes.values()]
        if [len(content) for content in response.outputs] != sizes:
            raise Error("the server's answer is not of the size that its row count implies")
        contents = zip(dtypes.items(), response.outputs, strict=True)
        return {name: np.frombuffer(content, dtype) for (name, dtype), content in contents}

    def of_shard(shard: Shard, server: Connection) -> Blocks:
        first = 0
        for group in point_messages(points, kernel._cluster):
            header = service_pb2.EvaluateHeader(
                kernel_id=kernel.id,
                points=group,
                dataset=shard.reference,
                first_row=shard.first_row,
            )
            reached = dict.fromkeys(range(group.count), shard.first_row)
            call = EvaluateCall(server, header)
            try:
                while (response := call.receive()) is not None:
                    if reached.get(response.point) != response.first_row:
                        raise Error(f"the server answered row {response.first_row} out of turn")
                    reached[response.point] += response.row_count
                    yield first + response.point, outputs(response)
            finally:
                call.cancel()
            if set(reached.values()) != {shard.first_row + shard.info.row_count}:
                raise Error(f"the server did not answer each of {shard.info.row_count} rows once")
            first += group.count

    def blocks() -> Blocks:
        for shard in dataset._shards:
            asked.append((shard, shard.home()))
            yield from of_shard(*asked[-1])

    asked: list[tuple[Shard, Connection]] = []
    recovery = Recovery()
    while True:
        try:
            with contextlib.closing(blocks()) as stream:
                return reduce(stream)
        except grpc.RpcError as failure:
            shard, server = asked[-1]  # Another shard may have the same id, and another home.
            recovery.prepare_retry(server, failure, (kernel._sent, shard))

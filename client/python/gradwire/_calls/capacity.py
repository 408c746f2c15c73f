"""Refuses an upload that can never fit, before any time is spent on it."""

from __future__ import annotations

import math

from gradwire._base.arrays import Array
from gradwire._base.errors import ResourceExhaustedError
from gradwire._readers.columns import Table
from gradwire._transport.cluster import Cluster
from gradwire.v1 import service_pb2

_WORD_BYTES = 8  # A server widens every number to this.


def check_capacity(cluster: Cluster, layout: Table, rows: int) -> None:
    """Fails if so many rows are more than the servers would hold for us even if they were empty."""
    words = layout.weighted + sum(
        math.prod(column.array.shape[1:]) * (2 if _is_complex(column.array) else 1)
        for column in layout.columns
    )
    needed = rows * words * _WORD_BYTES
    if needed <= _capacity(cluster):
        return
    # A server may have been restarted with more memory since it last told us.
    statuses = cluster.ask_all("Status", service_pb2.StatusRequest())
    for server in cluster.servers:
        if server.address in statuses:
            server.note(statuses[server.address])
    if needed <= (capacity := _capacity(cluster)):
        return
    shared = cluster.limit("tenant_dataset_memory_bytes") < cluster.limit("dataset_memory_bytes")
    count = len(cluster.servers)
    raise ResourceExhaustedError(
        f"the dataset needs {needed / 2**20:.1f} MiB, but the limit is {capacity / 2**20:.1f} MiB "
        f"(--{'tenant_' if shared else ''}dataset_memory_mib)"
        + (f" on {count} replicas together" if count > 1 else "")
    )


def _is_complex(array: Array) -> bool:
    """Vectors and matrices always are, on the wire."""
    return array.dtype.kind == "c" or array.ndim > 1


def _capacity(cluster: Cluster) -> float:
    """A replica that has yet to answer is taken to be as large as the largest."""
    limits = [server.limits.get("tenant_dataset_memory_bytes") for server in cluster.servers]
    largest = max((limit for limit in limits if limit is not None), default=math.inf)
    return sum(largest if limit is None else limit for limit in limits)

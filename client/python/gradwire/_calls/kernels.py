"""Puts kernels on the servers, and remembers which are there."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from typing import NamedTuple

from gradwire._base.errors import Error
from gradwire._transport.cluster import Cluster
from gradwire._transport.connection import Connection
from gradwire.v1 import kernel_pb2, service_pb2

# The most that one client remembers: thousands of usual models, or a few of the largest.
_REMEMBERED_BYTES = 32 << 20
_ENTRY_BYTES = 4096  # What an entry takes beside its kernel, by estimate.


class _Compiled(NamedTuple):
    """What the servers have made of a kernel."""

    encoded: bytes
    response: service_pb2.CompileResponse
    uses: frozenset[bytes]  # Those that have code, encoded.


class _Memory:
    """The kernels that a client has sent, least recently used first. Thread-safe.

    An entry may outlive the server's copy. The call that finds that out sends the kernel again.
    """

    def __init__(self) -> None:
        self._entries: dict[bytes, _Compiled] = {}
        self._bytes = 0
        self._lock = threading.Lock()

    def find(self, encoded: bytes) -> _Compiled | None:
        with self._lock:
            if (entry := self._entries.pop(encoded, None)) is not None:
                self._entries[entry.encoded] = entry
            return entry

    def add(self, entry: _Compiled) -> None:
        with self._lock:
            if self._entries.pop(entry.encoded, None) is None:
                self._bytes += len(entry.encoded) + _ENTRY_BYTES
            self._entries[entry.encoded] = entry
            while self._bytes > _REMEMBERED_BYTES:
                oldest = self._entries.pop(next(iter(self._entries)))
                self._bytes -= len(oldest.encoded) + _ENTRY_BYTES


_memories: weakref.WeakKeyDictionary[Cluster, _Memory] = weakref.WeakKeyDictionary()


class SentKernel:
    """A kernel that the servers hold, with all that it takes to send it again."""

    def __init__(
        self, cluster: Cluster, kernel: kernel_pb2.Kernel, uses: Sequence[service_pb2.Use] | None
    ) -> None:
        """Has `uses` compiled. An empty list means per-event values, and None means nothing."""
        cluster.check_open()
        self.cluster = cluster
        self.form = kernel.WhichOneof("form")
        self._uses = [] if uses is None else list(uses) or [service_pb2.Use()]
        wanted = frozenset(use.SerializeToString() for use in self._uses)
        memory = _memories.get(cluster) or _memories.setdefault(cluster, _Memory())
        encoded = kernel.SerializeToString()
        entry = memory.find(encoded)
        self.cached = True
        if entry is None or not wanted <= entry.uses:
            responses = list(cluster.ask_all("Compile", self._request(kernel)).values())
            self.cached = all(response.cached for response in responses)
            entry = _Compiled(encoded, responses[0], wanted | entry.uses if entry else wanted)
            memory.add(entry)
        self._encoded = entry.encoded  # Every handle on one model shares these bytes.
        self.id, self.signature = entry.response.kernel_id, entry.response.signature

    def _request(self, kernel: kernel_pb2.Kernel) -> service_pb2.CompileRequest:
        return service_pb2.CompileRequest(kernel=kernel, uses=self._uses, keep_only=not self._uses)

    def _resend(self, server: Connection) -> None:
        request = self._request(kernel_pb2.Kernel.FromString(self._encoded))
        kernel_id = server.compile(request).kernel_id
        if kernel_id != self.id:
            raise Error(f"the server made kernel {kernel_id} in place of {self.id}")

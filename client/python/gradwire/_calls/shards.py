"""The pieces of a dataset, and which server has each: see docs/operations/replicas.md."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import grpc

from gradwire._base.errors import (
    DataChangedError,
    InvalidArgumentError,
    ResourceExhaustedError,
    detail_of,
    from_failure,
    waiting_may_help,
)
from gradwire._base.progress import progress_bar
from gradwire._calls.capacity import check_capacity
from gradwire._calls.recipes import Derivation, DerivationKind, Recipe, restore
from gradwire._calls.shard_uploads import ShardUpload, shard_ranges
from gradwire._calls.uploads import ArrayUpload, Content, Upload, checked, new_hold
from gradwire._transport.cluster import Cluster, View
from gradwire._transport.connection import Connection
from gradwire._transport.recovery import Recovery, Resendable
from gradwire._transport.waiting import Backoff, seconds_left
from gradwire.v1 import data_pb2, service_pb2


class Shard:
    """What one server holds of a dataset, which may be all of it. Thread-safe."""

    info: data_pb2.DatasetInfo
    reference: data_pb2.DatasetReference

    def __init__(self, cluster: Cluster, recipe: Recipe, first_row: int, slot: int) -> None:
        self.recipe, self.first_row, self.slot = recipe, first_row, slot
        self.hold = new_hold(*cluster.servers)
        self._cluster = cluster
        self._home: Connection | None = None
        self._view: View | None = None  # The one in which `_home` was chosen.
        self._tried: set[Connection] = set()  # Those that may hold it, answered or not.
        self._released = False
        self._moving = threading.RLock()  # Only its owner can release one.

    @property
    def id(self) -> str:
        return self.recipe.id

    def successor(self) -> Shard:
        """The same events under a hold of its own, which is made when they are first used."""
        shard = Shard(self._cluster, self.recipe, self.first_row, self.slot)
        shard.info = self.info
        shard.reference = data_pb2.DatasetReference(id=self.id, hold=shard.hold)
        return shard

    def home(self) -> Connection:
        """The server to ask. If the replicas have changed, the shard may first be sent to it."""
        if self._cluster.view() is not self._view:
            try:  # Ctrl-C can come just after the lock is taken.
                while not self._moving.acquire(timeout=0.1):  # Another thread is sending it.
                    self._cluster.check_open()
                    seconds_left()
                self._settle()
            finally:
                try:  # noqa: SIM105, since a call before the release could be interrupted.
                    self._moving.release()
                except RuntimeError:
                    pass
        assert self._home is not None
        return self._home

    def sending_to(self, server: Connection) -> None:
        self._tried.add(server)
        if self.id and server is not self._home:
            server.holds.expect((self.id, self.hold.holder))

    def arrived(self, server: Connection, info: data_pb2.DatasetInfo) -> None:
        self.info, self.reference = info, data_pb2.DatasetReference(id=self.id, hold=self.hold)
        server.holds.add((self.id, self.hold.holder))
        self._home = server
        self._release_on(self._tried - {server})
        if self._released:  # By another thread, meanwhile.
            self._release_on({server})

    def release_later(self) -> None:
        """Safe in a finaliser."""
        self._released = True
        self._release_on(self._tried.copy())

    def _release_on(self, servers: set[Connection]) -> None:
        self._tried -= servers
        for server in servers if self.id else ():  # A file has none until it has been read.
            server.holds.release_later((self.id, self.hold.holder))

    def _resend(self, server: Connection) -> None:
        if server is self._home:  # Or another thread has moved it.
            self._send(server)

    def _send(self, server: Connection) -> data_pb2.DatasetInfo:
        server.check_open()
        if self._released:
            raise InvalidArgumentError(f"dataset {self.id[:12]} has been released")
        self._tried.add(server)
        return restore(server, self.recipe, self.hold)

    def _settle(self) -> None:
        recovery, patience = Recovery(), Backoff(self._cluster.settings.reconnect_timeout)
        while (view := self._cluster.view()) is not self._view:
            failed = self._try_choices(view)
            if failed is None:
                self._view = view
                return
            server, failure = failed
            if self._home is None or not _no_room(failure):
                recovery.prepare_retry(server, failure, (*self._kernels(), self))
            elif not patience.pause():  # Its own replica may come back.
                context = f"the replica at {self._home.address} is down, and no other has room: "
                raise from_failure(failure, context)

    def _try_choices(self, view: View) -> tuple[Connection, grpc.RpcError] | None:
        """Returns the failure to act on, if the shard ends with no home that is up."""
        optional = self._home in view.up
        refusals = []
        for server in view.choices(self.slot):
            if server is self._home:
                return None
            try:
                self.arrived(server, self._send(server))
                return None
            except DataChangedError:
                if not optional:
                    raise
                return None
            except grpc.RpcError as failure:
                if not _no_room(failure):
                    return None if optional else (server, failure)
                refusals.append((server, failure))
        return max(refusals, key=lambda refusal: waiting_may_help(refusal[1]))

    def _kernels(self) -> Iterator[Resendable]:
        recipe = self.recipe
        while isinstance(recipe, Derivation):
            yield recipe.kernel
            recipe = recipe.source


def _no_room(failure: grpc.RpcError) -> bool:
    """To pass over a replica that is busy for a moment would leave it idle for the whole fit."""
    exhausted = failure.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    return exhausted and not detail_of(failure).too_many_calls


def release_shards(shards: Sequence[Shard]) -> None:
    for shard in shards:
        shard.release_later()


@contextlib.contextmanager
def _all_or_none(shards: list[Shard]) -> Iterator[list[Shard]]:
    try:
        yield shards
    except BaseException:
        release_shards(shards)
        raise


def upload_shards(cluster: Cluster, origin: Upload, count: int | None) -> list[Shard]:
    """Afterwards `origin` has the id of the whole."""
    if isinstance(origin, ArrayUpload):
        check_capacity(cluster, *origin.survey())
        origin.identify()
    with _all_or_none([]) as shards:
        if not cluster.sharded and count in (None, 1):
            shards.append(Shard(cluster, origin, 0, 0))
            shards[0].home()
            return shards
        layout, rows = origin.survey()
        check_capacity(cluster, layout, rows)
        whole = None if origin.id else Content(layout)
        first_slot, ranges = rows, shard_ranges(rows, count)
        with progress_bar(origin.progress, "uploading", rows, "rows") as bar:
            for k, (start, stop) in enumerate(ranges):
                recipe = ShardUpload(origin, layout, start, stop, whole)
                if k == 0 and recipe.id:
                    first_slot = int(recipe.id[:8], 16)
                shards.append(Shard(cluster, recipe, start, first_slot + k))
                try:
                    shards[-1].home()
                except ResourceExhaustedError as error:  # To a server, a shard is a dataset.
                    place = f"shard {k + 1} of {len(ranges)}, counting those before it as held"
                    error.args = (f"{place}: {error}",)
                    raise
                whole = recipe.whole_so_far
                bar.update(stop - start)
        origin.id = origin.id if whole is None else whole.id
        return shards


class _Deriving(NamedTuple):
    source: Shard
    recipe: Derivation
    result: Shard

    def home(self) -> Connection:
        server = self.source.home()
        self.result.sending_to(server)
        return server

    def needs(self) -> Sequence[Resendable]:
        return self.recipe.kernel, self.source


def derive_shards(
    cluster: Cluster,
    sources: Sequence[Shard],
    kind: DerivationKind,
    kernel: Resendable,
    point: service_pb2.Points,
    row_offset: int = 0,
) -> list[Shard]:
    """Each is made beside its source. `row_offset` is added to its row numbers."""
    jobs = []
    for source in sources:
        first_row = source.first_row + row_offset
        recipe = Derivation(kind, source.recipe, kernel, point, first_row)
        jobs.append(_Deriving(source, recipe, Shard(cluster, recipe, first_row, source.slot)))

    def pack(waiting: Sequence[_Deriving]) -> tuple[int, service_pb2.DeriveRequest]:
        source, recipe, result = waiting[0]
        return 1, recipe.request(result.hold, source.hold)

    def take(
        server: Connection, sent: Sequence[_Deriving], response: service_pb2.DeriveResponse
    ) -> None:
        sent[0].result.arrived(server, checked(sent[0].recipe.id, response.dataset))

    with _all_or_none([job.result for job in jobs]) as shards:
        cluster.flush_releases()  # What the user has dropped may be in the way.
        cluster.spread("Derive", jobs, pack, take)
        return shards

"""Decides which server runs which fits: see docs/operations/replicas.md.

A fit is a pure function of its request, so where it runs changes no bit. An idle server takes its
share of the fits whose shards it has. One that has none takes fits of whole datasets, once it has
copies of those. A fit whose shards cannot be brought together is relayed.
"""

from __future__ import annotations

import sys
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import grpc

from gradwire._base.errors import DataChangedError, Error, InvalidArgumentError
from gradwire._calls.likelihoods import Inputs, SentLikelihood, most_list_entries
from gradwire._calls.recipes import restore
from gradwire._calls.shards import Shard
from gradwire._calls.uploads import new_hold
from gradwire._transport.cluster import Cluster
from gradwire._transport.connection import Connection
from gradwire._transport.recovery import Resendable
from gradwire.v1 import fit_pb2, service_pb2

_HEADER_BYTES = 8 << 20  # Of one call, well under a server's limit on a message.
_TASK_FRAMING = 96  # A bound on a task's bytes, beside its two lists of numbers.
# A server keeps this many shares of its own fits, since a copy costs more than a small excess.
_MOST_SHARES = 1.25
# After copying for so long, a server starts on what it has, so that no other is kept waiting.
_COPYING_SECONDS = 0.05


@dataclass(eq=False)
class Study:
    """Numbered fits of one likelihood."""

    likelihood: SentLikelihood
    count: int
    describe: Callable[[fit_pb2.FitTask, int], None]  # Fills in the task of that number.
    take: Callable[[int, fit_pb2.FitOutcome | Error], None]  # Is called once for each number.
    more_numbers: int = 0  # In each task, beside its start and a row of a covariance.
    unfinished: set[int] = field(init=False)  # The numbers that have no outcome.
    waiting: deque[int] = field(init=False)  # Those of them that are in no call.
    company: int = sys.maxsize  # The most studies that a call with this one may have.
    homes: Sequence[Connection] = ()  # Of its shards, when they were last looked up.

    def __post_init__(self) -> None:
        self.waiting = deque(range(self.count))
        self.unfinished = set(self.waiting)

    def finish(self, number: int, outcome: fit_pb2.FitOutcome | Error) -> None:
        self.unfinished.remove(number)
        self.take(number, outcome)

    def fail_waiting(self, error: Error) -> None:
        while self.waiting:
            self.finish(self.waiting.popleft(), error)


class Batch(NamedTuple):
    """The fits of one call."""

    server: Connection
    request: service_pb2.FitRequest
    studies: list[Study]
    tasks: dict[int, tuple[Study, int]]  # Those that have no outcome, by place in the header.
    inputs: Inputs
    needs: list[Resendable]
    relayed: bool


class _Copy:
    """A shard on a server that is not its home, under a hold of its own."""

    def __init__(self, shard: Shard, server: Connection) -> None:
        self.id, self.hold = shard.id, new_hold(server)
        claim = self.id, self.hold.holder
        # Also when it is dropped, since Ctrl-C can cut the release of several copies short.
        self.release = weakref.finalize(self, server.holds.release_later, claim)
        self.release.atexit = False
        server.holds.add(claim)

    @property
    def held(self) -> bool:
        return self.release.alive

    def _resend(self, server: Connection) -> None:
        self.release()  # The next deal copies it again, or does without.


class Dealer:
    """It holds the copies that it makes until `release_copies`."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._copies: dict[tuple[str, Connection], _Copy] = {}
        self._refused: set[tuple[str, Connection]] = set()

    def release_copies(self) -> None:
        for copy in self._copies.values():
            copy.release()

    def deal(
        self, studies: Sequence[Study], total: int, running: Collection[Batch]
    ) -> Iterator[Batch]:
        """Takes waiting fits for the servers that are idle. `total` counts finished ones too."""
        up = self._cluster.view().up
        share = -(-total // len(up))
        busy = {batch.server for batch in running if not batch.relayed}
        without_work = []
        for server in (server for server in up if server not in busy):
            own = [study for study in studies if study.waiting and not self._missing(study, server)]
            count = sum(len(study.waiting) for study in own)
            if not count:
                without_work.append(server)
            elif batch := self._batch(
                server, own, count if count <= _MOST_SHARES * share else share
            ):
                yield batch

        yield from self._deal_with_copies(studies, without_work, share)

        if not any(batch.relayed for batch in running):
            scattered = [
                study
                for study in studies
                if study.waiting and not any(self._can_have(study, server) for server in up)
            ]
            if scattered and (batch := self._batch(scattered[0].homes[0], scattered, total, True)):
                yield batch

    def _deal_with_copies(
        self, studies: Sequence[Study], servers: list[Connection], share: int
    ) -> Iterator[Batch]:
        studies = [study for study in studies if study.waiting] if servers else []
        if not studies:
            return
        users = Counter(shard.id for study in studies for shard in study.likelihood.inputs.shards)

        def cost(server: Connection, study: Study) -> float:
            """The rows to send. A simulation that many studies share counts little for each."""
            return sum((s.info.row_count + 1) / users[s.id] for s in self._missing(study, server))

        for server in sorted(servers, key=lambda server: cost(server, studies[0])):
            movable = [s for s in studies if s.waiting and self._can_have(s, server)]
            movable.sort(key=partial(cost, server))
            if batch := self._batch(server, self._copied(movable, server), share):
                yield batch

    def _copy_of(self, shard: Shard, server: Connection) -> _Copy | None:
        copy = self._copies.get((shard.id, server))
        return copy if copy is not None and copy.held else None

    def _missing(self, study: Study, server: Connection) -> list[Shard]:
        return [
            shard
            for shard, home in zip(study.likelihood.inputs.shards, study.homes, strict=True)
            if home is not server and self._copy_of(shard, server) is None
        ]

    def _can_have(self, study: Study, server: Connection) -> bool:
        """Whether the server has all of a study's shards, or may be sent copies of the rest."""
        whole = len(study.homes) == sum(len(m.datasets) for m in study.likelihood.messages)
        missing = self._missing(study, server)
        return all(whole and (shard.id, server) not in self._refused for shard in missing)

    def _copied(self, studies: Iterable[Study], server: Connection) -> Iterator[Study]:
        """Yields those that the server has, or could be sent in time."""
        end = time.monotonic() + _COPYING_SECONDS
        for k, study in enumerate(studies):
            missing = self._missing(study, server)
            if missing and k and time.monotonic() > end:
                continue
            if all(self._copy(shard, server) for shard in missing):
                yield study

    def _copy(self, shard: Shard, server: Connection) -> bool:
        """One attempt, since the fits can do without."""
        if (shard.id, server) in self._refused:
            return False
        copy = self._copies[shard.id, server] = _Copy(shard, server)
        try:
            restore(server, shard.recipe, copy.hold)
        except (grpc.RpcError, DataChangedError, InvalidArgumentError):
            copy.release()
            self._refused.add((shard.id, server))
        return copy.held

    def _batch(
        self, server: Connection, studies: Iterable[Study], most: int, relayed: bool = False
    ) -> Batch | None:
        """Takes at most `most` fits, and as many as one call has room for."""
        request = service_pb2.FitRequest()
        header = request.header
        header.relayed = relayed
        members: list[Study] = []
        tasks: dict[int, tuple[Study, int]] = {}
        needs: list[Resendable] = []
        most, company = min(most, self._cluster.limit("fits")), sys.maxsize
        spare_bytes, spare_entries = _HEADER_BYTES, most_list_entries(self._cluster)
        for study in studies:
            likelihood, company = study.likelihood, min(company, study.company)
            task_bytes = _TASK_FRAMING + 16 * likelihood.side + 8 * study.more_numbers
            spare_bytes -= sum(message.ByteSize() for message in likelihood.messages)
            spare_entries -= likelihood.list_entries()
            room = min(most - len(tasks), spare_bytes // task_bytes, spare_entries)
            if members and (room < 1 or len(members) >= company):
                break
            count = min(len(study.waiting), max(room, 1))
            spare_bytes, spare_entries = spare_bytes - count * task_bytes, spare_entries - count
            place = len(header.likelihoods)
            header.likelihoods.extend(likelihood.messages)
            if not relayed:
                needs += self._name_copies(study, server, header.likelihoods[place:])
            for _ in range(count):
                number = study.waiting.popleft()
                study.describe(task := header.tasks.add(likelihood=place), number)
                if likelihood.truth is not None:
                    task.pseudo_data.truth = place + 1
                tasks[len(tasks)] = study, number
            members.append(study)
            if len(tasks) == most:  # The next study would be copied for nothing.
                break
        if not members:
            return None
        inputs = Inputs.of([study.likelihood for study in members])
        return Batch(server, request, members, tasks, inputs, [*inputs.kernels, *needs], relayed)

    def _name_copies(
        self, study: Study, server: Connection, messages: Sequence[fit_pb2.Likelihood]
    ) -> list[Resendable]:
        """Puts the holds of copies in the messages. Returns what the server will read."""
        shards = study.likelihood.inputs.shards
        read: list[Resendable] = list(shards)
        for k, home in enumerate(study.homes):
            if home is not server and (copy := self._copy_of(shards[k], server)):
                named = [s for message in messages for d in message.datasets for s in d.shards]
                named[k].dataset.hold.CopyFrom(copy.hold)
                read[k] = copy
        return read

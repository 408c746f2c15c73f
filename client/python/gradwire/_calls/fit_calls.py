"""Has fits run, through the Fit call, until each has an outcome or an error.

A thread for each open call only passes its responses on. The user's thread does all the rest, so
deadlines and Ctrl-C work as in any other call. After a failure, only the fits that have no outcome
are sent again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from queue import SimpleQueue
from typing import TypeAlias

import grpc

from gradwire._base.arrays import MESSAGE_BYTES
from gradwire._base.errors import Error, ResourceExhaustedError, UnavailableError
from gradwire._calls.dealing import Batch, Dealer, Study
from gradwire._calls.likelihoods import SentLikelihood
from gradwire._transport.cluster import Cluster
from gradwire._transport.open_calls import requests_from, start_thread, take
from gradwire._transport.recovery import Recovery
from gradwire.v1 import fit_pb2, service_pb2

# What a call has to say: a response, the failure that ended it, or None at its proper end.
_News: TypeAlias = "SimpleQueue[tuple[_Call, service_pb2.FitResponse | Exception | None]]"
# Hears how many more points the fits have asked for, about ten times a second.
OnSteps: TypeAlias = Callable[[int], object]


class _Call:
    """One open Fit call."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.steps = batch, 0
        self._requests: SimpleQueue[service_pb2.FitRequest | None] = SimpleQueue()
        batch.server.check_open()
        if batch.relayed:
            self._requests.put(batch.request)
            self._responses = batch.server.fit_relayed(requests_from(self._requests, self))
        else:
            self._responses = batch.server.fit(batch.request)

    def report_to(self, news: _News) -> None:
        """From now on its thread refers to it, so only `cancel` or the server can end it."""
        start_thread("gradwire-fits", partial(self._read, news))

    def _read(self, news: _News) -> None:
        try:
            for response in self._responses:
                news.put((self, response))
        except Exception as failure:
            news.put((self, failure))
        else:
            news.put((self, None))

    def send_sums(self, results: Iterable[service_pb2.TermResult]) -> None:
        request, size = service_pb2.FitRequest(), 0
        for result in results:
            if size > MESSAGE_BYTES:
                self._requests.put(request)
                request, size = service_pb2.FitRequest(), 0
            request.sums.results.append(result)
            size += result.ByteSize()
        self._requests.put(request)

    def send_refusal(self, error: Error) -> None:
        sums = service_pb2.RelayedSums(failure_code=error.code.value[0], failure_message=str(error))
        self._requests.put(service_pb2.FitRequest(sums=sums))

    def cancel(self) -> None:
        self._responses.cancel()
        self._requests.put(None)


class Fitter:
    """Runs rounds of fits on one client's servers. Leaving its `with` releases its copies."""

    def __init__(self, cluster: Cluster, on_steps: OnSteps | None = None) -> None:
        self._cluster, self._on_steps = cluster, on_steps
        self._dealer = Dealer(cluster)
        self._calls: list[_Call] = []
        self._news: _News = SimpleQueue()
        self._recovery = Recovery()
        self._outage: Error | None = None

    def __enter__(self) -> Fitter:
        return self

    def __exit__(self, *_: object) -> None:
        self._dealer.release_copies()

    def run(self, studies: Sequence[Study]) -> None:
        """Gives each study all its outcomes. An error in place of one spoils no other study.

        Once the servers are gone or the deadline has passed, that error is the outcome of every
        fit that is left, in this round and in later ones.
        """
        try:
            if self._outage is None:
                self._run(studies)
        except Error as error:
            if not _ends_all(error):
                raise
            self._outage = error
        finally:
            calls, self._calls = self._calls, []
            for call in calls:
                call.cancel()
        if self._outage is not None:
            for study in studies:
                for number in sorted(study.unfinished):
                    study.finish(number, self._outage)

    def _run(self, studies: Sequence[Study]) -> None:
        total = sum(study.count for study in studies)
        while (waiting := self._located(studies)) or self._calls:
            if waiting:
                for batch in self._dealer.deal(waiting, total, [c.batch for c in self._calls]):
                    batch.request.header.report_progress = self._on_steps is not None
                    self._calls.append(_Call(batch))
                    self._calls[-1].report_to(self._news)
            if self._calls:
                self._follow()

    def _located(self, studies: Sequence[Study]) -> list[Study]:
        """Those with fits to send. One whose shards cannot be placed fails."""
        for study in studies:
            if not study.waiting:
                continue
            try:
                study.homes = [shard.home() for shard in study.likelihood.inputs.shards]
            except Error as error:
                if _ends_all(error):
                    raise
                study.fail_waiting(error)
        return [study for study in studies if study.waiting]

    def _follow(self) -> None:
        """Takes responses until a call ends."""
        while True:
            call, news = take(self._news)
            if not isinstance(news, service_pb2.FitResponse):
                break
            self._take(call, news)
        call.cancel()
        self._calls.remove(call)
        batch = call.batch
        if not batch.tasks:  # It no longer matters if the server went before it said goodbye.
            return
        if not isinstance(news, grpc.RpcError):
            raise news or Error(f"the server ended a call with {len(batch.tasks)} fits unanswered")
        suspects = _put_back(batch)
        try:
            self._recovery.prepare_retry(batch.server, news, batch.needs)
        except Error as error:
            if _ends_all(error):
                raise
            self._recovery = Recovery()
            # One likelihood can have a whole call refused. Halving the calls finds which.
            for study in suspects:
                study.company = max(1, len(batch.studies) // 2)
            if len(batch.studies) == 1:
                suspects[0].fail_waiting(error)

    def _take(self, call: _Call, response: service_pb2.FitResponse) -> None:
        batch = call.batch
        batch.server.heard_from(response.server_instance)
        if response.outcomes:
            self._recovery = Recovery()  # Retries are bounded only while they achieve nothing.
        for outcome in response.outcomes:
            if (task := batch.tasks.pop(outcome.task, None)) is None:
                raise Error(f"the server answered fit {outcome.task} out of turn")
            task[0].finish(task[1], outcome)
        if self._on_steps is not None:
            self._on_steps(max(response.steps - call.steps, 0))
            call.steps = max(response.steps, call.steps)
        if response.wanted:
            try:
                call.send_sums(batch.inputs.relay(response.wanted))
            except Error as error:
                if _ends_all(error):
                    raise
                call.send_refusal(error)


def _ends_all(error: Error) -> bool:
    """Whether the servers are at fault and not one likelihood, so that every fit would wait."""
    overloaded = isinstance(error, ResourceExhaustedError) and error.waiting_may_help
    return overloaded or isinstance(error, UnavailableError)


def _put_back(batch: Batch) -> list[Study]:
    """Makes the fits that have no outcome wait again, and returns their studies."""
    for study, number in reversed(batch.tasks.values()):
        study.waiting.appendleft(number)
    return list(dict.fromkeys(study for study, _ in batch.tasks.values()))


def fit_one(
    likelihood: SentLikelihood, task: fit_pb2.FitTask, on_steps: OnSteps | None
) -> fit_pb2.FitOutcome:
    """Raises what would be the outcome's error. Where it can, it makes one unary call."""
    if on_steps is None and likelihood.truth is None:
        request = service_pb2.FitRequest()
        request.header.likelihoods.append(likelihood.message)
        request.header.tasks.append(task)
        response: service_pb2.FitResponse | None
        response = likelihood.inputs.ask_home(lambda server: server.fit_once(request))
        if response is not None:
            if len(response.outcomes) != 1:
                raise Error(f"the server answered one fit with {len(response.outcomes)} outcomes")
            outcome: fit_pb2.FitOutcome = response.outcomes[0]
            return outcome
    found: dict[int, fit_pb2.FitOutcome | Error] = {}
    with Fitter(likelihood.inputs.cluster, on_steps) as fitter:
        fitter.run(
            [Study(likelihood, 1, lambda blank, _: blank.MergeFrom(task), found.__setitem__)]
        )
    if isinstance(found[0], Error):
        raise found[0]
    return found[0]

"""Runs many minimisations in step, so that a round trip serves them all.

Minuit calls its function and waits, so each minimisation needs a stack of its own, and gets a
thread. Only one runs at a time: it works until it has a question, and wakes the next. After the
last, the caller's thread asks the server all the questions together. Nothing depends on timing.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

from gradwire._base.errors import Error, UnavailableError
from gradwire._fitting.objective import Asker, Question, answer
from gradwire._handles.tasks import run_each

_T = TypeVar("_T")

_MOST_THREADS = 2048
_STACK_BYTES = 1 << 20  # The default of 8 MiB would pass a batch node's limit on address space.
_stack_size_lock = threading.Lock()


class _AbandonedError(BaseException):
    """Unwinds a minimisation whose caller has gone."""


class _Worker:
    def __init__(self) -> None:
        self.turn = threading.Lock()
        self.turn.acquire()
        self.question: Question | None = None
        self.answer: Any = None


def run_in_step(
    jobs: Sequence[Callable[[Asker], _T]], on_done: Callable[[int], object]
) -> list[_T | Exception]:
    """Returns what each job returned or raised. `on_done` hears how many ended in each round."""
    return _Lockstep(jobs).run(on_done)


class _Lockstep(Generic[_T]):
    def __init__(self, jobs: Sequence[Callable[[Asker], _T]]) -> None:
        self._jobs = deque(enumerate(jobs))
        self._results: dict[int, _T | Exception] = {}
        self._queue: deque[_Worker] = deque()  # Those whose turn in this round is yet to come.
        self._round_over = threading.Semaphore(0)
        self._abandoned = False
        self._outage: UnavailableError | None = None

    def run(self, on_done: Callable[[int], object]) -> list[_T | Exception]:
        count, reported = len(self._jobs), 0
        started: list[tuple[_Worker, threading.Thread]] = []
        try:
            self._start(started)
            workers = [worker for worker, _ in started]
            while workers:
                self._queue.extend(workers)
                self._pass_turn()
                self._round_over.acquire()
                on_done(len(self._results) - reported)
                reported = len(self._results)
                workers = [worker for worker in workers if worker.question is not None]
                self._answer(workers)
        finally:
            self._abandoned = True
            for worker, thread in started:
                if worker.turn.locked():
                    _wake(worker)
                thread.join()
        return [self._results[k] for k in range(count)]

    def _start(self, started: list[tuple[_Worker, threading.Thread]]) -> None:
        with _stack_size_lock:
            usual = threading.stack_size(_STACK_BYTES)
            try:
                for _ in range(min(len(self._jobs), _MOST_THREADS)):
                    worker = _Worker()
                    thread = threading.Thread(target=self._work, args=(worker,), daemon=True)
                    thread.start()
                    started.append((worker, thread))
            except RuntimeError as cause:
                if not started:
                    raise Error(f"no thread can be started for the fits: {cause}") from None
                # The system allows no more. gRPC needs some too, so half of them are sent home.
                for worker, thread in started[len(started) // 2 + 1 :]:
                    worker.answer = _AbandonedError()
                    _wake(worker)
                    thread.join()
                del started[len(started) // 2 + 1 :]
            finally:
                threading.stack_size(usual)

    def _work(self, worker: _Worker) -> None:
        try:
            self._await_turn(worker)
            while self._jobs:
                index, job = self._jobs.popleft()
                try:
                    self._results[index] = job(partial(self._ask, worker))
                except Exception as error:
                    self._results[index] = error
        except _AbandonedError:
            return
        self._pass_turn()

    def _ask(self, worker: _Worker, question: Question) -> Any:
        worker.question = question
        self._pass_turn()
        return self._await_turn(worker)

    def _await_turn(self, worker: _Worker) -> Any:
        if not self._abandoned:
            worker.turn.acquire()
        given, worker.question, worker.answer = worker.answer, None, None
        if self._abandoned:
            raise _AbandonedError
        if isinstance(given, BaseException):
            raise given
        return given

    def _pass_turn(self) -> None:
        if self._queue:
            _wake(self._queue.popleft())
        else:
            self._round_over.release()

    def _answer(self, workers: Sequence[_Worker]) -> None:
        groups: dict[object, tuple[list[_Worker], list[Question]]] = {}
        for worker in workers:
            assert worker.question is not None
            members, questions = groups.setdefault(worker.question[:2], ([], []))
            members.append(worker)
            questions.append(worker.question)
        if self._outage is None:
            outcomes = run_each([partial(answer, questions) for _, questions in groups.values()])
        else:  # Or every fit still to come would wait for the server in its turn.
            outcomes = [self._outage] * len(groups)
        for (members, _), outcome in zip(groups.values(), outcomes, strict=True):
            if isinstance(outcome, UnavailableError):
                self._outage = outcome
            for k, worker in enumerate(members):
                worker.answer = outcome if isinstance(outcome, Error) else outcome[k]


def _wake(worker: _Worker) -> None:
    try:  # noqa: SIM105 (this is the inner loop)
        worker.turn.release()
    except RuntimeError:
        pass  # It was woken twice, as can happen once the run is abandoned.

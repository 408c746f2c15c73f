"""Lets independent computations share their round trips.

A task is a generator. It yields the sums that it needs next, is sent their answers, and returns its
result. Tasks that run together put their sums in the same request.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import TypeAlias, TypeVar

from gradwire._base.errors import Error, UnavailableError
from gradwire._calls.sums import Answer
from gradwire._handles.sum_calls import Ask, exchange

_T = TypeVar("_T")

Task: TypeAlias = Generator[list[Ask], list[Answer], _T]


def run(task: Task[_T]) -> _T:
    try:
        asks = next(task)
        while True:
            asks = task.send(exchange(asks))
    except StopIteration as end:
        result: _T = end.value
        return result


def together(tasks: Sequence[Task[_T]]) -> Task[list[_T]]:
    """One task that takes as many round trips as the longest of `tasks`."""
    results: dict[int, _T] = {}
    answers: dict[int, list[Answer] | None] = dict.fromkeys(range(len(tasks)))
    while True:
        waiting: dict[int, list[Ask]] = {}
        for k, answer in answers.items():
            try:
                waiting[k] = next(tasks[k]) if answer is None else tasks[k].send(answer)
            except StopIteration as end:
                results[k] = end.value
        if not waiting:
            return [results[k] for k in range(len(tasks))]
        answered = iter((yield [ask for asks in waiting.values() for ask in asks]))
        answers = {k: [next(answered) for _ in asks] for k, asks in waiting.items()}


def run_each(makers: Sequence[Callable[[], Task[_T]]]) -> list[_T | Error]:
    """Runs tasks together. One that fails gives its error, and the others are run again."""
    try:
        return list(run(together([make() for make in makers])))
    except Error as error:
        if len(makers) == 1 or isinstance(error, UnavailableError):
            return [error] * len(makers)
    half = len(makers) // 2
    return run_each(makers[:half]) + run_each(makers[half:])

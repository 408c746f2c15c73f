"""Times calls, compares answers, and prints figures beside their targets."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

ROUNDS = 3
_ROUND_SECONDS = 0.5

Timer = Callable[[], list[float]]


class WrongAnswerError(Exception):
    pass


def check_close(what: str, actual: Any, expected: Any, tolerance: float) -> None:
    """The tolerance is relative to the largest element expected. Nothing that is NaN passes."""
    error = np.max(np.abs(np.subtract(actual, expected))) / np.max(np.abs(expected))
    if np.shape(actual) != np.shape(expected) or not error <= tolerance:
        raise WrongAnswerError(f"{what} is off by {error:.2g}, but the limit is {tolerance:.2g}")


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def time_calls(function: Callable[[Any], object], points: Iterable[Any]) -> list[float]:
    """One round: the seconds of a call at each point in turn, until the round's time is spent."""
    seconds = []
    deadline = time.perf_counter() + _ROUND_SECONDS
    for point in points:
        start = time.perf_counter()
        function(point)
        end = time.perf_counter()
        seconds.append(end - start)
        if end > deadline:
            break
    return seconds


def timer(function: Callable[[Any], object], points: Sequence[Any] | np.ndarray) -> Timer:
    """Calls `function` once now, so that compiling and storing columns are not timed."""
    function(points[-1])
    return lambda: time_calls(function, points)


def medians(*timers: Timer, rounds: int = ROUNDS) -> list[float]:
    """The timers take turns, so that a change in the machine's speed falls on all of them."""
    seconds: list[list[float]] = [[] for _ in timers]
    for _ in range(rounds):
        for so_far, run in zip(seconds, timers, strict=True):
            so_far += run()
    return [float(np.median(taken)) for taken in seconds]


def ms(seconds: float) -> str:
    return f"{seconds * 1e3:,.{3 if seconds < 1e-3 else 2 if seconds < 0.1 else 0}f} ms"


class Report:
    """Prints a line for each figure, and remembers which missed their targets."""

    def __init__(self) -> None:
        self.missed: list[str] = []

    def figure(
        self,
        fit: str,
        what: str,
        value: float,
        unit: str,
        detail: str = "",
        *,
        least: float | None = None,
        most: float | None = None,
    ) -> None:
        if math.isnan(value):
            self.skip(fit, what, "this system does not report it")
            return
        target = ""
        if least is not None or most is not None:
            met = (least is None or value >= least) and (most is None or value <= most)
            bound = f">= {least:g}" if most is None else f"<= {most:g}"
            target = f"{bound:7} {'met' if met else 'MISSED'}"
            if not met:
                self.missed.append(f"{fit}: {what}")
        line = f"  {fit:13}{what:30}{value:9.2f} {unit:4}{target:16}{detail}"
        print(line.rstrip(), flush=True)

    def skip(self, fit: str, what: str, reason: str) -> None:
        print(f"  {fit:13}{what:30}  skipped: {reason}", flush=True)

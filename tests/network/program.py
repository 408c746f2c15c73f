"""Drives obedient.py, or its like in C++, and checks its answers against NumPy."""

import select
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from gradwire._transport.private_server import find_binary

# Far beyond any wait that the product should make, so it tells a hang and times nothing.
HANG_SECONDS = 300

LANGUAGES = "python", "cpp"


def command(language, addresses, patience=60, replica_timeout=10):
    python = [sys.executable, Path(__file__).with_name("obedient.py")]
    start = python if language == "python" else [Path(find_binary()).with_name("obedient")]
    return list(map(str, [*start, patience, replica_timeout, *addresses]))


def eventually(condition):
    end = time.monotonic() + HANG_SECONDS
    while not condition():
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.05)


class Program:
    def __init__(self, process):
        self._process = process
        self._events, self._bits = 0, None
        assert self._numbers() == [0]

    def tell(self, verb, number):
        print(verb, number, file=self._process.stdin, flush=True)
        self._told = verb, number

    @property
    def busy(self):
        return not select.select([self._process.stdout], [], [], 0)[0]

    def answer(self):
        assert select.select([self._process.stdout], [], [], HANG_SECONDS)[0], "the client hangs"
        return self._process.stdout.readline()

    def _numbers(self):
        line = self.answer()
        assert line and not line.startswith("error"), line
        return list(map(float, line.split()))

    def check(self):
        """Waits for the answer. All sums of a dataset must have the bits of its first."""
        numbers, (verb, count) = self._numbers(), self._told
        if verb == "upload":
            assert numbers == [count]
            self._events, self._bits = count, None
        elif verb == "evaluate":
            k = np.arange(count)
            assert numbers == pytest.approx([np.sum(k * (1 + 0.5 * (k / count) ** 2))], rel=1e-13)
        else:
            squares = (np.arange(self._events) / self._events) ** 2
            expected = [np.sum(np.log1p(0.5 * squares)), np.sum(squares / (1 + 0.5 * squares))]
            assert numbers == pytest.approx(expected, rel=1e-13)
            self._bits = self._bits or numbers
            assert numbers == self._bits

    def do(self, verb, number):
        self.tell(verb, number)
        self.check()

    def sum_until(self, condition):
        eventually(lambda: self.do("sum", 0) or condition())

    def finish(self):
        self._process.stdin.close()
        assert self.answer() == ""
        assert self._process.wait() == 0

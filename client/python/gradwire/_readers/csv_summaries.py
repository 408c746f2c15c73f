"""Finds a text table's totals and means, by their numbers and by the shape of their labels."""

import re
import unicodedata
from collections import deque
from collections.abc import Callable

import numpy as np

from gradwire._base.arrays import Array
from gradwire._readers.csv_layout import split
from gradwire._readers.csv_numbers import is_value, is_word

_LAST_ROWS = 8  # A total may be followed by a deviation, a count and so on.
_LABELS = 1000  # How many rows above a label it is compared with.
_CHANCE_ROWS = 2  # The sum of so few is often the next by chance, as in 1, 2, 3.
_ALIKE_ROWS = 100  # After so many labels of one shape, another is no event's.
_ROUNDING = 0.03  # The most that a printed summary may miss by, in standard deviations.


def _shape(cell: str) -> str:
    """A label's runs of upper case, lower case, other letters and digits: "Run_17" is "uld"."""
    kinds = "".join(unicodedata.category(c)[1] for c in cell if c.isalnum())
    return "d" if is_value(cell) else re.sub(r"(.)\1+", r"\1", kinds)


def _stands_out(label: str, others: list[str]) -> bool:
    return label not in others and 0 < 2 * len(set(others)) <= len(others) + 1


def _is_summary(rows: list[list[str]], x: Array, sums: Array, last: bool) -> bool:
    """Judges the last of `rows`, whose numbers are `x`. Higher up, only a subtotal is refused."""
    count, nonzero, total, squares = sums
    mean, many = total / count, nonzero > _CHANCE_ROWS
    spread = np.sqrt(np.maximum(squares / count - mean**2, 0))
    last_digit = 10.0 ** -np.sum([x.round(places) != x for places in range(12)], axis=0)
    slack = np.minimum(last_digit, _ROUNDING * spread) + 1e-9 * abs(x)
    telling = (x != 0) & (x * x * nonzero != squares) | (count == 1)  # Unlike a flag or a charge.
    is_sum = telling & (abs(x - total) <= slack * np.sqrt(count))
    misses = abs(x - [mean, spread, spread * np.sqrt(count / (count - 1))])
    agrees = is_sum | (telling & (misses <= slack).any(axis=0) & (spread > slack))
    # These need no label: a sum that towers over its terms, or agreement to seven digits.
    sure = any(many & (is_sum & (abs(x - mean) > 3 * spread) | agrees & (slack < spread / 1e7)))

    k = next((k for k, cell in enumerate(rows[-1]) if cell), 0)
    *labels, label = (row[k if is_word(rows[-1][k]) else 0] for row in rows)
    *shapes, shape = map(_shape, [*labels, label])
    odd = _stands_out(shape, shapes)
    new = odd or (_stands_out(label, labels) and not is_value(label))
    alike = len(set(shapes)) == 1 and ("d" in shapes[0] or len(shapes) >= _ALIKE_ROWS)
    named = odd and is_word(label) and "d" not in shape
    most = 2 * agrees.sum() > (telling & (spread > 0)).sum()
    likely = most and ((new and any(agrees & many)) or (named and len(label.encode()) > 2))
    return bool(sure or (named and alike) or likely if last else sure and new)


class Summaries:
    """Compares rows with those above them, in the columns that are read."""

    def __init__(self, delimiter: str, error: Callable[[int, str], Exception]) -> None:
        self._delimiter, self._error = delimiter, error
        self._rows: list[str] = []
        self._sums = np.zeros((4, 1))  # For each column: of 1, x != 0, x and x².
        self._last: deque[tuple[int, list[str], Array, Array]] = deque(maxlen=_LAST_ROWS)

    @np.errstate(all="ignore")
    def add(self, rows: list[str], lines: list[int], x: Array) -> None:
        """Takes the next rows, with their columns in `x`, and refuses a subtotal."""
        self._rows = self._rows[-_LABELS:] + rows
        totals = self._sums[2][:, None] + x.cumsum(axis=1) - x
        sums = np.flatnonzero((abs(x - totals) < 1e-4 * abs(x)).any(axis=0))[:_LAST_ROWS]
        chosen = sorted({0, *sums, *range(len(rows))[-_LAST_ROWS:]})
        for k, part in zip(chosen, np.split(x, chosen[1:], axis=1), strict=True):
            above = self._rows[: len(self._rows) - len(rows) + k + 1][-_LABELS:]
            self._last.append((lines[k], above, x[:, k], self._sums))
            if k in sums:
                self.check(last=False)
            self._sums = self._sums + np.sum([part == part, part != 0, part, part * part], axis=2)

    @np.errstate(all="ignore")
    def check(self, last: bool = True) -> None:
        """Refuses a summary among the file's last rows, or else in the row just seen."""
        for line, rows, x, sums in self._last if last else [self._last[-1]]:
            if _is_summary([split(row, self._delimiter) for row in rows], x, sums, last):
                problem = "looks like a summary; remove it, or if it is an event move it to the top"
                raise self._error(line, problem)

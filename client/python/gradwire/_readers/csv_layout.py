"""Finds a text table's delimiter and header, from its first lines.

The rows are the commonest pattern of numbers and text, and the header is the nearest line of names
above the first such row. All that follows the header is data, so no row can pass for a title.
"""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gradwire._base.errors import InvalidArgumentError
from gradwire._readers.csv_numbers import MISSING, is_value

SPACES = " "  # As a delimiter, any run of blanks.
_DELIMITERS = ",", ";", "|", "\t", SPACES
_SAMPLE_LINES = 500

# Such as #N/A and #DIV/0!, in a spreadsheet's own language. They are cells and not comments.
_SHEET_ERROR = r"#N/[A-Z]\b|#NV\b|#[^\sa-z#,;|]+[!?]"
COMMENT = re.compile(rf"\s*(?!{_SHEET_ERROR})(#|//|%)[#%\s]*")


def cells_in(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    """The cells of each record. It takes no more of `lines` than the record needs."""
    if delimiter == SPACES:
        lines = (line.replace("\t", " ").strip() for line in lines)
    for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
        yield [cell.strip() for cell in cells]


def split(line: str, delimiter: str) -> list[str]:
    if '"' in line:
        return next(cells_in([line], delimiter))
    return line.split() if delimiter == SPACES else [cell.strip() for cell in line.split(delimiter)]


def trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1]:
        cells = cells[:-1]
    return cells


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header_line: int  # Counts from 1. It is 0 if there is none.
    names: list[str]
    digits: int = 0  # How many lie in cells that are numbers, which the right delimiter makes most.
    first_row: tuple[int, int] = (0, 0)  # Its line, and how many cells it has.


def _is_header(cells: list[str], width: int, delimiter: str) -> bool:
    fits = len(cells) == width if delimiter == SPACES else len(cells) >= width
    words = (c for c in cells if c.lower() not in MISSING and not re.match(_SHEET_ERROR, c))
    return fits and not any(map(is_value, cells)) and any(map(str.isalpha, "".join(words)))


def uncommented(line: str, delimiter: str) -> list[str]:
    """The cells of a line, without the mark if it is a comment."""
    comment = COMMENT.match(line)
    return trimmed(split(line[comment.end() if comment else 0 :], delimiter))


def _try(lines: Sequence[str], delimiter: str) -> Layout:
    rows: dict[int, list[str]] = {}
    comments: dict[int, list[str]] = {}
    for number, line in enumerate(lines, 1):
        if cells := uncommented(line, delimiter):
            (comments if COMMENT.match(line) else rows)[number] = cells
        if len(rows) == _SAMPLE_LINES:
            break
    patterns = {number: tuple(map(is_value, cells)) for number, cells in rows.items()}
    counts = Counter(pattern for pattern in patterns.values() if any(pattern))
    if not counts:
        named = rows or comments
        widest = max(named, key=lambda number: len(named[number]), default=0)
        return Layout(delimiter, widest, named.get(widest, []))

    usual = max(counts, key=lambda pattern: counts[pattern] * sum(pattern))
    first = next(number for number, pattern in patterns.items() if pattern == usual)
    digits = sum(
        sum(map(str.isalnum, cell))
        for number, cells in rows.items()
        for cell, numeric in zip(cells, patterns[number], strict=True)
        if numeric
    )
    # np.savetxt writes its header as a comment, and a header may start with a column named "#".
    marked = {number: trimmed(split(lines[number - 1], delimiter)) for number in comments}
    for candidates in (rows, comments, marked):
        above = [
            n for n, c in candidates.items() if n < first and _is_header(c, len(usual), delimiter)
        ]
        if above:
            names = candidates[above[-1]]
            line_number = next(number for number in above if candidates[number] == names)
            if candidates is rows or all(n > line_number for n in rows if any(patterns[n])):
                return Layout(delimiter, line_number, names, digits)
    return Layout(delimiter, 0, [], digits, (first, len(usual)))


def _refuse_earlier_table(label: str, lines: Sequence[str], layout: Layout) -> None:
    """Of two joined files, the shorter may come first, and would be skipped as a title."""
    names: list[str] = []
    start = 0
    for number, line in enumerate(lines[: layout.header_line - 1], 1):
        cells = uncommented(line, layout.delimiter)
        if not any(map(is_value, cells)):
            if not set(filter(None, cells)).isdisjoint(layout.names):
                names, start = cells, number
        elif not COMMENT.match(line) and _is_header(names, len(cells), layout.delimiter):
            raise InvalidArgumentError(
                f"{label} seems to hold two tables, with headers on lines {start} and "
                f"{layout.header_line}; give each a file of its own"
            )


def find_layout(label: str, lines: Sequence[str]) -> Layout:
    if any("\0" in line for line in lines[:_SAMPLE_LINES]):
        raise InvalidArgumentError(
            f"{label} is not a ROOT, Parquet, Arrow or NumPy file, nor text in UTF-8 or with a "
            "byte-order mark"
        )
    layouts = [_try(lines, delimiter) for delimiter in _DELIMITERS]
    *_, tabs, spaces = layouts
    if tabs.digits and len(tabs.names) >= max(len(spaces.names), 2):
        layouts.remove(spaces)  # Between tabs, a cell may be empty or contain a blank.
    if any(layout.digits for layout in layouts):
        layouts = [layout for layout in layouts if layout.digits]
    best = max(layouts, key=lambda each: (each.header_line > 0, each.digits, len(each.names)))
    if best.header_line:
        _refuse_earlier_table(label, lines, best)
        return best
    line, width = max(layouts, key=lambda each: (each.digits, each.first_row[1])).first_row
    if not line:
        raise InvalidArgumentError(f"{label} is empty")
    raise InvalidArgumentError(
        f"{label} has no header: line {line}, {lines[line - 1].strip()!r:.80}, is a row of {width} "
        f"cells, and no line above it has {width} names. Add one, and quote any name or number "
        "that contains the delimiter"
    )

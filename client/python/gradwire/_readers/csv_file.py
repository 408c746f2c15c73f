"""Text tables. Lines are sorted into rows and the rest here, and pyarrow parses the rows."""

from __future__ import annotations

import bisect
import bz2
import codecs
import contextlib
import gzip
import io
import itertools
import lzma
import re
from array import array
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from gradwire._base.errors import InvalidArgumentError
from gradwire._readers.arrow import arrow
from gradwire._readers.csv_layout import (
    COMMENT,
    SPACES,
    cells_in,
    find_layout,
    split,
    trimmed,
    uncommented,
)
from gradwire._readers.csv_numbers import Notation, guess_dtype, is_value
from gradwire._readers.source import Cells, Chunks, Field, Source, by_name

_BLOCK_CHARACTERS = 4 << 20
_SAMPLE_CHARACTERS = 1 << 20
_SAMPLE_ROWS = 1000
_SUMMARY_ROWS = 8  # A total may be followed by a deviation, a count and so on.
_SUMMARY = re.compile(
    r"((grand |sub-?)?total[es]?|sum(a|me)?|som(ma|me)|gesamt|mean|average):?", re.IGNORECASE
)


@contextlib.contextmanager
def _open_text(path: Path) -> Iterator[TextIO]:
    with contextlib.ExitStack() as stack:
        raw: Any = stack.enter_context(path.open("rb"))
        start = raw.peek(8)
        if start.startswith(b"\x1f\x8b"):
            raw = gzip.GzipFile(fileobj=raw)
        elif re.match(rb"BZh\d1AY", start):
            raw = bz2.BZ2File(raw)
        elif start.startswith(b"\xfd7zXZ"):
            raw = stack.enter_context(lzma.open(raw))
        elif start.startswith(b"\x28\xb5\x2f\xfd"):
            raw = io.BufferedReader(arrow().CompressedInputStream(raw, "zstd"))
        wide = raw.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        # Numbers are ASCII, so another code page can spoil only names and text.
        with io.TextIOWrapper(raw, "utf-16" if wide else "utf-8-sig", "replace") as text:
            yield text


class _Reader:
    """One pass over a file, a block of rows at a time."""

    def __init__(self, label: str, text: TextIO) -> None:
        self._label, self._text = label, text
        lines = text.readlines(_SAMPLE_CHARACTERS)
        self.layout = find_layout(label, lines)
        self._start = lines[self.layout.header_line :]
        self._width = len(self.layout.names)
        delimiter = re.escape(self.layout.delimiter)
        # In a file of one column, "" is how an empty cell is written.
        self._empty = re.compile(rf'(?:[\s{delimiter}]|"")*$' if self._width > 1 else r"\s*$")
        self._special = re.compile(rf'[\s{delimiter}"]*$|\s*[#%/]')
        self._blank = 0  # The first blank line of a file of one column.
        self._latest: deque[tuple[list[str], int]] = deque(maxlen=_SUMMARY_ROWS)  # Cells, line.

    def _error(self, line: int, problem: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"line {line} of {self._label} {problem}")

    def blocks(self) -> Iterator[tuple[list[str], Sequence[int]]]:
        """Yields rows as text, and their line numbers."""
        lines, first = self._start, self.layout.header_line + 1
        while lines or (lines := self._text.readlines(_BLOCK_CHARACTERS)):
            plain = not any(map(self._special.match, lines)) and not self._blank
            if plain and not any(line.count('"') % 2 for line in lines if '"' in line):
                in_step = range(first, first + len(lines))
                self._note_rows(lines, in_step)
                yield lines, in_step
                first += len(lines)
            else:
                rows, numbers, first = self._sort(lines, first)
                if rows:
                    yield rows, numbers
            lines = []
        for cells, line in self._latest:
            if _SUMMARY.fullmatch(label := next(filter(None, cells), "")):
                raise self._error(
                    line, f"starts with {label!r}, so it may not be an event; remove or relabel it"
                )

    def _note_rows(self, rows: list[str], numbers: Sequence[int]) -> None:
        for row, number in zip(rows[-_SUMMARY_ROWS:], numbers[-_SUMMARY_ROWS:], strict=True):
            self._latest.append((split(row, self.layout.delimiter), number))

    def _sort(self, lines: list[str], number: int) -> tuple[list[str], list[int], int]:
        """The rows among `lines`, their numbers, and the number of the next line in the file."""
        rows: list[str] = []
        numbers: list[int] = []
        commented: list[tuple[str, int]] = []
        rest = iter(lines)
        for line in rest:
            taken = 1
            if self._empty.match(line):
                if self._width == 1:
                    self._blank = self._blank or number
            elif COMMENT.match(line):
                commented.append((line, number))
            elif self._blank:
                raise self._error(
                    self._blank,
                    "is blank, which in a file of one column may be a missing value; remove it",
                )
            else:
                if line.count('"') % 2:
                    line, taken = self._whole_record(line, number, rest)
                rows.append(line)
                numbers.append(number)
            number += taken
        self._note_rows(rows, numbers)
        for line, at in commented:
            self._check_comment(line, at)
        return rows, numbers, number

    def _whole_record(self, line: str, number: int, rest: Iterator[str]) -> tuple[str, int]:
        """A quoted cell may go on over several lines. Returns them as one, and their count."""
        parts: list[str] = []

        def supply() -> Iterator[str]:
            size = 0
            for part in itertools.chain([line], rest, self._text):
                size += len(part)
                if size > 100_000:
                    break
                if (
                    parts
                    and self._is_row(part.replace('"', ""))
                    and self._is_row(line.replace('"', ""))
                ):
                    break  # Two stray quotes would swallow the rows between them.
                parts.append(part)
                yield part
            raise self._error(number, "opens a quote that it does not close")

        next(cells_in(supply(), self.layout.delimiter))
        return " ".join(part.rstrip("\n") for part in parts) + "\n", len(parts)

    def _is_row(self, line: str) -> bool:
        cells = split(line, self.layout.delimiter)
        return len(trimmed(cells)) <= self._width <= len(cells) and any(map(is_value, cells))

    def _check_comment(self, line: str, number: int) -> None:
        """A row's label, such as #2, may look like a comment. "# 2" and "#2.5" are not labels."""
        names = uncommented(line, self.layout.delimiter)
        if names != self.layout.names and sorted(names) == sorted(self.layout.names):
            raise self._error(
                number, "has the header's names in another order; give each table a file of its own"
            )
        unlabelled = self._latest and is_value(self._latest[-1][0][0])
        disabled = unlabelled and re.match(r"\s*[#%/]+( |-|\d*\.\d)", line)
        if not disabled and self._width > 1 and self._is_row(line):
            raise self._error(
                number,
                f"may be a comment or a row: {line.strip()!r:.80}; remove it, or quote its "
                "first cell",
            )

    def cells(self, row: str, number: int) -> list[str]:
        cells = split(row, self.layout.delimiter)
        if len(cells) < self._width or any(cells[self._width :]):
            raise self._error(
                number,
                f"has {len(cells)} cells but the header, on line {self.layout.header_line}, has "
                f"{self._width}: {row.strip()!r:.80}",
            )
        return cells[: self._width]

    def columns(self, rows: list[str], numbers: Sequence[int], wanted: list[int]) -> list[Any]:
        """The wanted columns, as Arrow arrays of text."""
        pa, csv = arrow(), arrow("csv")
        delimiter, text = self.layout.delimiter, "".join(rows)
        quoted = '"' in text
        if delimiter == SPACES and not quoted:
            text = "\n".join(" ".join(row.split()) for row in rows)
        # pyarrow does not see a quote that follows a blank.
        if not (quoted and (delimiter == SPACES or ' "' in text)):
            data, names = text.encode(), [str(k) for k in range(self._width)]
            with contextlib.suppress(pa.ArrowInvalid):  # The loop below finds the line at fault.
                table = csv.read_csv(
                    pa.BufferReader(data),
                    csv.ReadOptions(
                        column_names=names, block_size=len(data) + 1, use_threads=False
                    ),
                    csv.ParseOptions(delimiter=delimiter),
                    csv.ConvertOptions(
                        column_types=dict.fromkeys(names, pa.string()),
                        include_columns=[names[k] for k in wanted],
                    ),
                )
                if table.num_rows == len(rows):
                    return [column.combine_chunks() for column in table.columns]
        cells = list(map(self.cells, rows, numbers))
        return [pa.array([row[k] for row in cells], pa.string()) for k in wanted]


class CsvFile(Source):
    untyped = True

    def __init__(self, label: str, path: Path) -> None:
        self.label, self._path = label, path
        with _open_text(path) as text:
            reader = _Reader(label, text)
            rows, numbers = next(reader.blocks(), ([], []))
            sample = list(map(reader.cells, rows[:_SAMPLE_ROWS], numbers))
        names = reader.layout.names
        dtypes = [guess_dtype([row[k] for row in sample]) for k in range(len(names))]
        fields = (Field("text") if dtype is None else Field(dtype.name, dtype) for dtype in dtypes)
        self.fields = by_name(zip(names, fields, strict=True))
        self.rows = None if sample else 0
        self.remark = f" (the names are those on line {reader.layout.header_line})"
        # Each row from which lines and rows go in step, and its line.
        self._runs = array("q"), array("q")

    def read(self, names: Sequence[str]) -> Chunks:
        with _open_text(self._path) as text:
            reader = _Reader(self.label, text)
            header, notation = reader.layout.names, Notation(reader.layout.delimiter)
            done = 0
            for rows, numbers in reader.blocks():
                self._remember_lines(done, numbers)
                if not done:
                    sample = list(map(reader.cells, rows[:_SAMPLE_ROWS], numbers))
                    for k, name in enumerate(header):
                        notation.learn(name, (row[k] for row in sample))
                columns = reader.columns(rows, numbers, [header.index(name) for name in names])
                yield {
                    name: Cells(notation.parse(name, cells))
                    for name, cells in zip(names, columns, strict=True)
                }
                done += len(rows)

    def count_rows(self) -> int:
        with _open_text(self._path) as text:
            return sum(len(rows) for rows, _ in _Reader(self.label, text).blocks())

    def _remember_lines(self, first_row: int, numbers: Sequence[int]) -> None:
        rows, lines = self._runs
        if rows and first_row <= rows[-1]:  # An earlier pass came this far.
            return
        jumps: Any = [] if isinstance(numbers, range) else np.flatnonzero(np.diff(numbers) > 1) + 1
        for k in (0, *jumps):
            lines.append(numbers[k])
            rows.append(first_row + k)

    def locate(self, row: int) -> str:
        rows, lines = self._runs
        run = bisect.bisect_right(rows, row) - 1
        line = f" (line {lines[run] + row - rows[run]})" if run >= 0 else ""
        return super().locate(row) + line

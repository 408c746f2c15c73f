"""Text tables. Lines are sorted into rows and the rest here, and pyarrow parses the rows."""

import bisect
import bz2
import contextlib
import gzip
import io
import itertools
import lzma
import re
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gradwire._base.errors import InvalidArgumentError
from gradwire._readers import csv_layout
from gradwire._readers.arrow import arrow
from gradwire._readers.csv_layout import COMMENT, SPACES, is_header, split
from gradwire._readers.csv_numbers import Notation, decimal_mark, guess_dtype, is_value
from gradwire._readers.csv_summaries import Summaries
from gradwire._readers.source import Cells, Chunks, Field, Source, by_name

_BLOCK_CHARACTERS = 4 << 20
_SAMPLE_CHARACTERS = 1 << 20
_SAMPLE_ROWS = 1000
_SCALE = r"1(000)*|1[eE][-+]?\d+"  # The units that are numbers.
_DECOMPRESSORS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda raw: io.BufferedReader(arrow().CompressedInputStream(raw, "zstd")),
}


class _Reader:
    """One pass over a file, a block of rows at a time."""

    def __init__(self, label: str, text: io.TextIOWrapper) -> None:
        self._label, self.start = label, text.readlines(_SAMPLE_CHARACTERS)
        self.layout = csv_layout.find_layout(label, self.start)
        at, self._width = self.layout.header_line, len(self.layout.names)
        self._lines = enumerate(itertools.chain(self.start[at:], text), at + 1)
        self._under_comment = COMMENT.match(self.start[at - 1])

    def error(self, line: int, problem: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"line {line} of {self._label} {problem}")

    def blocks(self, characters: int) -> Iterator[tuple[list[str], list[int]]]:
        """Yields rows as text, and their line numbers."""
        # In a file of one column, "" is how an empty cell is written.
        gap = rf'(?:[\s{re.escape(self.layout.delimiter)}]|"")*$' if self._width > 1 else r"\s*$"
        skipped = re.compile(f"{gap}|{COMMENT.pattern}").match
        rows, numbers = list[str](), list[int]()
        size, doubt = 0, None  # A skipped line may be in doubt only if a row follows it.
        for number, line in self._lines:
            if line[0] not in "-0123456789" and skipped(line):  # The first test is for speed.
                doubt = self._judge_skipped(line, number, "".join(rows[-1:]), doubt)
                continue
            if doubt:
                raise doubt
            if size > characters:
                yield rows, numbers
                rows, numbers, size = [], [], 0
            rows.append(self._whole(line, number) if '"' in line and line.count('"') % 2 else line)
            numbers.append(number)
            size += len(line)
        if rows:
            yield rows, numbers

    def _judge_skipped(self, line: str, number: int, row: str, doubt: Any) -> Any:
        """Returns the error for the next row to raise, if any. `row` is the one before."""
        delimiter, names = self.layout.delimiter, self.layout.names
        if not COMMENT.match(line):
            problem = "is blank, which in a file of one column may be a missing value; remove it"
            return doubt or (self.error(number, problem) if self._width == 1 else None)
        # A row's label, such as #2, may look like a comment. "# 2" and "#2.5" are not labels.
        unlabelled = row and is_value(split(row, delimiter)[0])
        disabled = unlabelled and re.match(r"\s*[#%/]+( |-|\d*\.\d)", line)
        if not disabled and self._width > 1 and self._is_row(line):
            problem = f"may be a comment or a row: {line.strip()!r:.80}"
            raise self.error(number, f"{problem}; remove it, or quote its first cell")
        cells = csv_layout.uncommented(line, delimiter)
        if cells == names:  # A joined file with the same columns, whatever its title.
            return doubt if self._width == 1 else None
        # A remark may have as many words as there are columns, so a header needs a second sign.
        likely = self._under_comment or set(cells) & set(names) or delimiter in line.split()[-1]
        if row and likely and len(cells) == self._width and is_header(cells, len(cells), delimiter):
            return self.error(number, "may head other columns; remove it, or split the file there")
        return doubt

    def _whole(self, line: str, number: int) -> str:
        """A quoted cell may go on over several lines. Returns them as one."""
        parts = [line]

        def supply() -> Iterator[str]:
            yield line
            for _, part in itertools.islice(self._lines, _SAMPLE_ROWS):
                if all(self._is_row(each.replace('"', "")) for each in (line, part)):
                    break  # Two stray quotes would swallow the rows between them.
                parts.append(part)
                yield part
            raise self.error(number, "opens a quote that it does not close")

        csv_layout.cells_in(supply(), self.layout.delimiter)
        return " ".join(part.rstrip("\n") for part in parts) + "\n"

    def _fits(self, cells: list[str]) -> bool:
        return len(cells) >= self._width and not any(cells[self._width :])

    def _is_row(self, line: str) -> bool:
        return self._fits(cells := split(line, self.layout.delimiter)) and any(map(is_value, cells))

    def cells(self, row: str, number: int) -> list[str]:
        if not self._fits(cells := split(row, self.layout.delimiter)):
            header = f"the header, on line {self.layout.header_line}, has {self._width}"
            raise self.error(number, f"has {len(cells)} cells but {header}: {row.strip()!r:.80}")
        return cells[: self._width]

    def sample(self, rows: list[str], numbers: list[int]) -> list[list[str]]:
        """The cells of the first rows, by column. A line of units among them is refused."""
        cells = list(map(self.cells, rows[:_SAMPLE_ROWS], numbers))
        columns = [[row[k] for row in cells] for k in range(self._width)]
        tops = [top for top, *rest in filter(None, columns) if rest and all(map(is_value, rest))]
        scales = [re.fullmatch(_SCALE, top) for top in tops if is_value(top)]
        if scales and all(scales) and len(scales) < sum(map(bool, tops)):
            raise self.error(
                numbers[0], "may hold units and not an event; remove it, or move it down"
            )
        return columns

    def columns(self, rows: list[str], numbers: list[int], wanted: list[int]) -> list[Any]:
        """The wanted columns, as Arrow arrays of text."""
        pa, csv = arrow(), arrow("csv")
        delimiter, text = self.layout.delimiter, "".join(rows)
        # pyarrow does not see a quote that follows a blank.
        if not ('"' in text and (delimiter == SPACES or ' "' in text)):
            if delimiter == SPACES:
                text = "\n".join(" ".join(row.split()) for row in rows)
            data, names = text.encode(), [str(k) for k in range(self._width)]
            read = csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False)
            parse = csv.ParseOptions(delimiter=delimiter)
            convert = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
            convert.include_columns = [names[k] for k in wanted]
            with contextlib.suppress(pa.ArrowInvalid):  # The loop below finds the line at fault.
                table = csv.read_csv(pa.BufferReader(data), read, parse, convert)
                if table.num_rows == len(rows):
                    return [column.combine_chunks() for column in table.columns]
        cells = list(map(self.cells, rows, numbers))
        return [pa.array([row[k] for row in cells], pa.string()) for k in wanted]


@contextlib.contextmanager
def _open(label: str, path: Path) -> Iterator[_Reader]:
    with path.open("rb") as file:
        start = file.peek(8)
        raw: Any = next((f(file) for k, f in _DECOMPRESSORS.items() if re.match(k, start)), file)
        wide = raw.peek(2).startswith((b"\xff\xfe", b"\xfe\xff"))  # The byte-order marks.
        # Numbers are ASCII, so another code page can spoil only names and text.
        with io.TextIOWrapper(raw, "utf-16" if wide else "utf-8-sig", "replace") as text:
            yield _Reader(label, text)


class CsvFile(Source):
    untyped = True

    def __init__(self, label: str, path: Path) -> None:
        self.label, self._path = label, path
        with _open(label, path) as reader:
            sample = reader.sample(*next(reader.blocks(_SAMPLE_CHARACTERS), ([], [])))
        doubts = dict(csv_layout.doubts(reader.start, reader.layout))
        self.fields = by_name(
            (name, Field("text" if dtype is None else dtype.name, dtype, (), doubts.get(name, "")))
            for name, dtype in zip(reader.layout.names, map(guess_dtype, sample), strict=True)
        )
        self._marks = dict(zip(reader.layout.names, map(decimal_mark, sample), strict=True))
        self.rows = None if any(sample) else 0
        self.remark = f" (the names are those on line {reader.layout.header_line})"
        # Each row from which lines and rows go in step, and its line.
        self._starts, self._lines = array("q"), array("q")

    def read(self, names: Sequence[str]) -> Chunks:
        with _open(self.label, self._path) as reader:
            header, delimiter = reader.layout.names, reader.layout.delimiter
            notation = Notation(delimiter, self._marks)
            summaries, done = Summaries(delimiter, reader.error), 0
            for rows, numbers in reader.blocks(_BLOCK_CHARACTERS):
                if not self._starts or done > self._starts[-1]:  # No earlier pass came this far.
                    for k in np.flatnonzero(np.diff(numbers, prepend=-1) > 1):
                        self._lines.append(numbers[k])
                        self._starts.append(done + int(k))
                columns = reader.columns(rows, numbers, [header.index(name) for name in names])
                parsed = list(map(notation.parse, names, columns))
                summaries.add(rows, numbers, np.array(parsed, float))
                yield dict(zip(names, map(Cells, parsed), strict=True))
                done += len(rows)
            summaries.check()

    def count_rows(self) -> int:
        with _open(self.label, self._path) as reader:
            return sum(len(rows) for rows, _ in reader.blocks(_BLOCK_CHARACTERS))

    def locate(self, row: int) -> str:
        run = bisect.bisect_right(self._starts, row) - 1
        line = f" (line {self._lines[run] + row - self._starts[run]})" if run >= 0 else ""
        return super().locate(row) + line

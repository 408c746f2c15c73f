"""Finds a text table's delimiter and header, from its first lines.

The rows are the commonest pattern of numbers and text, and the header is the nearest of the lines
above them with the most distinct names. All that follows it is data, so no row passes for a title.
"""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gradwire._base.errors import InvalidArgumentError
from gradwire._readers.csv_numbers import SHEET_ERROR, is_value, is_word

SPACES = " "  # As a delimiter, any run of blanks.
_DELIMITERS = ",", ";", "|", "\t", SPACES
_SAMPLE_LINES = 500
COMMENT = re.compile(rf"\s*(?!{SHEET_ERROR})(#|//|%)[#%\s]*")

# The header that ROOT's TTree::ReadFile takes, such as "m/D:p[3]/F:n/I".
_LEAF = r"([^\W\d][\w.]*)(?:\[(\d{1,3})\])?(?:/[A-Za-z]\b)?"
_LEAVES = re.compile(rf"{_LEAF}(:{_LEAF})+|(?=.*/[DFI]\b){_LEAF}(,{_LEAF})*")


def cells_in(lines: Iterable[str], delimiter: str) -> list[str]:
    """The cells of the first record. It takes no more of `lines` than that needs."""
    if delimiter == SPACES:
        lines = (line.replace("\t", " ").strip() for line in lines)
    return [c.strip() for c in next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))]


def split(line: str, delimiter: str) -> list[str]:
    if '"' in line:
        return cells_in([line], delimiter)
    return line.split() if delimiter == SPACES else [cell.strip() for cell in line.split(delimiter)]


def uncommented(line: str, delimiter: str) -> list[str]:
    """The cells of a line, without a comment's mark or the empty cells at its end."""
    line = line[mark.end() if (mark := COMMENT.match(line)) else 0 :]
    if _LEAVES.fullmatch(line.strip()):
        leaves = re.findall(_LEAF, line)
        return [f"{name}[{k}]" if n else name for name, n in leaves for k in range(int(n or 1))]
    cells = split(line, delimiter)
    while cells and not cells[-1]:
        cells.pop()
    return cells


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header_line: int  # Counts from 1. It is 0 if there is none.
    names: list[str]
    digits: int = 0  # How many lie in cells that are numbers, which the right delimiter makes most.
    first_row: tuple[int, int] = (0, 0)  # Its line, and how many cells it has.
    row_names: bool = False  # Whether rows start with a cell that the header leaves out.


def is_header(cells: list[str], width: int, delimiter: str) -> bool:
    fits = len(cells) == width if delimiter == SPACES else len(cells) >= width
    return fits and not any(map(is_value, cells)) and any(map(is_word, cells))


def _are_row_names(cells: list[str], line: str, delimiter: str) -> bool:
    """R's are distinct, and are quoted, as in `line`, or are words, or count from 1."""
    plain = all(map(is_word, cells)) or cells == [str(k + 1) for k in range(len(cells))]
    # Among commas, a decimal comma would make an extra cell too.
    return len(set(cells)) == len(cells) and (line[0] == '"' or (plain and delimiter != ","))


def _try(lines: Sequence[str], delimiter: str) -> Layout:
    rows: dict[int, list[str]] = {}
    comments: dict[int, list[str]] = {}
    for number, line in enumerate(lines, 1):
        if cells := uncommented(line, delimiter):
            (comments if COMMENT.match(line) else rows)[number] = cells
        if len(rows) == _SAMPLE_LINES:
            break
    patterns = {n: pattern for n, c in rows.items() if any(pattern := tuple(map(is_value, c)))}
    if not patterns:
        named = rows or comments
        widest = max(named, key=lambda number: len(named[number]), default=0)
        return Layout(delimiter, widest, named.get(widest, []))

    counts = Counter(patterns.values())
    usual = max(counts, key=lambda pattern: counts[pattern] * sum(pattern))
    first, width = next(n for n in patterns if patterns[n] == usual), len(usual)
    digits = sum(sum(map(str.isalnum, c)) for n in patterns for c in rows[n] if is_value(c))
    # np.savetxt writes its header as a comment, and a header may start with a column named "#".
    marked = {number: split(lines[number - 1], delimiter) for number in comments}
    named_rows = _are_row_names([rows[n][0] for n in patterns], lines[first - 1], delimiter)
    short = {n: ["", *cells] for n, cells in rows.items() if named_rows and len(cells) == width - 1}
    for found in (rows, comments, marked, short):
        if above := [n for n in found if n < first and is_header(found[n], width, delimiter)]:
            # Units repeat, and names do not.
            names = found[max(above, key=lambda n: (len(set(found[n][:width])), n))]
            at = next(number for number in above if found[number] == names)
            if found is rows or at < min(patterns):
                return Layout(delimiter, at, names, digits, row_names=found is short)
    return Layout(delimiter, 0, [], digits, (first, width))


def doubts(lines: Sequence[str], layout: Layout) -> Iterator[tuple[str, str]]:
    """Names that a line above the header may give to other cells, each with the reason.

    That line may be the true header with units beneath it, or head the first of two joined files.
    """
    at, delimiter, names = layout.header_line, layout.delimiter, layout.names
    above = [(n, c) for n in range(1, at + 1) if (c := uncommented(lines[n - 1], delimiter))]
    for (number, cells), (below, next_cells) in itertools.pairwise(above):
        is_row = any(map(is_value, next_cells)) and not COMMENT.match(lines[below - 1])
        if is_header(cells, len(next_cells if is_row else names), delimiter):
            fix = "give each table a file of its own" if is_row else "remove a title or units"
            for k, name in enumerate(cells):
                if name in names if is_row else name not in names[k : k + 1]:
                    yield name, f"{name!r} in what may be another header, on line {number}; {fix}"


def find_layout(label: str, lines: Sequence[str]) -> Layout:
    if any("\0" in line for line in lines[:_SAMPLE_LINES]):
        formats = "a ROOT, Parquet, Arrow or NumPy file, nor text in UTF-8 or marked UTF-16"
        raise InvalidArgumentError(f"{label} is not {formats}")
    layouts = [_try(lines, delimiter) for delimiter in _DELIMITERS]
    *_, tabs, spaces = layouts
    if tabs.digits and len(tabs.names) >= max(len(spaces.names), 2):
        layouts.remove(spaces)  # Between tabs, a cell may be empty or contain a blank.
    layouts = [layout for layout in layouts if layout.digits] or layouts
    if headed := [layout for layout in layouts if layout.header_line]:
        return max(headed, key=lambda each: (not each.row_names, each.digits, len(each.names)))
    line, width = max(layouts, key=lambda each: (each.digits, each.first_row[1])).first_row
    if not line:
        raise InvalidArgumentError(f"{label} is empty")
    raise InvalidArgumentError(
        f"{label} has no header: line {line}, {lines[line - 1].strip()!r:.80}, is a row of {width} "
        f"cells, and no line above it has {width} names. Add one, and quote any name or number "
        "that contains the delimiter"
    )

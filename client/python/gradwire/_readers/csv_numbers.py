"""Turns a text table's cells into numbers, and refuses those that could be read in two ways."""

import contextlib
import re
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gradwire._base.arrays import Array
from gradwire._readers.arrow import arrow
from gradwire._readers.source import BadCellError

# Such as #N/A and #DIV/0!, in a spreadsheet's own language. They are cells and not comments.
SHEET_ERROR = r"#N/[A-Z]\b|#NV\b|#[^\sa-z#,;|]+[!?]"

# These patterns suit both Python and Arrow.
_MINUS = "\u2212"
_SIGN = f"[-+{_MINUS}]?"
_INT = f"{_SIGN}[0-9]+|0[xX][0-9a-fA-F]+"
_BOOL = "(?i:true|false)"
_EXPONENT = f"(?:[eEdD]{_SIGN}[0-9]+)?"


def _real(mark: str) -> str:
    digits = f"(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)" if mark else "[0-9]+"
    return f"{_SIGN}(?:{digits}{_EXPONENT}|(?i:nan|inf|infinity))"


_VALUE = re.compile(f"{_real('.,')}|{_INT}|{_BOOL}")
_THOUSANDS = re.compile(f"{_SIGN}[1-9][0-9]{{0,2}}[.,][0-9]{{3}}")
_GROUPED = re.compile(f"{_SIGN}[0-9]{{1,3}}(?:[.,' \u00a0\u202f][0-9]{{3}})+(?:[.,][0-9]*)?")


def is_value(cell: str) -> bool:
    """Whether a cell is a number or a bool in some notation, be it one that is refused."""
    return not cell.endswith(",") and bool(_VALUE.fullmatch(cell) or _GROUPED.fullmatch(cell))


def is_word(cell: str) -> bool:
    """Whether a cell could be a name or a label."""
    return any(map(str.isalpha, cell)) and not is_value(cell) and not re.match(SHEET_ERROR, cell)


def guess_dtype(cells: Sequence[str]) -> np.dtype[Any] | None:
    """None for text. A column that is half numbers is taken for numbers with mistakes."""
    values = list(filter(is_value, cells))
    if cells and 2 * len(values) < max(sum(map(bool, cells)), 1):
        return None
    if values and all(re.fullmatch(_BOOL, cell) for cell in values):
        return np.dtype(bool)
    return np.dtype(np.int64 if all(re.fullmatch(_INT, cell) for cell in values) else float)


def decimal_mark(cells: Iterable[str]) -> str:
    """The one that most cells show, or "" if none does."""
    clear = (c for c in cells if _VALUE.fullmatch(c) and not _THOUSANDS.fullmatch(c))
    return str(statistics.mode(re.findall("[.,]", "".join(clear)) or [""]))


class Notation:
    """The decimal marks of one file's columns.

    1,234 alone does not show one. A column takes the mark that its other cells show, or else the
    one that all other columns do. Failing both it is a point, except among semicolons, which come
    from countries that write thousands with one.
    """

    def __init__(self, delimiter: str, marks: dict[str, str]) -> None:
        self._default, self._marks = "" if delimiter == ";" else ".", dict(marks)

    def _mark(self, name: str) -> str:
        others = set(self._marks.values()) - {""}
        return self._marks.get(name) or (others.pop() if len(others) == 1 else self._default)

    def parse(self, name: str, cells: Any) -> Array:
        """An Arrow array of text as the narrowest of bool, int64, uint64 and float64."""
        compute = arrow("compute")
        cells = compute.replace_substring(compute.utf8_trim_whitespace(cells), _MINUS, "-")
        if _first_mismatch(cells, _BOOL) < 0:
            return np.asarray(compute.utf8_lower(cells).cast("bool"))
        # The sign of -0 picks the side of a branch cut, so it is no int.
        whole = _first_mismatch(cells, _INT) < 0 and cells.index("-0").as_py() < 0
        if whole and (ints := _ints(compute.utf8_ltrim(cells, "+"))) is not None:
            return ints
        if self._mark(name) == ".":
            with contextlib.suppress(ValueError):  # A rarer notation, or a mistake.
                return np.asarray(cells.cast("float64"))
        self._marks[name] = self._marks.get(name) or decimal_mark(cells.to_pylist())
        mark = self._mark(name)
        if (row := _first_mismatch(cells, _real(mark))) >= 0:
            raise BadCellError(name, row, _complaint(cells[row].as_py(), mark))
        cells = compute.replace_substring(compute.ascii_lower(cells), "d", "e")
        return np.asarray(compute.replace_substring(cells, ",", ".").cast("float64"))


def _first_mismatch(cells: Any, pattern: str) -> int:
    if not re.fullmatch(pattern, cells[0].as_py()):
        return 0
    matches = arrow("compute").match_substring_regex(cells, f"^(?:{pattern})$")
    return int(matches.index(False).as_py())


def _ints(cells: Any) -> Array | None:
    # As a signed int, 0xFFFFFFFFFFFFFFFF would be -1.
    hexadecimal = np.asarray(arrow("compute").starts_with(cells, "0x", ignore_case=True)).any()
    for type_ in ("uint64",) if hexadecimal else ("int64", "uint64"):
        with contextlib.suppress(ValueError):
            values = np.asarray(cells.cast(type_))
            return values.astype(np.int64) if values.max() < 2**63 else values
    return None


def _complaint(cell: str, mark: str) -> str:
    problem = "which is not a number"
    if _THOUSANDS.fullmatch(cell):
        problem = "which may be a fraction or have a thousands separator; save the file with commas"
        problem += " between cells, decimal points and no thousands separators"
    elif _GROUPED.fullmatch(cell):
        problem = "which has thousands separators; save the file without them"
    elif mark and re.fullmatch(_real(".,"), cell):
        problem = f"but other cells have {mark!r} as their decimal mark"
    return f"holds {cell!r:.80}, {problem}" if cell else "is empty"

"""Turns a text table's cells into numbers, and refuses those that could be read in two ways."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gradwire._base.arrays import Array
from gradwire._readers.arrow import arrow
from gradwire._readers.source import BadCellError

MISSING = frozenset(["", "na", "n/a", "#n/a", "null", "none", "<na>", "-", "--", "?"])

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
    if cell.endswith(","):  # The wrong delimiter.
        return False
    return bool(_VALUE.fullmatch(cell) or _GROUPED.fullmatch(cell))


def guess_dtype(cells: Sequence[str]) -> np.dtype[Any] | None:
    """None for text. A column that is half numbers is taken for numbers with mistakes."""
    filled = [cell for cell in cells if cell.lower() not in MISSING]
    values = [cell for cell in filled if is_value(cell)]
    if cells and (not values or 2 * len(values) < len(filled)):
        return None
    if values and all(re.fullmatch(_BOOL, cell) for cell in values):
        return np.dtype(bool)
    return np.dtype(np.int64 if all(re.fullmatch(_INT, cell) for cell in values) else float)


class Notation:
    """The decimal marks of one file's columns.

    1,234 alone does not show one. A column takes the mark that its other cells show, or else the
    one that all other columns do. Failing both it is a point, except among semicolons, which come
    from countries that write thousands with one.
    """

    def __init__(self, delimiter: str) -> None:
        self._default = "" if delimiter == ";" else "."
        self._marks: dict[str, str] = {}

    def learn(self, name: str, cells: Iterable[str]) -> None:
        shown = Counter(
            mark
            for cell in cells
            for mark in ".,"
            if mark in cell and _VALUE.fullmatch(cell) and not _THOUSANDS.fullmatch(cell)
        )
        if shown:
            self._marks.setdefault(name, shown.most_common(1)[0][0])

    def _mark(self, name: str) -> str:
        others = set(self._marks.values())
        return self._marks.get(name) or (others.pop() if len(others) == 1 else self._default)

    def parse(self, name: str, cells: Any) -> Array:
        """An Arrow array of text as the narrowest of bool, int64, uint64 and float64."""
        compute = arrow("compute")
        cells = compute.utf8_trim_whitespace(cells)
        if _first_mismatch(cells, _BOOL) < 0:
            return _cast(compute.utf8_lower(cells), "bool")
        if _first_mismatch(cells, _INT) < 0:
            ints = _ints(compute.replace_substring(compute.utf8_ltrim(cells, "+"), _MINUS, "-"))
            if ints is not None:
                return ints
        if self._mark(name) == ".":
            try:
                return _cast(cells, "float64")
            except ValueError:
                pass  # A rarer notation, or a mistake.
        if name not in self._marks:
            self.learn(name, cells.to_pylist())
        mark = self._mark(name)
        row = _first_mismatch(cells, _real(mark))
        if row >= 0:
            raise BadCellError(name, row, _complaint(cells[row].as_py(), mark))
        for old, new in ((",", "."), (_MINUS, "-"), ("d", "e"), ("D", "e")):
            cells = compute.replace_substring(cells, old, new)
        return _cast(cells, "float64")


def _cast(cells: Any, type_: str) -> Array:
    values: Array = cells.cast(type_).to_numpy(zero_copy_only=False)
    return values


def _first_mismatch(cells: Any, pattern: str) -> int:
    compute = arrow("compute")
    if not re.fullmatch(pattern, cells[0].as_py()):
        return 0
    return int(
        compute.index(compute.match_substring_regex(cells, f"^(?:{pattern})$"), False).as_py()
    )


def _ints(cells: Any) -> Array | None:
    compute = arrow("compute")
    if compute.index(cells, "-0").as_py() >= 0:  # Its sign picks the side of a branch cut.
        return None
    hexadecimal = compute.any(compute.starts_with(cells, "0x", ignore_case=True)).as_py()
    # As a signed int, 0xFFFFFFFFFFFFFFFF would be -1.
    for type_ in ("uint64",) if hexadecimal else ("int64", "uint64"):
        try:
            values = _cast(cells, type_)
        except ValueError:
            continue
        return values.astype(np.int64) if values.max() < 2**63 else values
    return None


def _complaint(cell: str, mark: str) -> str:
    if not cell:
        return "is empty"
    problem = "which is not a number"
    if _THOUSANDS.fullmatch(cell):
        problem = (
            "which may be a fraction or have a thousands separator; save the file with commas "
            "between cells, decimal points and no thousands separators"
        )
    elif _GROUPED.fullmatch(cell):
        problem = "which has thousands separators; save the file without them"
    elif mark and re.fullmatch(_real(".,"), cell):
        problem = f"but other cells have {mark!r} as their decimal mark"
    return f"holds {cell!r:.80}, {problem}"

"""What every reader offers: the fields of one file or table, and their cells a chunk at a time."""

from __future__ import annotations

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import Error, InvalidArgumentError

_CHUNK_BYTES = 16 << 20
_JAGGED_GUESS = 16  # Elements a row.


@dataclass(frozen=True)
class Field:
    """A column as its source has it."""

    type: str  # In the source's own words.
    dtype: np.dtype[Any] | None = None  # Of one element, if that is a number that can travel.
    shape: tuple[int | None, ...] = ()  # Of one row. None is a length that varies.
    doubt: str = ""  # Why its name may mean another column, which bars it from being read.

    @property
    def description(self) -> str:
        return self.type + "".join(f"[{'n' if size is None else size}]" for size in self.shape)


def number_dtype(dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    fits = dtype.kind in "biufc" and dtype.itemsize <= (16 if dtype.kind == "c" else 8)
    return dtype.newbyteorder("=") if fits else None


def by_name(fields: Iterable[tuple[str, Field]]) -> dict[str, Field]:
    named: dict[str, Field] = {}
    for name, field in fields:
        doubt = f"more than one column named {name!r}" if name in named else field.doubt
        named[name] = replace(field, doubt=doubt)
    named.pop("", None)
    return named


class BadCellError(InvalidArgumentError):
    """Its catcher knows the file, and the row at which the chunk starts."""

    def __init__(self, column: str, row: int, problem: str) -> None:
        super().__init__(problem)
        self.column, self.row = column, row


def refuse_any(bad: Array | None, column: str, problem: str) -> None:
    if bad is not None and bad.any():
        raise BadCellError(column, int(np.argwhere(bad)[0, 0]), problem)


@dataclass(frozen=True)
class Lists:
    """One level of nesting. The lists' elements lie end to end in the next."""

    lengths: Array
    missing: Array | None


@dataclass(frozen=True)
class Cells:
    """One field of a chunk: a plain array of any rank, or flat values under `levels`."""

    values: Array
    missing: Array | None = None
    levels: Sequence[Lists] = ()
    absence: str = "is null"

    def __len__(self) -> int:
        return len(self.levels[0].lengths if self.levels else self.values)

    def take(self, column: str, indices: Sequence[int], shape: Sequence[int]) -> Array:
        """The element at `indices` of each row, which has `shape`."""
        at: Any = (slice(None), *indices)
        if self.levels:
            at = np.arange(len(self))
        for depth, level in enumerate(self.levels):
            refuse_any(None if level.missing is None else level.missing[at], column, self.absence)
            lengths, starts = level.lengths[at], (np.cumsum(level.lengths) - level.lengths)[at]
            if depth < len(indices):
                short = lengths <= indices[depth]
                if short.any():
                    problem = f"does not exist, as the array there has length {lengths[short][0]}"
                    refuse_any(short, column, problem)
                at = starts + indices[depth]
            else:
                size = shape[depth - len(indices)]
                refuse_any(lengths != size, column, f"does not have {size} elements")
                at = starts[..., None] + np.arange(size)
        refuse_any(None if self.missing is None else self.missing[at], column, self.absence)
        taken: Array = self.values[at]
        return taken


Chunks: TypeAlias = Generator[dict[str, Cells], None, None]


class Source(ABC):
    """A file or a table. It keeps nothing open, and each `read` starts afresh."""

    label: str  # Such as "'run2.root'" or "the data frame".
    fields: dict[str, Field]
    rows: int | None = None  # None if only reading tells.
    remark: str = ""  # Ends a complaint about a column's name.
    untyped = False  # Whether its fields' types are guesses, so that any is worth a try.

    @abstractmethod
    def read(self, names: Sequence[str]) -> Chunks:
        """Yields these fields, of which there is at least one, for every row in order."""

    def row_count(self, names: Sequence[str]) -> int | None:
        """How many rows these fields have, if that is known without reading them."""
        return self.rows

    def count_rows(self) -> int:
        """How many rows there are, even if that takes reading them."""
        names = [name for name, field in self.fields.items() if field.dtype is not None][:1]
        known = self.row_count(names) if names else self.rows or 0
        return sum(len(chunk[names[0]]) for chunk in self.read(names)) if known is None else known

    def locate(self, row: int) -> str:
        return f"row {row} of {self.label}"

    def chunk_rows(self, names: Sequence[str]) -> int:
        shapes = (self.fields[name].shape for name in names)
        numbers = sum(math.prod(size or _JAGGED_GUESS for size in shape) for shape in shapes)
        return max(1, _CHUNK_BYTES // (8 * max(numbers, 8)))


@contextlib.contextmanager
def reading(label: str) -> Iterator[None]:
    """Names the file in a library's failure. A damaged file can raise any exception in one."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as cause:
        reason = " ".join(str(getattr(cause, "strerror", None) or cause).split())
        raise InvalidArgumentError(
            f"cannot read {label}: {reason:.300} ({type(cause).__name__})"
        ) from cause

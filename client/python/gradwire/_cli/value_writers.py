"""Writes columns of per-event results, a chunk at a time, as CSV, JSON or Parquet."""

import contextlib
import csv
import io
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TextIO, TypeAlias

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.atomic import replacing
from gradwire._base.optional import require
from gradwire._base.printable import printable
from gradwire._cli.console import error_field, strict_json, verdict_on, write

SUFFIXES = ".csv", ".json", ".parquet"
# Takes an array with a row for each event and a column for each name.
Writer: TypeAlias = Callable[[Array], None]

_NUMBERS_A_WRITE = 1 << 16


@contextlib.contextmanager
def open_writer(
    path: Path | None, as_json: bool, names: Sequence[str], summary: dict[str, Any]
) -> Iterator[Writer]:
    """With no `path` it writes to standard output. JSON ends with `summary` as it is by then."""
    with contextlib.ExitStack() as stack:
        stream = sys.stdout
        if path is not None:
            file = stack.enter_context(replacing(path))
            if path.suffix.lower() == ".parquet":
                yield stack.enter_context(_parquet(file, names))
                return
            text = open(file.fileno(), "w", encoding="utf-8", newline="", closefd=False)  # noqa: SIM115
            stream = stack.enter_context(text)
            as_json = path.suffix.lower() == ".json"
        yield stack.enter_context(_json(stream, names, summary)) if as_json else _csv(stream, names)


def _pieces(numbers: Array) -> Iterator[Array]:
    step = max(1, _NUMBERS_A_WRITE // numbers.shape[1])
    return (numbers[start : start + step] for start in range(0, len(numbers), step))


def _csv(stream: TextIO, names: Sequence[str]) -> Writer:
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(map(printable, names))
    write(stream, header.getvalue())
    line = ",".join(["%r"] * len(names)) + "\n"  # The shortest text that reads back exactly.

    def add(numbers: Array) -> None:
        for piece in _pieces(numbers):
            write(stream, line * len(piece) % tuple(piece.ravel().tolist()))

    return add


@contextlib.contextmanager
def _json(stream: TextIO, names: Sequence[str], summary: dict[str, Any]) -> Iterator[Writer]:
    line = ",\n[" + ", ".join(["%s"] * len(names)) + "]"
    started = False

    def add(numbers: Array) -> None:
        nonlocal started
        for piece in _pieces(numbers):
            cells = piece.astype(object)
            cells[~np.isfinite(piece)] = "null"
            text = line * len(piece) % tuple(cells.ravel())
            text, started = text if started else text[1:], True
            write(stream, text)

    write(stream, f'{{"columns": {strict_json(names, indent=None)}, "rows": [')
    try:
        yield add
    except BaseException as error:
        summary["error"] = error_field(*verdict_on(error))
        raise
    finally:
        write(stream, f"\n], {strict_json(summary, indent=None)[1:]}\n")


@contextlib.contextmanager
def _parquet(file: BinaryIO, names: Sequence[str]) -> Iterator[Writer]:
    arrow, parquet = (
        require(module, "writing a Parquet file", "files")
        for module in ("pyarrow", "pyarrow.parquet")
    )
    schema = arrow.schema([(name, arrow.float64()) for name in names])
    with parquet.ParquetWriter(file, schema) as writer:
        yield lambda numbers: writer.write_table(arrow.table(list(numbers.T), schema=schema))

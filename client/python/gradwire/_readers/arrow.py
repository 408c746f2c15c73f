"""Parquet files, Arrow files and Arrow tables. A struct's members are named "struct.member"."""

from __future__ import annotations

import contextlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.optional import require
from gradwire._readers.source import Cells, Chunks, Field, Lists, Source, by_name

Route: TypeAlias = tuple[str, ...]  # A column's name, then those of the members within it.

_BUFFER_BYTES = 1 << 18


def arrow(module: str = "") -> Any:
    name = f"pyarrow.{module}" if module else "pyarrow"
    return require(name, "reading Parquet, Arrow or CSV data", "files")


def _is_list(type_: Any) -> bool:
    return "List" in type(type_).__name__


def leaves(columns: Iterable[tuple[str, Any]]) -> Iterator[tuple[Route, Field]]:
    """What lies at the bottom of these named Arrow types."""
    pa = arrow()
    waiting: list[tuple[Route, Any, tuple[int | None, ...]]]
    waiting = [((name,), type_, ()) for name, type_ in columns]
    waiting.reverse()
    while waiting:
        route, type_, shape = waiting.pop()
        if isinstance(type_, pa.BaseExtensionType):
            waiting.append((route, type_.storage_type, shape))
        elif pa.types.is_dictionary(type_):
            waiting.append((route, type_.value_type, shape))
        elif _is_list(type_):
            waiting.append((route, type_.value_type, (*shape, getattr(type_, "list_size", None))))
        elif pa.types.is_struct(type_):
            waiting += [((*route, member.name), member.type, shape) for member in type_][::-1]
        elif pa.types.is_boolean(type_) or pa.types.is_integer(type_):
            yield route, Field(str(type_), np.dtype(str(type_)), shape)
        elif pa.types.is_floating(type_):
            dtype = np.dtype(f"float{type_.bit_width}")
            yield route, Field(dtype.name, dtype, shape)
        elif pa.types.is_decimal(type_):
            yield route, Field(str(type_), np.dtype(float if type_.scale else np.int64), shape)
        else:
            yield route, Field(str(type_), None, shape)


def cells_of(array: Any, members: Route) -> Cells:
    pa, compute = arrow(), arrow("compute")
    levels: list[Lists] = []
    while True:
        if isinstance(array.type, pa.BaseExtensionType):
            array = array.storage
        elif pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        elif pa.types.is_struct(array.type):
            array = array.flatten()[array.type.get_field_index(members[0])]
            members = members[1:]
        elif _is_list(array.type):
            lengths = compute.list_value_length(array).fill_null(0).to_numpy()
            levels.append(Lists(lengths.astype(np.int64), _missing(array)))
            array = array.flatten()
        elif pa.types.is_decimal(array.type):
            return _decimal_cells(array, levels)
        else:
            break
    missing = _missing(array)
    if missing is None:
        return Cells(array.to_numpy(zero_copy_only=False), None, levels)
    present = array.drop_null().to_numpy(zero_copy_only=False)  # With nulls, ints become floats.
    values = np.zeros(len(array), present.dtype)
    values[~missing] = present
    return Cells(values, missing, levels)


def _decimal_cells(array: Any, levels: list[Lists]) -> Cells:
    """Ints if the type has no decimal places, and else the nearest floats."""
    text = array.cast("string").fill_null("0")  # Arrow's direct cast can miss the nearest float.
    reals = text.cast("float64").to_numpy()
    if array.type.scale:
        return Cells(reals, _missing(array), levels)
    unfit = (np.abs(reals) >= 2.0**63) | array.is_null().to_numpy(zero_copy_only=False)
    ints = arrow("compute").if_else(unfit, "0", text).cast("int64").to_numpy()
    return Cells(ints, unfit, levels, "is null, or too large for a 64-bit int")


def _missing(array: Any) -> Array | None:
    return array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None


class _Batches(Source):
    def __init__(self, label: str, schema: Any) -> None:
        found = list(leaves((column.name, column.type) for column in schema))
        self.label = label
        self.fields = by_name((".".join(route), field) for route, field in found)
        self._routes = {".".join(route): route for route, _ in found}

    @abstractmethod
    def _batches(self, columns: list[str], rows: int) -> Iterator[Any]:
        """Record batches with at least these columns, of about `rows` rows if there is a choice."""

    def read(self, names: Sequence[str]) -> Chunks:
        routes = {name: self._routes[name] for name in names}
        step = self.chunk_rows(names)
        for batch in self._batches(list(dict.fromkeys(r[0] for r in routes.values())), step):
            for start in range(0, batch.num_rows, step):
                part = batch.slice(start, step)
                yield {name: cells_of(part.column(r[0]), r[1:]) for name, r in routes.items()}


class ArrowTable(_Batches):
    def __init__(self, label: str, table: object) -> None:
        self._table = arrow().table(table)
        super().__init__(label, self._table.schema)
        self.rows = self._table.num_rows

    def _batches(self, columns: list[str], rows: int) -> Iterator[Any]:
        yield from self._table.select(columns).to_batches()


class ParquetFile(_Batches):
    def __init__(self, label: str, path: Path) -> None:
        self._path = path
        with self._open() as file:
            super().__init__(label, file.schema_arrow)
            self.rows = file.metadata.num_rows

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        # Without these buffer options, pyarrow holds whole row groups, or all that it has read.
        with arrow().OSFile(str(self._path)) as raw:
            yield arrow("parquet").ParquetFile(
                raw, pre_buffer=False, buffer_size=_BUFFER_BYTES, page_checksum_verification=True
            )

    def _batches(self, columns: list[str], rows: int) -> Iterator[Any]:
        with self._open() as file:
            yield from file.iter_batches(rows, columns=columns)


class ArrowFile(_Batches):
    """The IPC format, as a file (which is Feather) or as a stream."""

    def __init__(self, label: str, path: Path, stream: bool) -> None:
        self._path, self._stream = path, stream
        with self._open([]) as reader:
            super().__init__(label, reader.schema)

    @contextlib.contextmanager
    def _open(self, positions: list[int]) -> Iterator[Any]:
        ipc = arrow("ipc")
        options = ipc.IpcReadOptions(included_fields=positions)
        with arrow().OSFile(str(self._path)) as raw:
            yield (ipc.open_stream if self._stream else ipc.open_file)(raw, options=options)

    def _batches(self, columns: list[str], rows: int) -> Iterator[Any]:
        with self._open([]) as reader:
            positions = [k for k, name in enumerate(reader.schema.names) if name in columns]
        with self._open(positions) as reader:
            batches = (
                reader if self._stream else map(reader.get_batch, range(reader.num_record_batches))
            )
            for batch in batches:
                batch.validate(full=True)  # The format has no checksum, and offsets are trusted.
                yield batch

"""Arrays as columns on the wire. What cannot travel exactly is refused."""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gradwire._base.arrays import MESSAGE_BYTES, Array, numeric_array, real_array
from gradwire._base.errors import InvalidArgumentError, check_name, unknown_name
from gradwire._model.expression import Kind
from gradwire._model.leaves import ROW_COLUMN, WEIGHT_COLUMN
from gradwire._model.lowering import kind_message
from gradwire.v1 import data_pb2, kernel_pb2

Columns: TypeAlias = Mapping[str, ArrayLike]

SERVER_COLUMNS = WEIGHT_COLUMN, ROW_COLUMN

# Narrowest first: an array travels as the first of its family that holds all its values.
_LAYOUTS: tuple[tuple[str, str, Kind, data_pb2.Encoding], ...] = (
    ("b", "?", "bool", data_pb2.ENCODING_BOOL8),
    ("iu", "<i4", "int", data_pb2.ENCODING_INT32),
    ("iu", "<i8", "int", data_pb2.ENCODING_INT64),
    ("u", "<u8", "int", data_pb2.ENCODING_UINT64),
    ("f", "<f4", "real", data_pb2.ENCODING_FLOAT32),
    ("f", "<f8", "real", data_pb2.ENCODING_FLOAT64),
    ("c", "<c8", "complex", data_pb2.ENCODING_FLOAT32),
    ("c", "<c16", "complex", data_pb2.ENCODING_FLOAT64),
)


def wire_dtype(kind: kernel_pb2.Kind, encoding: data_pb2.Encoding) -> np.dtype[Any]:
    """The dtype of one event. A vector's or a matrix's includes its shape."""
    shape = tuple(size for size in (kind.rows, kind.columns) if size)
    for _, dtype, base, candidate in _LAYOUTS:
        if candidate == encoding and (
            base == "complex" if shape else kind.base == kind_message(base, ()).base
        ):
            return np.dtype((dtype, shape))
    raise InvalidArgumentError(f"this client cannot read encoding {encoding} of kind {kind.base}")


def weight_array(weights: object) -> Array:
    array = real_array("weights", weights)
    if array.ndim != 1:
        raise InvalidArgumentError(f"weights must have shape (events,) but has {array.shape}")
    return array


def split_element(name: str, known: Container[str]) -> tuple[str, tuple[int, ...]]:
    """Splits "M[1][2]" into "M" and (1, 2). A column that really has brackets comes first."""
    indices: tuple[int, ...] = ()
    while name not in known and (found := re.fullmatch(r"(.+)\[([0-9]{1,18})\]", name)):
        name, indices = found[1], (int(found[2]), *indices)
    return name, indices


def look_up(columns: Columns, name: str) -> ArrayLike:
    """The column `name`, which may be an element of one, as in "Px[2]"."""
    base, indices = split_element(name, columns)
    if base not in columns:
        raise unknown_name("column", name, columns)
    if not indices:
        return columns[name]
    array = numeric_array(f"column {base!r}", columns[base])
    at: Any = (slice(None), *indices)
    try:
        element: Array = array[at]
    except IndexError:
        raise InvalidArgumentError(
            f"there is no {name!r}, as column {base!r} has shape {array.shape}"
        ) from None
    return element


class Column:
    """An array with one event a row. It is converted a slice at a time, and never copied whole."""

    def __init__(self, name: str, values: object) -> None:
        place = f"column {check_name('column', name)!r}"
        if name in SERVER_COLUMNS:
            raise InvalidArgumentError(f"{place} has a name that the server keeps for itself")
        self.array = numeric_array(place, values)
        shape = self.array.shape[1:]
        if not 1 <= self.array.ndim <= 3 or 0 in shape:
            raise InvalidArgumentError(
                f"{place} must have shape (events,), (events, n) or (events, rows, columns) "
                f"but has {self.array.shape}"
            )
        dtype = self.array.dtype
        if shape and dtype.kind != "c":
            real_array(place, self.array)
            dtype = np.result_type(dtype, np.complex64)
        self._dtype, kind, encoding = next(
            layout[1:]
            for layout in _LAYOUTS
            if dtype.kind in layout[0] and np.can_cast(dtype, layout[1])
        )
        if shape:
            kind = "vector" if len(shape) == 1 else "matrix"
        self.schema = data_pb2.ColumnSchema(
            name=name, kind=kind_message(kind, shape), encoding=encoding
        )
        self.row_bytes = np.dtype((self._dtype, shape)).itemsize

    def encode(self, start: int, stop: int) -> bytes:
        return self.array[start:stop].astype(self._dtype, copy=False).tobytes()


class Table:
    """Columns of one length, with their weights."""

    def __init__(
        self,
        columns: Columns,
        weights: ArrayLike | None = None,
        only: Sequence[str] | None = None,
    ) -> None:
        """With `only`, the other columns are not looked at, unless they alone give the length."""
        if not isinstance(columns, Mapping):
            raise InvalidArgumentError(
                f"events must be a dict of arrays by column name, not {type(columns).__name__}"
            )
        if only is not None:
            only = [name for name in only if name not in SERVER_COLUMNS]
        chosen = {name: look_up(columns, name) for name in only} if only else columns
        self.columns = [Column(name, values) for name, values in chosen.items()]
        lengths = {f"column {c.schema.name!r}": len(c.array) for c in self.columns}
        if only is not None and not only:
            self.columns = []

        self._weights = None if weights is None else weight_array(weights)
        if self._weights is not None:
            lengths["weights"] = len(self._weights)

        if not lengths:
            raise InvalidArgumentError("there are no columns to tell how many events there are")
        first, self.row_count = next(iter(lengths.items()))
        for place, length in lengths.items():
            if length != self.row_count:
                raise InvalidArgumentError(
                    f"{place} has {length} rows but {first} has {self.row_count}"
                )
        self.weighted = self._weights is not None
        self.schemas = [column.schema for column in self.columns]
        self.row_bytes = sum(column.row_bytes for column in self.columns) + 8 * self.weighted
        self.batch_rows = max(1, MESSAGE_BYTES // max(self.row_bytes, 8))

    def batches(self, first: int = 0, end: int | None = None) -> Iterator[data_pb2.Batch]:
        """Yields the rows from `first` up to `end`, in messages of about MESSAGE_BYTES."""
        end = self.row_count if end is None else end
        for start in range(first, end, self.batch_rows):
            stop = min(start + self.batch_rows, end)
            batch = data_pb2.Batch(
                row_count=stop - start, columns=[c.encode(start, stop) for c in self.columns]
            )
            if self._weights is not None:
                batch.weights = self._weights[start:stop].astype("<f8", copy=False).tobytes()
            yield batch

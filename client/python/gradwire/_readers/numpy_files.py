"""NumPy's .npy and .npz. Only headers and raw bytes are read, so nothing is ever unpickled."""

from __future__ import annotations

import contextlib
import math
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import InvalidArgumentError
from gradwire._readers.source import Cells, Chunks, Field, Source, by_name, number_dtype

_HEADER_BYTES = 1 << 20
_READ_BYTES = 32 << 20


@dataclass(frozen=True)
class _Header:
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]
    utf8: bool


def _header(stream: IO[bytes]) -> _Header:
    layout: Any = np.lib.format
    major, _ = layout.read_magic(stream)
    read = layout.read_array_header_1_0 if major == 1 else layout.read_array_header_2_0
    shape, fortran_order, dtype = read(stream, max_header_size=_HEADER_BYTES)
    return _Header(shape, fortran_order and len(shape) > 1, dtype, utf8=major > 2)


def record_leaves(
    dtype: np.dtype[Any], shape: tuple[int, ...]
) -> Iterator[tuple[tuple[str, ...], Field]]:
    """What lies at the bottom of a dtype whose rows have `shape`, and the members on the way."""
    waiting: list[tuple[tuple[str, ...], np.dtype[Any], tuple[int, ...]]] = [((), dtype, shape)]
    while waiting:
        members, dtype, shape = waiting.pop()
        dtype, shape = dtype.base, (*shape, *dtype.shape)
        if dtype.names is None:
            yield members, Field(dtype.name, number_dtype(dtype), shape)
        else:
            waiting += [((*members, name), dtype[name], shape) for name in dtype.names][::-1]


def member_of(array: Array, members: Sequence[str]) -> Array:
    for member in members:
        array = array[member]
    return array


def _slices(stream: IO[bytes], header: _Header, step: int) -> Iterator[Array]:
    def read(shape: tuple[int, ...], order: Any) -> Array:
        size = math.prod(shape) * header.dtype.itemsize
        data = stream.read(size)
        if len(data) < size:
            raise EOFError("the file ends before its array does")
        return np.frombuffer(data, header.dtype).reshape(shape, order=order)

    rows, *inner = header.shape
    whole = read(header.shape, "F") if header.fortran_order else None  # Its rows are scattered.
    for start in range(0, rows, step):
        count = min(step, rows - start)
        yield read((count, *inner), "C") if whole is None else whole[start : start + count]
    if stream.read(1):
        raise ValueError("there is more after its array, as when np.save appends to a file")


class NumpyFile(Source):
    """A .npy is one structured array. A .npz has an array for each column, or structured ones."""

    def __init__(self, label: str, path: Path, zipped: bool) -> None:
        self.label, self._path, self._zipped = label, path, zipped
        entries = [""]
        if zipped:
            with zipfile.ZipFile(path) as archive:
                entries = [name for name in archive.namelist() if name.endswith(".npy")]
            if not entries:
                raise InvalidArgumentError(
                    f"{label} is a zip archive or a spreadsheet, not a .npz; unpack it, or save "
                    "it as CSV"
                )
        with self._open(entries) as streams:
            self._headers = {entry: _header(stream) for entry, stream in streams.items()}
        if not zipped:
            self._check_alone(self._headers[""])
        found = [leaf for entry in entries for leaf in self._leaves(entry)]
        self.fields = by_name((name, field) for name, _, field in found)
        self._routes = {name: route for name, route, _ in found}

    def _check_alone(self, header: _Header) -> None:
        if header.dtype.hasobject:
            raise InvalidArgumentError(
                f"{self.label} holds pickled objects, which are never loaded; save numbers only"
            )
        if header.dtype.names is None or not header.shape:
            raise InvalidArgumentError(
                f"{self.label} holds an array of shape {header.shape} with no named columns; save "
                "a structured array, or use np.savez(path, name=array)"
            )

    def _leaves(self, entry: str) -> Iterator[tuple[str, tuple[str, ...], Field]]:
        header, prefix = self._headers[entry], [entry.removesuffix(".npy")] if entry else []
        if header.dtype.hasobject or not header.shape:
            yield prefix[0], (entry,), Field("pickled objects" if header.shape else "one value")
            return
        for members, field in record_leaves(header.dtype, header.shape[1:]):
            # NumPy has no public reader for a UTF-8 header, so it was read as Latin-1.
            shown = [m.encode("latin-1").decode() if header.utf8 else m for m in members]
            yield ".".join(prefix + shown), (entry, *members), field

    @contextlib.contextmanager
    def _open(self, entries: Sequence[str]) -> Iterator[dict[str, IO[bytes]]]:
        with contextlib.ExitStack() as stack:
            if self._zipped:
                archive = stack.enter_context(zipfile.ZipFile(self._path))
                yield {entry: stack.enter_context(archive.open(entry)) for entry in entries}
            else:
                yield {"": stack.enter_context(self._path.open("rb"))}

    def row_count(self, names: Sequence[str]) -> int:
        counts = {name: self._headers[self._routes[name][0]].shape[0] for name in names}
        return common_length(self.label, counts)

    def read(self, names: Sequence[str]) -> Chunks:
        routes = {name: self._routes[name] for name in names}
        with self._open(list(dict.fromkeys(r[0] for r in routes.values()))) as streams:
            headers = {entry: _header(stream) for entry, stream in streams.items()}
            common_length(self.label, {n: headers[r[0]].shape[0] for n, r in routes.items()})
            row_bytes = sum(h.dtype.itemsize * math.prod(h.shape[1:]) for h in headers.values())
            step = max(1, min(self.chunk_rows(names), _READ_BYTES // row_bytes))
            readers = [_slices(streams[entry], header, step) for entry, header in headers.items()]
            for parts in zip(*readers, strict=True):
                arrays = dict(zip(headers, parts, strict=True))
                yield {name: Cells(member_of(arrays[r[0]], r[1:])) for name, r in routes.items()}


def common_length(label: str, counts: dict[str, int]) -> int:
    first, rows = next(iter(counts.items()))
    for name, count in counts.items():
        if count != rows:
            raise InvalidArgumentError(
                f"in {label}, column {name!r} has {count} rows but column {first!r} has {rows}"
            )
    return rows

"""TTrees and RNTuples, through uproot."""

from __future__ import annotations

import bisect
import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gradwire._base.errors import InvalidArgumentError, unknown_name
from gradwire._base.optional import require
from gradwire._readers.numpy_files import record_leaves
from gradwire._readers.source import Cells, Chunks, Field, Lists, Source, by_name, number_dtype

_TREES = "TTree", "TNtuple", "TNtupleD"
_TUPLES = "ROOT::RNTuple", "ROOT::Experimental::RNTuple"


def _package(name: str) -> Any:
    return require(name, "reading a ROOT file", "files")


def _leaves(type_: Any) -> Iterator[tuple[tuple[str, ...], Field]]:
    """What lies at the bottom of an Awkward type, and the members that lead there."""
    types = _package("awkward").types
    waiting: list[tuple[tuple[str, ...], Any, tuple[int | None, ...]]] = [((), type_, ())]
    while waiting:
        members, type_, shape = waiting.pop()
        if type_.parameter("__array__") in ("string", "bytestring"):
            yield members, Field("string", None, shape)
        elif isinstance(type_, types.OptionType):
            waiting.append((members, type_.content, shape))
        elif isinstance(type_, types.ListType | types.RegularType):
            waiting.append((members, type_.content, (*shape, getattr(type_, "size", None))))
        elif isinstance(type_, types.RecordType):
            names = type_.fields or map(str, range(len(type_.contents)))
            inner = zip(names, type_.contents, strict=True)
            waiting += [((*members, n), t, shape) for n, t in inner if n[:1] != "@"][::-1]
        elif isinstance(type_, types.NumpyType):
            yield members, Field(type_.primitive, number_dtype(np.dtype(type_.primitive)), shape)
        else:
            yield members, Field(str(type_), None, shape)


def _branch_leaves(branch: Any) -> Iterator[tuple[tuple[str, ...], Field]]:
    interpretation = branch.interpretation
    if isinstance(interpretation, _package("uproot").AsDtype):  # Numbers, arrays and leaf lists.
        return record_leaves(interpretation.to_dtype, ())
    return _leaves(interpretation.awkward_form(branch.file).type)


def _cells(array: Any, members: Sequence[str]) -> Cells:
    ak = _package("awkward")
    for member in members:
        array = array[member]
    levels = []
    while array.ndim > 1:
        lengths = ak.to_numpy(ak.fill_none(ak.num(array, axis=1), 0))
        levels.append(Lists(lengths, ak.to_numpy(ak.is_none(array))))
        array = ak.flatten(array, axis=1)
    values = ak.to_numpy(array)
    if isinstance(values, np.ma.MaskedArray):
        return Cells(values.data, np.ma.getmaskarray(values), levels)
    return Cells(values, None, levels)


class _Cursor:
    """Reads a branch up to the end of a basket or cluster, so none is unpacked more than twice."""

    def __init__(self, branch: Any, ends: Sequence[int]) -> None:
        self._branch, self._ends = branch, ends
        self._start = self._stop = 0
        self._held: Any = None

    def rows(self, start: int, stop: int) -> Any:
        if stop > self._stop:
            end = bisect.bisect_left(self._ends, stop)
            self._start, self._stop = start, self._ends[end] if end < len(self._ends) else stop
            self._held = self._branch.array(entry_start=start, entry_stop=self._stop)
        return self._held[start - self._start : stop - self._start]


class RootFile(Source):
    def __init__(self, label: str, path: Path, tree: str | None) -> None:
        self.label, self._path = label, path
        with self._open() as file:
            self._tree, self._is_tuple = self._choose(file, tree)
            events = file[self._tree]
            self.rows = int(events.num_entries)
            found = list(self._tuple_fields(events) if self._is_tuple else self._branches(events))
        self.fields = by_name((name, field) for name, _, field in found)
        self._routes = {name: route for name, route, _ in found}

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        # Given a name, uproot would read a colon in it as a protocol or a tree.
        with self._path.open("rb") as raw, _package("uproot").open(raw, array_cache=None) as file:
            yield file

    def _choose(self, file: Any, wanted: str | None) -> tuple[str, bool]:
        classes = file.classnames(cycle=False)
        trees = [name for name, class_ in classes.items() if class_ in _TREES + _TUPLES]
        if not trees:
            raise InvalidArgumentError(f"{self.label} has no TTree or RNTuple")
        if wanted is None and len(trees) > 1:
            raise InvalidArgumentError(
                f"{self.label} has several trees; choose with tree= among {trees!r:.400}"
            )
        wanted = trees[0] if wanted is None else wanted
        name = wanted.partition(";")[0].strip("/")
        if name not in trees:
            raise InvalidArgumentError(f"in {self.label} {unknown_name('tree', wanted, trees)}")
        return wanted, classes[name] in _TUPLES

    def _tuple_fields(self, events: Any) -> Iterator[tuple[str, tuple[str, ...], Field]]:
        # A field's own keys() and array() each search the whole tuple, which is slow if it is wide.
        paths = defaultdict(list)
        for path in filter(None, (field.path for field in events.all_fields)):
            paths[path.partition(".")[0]].append(path)
        for name in events.keys(recursive=False):
            try:
                type_ = events.field_form(events[name].field_id, paths[name]).type
            except Exception:  # A type that uproot cannot read matters only if it is asked for.
                yield name, (name,), Field(events[name].typename)
                continue
            for members, field in _leaves(type_):
                yield ".".join((name, *members)), (name, *members), field

    def _branches(self, events: Any) -> Iterator[tuple[str, tuple[str, ...], Field]]:
        branches = {path: branch for path, branch in events.items() if not branch.branches}
        uses = Counter(branch.name for branch in branches.values())
        for path, branch in branches.items():
            name = branch.name if uses[branch.name] == 1 else path
            try:
                leaves = list(_branch_leaves(branch))
            except Exception:  # As above.
                yield name, (path,), Field(branch.typename)
                continue
            for members, field in leaves:
                yield ".".join((name, *members)), (path, *members), field

    def read(self, names: Sequence[str]) -> Chunks:
        routes = {name: self._routes[name] for name in names}
        step = self.chunk_rows(names)
        with self._open() as file:
            events = file[self._tree]
            rows = int(events.num_entries)  # Geant4 writes it as a float.
            cursors = {r[0]: self._cursor(events, r[0]) for r in routes.values()}
            for start in range(0, rows, step):
                stop = min(start + step, rows)
                arrays = {path: cursor.rows(start, stop) for path, cursor in cursors.items()}
                for path, array in arrays.items():
                    if len(array) != stop - start:
                        raise InvalidArgumentError(
                            f"branch {path!r} of {self.label} has {start + len(array)} entries "
                            f"but its tree has {rows}"
                        )
                yield {name: _cells(arrays[r[0]], r[1:]) for name, r in routes.items()}

    def _cursor(self, events: Any, path: str) -> _Cursor:
        if not self._is_tuple:
            return _Cursor(events[path], events[path].entry_offsets)
        clusters = events.cluster_summaries
        return _Cursor(events[path], [c.num_first_entry + c.num_entries for c in clusters])

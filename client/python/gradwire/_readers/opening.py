"""Turns what the user names into sources. A file's format is told by its first bytes."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from gradwire._base.errors import InvalidArgumentError
from gradwire._readers.arrow import ArrowFile, ArrowTable, ParquetFile, arrow
from gradwire._readers.csv_file import CsvFile
from gradwire._readers.in_memory import Arrays, Frame
from gradwire._readers.numpy_files import NumpyFile
from gradwire._readers.root import RootFile
from gradwire._readers.source import Source, reading

_ROOT_START = b"root\0"
_BINARY_SUFFIXES = ".root", ".parquet", ".pq", ".arrow", ".arrows", ".feather", ".npy", ".npz"


def open_sources(source: object, tree: str | None) -> list[Source]:
    if tree is not None and not isinstance(tree, str):
        raise InvalidArgumentError(f"tree must be a name but is {tree!r:.80}")
    listed = isinstance(source, list | tuple)
    items = list(source) if isinstance(source, list | tuple) else [source]
    if not items:
        raise InvalidArgumentError("the list of files is empty")
    sources: list[Source] = []
    seen: dict[Path, str] = {}
    for position, item in enumerate(items):
        if not isinstance(item, str | os.PathLike):
            sources.append(_in_memory(item, f" at index {position}" if listed else ""))
            continue
        for name in expand_pattern(os.fsdecode(item)):
            path = Path(name).absolute()
            if path.resolve() in seen:
                raise InvalidArgumentError(
                    f"{name!r} is already listed as {seen[path.resolve()]!r}, so its events "
                    "would count twice"
                )
            seen[path.resolve()] = name
            with reading(repr(name)):
                sources.append(_open_file(repr(name), path, tree))
    if tree is not None and not any(isinstance(each, RootFile) for each in sources):
        raise InvalidArgumentError(f"tree={tree!r} is for ROOT files, and there is none")
    return sources


def expand_pattern(pattern: str) -> list[str]:
    name = os.path.expanduser(pattern)
    if os.path.lexists(name):
        return [name]
    if matches := sorted(set(glob.glob(name, recursive=True))):
        return matches
    file, _, tree = name.rpartition(":")
    if "://" in name:
        raise InvalidArgumentError(f"{pattern!r} is a URL, but only local files are read")
    if os.path.isfile(file):
        raise InvalidArgumentError(f"there is no file {pattern!r}; name a tree with tree={tree!r}")
    missing = "no file matches" if re.search(r"[*?[]", name) else "there is no file"
    where = "" if os.path.isabs(name) else f" in {os.getcwd()!r}"
    raise InvalidArgumentError(f"{missing} {pattern!r}{where}")


def is_root_file(name: str) -> bool:
    if not os.path.isfile(name):  # To open a pipe would wait for its writer.
        return False
    with contextlib.suppress(OSError), open(name, "rb") as file:
        return file.read(len(_ROOT_START)) == _ROOT_START
    return False


def _open_file(label: str, path: Path, tree: str | None) -> Source:
    if path.is_dir():
        raise InvalidArgumentError(f"{label} is a folder; name its files, as in '*.parquet'")
    if path.exists() and not path.is_file():
        raise InvalidArgumentError(f"{label} is a pipe or a device, which cannot be read again")
    with path.open("rb") as file:
        start = file.read(16)
    if not start:
        raise InvalidArgumentError(f"{label} is empty")
    if start.startswith(_ROOT_START):
        return RootFile(label, path, tree)
    if re.match(rb"PAR1[^\t\r\n -~]", start):  # A CSV's first column may be called PAR1.
        return ParquetFile(label, path)
    if start.startswith((b"ARROW1\0", b"\xff\xff\xff\xff")):
        return ArrowFile(label, path, stream=start[0] == 0xFF)
    if start.startswith((b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")):
        return NumpyFile(label, path, zipped=start.startswith(b"PK"))
    if path.suffix.lower() in _BINARY_SUFFIXES:
        raise InvalidArgumentError(
            f"{label} is damaged or is not a {path.suffix} file: it starts with {start!r}"
        )
    return CsvFile(label, path)


def refuse_open_root_file(item: object) -> None:
    """uproot's files and trees pass for dicts."""
    if type(item).__module__.partition(".")[0] == "uproot":
        raise InvalidArgumentError(
            "give a ROOT file's path, with tree= if it has several, and not what uproot has opened"
        )


def _in_memory(item: object, position: str) -> Source:
    refuse_open_root_file(item)
    pandas, awkward = sys.modules.get("pandas"), sys.modules.get("awkward")
    with reading(f"the {type(item).__name__}{position}"):
        if isinstance(item, Mapping):
            return Arrays(f"the dict{position}", item)
        if isinstance(item, np.ndarray) and item.dtype.names:
            return Arrays(f"the array{position}", item)
        if pandas is not None and isinstance(item, pandas.DataFrame):
            return Frame(f"the data frame{position}", item)
        if awkward is not None and isinstance(item, awkward.Array) and item.fields:
            arrow()  # Our advice on what to install, and not Awkward's.
            table = awkward.to_arrow_table(item, extensionarray=False)
            return ArrowTable(f"the array{position}", table)
        if hasattr(item, "__arrow_c_stream__"):
            return ArrowTable(f"the table{position}", item)
    raise InvalidArgumentError(
        "events must be a dict of arrays by column name, a path, a glob, a data frame, an Arrow "
        f"table or a list of these, not {type(item).__name__}"
    )

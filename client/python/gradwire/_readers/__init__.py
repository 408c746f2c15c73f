"""Reads the user's files, data frames and tables."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from gradwire._readers.events import Events
from gradwire._readers.opening import open_sources
from gradwire._readers.source import Source, reading


@dataclass(frozen=True)
class Description:
    row_count: int  # Of all the files.
    columns: dict[str, str]  # The first file's, with types such as "float32[3]" or "string".


def describe(source: object, *, tree: str | None = None) -> Description:
    """Lists what `client.upload` would find in `source`. A CSV is read to count its rows."""
    sources = open_sources(source, tree)
    columns = {name: field.description for name, field in sources[0].fields.items()}
    return Description(sum(map(_count_rows, sources)), columns)


def chunks(
    source: object,
    columns: Iterable[str] | None = None,
    *,
    tree: str | None = None,
    progress: bool | None = None,
) -> Events:
    """An iterable of dicts of arrays for `kernel.stream`, with `columns` or all that can be read.

    A missing column is refused at the call. The result also has `.locate(row)` for the rows read so
    far, and `.row_count`, which is None if only reading tells.
    """
    return Events(open_sources(source, tree), columns, None, progress)


def _count_rows(source: Source) -> int:
    with reading(source.label):
        return source.count_rows()

"""Turns the arguments of `client.upload` into a recipe."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping
from typing import Any

from gradwire._base.errors import InvalidArgumentError, check_name
from gradwire._calls.file_uploads import FileUpload
from gradwire._calls.uploads import ArrayUpload, Upload
from gradwire._readers.columns import SERVER_COLUMNS, Table, look_up
from gradwire._readers.events import Events
from gradwire._readers.opening import open_sources, refuse_open_root_file
from gradwire._readers.selection import refuse_unmentioned_weights


class Unset(enum.Enum):
    UNSET = enum.auto()

    def __repr__(self) -> str:
        return "<unset>"


def plan_upload(
    source: object,
    weights: Any,
    model: object,
    columns: Iterable[str] | None,
    tree: str | None,
    progress: bool | None,
) -> Upload:
    refuse_open_root_file(source)
    names = _wanted_names(model, columns)
    unset = weights is Unset.UNSET
    weights = None if unset else weights
    if isinstance(source, Mapping) and tree is None:
        if unset:
            refuse_unmentioned_weights("the dict", source)
        if isinstance(weights, str):
            weights = look_up(source, weights)
        if names is not None:
            names = names or list(source)[:1]  # To tell the length.
        return ArrayUpload(Table(source, weights, only=names), source, progress)
    sources = open_sources(source, tree)
    if unset:
        for each in sources:
            refuse_unmentioned_weights(each.label, each.fields)
    return FileUpload(Events(sources, names, weights, progress))


def _wanted_names(model: object, columns: Iterable[str] | None) -> list[str] | None:
    if model is None and columns is None:
        return None
    if isinstance(model, Mapping):
        model = list(model.values())
    names: list[str] = []
    for each in model if isinstance(model, list | tuple) else [] if model is None else [model]:
        if not hasattr(each, "column_names"):
            raise InvalidArgumentError(
                "model must be an expression, a kernel or a list of them, not "
                f"{type(each).__name__}"
            )
        names += each.column_names
    if columns is not None:
        listed = (
            [columns] if isinstance(columns, str) or not isinstance(columns, Iterable) else columns
        )
        names += (check_name("column", name) for name in listed)
    return [name for name in dict.fromkeys(names) if name not in SERVER_COLUMNS]

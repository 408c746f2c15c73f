"""Decides which columns are read from a list of sources, and as what type."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradwire._base.errors import InvalidArgumentError, unknown_name
from gradwire._readers.columns import split_element
from gradwire._readers.source import Source


@dataclass(frozen=True)
class Pick:
    """How to take a column from one source."""

    field: str
    indices: tuple[int, ...]
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


def pick(source: Source, name: str) -> Pick:
    """Raises an error that says what to do, if `source` cannot give the column `name`."""
    base, indices = split_element(name, source.fields)
    field = source.fields.get(base)
    if field is None:
        error = unknown_name("column", name, source.fields)
        raise InvalidArgumentError(f"in {source.label} {error}{source.remark}")
    place = f"column {base!r} of {source.label}"
    if field.doubt:
        raise InvalidArgumentError(f"{source.label} has {field.doubt}{source.remark}")
    if field.dtype is None and not source.untyped:
        raise InvalidArgumentError(f"{place} must hold numbers but holds {field.type}")
    if len(indices) > len(field.shape) or any(
        size is not None and index >= size
        for index, size in zip(indices, field.shape, strict=False)
    ):
        raise InvalidArgumentError(
            f"there is no {name!r}, as {place} holds {field.description} and indices count from 0"
        )
    rest = field.shape[len(indices) :]
    shape = tuple(size for size in rest if size)
    if shape != rest or len(shape) > 2:
        raise InvalidArgumentError(
            f"{place} holds arrays, {field.description}; name one element, such as "
            f"gw.column({name + '[0]' * len(rest)!r}), and upload with model= or columns="
        )
    return Pick(base, indices, np.dtype(float) if field.dtype is None else field.dtype, shape)


def _scalars(source: Source) -> Iterable[str]:
    for name, field in source.fields.items():
        if field.dtype is not None and None not in field.shape:
            for indices in itertools.product(*(range(size or 0) for size in field.shape)):
                yield name + "".join(f"[{index}]" for index in indices)


def default_names(sources: Sequence[Source]) -> list[str]:
    """The numbers that every row of every source has."""
    names = dict.fromkeys(_scalars(sources[0]))
    for source in sources[1:]:
        offered = set(_scalars(source))
        names = {name: None for name in names if name in offered}
    if not names:
        first = sources[0]
        found = ", ".join(f"{name!r} ({field.description})" for name, field in first.fields.items())
        lack = "the sources share no" if len(sources) > 1 else "there is no"
        raise InvalidArgumentError(
            f"{lack} column with one number a row: {first.label} has {found or 'none':.400}"
            f"{first.remark}"
        )
    return list(names)


def common_dtype(dtypes: Iterable[np.dtype[Any]]) -> np.dtype[Any]:
    """Whether each value fits it exactly is checked as it is read."""
    distinct = set(dtypes)
    common: np.dtype[Any] = np.result_type(*distinct)
    if common.kind == "f" and all(dtype.kind in "biu" for dtype in distinct):
        return np.dtype(np.uint64)  # Beside signed ints, which NumPy would turn into floats.
    return common


def refuse_unmentioned_weights(
    label: str,
    names: Iterable[object],
    advice: str = "weights={!r} to apply it, or weights=None",
) -> None:
    """Other tools apply a column named "weight" unasked, so the user must say what is meant."""
    for name in names:
        if str(name).lower() == "weight":
            raise InvalidArgumentError(
                f"{label} has a column named {name!r}; say {advice.format(name)} to ignore it"
            )

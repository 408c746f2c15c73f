"""What the readers of our model files and of laddu's have in common."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from gradwire._base.errors import InvalidArgumentError

_T = TypeVar("_T")


@contextmanager
def within(place: str) -> Iterator[None]:
    """Puts `place` in front of what goes wrong with the user's input or files."""
    try:
        yield
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{place}: {error}") from error.__cause__
    except OSError as error:
        raise InvalidArgumentError(f"{place}: {error.strerror or error}") from error


def as_path(path: object) -> Path:
    if isinstance(path, str | os.PathLike) and "\0" not in str(path):
        return Path(os.path.expanduser(path))
    raise InvalidArgumentError(f"expected the path of a file but got {path!r:.80}")


def in_rows(elements: list[_T], rows: int, columns: int) -> list[list[_T]]:
    if rows * columns != len(elements) or not elements:
        raise InvalidArgumentError(
            f"a matrix of {rows} by {columns} cannot have {len(elements)} elements"
        )
    return [elements[k : k + columns] for k in range(0, len(elements), columns)]


def parse_json(text: str | bytes) -> dict[str, Any]:
    if not text.strip():
        raise InvalidArgumentError("it is empty")
    try:
        parsed = json.loads(text, object_pairs_hook=_without_repeats, parse_int=_integer)
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"it is neither a binary model nor JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise InvalidArgumentError("it is not a model: its JSON must be an object")
    return parsed


def _integer(digits: str) -> float:
    return -0.0 if digits == "-0" else int(digits)  # JSON formatters shorten -0.0 to this.


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InvalidArgumentError(f"a JSON object has the key {key!r} twice")
    return fields

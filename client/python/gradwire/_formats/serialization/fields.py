"""Reads the fields of a JSON object, and names the one that is missing or of the wrong type."""

from __future__ import annotations

import cmath
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, TypeVar

from gradwire._base.errors import InvalidArgumentError

_T = TypeVar("_T")
_NOUNS: dict[type, str] = {str: "text", list: "a list", dict: "an object"}


def field(owner: Any, name: str, kind: type[_T]) -> _T:
    value = _present(owner, name)
    if not isinstance(value, kind):
        raise InvalidArgumentError(f"{name!r} must be {_NOUNS[kind]} but is {value!r:.80}")
    return value


def _present(owner: Any, name: str) -> Any:
    if not isinstance(owner, Mapping):
        raise InvalidArgumentError(f"expected an object with {name!r} but got {owner!r:.80}")
    if name not in owner:
        raise InvalidArgumentError(f"{name!r} is missing")
    return owner[name]


def as_number(name: str, value: Any) -> complex:
    """A JSON number, or text such as "1.5 - 2.0i"."""
    try:
        if isinstance(value, str):
            value = complex("".join(value.split()).replace("im", "j").replace("i", "j"))
        if type(value) in (int, float, complex) and cmath.isfinite(value):
            return complex(value)
    except (ValueError, OverflowError):
        pass
    raise InvalidArgumentError(f"{name!r} must be a finite number but is {value!r:.80}")


def number(owner: Any, name: str) -> complex:
    return as_number(name, _present(owner, name))


def real(owner: Any, name: str) -> float:
    if (value := number(owner, name)).imag:
        raise InvalidArgumentError(f"{name!r} must be real but is {value}")
    return value.real


def as_spin(name: str, value: Any) -> float:
    """A number, or text such as "-3/2"."""
    try:
        if len(text := str(value).strip()) < 8 and "e" not in text.lower():
            return float(Fraction(text))
    except (ValueError, ZeroDivisionError):
        pass
    raise InvalidArgumentError(f'{name!r} must be like "1" or "3/2" but is {value!r:.80}')


def spin(owner: Any, name: str) -> float:
    return as_spin(name, _present(owner, name))

"""What each symbol stands for: a parameter, a variable that the user defined, or a column."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from gradwire._base.errors import InvalidArgumentError, unknown_name
from gradwire._formats.sympy.values import Value
from gradwire._model import functions as fn
from gradwire._model.expression import NUMBER, WHOLE, Expression, describe, scalar
from gradwire._model.leaves import column, parameter
from gradwire.physics import FourVector, complex_parameter


def _is_momentum(node: Any) -> bool:
    return type(node).__name__ == "ArraySymbol"


def _is_label(index: Any) -> bool:
    return type(index).__name__ == "Str" or bool(index.is_number)


class Symbols:
    """Symbols are known by name, so that a string can stand for one."""

    def __init__(self, sympy: Any) -> None:
        self._sympy = sympy
        self._given: dict[str, tuple[str, Any]] = {}  # The role and the value, by name.
        self._free: set[str] | None = None
        self._held: set[str] = set()
        self._met: dict[str, tuple[Any, Any]] = {}  # The symbol and its meaning, by name.

    def is_one(self, node: Any) -> bool:
        return isinstance(node, self._sympy.Symbol | self._sympy.Indexed) or _is_momentum(node)

    def _name(self, role: str, key: Any) -> str:
        if not (isinstance(key, str) or self.is_one(key)):
            raise InvalidArgumentError(
                f"a {role} is given by its symbol or its name, not by a {type(key).__name__}"
            )
        return str(key)

    def define(self, role: str, values: Mapping[Any, Any]) -> list[str]:
        """Replaces any earlier meanings, and returns the names."""
        if not isinstance(values, Mapping):
            raise InvalidArgumentError(
                f"{role}s must be a dict from symbols to values, not a {type(values).__name__}"
            )
        named = {self._name(role, key): (role, value) for key, value in values.items()}
        self._given.update(named)
        return list(named)

    def free_only(self, keys: Iterable[Any]) -> None:
        if isinstance(keys, str) or self.is_one(keys):
            keys = [keys]
        self._free = {self._name("parameter", key) for key in keys}
        known = [name for name, (role, _) in self._given.items() if role == "parameter"]
        if unknown := self._free.difference(known):
            raise unknown_name("parameter", min(unknown), known)

    def hold(self, keys: Iterable[Any]) -> None:
        """These parameters are fixed, unless they are named as free."""
        self._held.update(map(str, keys))

    def check_met(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._met:
                raise unknown_name("symbol", name, self._met)

    def meaning(self, node: Any) -> Any:
        """A `Value`, or the SymPy expression that defines the symbol."""
        if isinstance(node, self._sympy.Indexed) and not all(map(_is_label, node.indices)):
            raise InvalidArgumentError(f"the indices of {node.base} must be numbers or names")
        name = str(node)
        if name not in self._met:
            self._met[name] = node, self._first_meaning(node, name)
        first, meaning = self._met[name]
        if first != node:
            raise InvalidArgumentError(
                f"two different symbols are named {name!r}; their assumptions may differ"
            )
        return meaning

    def _first_meaning(self, node: Any, name: str) -> Any:
        role, given = self._given.get(name, ("column", None))
        place = f"{role} {name!r}"
        if role == "variable" and isinstance(given, self._sympy.Basic):
            return given
        if _is_momentum(node):
            if role == "column":
                return Value([fn.real(part) for part in column(name, "vector", shape=4)])
            if not isinstance(given, FourVector):
                raise InvalidArgumentError(f"{place} is a four-momentum: give a physics.FourVector")
            return Value([given.e, given.px, given.py, given.pz])
        if role == "column":
            given = column(name, "complex" if node.is_complex and not node.is_real else "real")
        elif not isinstance(given, Expression):
            given = self._of_number(role, name, self._number(node, place, given))
        if given.kind not in (("real", *WHOLE) if node.is_extended_real else (*NUMBER, *WHOLE)):
            wanted = "declared real" if node.is_extended_real else "a number"
            raise InvalidArgumentError(f"{place} is {wanted}, but its value is {describe(given)}")
        return Value(given, bool(node.is_nonnegative))

    def _number(self, node: Any, place: str, given: Any) -> complex:
        try:
            if isinstance(given, self._sympy.Expr):
                given = float(given) if given.is_extended_real else complex(given)
            number = scalar(given)
        except (InvalidArgumentError, TypeError):
            raise InvalidArgumentError(
                f"{place}: expected a number or a gradwire expression, not a {type(given).__name__}"
            ) from None
        if node.is_extended_real and number.imag == 0:
            number = number.real
        # SymPy has already simplified the expression on the strength of the declaration.
        if (node.is_nonnegative and number.real < 0) or (node.is_nonpositive and number.real > 0):
            raise InvalidArgumentError(f"{place} is declared with a sign that {number} lacks")
        return number if isinstance(number, complex) else float(number)

    def _of_number(self, role: str, name: str, number: complex) -> Expression:
        if role == "variable":
            return fn.add(number)
        fixed = name in self._held if self._free is None else name not in self._free
        if isinstance(number, float):
            return parameter(name, number, fixed=fixed)
        for part in (f"{name}_re", f"{name}_im"):
            if self._given.get(part, ("",))[0] == "parameter":
                raise InvalidArgumentError(
                    f"the complex parameter {name!r} needs the name {part!r}, which another has"
                )
        return complex_parameter(name, number, fixed=fixed)

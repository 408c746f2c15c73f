"""Reads and edits the declarations in a model: its parameters and its columns."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from dataclasses import asdict
from typing import Any

from gradwire._base.errors import InvalidArgumentError, check_name, unknown_name
from gradwire._model.expression import REAL, Expression, Operand, floating
from gradwire._model.graph import rewrite, walk
from gradwire._model.leaves import (
    ROW_COLUMN,
    WEIGHT_COLUMN,
    Parameter,
    check_same,
    is_placeholder,
    parameter,
)


def parameters(model: Expression) -> dict[str, Parameter]:
    found: dict[str, Parameter] = {}
    for node in walk(model):
        if node._operation == "parameter":
            check_same(found.setdefault(node._attribute.name, node._attribute), node._attribute)
    return found


def column_names(*roots: Expression, stop_at: Container[str] = ()) -> tuple[str, ...]:
    """Those that a user must supply."""
    nodes = walk(*roots, stop_at=stop_at)
    names = dict.fromkeys(n._attribute.name for n in nodes if n._operation == "input")
    supplied = WEIGHT_COLUMN, ROW_COLUMN
    return tuple(name for name in names if name not in supplied and not is_placeholder(name))


def fix(model: Expression, given: Iterable[str | Mapping[str, float]]) -> Expression:
    return with_leaves([model], fixed_leaves(parameters(model), given))[0]


def fixed_leaves(
    known: Mapping[str, Parameter], given: Iterable[str | Mapping[str, float]]
) -> dict[str, Expression]:
    """A fixed parameter for each name that is given, alone or with a value."""
    edits: list[tuple[str, dict[str, Any]]] = []
    for entry in given:
        if isinstance(entry, Mapping):
            edits += [(name, {"fixed": True, "value": value}) for name, value in entry.items()]
        else:
            edits.append((entry, {"fixed": True}))
    return _edited_leaves(known, edits)


def with_leaves(roots: list[Expression], leaves: Mapping[str, Expression]) -> list[Expression]:
    """Puts each of `leaves` in place of the parameter of that name."""

    def change(node: Expression) -> Expression:
        return leaves.get(node._attribute.name, node) if node._operation == "parameter" else node

    return rewrite(roots, change)


def free(model: Expression, names: Iterable[str]) -> Expression:
    return _edit(model, [(name, {"fixed": False}) for name in names])


def rename(model: Expression, given: Iterable[Mapping[str, str]]) -> Expression:
    edits = []
    for names in given:
        if not isinstance(names, Mapping):
            raise InvalidArgumentError(
                f"rename takes a dict from old names to new, or old='new', but got {names!r:.80}"
            )
        edits += [(old, {"name": new}) for old, new in names.items()]
    return checked(_edit(model, edits))


def checked(model: Expression) -> Expression:
    """Fails if two of its parameters have one name and different settings."""
    parameters(model)
    return model


def leaf_named(known: Mapping[str, Parameter], name: str) -> Expression:
    if check_name("parameter", name) not in known:
        raise unknown_name("parameter", name, known)
    return Expression("parameter", (), "real", attribute=known[name])


def tied_leaves(
    known: Mapping[str, Parameter], given: Iterable[Mapping[str, Operand | str]]
) -> dict[str, Expression]:
    """What stands for each parameter that is tied."""
    leaves: dict[str, Expression] = {}
    for ties in given:
        if not isinstance(ties, Mapping):
            raise InvalidArgumentError(f"tie takes a dict or name=value, but got {ties!r:.80}")
        for name, to in ties.items():
            leaf_named(known, name)
            value = leaf_named(known, to) if isinstance(to, str) else floating("tie", to, REAL)
            if name in leaves:
                raise InvalidArgumentError(f"parameter {name!r} is tied twice")
            if any(node._operation in ("input", "integral") for node in walk(value)):
                raise InvalidArgumentError(f"parameter {name!r} cannot be tied to events")
            leaves[name] = value
    for name, value in leaves.items():
        if gone := leaves.keys() & parameters(value):
            raise InvalidArgumentError(
                f"parameter {name!r} is tied to {min(gone)!r}, which is itself tied"
            )
    return leaves


def _edit(model: Expression, edits: Iterable[tuple[str, dict[str, Any]]]) -> Expression:
    return with_leaves([model], _edited_leaves(parameters(model), edits))[0]


def _edited_leaves(
    known: Mapping[str, Parameter], edits: Iterable[tuple[str, dict[str, Any]]]
) -> dict[str, Expression]:
    edited: dict[str, Expression] = {}
    for name, changes in edits:
        if check_name("parameter", name) not in known:
            raise unknown_name("parameter", name, known)
        new = parameter(**(asdict(known[name]) | changes))
        if repr(edited.setdefault(name, new)._attribute) != repr(new._attribute):
            raise InvalidArgumentError(f"parameter {name!r} is given twice, in different ways")
    return edited

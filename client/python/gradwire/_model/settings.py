"""Reads and edits the declarations in a model: its parameters and its columns."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import asdict
from typing import Any

from gradwire._base.errors import InvalidArgumentError, check_name, unknown_name
from gradwire._model.expression import Expression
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
    renamed = _edit(model, edits)
    parameters(renamed)  # Two that now share a name must have the same settings.
    return renamed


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

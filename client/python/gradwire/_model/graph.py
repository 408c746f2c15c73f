"""Walks and rewrites expressions, with no recursion and in time linear in the distinct nodes."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from typing import TypeAlias

from gradwire._model.expression import Expression, Kind, Shape

_Row: TypeAlias = tuple[type[Expression], str, list[int], Kind, Shape, object]


def walk(*roots: Expression, stop_at: Container[str] = ()) -> Iterator[Expression]:
    """Yields each node once: operands first, from the left, but none below `stop_at` operations."""
    seen: set[int] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, operands_done = stack.pop()
        if operands_done:
            yield node
        elif id(node) not in seen:
            seen.add(id(node))
            stack.append((node, True))
            if node._operation not in stop_at:
                stack.extend((operand, False) for operand in reversed(node._operands))


def rewrite(
    roots: list[Expression],
    change: Callable[[Expression], Expression],
    stop_at: Container[str] = (),
) -> list[Expression]:
    """Replaces each node by `change` of it, which must keep its kind and shape.

    `change` sees a node whose operands are already replaced. What does not change is not copied.
    """
    done: dict[int, Expression] = {}
    for node in walk(*roots, stop_at=stop_at):
        rebuilt = node
        if node._operation not in stop_at:
            operands = tuple(done[id(operand)] for operand in node._operands)
            if any(new is not old for new, old in zip(operands, node._operands, strict=True)):
                rebuilt = Expression(
                    node._operation, operands, node.kind, node.shape, node._attribute
                )
        done[id(node)] = change(rebuilt)
    return [done[id(root)] for root in roots]


def flatten(root: Expression) -> list[_Row]:
    """A table that pickle can take, where it would recurse through the nodes themselves."""
    nodes = list(walk(root))
    places = {id(node): k for k, node in enumerate(nodes)}
    return [
        (type(n), n._operation, [places[id(o)] for o in n._operands], n.kind, n.shape, n._attribute)
        for n in nodes
    ]


def unflatten(rows: list[_Row]) -> Expression:
    nodes: list[Expression] = []
    for make, operation, places, kind, shape, attribute in rows:
        nodes.append(make(operation, tuple(nodes[k] for k in places), kind, shape, attribute))
    return nodes[-1]

"""Walks and rewrites expressions, with no recursion and in time linear in the distinct nodes."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator

from gradwire._expression import Expression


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

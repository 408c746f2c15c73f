"""Finds where an integrand may have a peak, a kink or a step, as expressions of its parameters.

A formula changes suddenly only where some difference in it passes through 0: x - mean in a
Gaussian, mass**2 - x**2 in a resonance, or the two sides of a comparison. Where x appears once in
such a difference, it can be solved for. A quadrature that is cut at those places follows them.
"""

from __future__ import annotations

import math
from array import array
from collections.abc import Hashable, Iterator
from typing import TypeAlias

from gradwire._model import functions as f
from gradwire._model.expression import Expression
from gradwire._model.graph import walk

Place: TypeAlias = float | Expression

_COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "min", "max"}
# The operations that can make a narrow feature of a smooth operand. So can a division.
_SHARP = {"abs", "arg", "atan", "atan2", "cosh", "erf", "erfc", "erfcx", "exp", "faddeeva", "log"}
_SHARP |= {"log1p", "pow", "solve", "sqrt", "tanh", *_COMPARISONS}


def breakpoints(integrand: Expression, name: str) -> list[Place]:
    """The values of column `name`, in no order. Some may be NaN, or far outside its range."""
    nodes = list(walk(integrand, stop_at={"integral"}))
    solver = _Solver(nodes, name)
    sharp: set[int] = set()
    found: dict[Hashable, Place] = {}
    for node in reversed(nodes):
        if not solver.reads(node):
            continue
        operation, operands = node._operation, node._operands
        inverts = operation == "integer_power" and node._attribute < 0
        if id(node) in sharp or operation in _SHARP or inverts:
            sharp.update(map(id, operands))
        elif operation == "div":
            sharp.add(id(operands[1]))
        for place in solver.places(node, id(node) in sharp):
            found[_identity(place)] = place
    return list(found.values())


def step_places(value: Expression, name: str) -> list[float] | None:
    """Rising, if it reads column `name` only to compare it with numbers, and so is flat between."""
    places: set[float] = set()
    if value._operation == "input":
        return None
    for node in walk(value, stop_at={"integral"}):
        operands = node._operands
        others = [o for o in operands if o._operation != "input" or o._attribute.name != name]
        if len(others) == len(operands) or node._operation == "integral":
            continue
        if node.kind != "bool" or node._operation not in _COMPARISONS or len(others) != 1:
            return None
        if others[0]._operation == "lookup":
            places.update(array("d", others[0]._attribute))
        elif others[0]._operation == "real_constant":
            places.add(others[0]._attribute)
        else:
            return None
    return sorted(filter(math.isfinite, places))


def _identity(place: Place) -> Hashable:
    if isinstance(place, float):
        return place
    return place._attribute.name if place._operation == "parameter" else ("node", id(place))


def _number(node: Expression) -> Place:
    """Its real part, as a float if it is a constant."""
    if node._operation in ("real_constant", "complex_constant"):
        return float(node._attribute.real)
    return node if node.kind == "real" else f.real(node)


def _is_zero(place: Place) -> bool:
    return isinstance(place, float) and place == 0


class _Solver:
    def __init__(self, nodes: list[Expression], name: str) -> None:
        self._reading: set[int] = set()
        for node in nodes:
            is_column = node._operation == "input" and node._attribute.name == name
            if is_column or any(map(self.reads, node._operands)):
                self._reading.add(id(node))

    def reads(self, node: Expression) -> bool:
        return id(node) in self._reading

    def places(self, node: Expression, is_sharp: bool) -> Iterator[Place]:
        operation, operands = node._operation, node._operands
        if is_sharp and operation in ("input", "add", "sub") and not node.shape:
            # A square plus something, as in a resonance's denominator, is seldom 0.
            yield from self._solve(node, 0.0, through_squares=operation != "add")
        elif operation in _COMPARISONS and operands[0].kind == "real":
            for side, other in operands, operands[::-1]:
                if other._operation == "lookup":  # A search among the edges of a table.
                    for edge in array("d", other._attribute):
                        yield from self._solve(side, edge)
                elif not self.reads(other):
                    yield from self._solve(side, _number(other))
        elif operation in ("lookup", "pick") and operands[0]._operation == "to_int":
            (position,) = operands[0]._operands
            if position._operation == "floor":
                (position,) = position._operands
            size = len(node._attribute) // 8 if operation == "lookup" else len(operands) - 1
            for edge in range(size + 1):
                yield from self._solve(position, float(edge))

    def _solve(
        self, root: Expression, value: Place, through_squares: bool = True
    ) -> Iterator[Place]:
        waiting = [(root, value)]
        while waiting:
            node, target = waiting.pop()
            if node._operation == "input":
                yield from [target] if self.reads(node) else []
                continue
            reading = {id(each): each for each in node._operands if self.reads(each)}
            if len(reading) == 1 and not node.shape:
                (inner,) = reading.values()
                try:
                    waiting += [(inner, t) for t in _undone(node, inner, target, through_squares)]
                except (ArithmeticError, ValueError):
                    continue  # No number is a solution.


def _undone(node: Expression, inner: Expression, target: Place, squares: bool) -> list[Place]:
    """The values of operand `inner` at which `node` is `target`."""
    operation, operands = node._operation, node._operands
    others = [each for each in operands if each is not inner]
    on = math if isinstance(target, float) else f
    if (operation == "integer_power" and node._attribute == 2) or (
        operation == "mul" and len(operands) == 2 and not others
    ):
        return [on.sqrt(target), -on.sqrt(target)] if squares else []
    if len(others) != len(operands) - 1:
        return []
    if operation in ("add", "sub", "neg", "real"):
        rest = [_number(each) for each in others]
        if operation == "sub":
            if _is_zero(target):
                return rest
            return [target + rest[0] if operands[0] is inner else rest[0] - target]
        for each in rest:
            target = target - each
        return [-target if operation == "neg" else target]
    if operation == "complex" and operands[0] is inner:
        return [target]
    if node.kind != "real" or inner.kind != "real":
        return []
    if operation == "div" and operands[1] is inner:
        return [_number(operands[0]) / target]
    if operation in ("mul", "div"):
        for each in [] if _is_zero(target) else others:
            target = target * _number(each) if operation == "div" else target / _number(each)
        return [target]
    inverses = {"sqrt": lambda t: t * t, "log": on.exp, "exp": on.log}
    if operation in inverses:
        return [inverses[operation](target)]
    return [target, -target] if operation == "abs" else []

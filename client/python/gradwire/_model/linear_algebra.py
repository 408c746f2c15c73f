"""The IR's operations on vectors and matrices, which hold complex numbers."""

from collections.abc import Iterable
from typing import TypeVar

from gradwire._base.errors import InvalidArgumentError
from gradwire._model import expression as rules
from gradwire._model.expression import NUMBER, Expression, Kind, Operand

_T = TypeVar("_T")


def _listed(operation: str, items: Iterable[_T]) -> list[_T]:
    try:
        iterator = iter(items)
    except TypeError:
        raise InvalidArgumentError(f"{operation}: expected a list but got {items!r:.80}") from None
    if listed := list(iterator):
        return listed
    raise InvalidArgumentError(f"{operation}: the list is empty")


def _numbers(operation: str, values: Iterable[Operand]) -> tuple[Expression, ...]:
    return tuple(rules.floating(operation, v, NUMBER) for v in _listed(operation, values))


def _tensor(operation: str, value: Operand, kind: Kind) -> Expression:
    return rules.expect(operation, rules.as_expression(value), (kind,))


def vector(components: Iterable[Operand]) -> Expression:
    """A vector, from a list of numbers."""
    operands = _numbers("vector", components)
    return Expression("vector", operands, "vector", (len(operands),))


def matrix(rows: Iterable[Iterable[Operand]]) -> Expression:
    """A matrix, from a list of rows."""
    table = [_numbers("matrix", row) for row in _listed("matrix", rows)]
    shape = len(table), len(table[0])
    for k, row in enumerate(table):
        if len(row) != shape[1]:
            raise InvalidArgumentError(
                f"matrix: row {k} has {len(row)} elements but row 0 has {shape[1]}"
            )
    return Expression("matrix", tuple(v for row in table for v in row), "matrix", shape, shape)


def component(v: Expression, index: int) -> Expression:
    """v[index]."""
    return _tensor("component", v, "vector")[index]


def element(m: Expression, row: int, column: int) -> Expression:
    """m[row, column]."""
    return _tensor("element", m, "matrix")[row, column]


def matmul(a: Expression, b: Expression) -> Expression:
    """A matrix times a matrix."""
    return _tensor("matmul", a, "matrix") @ _tensor("matmul", b, "matrix")


def matvec(m: Expression, v: Expression) -> Expression:
    """A matrix times a vector."""
    return _tensor("matvec", m, "matrix") @ _tensor("matvec", v, "vector")


def dot(a: Expression, b: Expression) -> Expression:
    """The sum of a[j] * b[j], with no conjugation."""
    return _tensor("dot", a, "vector") @ _tensor("dot", b, "vector")


def solve(a: Expression, b: Expression) -> Expression:
    """The vector x for which a @ x is b. NaN where a is singular."""
    a, b = _tensor("solve", a, "matrix"), _tensor("solve", b, "vector")
    if a.shape != b.shape * 2:
        raise rules.shape_mismatch("solve", a, b)
    return Expression("solve", (a, b), "vector", b.shape)


def solve_row(r: Expression, rhs: Iterable[Operand]) -> Expression:
    """The sum of r[j] * rhs[j], where the vector r is a stored row of an inverse."""
    r, right = _tensor("solve_row", r, "vector"), _numbers("solve_row", rhs)
    if r.shape != (len(right),):
        raise InvalidArgumentError(
            f"solve_row: the row has {r.shape[0]} elements but the right side has {len(right)}"
        )
    return Expression("solve_row", (r, *right), "complex")


def solve_row_adjoint(r: Expression, index: int, adjoint: Operand) -> Expression:
    """adjoint * conj(r[index])."""
    name = "solve_row_adjoint"
    operands = _tensor(name, r, "vector"), rules.floating(name, adjoint, NUMBER)
    return Expression(name, operands, "complex", (), rules.place(name, index, r.shape[0]))

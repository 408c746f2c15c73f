"""Expressions, their operators, and the rules that settle the kind of a result.

An expression records exactly what the user wrote. The client does no algebra, not even x + 0,
because that would change signed zeros and rounding. It only makes conversions explicit, since the
IR has none that are implicit between ints, bools and reals.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, NoReturn, TypeAlias

import numpy as np

from gradwire._base.errors import InvalidArgumentError
from gradwire._model.methods import ModelMethods

Kind: TypeAlias = Literal["real", "complex", "int", "bool", "vector", "matrix"]
Shape: TypeAlias = tuple[int, ...]
Scalar: TypeAlias = bool | int | float | complex
Operand: TypeAlias = "Expression | complex | np.number[Any] | np.bool_"

REAL: tuple[Kind, ...] = ("real",)
NUMBER: tuple[Kind, ...] = ("real", "complex")
NUMBER_OR_TENSOR: tuple[Kind, ...] = (*NUMBER, "vector", "matrix")
WHOLE: tuple[Kind, ...] = ("int", "bool")


def scalar(value: object) -> Scalar:
    """Returns the Python number that a literal stands for."""
    if isinstance(value, np.ndarray):
        if value.ndim > 0 or np.ma.is_masked(value):
            raise InvalidArgumentError(
                f"an array of shape {value.shape} cannot stand for a number; use gw.column for "
                "events, or gw.vector, gw.matrix or gw.lookup for constants"
            )
        value = value[()]
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, np.longdouble | np.clongdouble):
        raise InvalidArgumentError("arithmetic is float64; round a long double yourself")
    if isinstance(value, numbers.Integral) and not isinstance(value, np.timedelta64):
        return int(value)
    if isinstance(value, numbers.Real) and not isinstance(value, np.timedelta64):
        return float(value)
    if isinstance(value, complex | np.complexfloating):
        return complex(value)
    raise InvalidArgumentError(f"expected an expression or a number, but got {value!r:.80}")


def constant(value: Operand) -> Expression:
    """A constant expression of the kind that `value` has: bool, int, real or complex.

    Plain numbers work in any formula, so this is needed only to call a method on one.

    Examples:
        >>> reference_wave = gw.constant(1.0).tagged("S")
    """
    literal = scalar(value)
    if isinstance(literal, bool):
        return Expression("bool_constant", (), "bool", attribute=literal)
    if isinstance(literal, int):
        if not -(2**63) <= literal < 2**63:
            raise InvalidArgumentError(
                f"an int has 64 bits and a sign, but this one needs {literal.bit_length() + 1}"
            )
        return Expression("int_constant", (), "int", attribute=literal)
    if isinstance(literal, float):
        return Expression("real_constant", (), "real", attribute=literal)
    return Expression("complex_constant", (), "complex", attribute=literal)


def as_expression(value: Operand) -> Expression:
    """Leaves an expression as it is, and reads an int literal as a real."""
    if isinstance(value, Expression):
        return value
    literal = scalar(value)
    try:
        return constant(float(literal) if type(literal) is int else literal)
    except OverflowError:
        raise InvalidArgumentError("the integer is too large for a float64") from None


def describe(value: Expression) -> str:
    return value.kind + (f"({', '.join(map(str, value.shape))})" if value.shape else "")


def expect(operation: str, value: Expression, kinds: Sequence[Kind]) -> Expression:
    if value.kind in kinds:
        return value
    raise InvalidArgumentError(
        f"{operation}: an operand must be {' or '.join(kinds)} but is {describe(value)}"
    )


def as_intensity(value: Operand) -> Expression:
    """Takes the real part of a complex model from laddu, as laddu does, and of nothing else."""
    result = inner = as_expression(value)
    while inner._operation == "tagged":
        (inner,) = inner._operands
    return Expression("real", (result,), "real") if inner._operation == "intensity" else result


def floating(operation: str, value: Operand, kinds: Sequence[Kind]) -> Expression:
    """Returns `value` as one of `kinds`, with ints and bools made real."""
    result = as_expression(value) if "complex" in kinds else as_intensity(value)
    if result.kind in WHOLE:
        result = Expression("to_real", (result,), "real")
    return expect(operation, result, kinds)


def integer(operation: str, value: Operand, *, mask: bool = False) -> Expression:
    """Returns `value` as an int. A `mask` literal may also be given as its unsigned value."""
    if not isinstance(value, Expression):
        literal = scalar(value)
        if mask and isinstance(literal, int) and 2**63 <= literal < 2**64:
            literal -= 2**64
        value = constant(literal)
    if expect(operation, value, WHOLE).kind == "bool":
        return Expression("to_int", (value,), "int")
    return value


def kind_of(value: Operand) -> Kind:
    if isinstance(value, Expression):
        return value.kind
    literal = scalar(value)
    return "int" if type(literal) is int else constant(literal).kind


def unify(operation: str, values: Sequence[Operand], kinds: Sequence[Kind]) -> list[Expression]:
    """Makes the values all ints if they can be, and if not makes each one of `kinds`."""
    if all(kind_of(v) in WHOLE for v in values):
        beside_int = any(isinstance(v, Expression) and v.kind == "int" for v in values)
        if beside_int or all(kind_of(v) == "bool" for v in values):
            return [integer(operation, v) for v in values]
    return [floating(operation, v, kinds) for v in values]


def joined(operation: str, operands: Sequence[Expression], attribute: object = None) -> Expression:
    """An operation whose result has the widest kind among its operands."""
    widest = operands[0]
    for operand in operands[1:]:
        if widest.shape and operand.shape and widest.shape != operand.shape:
            raise shape_mismatch(operation, widest, operand)
        if widest.kind == "real" or operand.shape:
            widest = operand
    return Expression(operation, tuple(operands), widest.kind, widest.shape, attribute)


def shape_mismatch(operation: str, a: Expression, b: Expression) -> InvalidArgumentError:
    return InvalidArgumentError(f"{operation}: {describe(a)} does not fit {describe(b)}")


def arithmetic(operation: str, *values: Operand) -> Expression:
    if not values:
        raise InvalidArgumentError(f"{operation}: it needs at least one operand")
    return joined(operation, unify(operation, values, NUMBER_OR_TENSOR))


def divide(a: Operand, b: Operand) -> Expression:
    return joined("div", [floating("div", v, NUMBER_OR_TENSOR) for v in (a, b)])


def power(base: Operand, exponent: Operand) -> Expression:
    operand = floating("pow", base, NUMBER)
    if not isinstance(exponent, Expression):
        literal = scalar(exponent)
        if not isinstance(literal, complex) and abs(literal) < 2**31 and literal == int(literal):
            return joined("integer_power", [operand], int(literal))
    return joined("pow", [operand, floating("pow", exponent, NUMBER)])


def compare(operation: str, a: Operand, b: Operand) -> Expression:
    equality = operation in ("equal", "not_equal")
    if equality and kind_of(a) == kind_of(b) == "bool":
        return logical(operation, a, b)
    return Expression(
        operation, tuple(unify(operation, (a, b), NUMBER if equality else REAL)), "bool"
    )


def logical(operation: str, *values: Operand) -> Expression:
    operands = tuple(expect(operation, as_expression(v), ("bool",)) for v in values)
    return Expression(operation, operands, "bool")


def bitwise(operation: str, *values: Operand) -> Expression:
    return Expression(operation, tuple(integer(operation, v, mask=True) for v in values), "int")


def _logical_or_bitwise(on_bools: str, on_ints: str, *values: Operand) -> Expression:
    kinds = {kind_of(v) for v in values}
    if kinds == {"bool"}:
        return logical(on_bools, *values)
    if not kinds.issubset(WHOLE):
        raise InvalidArgumentError(
            f"&, |, ^ and ~ take bools or ints, but got {' and '.join(sorted(kinds))}; "
            "put comparisons in parentheses, as in (x > 0) & (x < 1), and write powers with **"
        )
    return bitwise(on_ints, *values)


def product(a: Operand, b: Operand) -> Expression:
    """matmul, matvec or dot, whichever the kinds call for."""
    left = expect("@", as_expression(a), ("matrix", "vector"))
    right = expect("@", as_expression(b), ("vector", left.kind))
    operation = "dot" if left.kind == "vector" else "matvec" if right.kind == "vector" else "matmul"
    if left.shape[-1] != right.shape[0]:
        raise shape_mismatch(operation, left, right)
    shape = left.shape[:-1] + right.shape[1:]
    return Expression(operation, (left, right), right.kind if shape else "complex", shape)


def place(operation: str, index: object, size: int) -> int:
    """Checks an index, which may count from the end."""
    if not isinstance(index, int | np.integer) or not -size <= index < size:
        raise InvalidArgumentError(
            f"{operation}: the index must be a Python integer from 0 to {size - 1} but is {index!r}"
        )
    return int(index) % size


_Rule: TypeAlias = Callable[[Operand, Operand], "Expression"]
_Method: TypeAlias = Callable[["Expression", Operand], "Expression"]


def _operators(rule: _Rule) -> tuple[_Method, _Method]:
    """Returns a binary operator and its reflection. Both give other classes their turn."""

    def ours(other: object) -> bool:
        return isinstance(other, Expression | numbers.Number | np.generic | np.ndarray)

    def forward(self: Expression, other: Operand) -> Any:
        return rule(self, other) if ours(other) else NotImplemented

    def reflected(self: Expression, other: Operand) -> Any:
        return rule(other, self) if ours(other) else NotImplemented

    return forward, reflected


class Expression(ModelMethods):
    """A formula of columns and parameters. It never changes: each method returns a new one.

    Build one with Python's operators, and with the functions of gradwire or NumPy.

    Examples:
        >>> x, mean = gw.column("x"), gw.parameter("mean", 0.0)
        >>> peak = np.exp(-0.5 * (x - mean) ** 2)
    """

    __slots__ = ("_attribute", "_kind", "_operands", "_operation", "_shape")

    def __init__(
        self,
        operation: str,
        operands: tuple[Expression, ...],
        kind: Kind,
        shape: Shape = (),
        attribute: Any = None,
    ) -> None:
        self._operation = operation  # As in kernel.proto, in lower case.
        self._operands = operands
        self._kind = kind
        self._shape = shape
        self._attribute = attribute

    @property
    def kind(self) -> Kind:
        """One of "real", "complex", "int", "bool", "vector" and "matrix"."""
        return self._kind

    @property
    def shape(self) -> Shape:
        """(n,) for a vector, (rows, columns) for a matrix, and () for the rest."""
        return self._shape

    @property
    def real(self) -> Expression:
        """The real part, as from `gw.real` or `np.real`."""
        return Expression("real", (floating("real", self, NUMBER),), "real")

    @property
    def imag(self) -> Expression:
        """The imaginary part, as from `gw.imag` or `np.imag`."""
        return Expression("imag", (floating("imag", self, NUMBER),), "real")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        from gradwire._model import ufuncs  # It imports this file.

        return ufuncs.apply(ufunc.__name__, method, inputs, options)

    __add__, __radd__ = _operators(partial(arithmetic, "add"))
    __sub__, __rsub__ = _operators(partial(arithmetic, "sub"))
    __mul__, __rmul__ = _operators(partial(arithmetic, "mul"))
    __truediv__, __rtruediv__ = _operators(divide)
    __pow__, __rpow__ = _operators(power)
    __matmul__, __rmatmul__ = _operators(product)
    __and__, __rand__ = _operators(partial(_logical_or_bitwise, "logical_and", "bit_and"))
    __or__, __ror__ = _operators(partial(_logical_or_bitwise, "logical_or", "bit_or"))
    __xor__, __rxor__ = _operators(partial(_logical_or_bitwise, "not_equal", "bit_xor"))
    __lshift__, __rlshift__ = _operators(partial(bitwise, "shift_left"))
    __rshift__, __rrshift__ = _operators(partial(bitwise, "shift_right"))

    def __lt__(self, other: Operand) -> Expression:
        return compare("less", self, other)

    def __le__(self, other: Operand) -> Expression:
        return compare("less_equal", self, other)

    def __gt__(self, other: Operand) -> Expression:
        return compare("greater", self, other)

    def __ge__(self, other: Operand) -> Expression:
        return compare("greater_equal", self, other)

    def __eq__(self, other: Operand) -> Expression:  # type: ignore[override]
        return compare("equal", self, other)

    def __ne__(self, other: Operand) -> Expression:  # type: ignore[override]
        return compare("not_equal", self, other)

    def __hash__(self) -> int:
        return id(self)

    def __pos__(self) -> Expression:
        return self

    def __neg__(self) -> Expression:
        return arithmetic("neg", self)

    def __abs__(self) -> Expression:
        return Expression("abs", (floating("abs", self, NUMBER),), "real")

    def __invert__(self) -> Expression:
        return _logical_or_bitwise("logical_not", "bit_not", self)

    def __getitem__(self, index: int | tuple[int, int]) -> Expression:
        if not isinstance(index, tuple):
            (size,) = expect("v[i]", self, ("vector",)).shape
            return Expression("component", (self,), "complex", (), place("component", index, size))
        sizes = expect("m[i, j]", self, ("matrix",)).shape
        if len(index) != 2:
            raise InvalidArgumentError(f"element: a matrix takes 2 indices but got {len(index)}")
        cell = place("element", index[0], sizes[0]), place("element", index[1], sizes[1])
        return Expression("element", (self,), "complex", (), cell)

    def __iter__(self) -> Iterator[Expression]:
        if self.kind != "vector":
            raise TypeError(f"only a vector can be iterated, but this is {describe(self)}")
        return (self[k] for k in range(self.shape[0]))

    def __bool__(self) -> NoReturn:
        raise InvalidArgumentError(
            "an expression is neither true nor false until the server evaluates it; use gw.where "
            "for `if`, & | ~ for `and`, `or` and `not`, (a < x) & (x < b) for a < x < b, and "
            "gw.min and gw.max for min and max"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        from gradwire._model.graph import (
            flatten,  # It imports this file.
            unflatten,
        )

        return unflatten, (flatten(self),)

    def __copy__(self) -> Expression:
        return self

    def __deepcopy__(self, _: object) -> Expression:
        return self

    def __repr__(self) -> str:
        attribute = "" if self._attribute is None else f" {self._attribute!r:.200}"
        return f"<gradwire.Expression {self._operation}{attribute}: {describe(self)}>"

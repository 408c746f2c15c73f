"""The IR's scalar operations, by name. Each takes expressions and plain numbers alike."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from gradwire._base.arrays import numeric_array, real_array
from gradwire._base.errors import InvalidArgumentError
from gradwire._model import expression as rules
from gradwire._model.expression import NUMBER, NUMBER_OR_TENSOR, REAL, Expression, Operand
from gradwire._model.settings import column_names


def _of_number(operation: str, a: Operand) -> Expression:
    return rules.joined(operation, [rules.floating(operation, a, NUMBER)])


def _number_to_real(operation: str, a: Operand) -> Expression:
    return Expression(operation, (rules.floating(operation, a, NUMBER),), "real")


def _of_reals(operation: str, *values: Operand) -> Expression:
    return rules.joined(operation, [rules.floating(operation, v, REAL) for v in values])


def neg(a: Operand) -> Expression:
    """-a."""
    return rules.arithmetic("neg", a)


def add(*terms: Operand) -> Expression:
    """The sum of one or more terms, from the left."""
    return rules.arithmetic("add", *terms)


def sub(a: Operand, b: Operand) -> Expression:
    """a - b."""
    return rules.arithmetic("sub", a, b)


def mul(*factors: Operand) -> Expression:
    """The product of one or more factors, element by element."""
    return rules.arithmetic("mul", *factors)


def div(a: Operand, b: Operand) -> Expression:
    """a / b. Ints become reals first."""
    return rules.divide(a, b)


def integer_power(a: Operand, exponent: int) -> Expression:
    """A number to the power of a Python integer."""
    result = rules.power(a, exponent)
    if result._operation != "integer_power":
        raise InvalidArgumentError(
            f"integer_power: the exponent must be a 32-bit integer but is {exponent!r}"
        )
    return result


def pow(a: Operand, b: Operand) -> Expression:
    """a ** b. A whole literal exponent makes it an integer_power."""
    return rules.power(a, b)


def complex(re: Operand, im: Operand) -> Expression:
    """re + i im, which keeps the sign of a zero in either."""
    parts = tuple(rules.floating("complex", part, REAL) for part in (re, im))
    return Expression("complex", parts, "complex")


def real(a: Operand) -> Expression:
    """The real part."""
    return _number_to_real("real", a)


def imag(a: Operand) -> Expression:
    """The imaginary part."""
    return _number_to_real("imag", a)


def norm_sqr(a: Operand) -> Expression:
    """The squared magnitude."""
    return _number_to_real("norm_sqr", a)


def abs(a: Operand) -> Expression:
    """The magnitude."""
    return _number_to_real("abs", a)


def arg(a: Operand) -> Expression:
    """The phase, from -pi to pi."""
    return _number_to_real("arg", a)


def conj(a: Operand) -> Expression:
    """The conjugate of a number, a vector or a matrix."""
    return rules.joined("conj", [rules.floating("conj", a, NUMBER_OR_TENSOR)])


def sqrt(a: Operand) -> Expression:
    """The square root: NaN for a negative real, the principal branch for a complex."""
    return _of_number("sqrt", a)


def exp(a: Operand) -> Expression:
    """e to the power a."""
    return _of_number("exp", a)


def log(a: Operand) -> Expression:
    """The natural logarithm: NaN for a negative real, the principal branch for a complex."""
    return _of_number("log", a)


def sin(a: Operand) -> Expression:
    """The sine."""
    return _of_number("sin", a)


def cos(a: Operand) -> Expression:
    """The cosine."""
    return _of_number("cos", a)


def tan(a: Operand) -> Expression:
    """The tangent."""
    return _of_number("tan", a)


def sinh(a: Operand) -> Expression:
    """The hyperbolic sine."""
    return _of_number("sinh", a)


def cosh(a: Operand) -> Expression:
    """The hyperbolic cosine."""
    return _of_number("cosh", a)


def tanh(a: Operand) -> Expression:
    """The hyperbolic tangent."""
    return _of_number("tanh", a)


def faddeeva(a: Operand) -> Expression:
    """The Faddeeva function w(a) = exp(-a**2) erfc(-i a), which is complex."""
    return Expression("faddeeva", (rules.floating("faddeeva", a, NUMBER),), "complex")


def atan2(y: Operand, x: Operand) -> Expression:
    """The angle of the point (x, y)."""
    return _of_reals("atan2", y, x)


def atan(a: Operand) -> Expression:
    """The inverse tangent of a real."""
    return _of_reals("atan", a)


def asin(a: Operand) -> Expression:
    """The inverse sine of a real."""
    return _of_reals("asin", a)


def acos(a: Operand) -> Expression:
    """The inverse cosine of a real."""
    return _of_reals("acos", a)


def log1p(a: Operand) -> Expression:
    """log(1 + a), of a real."""
    return _of_reals("log1p", a)


def expm1(a: Operand) -> Expression:
    """exp(a) - 1, of a real."""
    return _of_reals("expm1", a)


def erf(a: Operand) -> Expression:
    """The error function of a real."""
    return _of_reals("erf", a)


def erfc(a: Operand) -> Expression:
    """1 - erf(a), of a real."""
    return _of_reals("erfc", a)


def erfcx(a: Operand) -> Expression:
    """exp(a**2) erfc(a), of a real. It does not underflow where erfc does."""
    return _of_reals("erfcx", a)


def lgamma(a: Operand) -> Expression:
    """log |gamma(a)|, of a real."""
    return _of_reals("lgamma", a)


def floor(a: Operand) -> Expression:
    """The greatest whole real that is not above a."""
    return _of_reals("floor", a)


def min(a: Operand, b: Operand) -> Expression:
    """The lesser of two reals: the first in a tie, and NaN if either is."""
    return _of_reals("min", a, b)


def max(a: Operand, b: Operand) -> Expression:
    """The greater of two reals: the first in a tie, and NaN if either is."""
    return _of_reals("max", a, b)


def equal(a: Operand, b: Operand) -> Expression:
    """a == b."""
    return rules.compare("equal", a, b)


def not_equal(a: Operand, b: Operand) -> Expression:
    """a != b."""
    return rules.compare("not_equal", a, b)


def less(a: Operand, b: Operand) -> Expression:
    """a < b."""
    return rules.compare("less", a, b)


def less_equal(a: Operand, b: Operand) -> Expression:
    """a <= b."""
    return rules.compare("less_equal", a, b)


def greater(a: Operand, b: Operand) -> Expression:
    """a > b."""
    return rules.compare("greater", a, b)


def greater_equal(a: Operand, b: Operand) -> Expression:
    """a >= b."""
    return rules.compare("greater_equal", a, b)


def logical_and(a: Operand, b: Operand) -> Expression:
    """a & b, of bools."""
    return rules.logical("logical_and", a, b)


def logical_or(a: Operand, b: Operand) -> Expression:
    """a | b, of bools."""
    return rules.logical("logical_or", a, b)


def logical_not(a: Operand) -> Expression:
    """~a, of a bool."""
    return rules.logical("logical_not", a)


def where(condition: Operand, a: Operand, b: Operand) -> Expression:
    """a if the bool is true, else b. The other adds nothing, even if it is NaN."""
    chooser = rules.expect("where", rules.as_expression(condition), ("bool",))
    if rules.kind_of(a) == rules.kind_of(b) == "bool":
        first, second = rules.as_expression(a), rules.as_expression(b)
    else:
        first, second = rules.unify("where", (a, b), NUMBER_OR_TENSOR)
    if first.shape != second.shape:
        raise rules.shape_mismatch("where", first, second)
    kind = first.kind if first.kind == second.kind else "complex"
    return Expression("where", (chooser, first, second), kind, first.shape)


def to_real(a: Operand) -> Expression:
    """The real nearest to an int, or 0 or 1 for a bool."""
    return rules.floating("to_real", a, REAL)


def to_int(a: Operand) -> Expression:
    """A real cut toward zero, or 0 or 1 for a bool. NaN or a real out of range gives -2**63."""
    if rules.kind_of(a) in rules.WHOLE:
        return rules.integer("to_int", a)
    return Expression("to_int", (rules.floating("to_int", a, REAL),), "int")


def lookup(table: ArrayLike | Sequence[Operand], index: Operand) -> Expression:
    """The entry of a table at an int, or NaN outside the table.

    The entries are real or complex: numbers, or expressions that read no column. A step takes about
    as long for a thousand parameters as for ten.
    """
    listed = table.tolist() if isinstance(table, np.ndarray) and table.dtype == object else table
    if isinstance(listed, Sequence) and any(isinstance(entry, Expression) for entry in listed):
        picked = pick(index, *listed)
        if columns := column_names(*picked._operands[1:], stop_at={"integral"}):
            raise InvalidArgumentError(
                f"lookup: an entry reads column {columns[0]!r}, but must depend on parameters alone"
            )
        return picked
    if (numbers := numeric_array("lookup: the table", table)).dtype.kind == "c":
        return complex(lookup(numbers.real, index), lookup(numbers.imag, index))
    entries = real_array("lookup: the table", table)
    if entries.ndim != 1 or entries.size == 0:
        raise InvalidArgumentError(
            f"lookup: the table must be a non-empty list but has shape {entries.shape}"
        )
    copy = entries.astype(np.float64).tobytes()
    return Expression("lookup", (rules.integer("lookup", index),), "real", attribute=copy)


def pick(index: Operand, first: Operand, *others: Operand) -> Expression:
    """The operation that `lookup` makes of a table of expressions."""
    entries = [rules.floating("lookup", entry, NUMBER) for entry in (first, *others)]
    kind = rules.joined("lookup", entries).kind
    return Expression("pick", (rules.integer("lookup", index), *entries), kind)


def bit_and(a: Operand, b: Operand) -> Expression:
    """a & b, of ints."""
    return rules.bitwise("bit_and", a, b)


def bit_or(a: Operand, b: Operand) -> Expression:
    """a | b, of ints."""
    return rules.bitwise("bit_or", a, b)


def bit_xor(a: Operand, b: Operand) -> Expression:
    """a ^ b, of ints."""
    return rules.bitwise("bit_xor", a, b)


def bit_not(a: Operand) -> Expression:
    """~a, of an int."""
    return rules.bitwise("bit_not", a)


def shift_left(a: Operand, count: Operand) -> Expression:
    """a << count. A count outside 0 to 63 gives 0."""
    return rules.bitwise("shift_left", a, count)


def shift_right(a: Operand, count: Operand) -> Expression:
    """a >> count, shifting zeros in. A count outside 0 to 63 gives 0."""
    return rules.bitwise("shift_right", a, count)


def count_ones(a: Operand) -> Expression:
    """How many bits are set."""
    return rules.bitwise("count_ones", a)


def reverse_bits(a: Operand) -> Expression:
    """The 64 bits in the opposite order."""
    return rules.bitwise("reverse_bits", a)


def leading_zeros(a: Operand) -> Expression:
    """How many zeros lie above the highest set bit. 64 for zero."""
    return rules.bitwise("leading_zeros", a)


def trailing_zeros(a: Operand) -> Expression:
    """How many zeros lie below the lowest set bit. 64 for zero."""
    return rules.bitwise("trailing_zeros", a)


def find_first_set(a: Operand) -> Expression:
    """The place of the lowest set bit, counted from 1. 0 for zero."""
    return rules.bitwise("find_first_set", a)

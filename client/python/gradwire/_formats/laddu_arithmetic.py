"""laddu's arithmetic, in our operations.

laddu defines every value as complex, so its root or logarithm of a negative number is complex too.
Which side of the cut that lands on depends on the sign of a zero imaginary part, and its own line
shapes rely on it: the Chew-Mandelstam function has the imaginary part -rho only because
(a + 0i) / (b + 0i) has the imaginary part -0 for b < 0 < a.

So each value gets two expressions. One is real wherever it can be, which is cheaper. The other
repeats laddu's complex arithmetic, zeros and all, and only roots and logarithms read it. What the
root of the model does not reach is never compiled.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gradwire._model import functions as f
from gradwire._model.expression import Expression


@dataclass(frozen=True, eq=False)
class Value:
    plain: Expression
    signed: Expression
    never_negative: bool = False  # If so, `plain` is real.

    def tagged(self, tags: Sequence[str]) -> "Value":
        return Value(self.plain.tagged(*tags), self.signed.tagged(*tags), self.never_negative)


def fresh(value: Expression, never_negative: bool = False) -> Value:
    """A value that owes the sign of no zero to its operands."""
    return Value(value, f.complex(value, 0.0) if value.kind == "real" else value, never_negative)


def both(
    function: Callable[..., Expression], operands: Sequence[Value], never_negative: bool = False
) -> Value:
    plain = function(*(operand.plain for operand in operands))
    return Value(plain, function(*(operand.signed for operand in operands)), never_negative)


def real_part(a: Value) -> Expression:
    return a.plain if a.plain.kind == "real" else f.real(a.plain)


def add(*terms: Value) -> Value:
    return both(f.add, terms, all(term.never_negative for term in terms))


def multiply(*factors: Value) -> Value:
    square = len(factors) == 2 and factors[0] is factors[1] and factors[0].plain.kind == "real"
    return both(f.mul, factors, square or all(factor.never_negative for factor in factors))


def divide(a: Value, b: Value) -> Value:
    plain = a.plain / b.plain
    if plain.shape:
        return fresh(plain)
    # The textbook formula, as in laddu. The server's own scales, and gives other zeros.
    product, norm = a.signed * f.conj(b.signed), f.norm_sqr(b.signed)
    signed = f.complex(f.real(product) / norm, f.imag(product) / norm)
    return Value(plain, signed, a.never_negative and b.never_negative)


def power(a: Value, exponent: int) -> Value:
    plain, base = f.integer_power(a.plain, exponent), a.signed
    if exponent < 0:  # laddu inverts first.
        norm = f.norm_sqr(base)
        base = f.complex(f.real(base) / norm, -f.imag(base) / norm)
    even = exponent % 2 == 0 and plain.kind == "real"
    return Value(plain, f.integer_power(base, abs(exponent)), even or a.never_negative)


def _across_the_cut(function: Callable[[Expression], Expression], a: Value, root: bool) -> Value:
    if a.never_negative:
        return both(function, [a], root)
    return fresh(function(a.signed))


UNARY: dict[str, Callable[[Value], Value]] = {
    "Neg": lambda a: both(f.neg, [a]),
    "Conj": lambda a: a if a.plain.kind == "real" else both(f.conj, [a]),
    "Real": lambda a: fresh(real_part(a), a.never_negative),
    "Imag": lambda a: fresh(f.imag(a.signed if a.plain.kind == "real" else a.plain)),
    "NormSqr": lambda a: fresh(f.norm_sqr(a.plain), True),
    "Sqrt": lambda a: _across_the_cut(f.sqrt, a, True),
    "Log": lambda a: _across_the_cut(f.log, a, False),
    "Exp": lambda a: both(f.exp, [a], a.plain.kind == "real"),
    "Sin": lambda a: both(f.sin, [a]),
    "Cos": lambda a: both(f.cos, [a]),
}
BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "Add": add,
    "Sub": lambda a, b: both(f.sub, [a, b]),
    "Mul": multiply,
    "Div": divide,
    "Atan2": lambda y, x: fresh(f.atan2(real_part(y), real_part(x))),
}

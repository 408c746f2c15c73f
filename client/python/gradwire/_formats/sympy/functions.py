"""SymPy's functions and conditions, by the name of their class."""

import cmath
import math
from collections.abc import Callable
from functools import partial, reduce

from gradwire import physics
from gradwire._base.errors import InvalidArgumentError
from gradwire._formats.sympy.algebra import above_the_cut
from gradwire._formats.sympy.values import Condition, Value
from gradwire._model import functions as fn
from gradwire._model.expression import Expression, constant

# For these, f(conjugate(z)) is conjugate(f(z)).
SYMMETRIC: dict[str, Callable[[Expression], Expression]] = {
    "sin": fn.sin,
    "cos": fn.cos,
    "tan": fn.tan,
    "csc": lambda z: 1 / fn.sin(z),
    "sec": lambda z: 1 / fn.cos(z),
    "cot": lambda z: 1 / fn.tan(z),
    "sinh": fn.sinh,
    "cosh": fn.cosh,
    "tanh": fn.tanh,
}


def _by_sign(x: Expression, below: float, at: Expression | float, above: float) -> Expression:
    return fn.where(x > 0, above, fn.where(x < 0, below, fn.where(x == 0, at, math.nan)))


def _sign(z: Expression) -> Expression:
    return _by_sign(z, -1.0, 0.0, 1.0) if z.kind == "real" else fn.where(z == 0, 0.0, z / abs(z))


def _gamma(x: Expression) -> Expression:
    negative = (x < 0) & (fn.floor(x) != 2 * fn.floor(x / 2))
    return fn.where(negative, -1.0, 1.0) * fn.exp(fn.lgamma(x))


def _asinh(x: Expression) -> Expression:
    def of_positive(y: Expression) -> Expression:
        return fn.log1p(y + y**2 / (1 + fn.sqrt(1 + y**2)))

    return fn.where(x < 0, -of_positive(-x), of_positive(x))


_OF_REALS: dict[str, Callable[..., Expression]] = {
    "asin": fn.asin,
    "acos": physics.polar_angle,
    "atan": fn.atan,
    "atan2": lambda y, x: fn.atan2(y + 0.0, x),  # The sum turns -0 into 0.
    "asinh": _asinh,
    "acosh": lambda x: 2 * _asinh(fn.sqrt((x - 1) / 2)),
    "atanh": lambda x: (fn.log1p(x) - fn.log1p(-x)) / 2,
    "erf": fn.erf,
    "erfc": fn.erfc,
    "gamma": _gamma,
    "factorial": lambda x: _gamma(x + 1),
    "loggamma": lambda x: fn.where(x > 0, fn.lgamma(x), math.nan),
    "floor": fn.floor,
    "ceiling": lambda x: -fn.floor(-x),
    "Heaviside": lambda x, at_zero=0.5: _by_sign(x, 0.0, at_zero, 1.0),
}


def _of_reals(function: Callable[..., Expression], *values: Value) -> Value:
    return Value(function(*(value.real for value in values)))


def _comparison(
    true: Callable[..., Expression], false: Callable[..., Expression], a: Value, b: Value
) -> Value:
    x, y = a.real, b.real
    return Value(Condition(true(x, y), false(x, y)))


def _equal(a: Value, b: Value) -> Value:
    x, y = a.number, b.number
    return Value(Condition(x == y, (x != y) & (x == x) & (y == y)))


def _not(value: Value) -> Value:
    return Value(Condition(value.condition.false, value.condition.true))


def _and(*values: Value) -> Value:
    trues, falses = zip(*(value.condition for value in values), strict=True)
    return Value(Condition(reduce(fn.logical_and, trues), reduce(fn.logical_or, falses)))


def _or(*values: Value) -> Value:
    return _not(_and(*map(_not, values)))


def _choose(test: Value, a: Value, b: Value) -> Value:
    return _or(_and(test, a), _and(_not(test), b))


def piecewise(*values: Value) -> Value:
    """Takes each branch and then its condition. With no true condition, the result is NaN."""
    branches, tests = values[::2], [value.condition for value in values[1::2]]
    last = branches[-1].literal
    if len(branches) > 1 and last is not None and cmath.isnan(last):
        branches, tests = branches[:-1], tests[:-1]
    result, decided = branches[-1].number, tests[-1].true
    for branch, (true, false) in zip(branches[-2::-1], tests[-2::-1], strict=True):
        result = fn.where(true, branch.number, result)
        decided = true | (false & decided)
    # As a branch, the NaN would join a factorised sum's coefficients, and spoil every point.
    guard = fn.where(decided, 1.0, math.nan)
    return Value(result * guard, all(branch.nonnegative for branch in branches))


def _spin(value: Value) -> float:
    if value.literal is None or value.literal.imag:
        raise InvalidArgumentError("a spin or its projection must be a real number")
    return value.literal.real


def _wigner(*values: Value) -> Value:
    j, m, n = map(_spin, values[:3])
    alpha, beta, gamma = values[3:]
    if alpha.literal == gamma.literal == 0:
        return Value(physics.wigner_d(j, m, n, beta.real))
    return Value(physics.wigner_D(j, m, n, alpha.real, beta.real, gamma.real))


def _harmonic(ell: Value, m: Value, theta: Value, phi: Value) -> Value:
    return Value(physics.spherical_harmonic(_spin(ell), _spin(m), theta.real, phi.real))


RULES: dict[str, Callable[..., Value]] = {
    **{name: partial(_of_reals, function) for name, function in _OF_REALS.items()},
    "Abs": lambda z: Value(abs(z.number), nonnegative=True),
    "re": lambda z: Value(fn.real(z.number), z.nonnegative),
    "im": lambda z: Value(fn.imag(z.number)),
    "arg": lambda z: Value(fn.arg(above_the_cut(z.number))),
    "sign": lambda z: Value(_sign(z.number)),
    "Min": lambda *v: Value(reduce(fn.min, [x.real for x in v]), all(x.nonnegative for x in v)),
    "Max": lambda *v: Value(reduce(fn.max, [x.real for x in v]), any(x.nonnegative for x in v)),
    "StrictLessThan": partial(_comparison, fn.less, fn.greater_equal),
    "LessThan": partial(_comparison, fn.less_equal, fn.greater),
    "StrictGreaterThan": partial(_comparison, fn.greater, fn.less_equal),
    "GreaterThan": partial(_comparison, fn.greater_equal, fn.less),
    "Equality": _equal,
    "Unequality": lambda a, b: _not(_equal(a, b)),
    "BooleanTrue": lambda: Value(Condition(constant(True), constant(False))),
    "BooleanFalse": lambda: Value(Condition(constant(False), constant(True))),
    "Not": _not,
    "And": _and,
    "Or": _or,
    "Xor": lambda *values: reduce(lambda a, b: _choose(a, _not(b), b), values),
    "ITE": _choose,
    "WignerD": _wigner,
    "Ynm": _harmonic,
    "CG": lambda *values: Value(constant(physics.clebsch_gordan(*map(_spin, values)))),
}

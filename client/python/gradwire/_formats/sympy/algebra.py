"""Sums, products, powers and logarithms: where SymPy's complex numbers meet our two kinds."""

from collections import defaultdict
from dataclasses import replace

from gradwire._formats.sympy.fingerprints import Fingerprint
from gradwire._formats.sympy.values import Value
from gradwire._model import functions as fn
from gradwire._model.expression import Expression


def add(*terms: Value) -> Value:
    total = Value(fn.add(*(t.number for t in terms)), all(t.nonnegative for t in terms))
    return total.marked(sum((t.fingerprint for t in terms), Fingerprint(0)))


def multiply(*factors: Value) -> Value:
    """A factor and its conjugate become one norm_sqr."""
    parts: list[Value] = []
    unpaired: defaultdict[Fingerprint, list[int]] = defaultdict(list)
    fingerprint = Fingerprint(1)
    for factor in factors:
        fingerprint *= factor.fingerprint
        if factor.fingerprint.im and (partners := unpaired[factor.fingerprint.conjugate()]):
            parts[partners.pop()] = Value(fn.norm_sqr(factor.number), nonnegative=True)
        else:
            unpaired[factor.fingerprint].append(len(parts))
            parts.append(factor)
    product = Value(fn.mul(*(p.number for p in parts)), all(p.nonnegative for p in parts))
    return product.marked(fingerprint)


def conjugate(z: Value) -> Value:
    if z.number.kind == "real":
        return z
    return Value(fn.conj(z.number)).marked(z.fingerprint.conjugate())


def exp(z: Value) -> Value:
    return Value(fn.exp(z.number), z.number.kind == "real").marked(z.fingerprint.exp())


def above_the_cut(z: Expression) -> Expression:
    """SymPy has no -0: a negative number lies on the upper side of a cut, however it was made."""
    return z + 0j


def _argument(value: Value, real_roots: bool) -> Expression:
    z = value.number
    return z if z.kind == "real" and (value.nonnegative or real_roots) else above_the_cut(z)


def log(z: Value, base: Value | None = None, *, real_roots: bool) -> Value:
    result = fn.log(_argument(z, real_roots))
    return Value(result if base is None else result / fn.log(_argument(base, real_roots)))


def _whole_power(z: Expression, exponent: int) -> Value:
    if exponent % 2:
        return Value(z if exponent == 1 else z**exponent)
    if z._operation == "abs":  # As a square it is smooth at 0, and the server can factorise it.
        square = fn.norm_sqr(z._operands[0])
        return Value(square if exponent == 2 else square ** (exponent // 2), nonnegative=True)
    return Value(z**exponent, z.kind == "real")


def root(z: Value, real_roots: bool = False) -> Value:
    result = fn.sqrt(_argument(z, real_roots))
    return Value(result, result.kind == "real").marked(Fingerprint.of_call("root", z.fingerprint))


def power(base: Value, exponent: Value, *, real_roots: bool) -> Value:
    n = exponent.literal
    if n is None or n.imag or not abs(n) < 2**30 or n.real % 0.5:
        y = exponent.number
        z = _argument(base, real_roots and y.kind == "real") ** y
        fingerprint = Fingerprint.of_call("power", base.fingerprint, exponent.fingerprint)
        return Value(z, z.kind == "real" and base.nonnegative).marked(fingerprint)
    if n.real % 1:  # Unlike pow, a power of a root is exactly imaginary for a negative base.
        base, n = root(base, real_roots), 2 * n
    whole = int(n.real)
    result = _whole_power(base.number, whole)
    result = replace(result, nonnegative=result.nonnegative or base.nonnegative)
    return result.marked(base.fingerprint**whole)

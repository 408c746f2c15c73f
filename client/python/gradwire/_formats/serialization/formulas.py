"""Translates a formula in Julia's syntax. Its text is parsed, and never run."""

from __future__ import annotations

import ast
import math
import re
import warnings
from collections.abc import Callable

from gradwire._base.errors import InvalidArgumentError, unknown_name
from gradwire._model import functions as fn
from gradwire._model.expression import Expression, Operand, constant

_MOST_CHARACTERS = 10_000
_MOST_DEPTH = 200

# A number before `im` is one literal, as in 1/2im, unless a power follows.
_IMAGINARY = re.compile(r"(?<![\w.])((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)im\b(?!\s*\^)")
_VARIABLE = re.compile(r"\N{GREEK SMALL LETTER SIGMA}|sigma|s|m_[123]{2}_sq")
_CONSTANTS = {"i": 1j, "im": 1j, "pi": math.pi, "\N{GREEK SMALL LETTER PI}": math.pi}
_OPERATORS: dict[type, Callable[[Operand, Operand], Expression]] = {
    ast.Add: fn.add,
    ast.Sub: fn.sub,
    ast.Mult: fn.mul,
    ast.Div: fn.div,
}
# Adding 0j puts a negative number above the cut.
_FUNCTIONS: dict[str, Callable[[Expression], Expression]] = {
    "sqrt": lambda z: fn.sqrt(z + 0j),
    "log": lambda z: fn.log(z + 0j),
    "abs2": fn.norm_sqr,
    "cis": lambda z: fn.exp(1j * z),
    **{name: getattr(fn, name) for name in ("exp", "sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(fn, name) for name in ("abs", "real", "imag", "conj", "atan")},
}


def translate(text: str, sigma: Expression) -> Expression:
    """The formula's one variable is the squared mass `sigma`, under any of its usual names."""
    if len(text) > _MOST_CHARACTERS:
        raise InvalidArgumentError(
            f"its formula has {len(text):,} characters, but the limit is {_MOST_CHARACTERS:,}"
        )
    # With these changes, Julia's arithmetic has Python's grammar and precedence.
    source = " ".join(_IMAGINARY.sub(r"\1j", text).replace("^", "**").split())
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            if "#" in source:
                raise SyntaxError("it has a comment")
            tree = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = getattr(error, "msg", "") or "it is nested too deeply"
        raise InvalidArgumentError(f"its formula {text!r:.80} cannot be read: {reason}") from None
    names = {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and _VARIABLE.fullmatch(n.id)}
    if len(names) > 1:
        raise InvalidArgumentError(f"its formula must have one variable but has {sorted(names)}")
    return _translate(tree, sigma, _MOST_DEPTH)


def _literal(node: ast.expr) -> complex | None:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        inner = _literal(node.operand) if isinstance(node.operand, ast.Constant) else None
        return None if inner is None else -inner
    value = node.value if isinstance(node, ast.Constant) else None
    if not isinstance(value, int | float | complex) or isinstance(value, bool):
        return None
    if not abs(value) < 1e300:
        raise InvalidArgumentError("its formula has a number that is too large")
    return value if isinstance(value, complex) else float(value)


def _translate(node: ast.expr, sigma: Expression, depth: int) -> Expression:
    if depth == 0:
        raise InvalidArgumentError(f"its formula is nested over {_MOST_DEPTH} deep")

    def inner(part: ast.expr) -> Expression:
        return _translate(part, sigma, depth - 1)

    if (number := _literal(node)) is not None:
        return constant(number)
    match node:
        case ast.Name(name):
            if name in _CONSTANTS:
                return constant(_CONSTANTS[name])
            if _VARIABLE.fullmatch(name):
                return sigma
            raise unknown_name("variable", name, ["sigma", *_CONSTANTS])
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return -inner(operand) if isinstance(sign, ast.USub) else inner(operand)
        case ast.BinOp(base, ast.Pow(), exponent):
            power = _literal(exponent)
            if isinstance(power, float) and power.is_integer():
                return inner(base) ** power
            return (inner(base) + 0j) ** inner(exponent)
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)](inner(left), inner(right))
        case ast.Call(ast.Name(name), [argument], []):
            if name not in _FUNCTIONS:
                raise unknown_name("function", name, _FUNCTIONS)
            return _FUNCTIONS[name](inner(argument))
    raise InvalidArgumentError(
        f"its formula has a {type(node).__name__} at character {node.col_offset + 1}, which is not "
        "arithmetic; write each product with *"
    )

"""Walks a SymPy expression once, with no recursion.

Nodes are told apart by identity. SymPy's own equality, printing, free_symbols and doit visit a
shared node once for each path to it, so none of them is called on anything but a small node.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from gradwire._base.errors import InvalidArgumentError
from gradwire._formats.sympy import algebra, arrays, functions
from gradwire._formats.sympy.fingerprints import Fingerprint
from gradwire._formats.sympy.symbols import Symbols
from gradwire._formats.sympy.values import Value, literal

_Build: TypeAlias = Callable[..., Value]
# The nodes that must be translated first, and what makes a value of theirs.
_Step: TypeAlias = tuple[Sequence[Any], _Build]

_ADVICE = "write it with the functions that docs/guide/ampform.md lists"

# SymPy works out a constant whose tree has up to this many nodes, such as sqrt(2 log 2). That
# tells its sign, and so whether its root is real.
_SMALL = 40


def _same(value: Value) -> Value:
    return value


def _call(name: object, rule: Callable[..., Value], symmetric: bool = False) -> _Build:
    """Gives the result of a rule the fingerprint of a function that is known only by name."""

    def build(*values: Value) -> Value:
        arguments = (value.fingerprint for value in values)
        return rule(*values).marked(Fingerprint.of_call(name, *arguments, symmetric=symmetric))

    return build


class Translation:
    def __init__(self, sympy: Any, symbols: Symbols, real_roots: bool) -> None:
        self._sympy = sympy
        self._symbols = symbols
        self._algebra: dict[str, _Build] = {
            "Add": self._sum,
            "Mul": algebra.multiply,
            "Pow": partial(algebra.power, real_roots=real_roots),
            "exp": algebra.exp,
            "log": _call("log", partial(algebra.log, real_roots=real_roots)),
            "conjugate": algebra.conjugate,
            "UnevaluatedExpr": _same,
        }
        self._constant_sizes: dict[int, int] = {}
        self._sums: dict[tuple[Fingerprint, ...], Value] = {}  # By their terms.

    def run(self, root: Any) -> Value:
        done: dict[int, Value] = {}
        begun: dict[int, Any] = {}  # Keeps unfolded nodes alive, so that no id() is reused.
        stack: list[tuple[Any, _Step | None]] = [(root, None)]
        while stack:
            node, step = stack.pop()
            if step is not None:
                parts, build = step
                try:
                    done[id(node)] = self._constant(node) or build(*(done[id(p)] for p in parts))
                except InvalidArgumentError as error:
                    raise InvalidArgumentError(f"{type(node).__name__}: {error}") from None
            elif id(node) not in begun:
                begun[id(node)] = node
                step = self._step(node)
                stack.append((node, step))
                stack.extend((part, None) for part in reversed(step[0]))
            elif id(node) not in done:
                name = next((n for n, s in reversed(stack) if s and self._symbols.is_one(n)), None)
                what = type(node).__name__ if name is None else f"variable {str(name)!r}"
                raise InvalidArgumentError(f"{what} is defined in terms of itself")
        return done[id(root)]

    def _sum(self, *terms: Value) -> Value:
        """SymPy turns the signs in some copies of a sum, which would then be computed twice."""
        made = algebra.add(*terms)
        turned = tuple(sorted(term.fingerprint * Fingerprint(-1) for term in terms))
        if (twin := self._sums.get(turned)) and twin.number.kind == made.number.kind:
            return replace(made, held=-twin.number)
        self._sums.setdefault(tuple(sorted(term.fingerprint for term in terms)), made)
        return made

    def _constant(self, node: Any) -> Value | None:
        if not isinstance(node, self._sympy.Expr) or not (node.args or node.is_number):
            return None
        size = 1 + sum(self._constant_sizes.get(id(part), _SMALL) for part in node.args)
        if size > _SMALL or type(node).__module__.partition(".")[0] != "sympy":
            return None
        try:
            number = complex(node.evalf(20))
        except TypeError:
            return None
        self._constant_sizes[id(node)] = size
        return literal(number)

    def _step(self, node: Any) -> _Step:
        sympy, name = self._sympy, type(node).__name__
        package = (type(node).__module__ or "").partition(".")[0]
        if self._symbols.is_one(node):
            return self._symbol(node)
        if isinstance(node, sympy.Sum | sympy.Product):
            return [self._written_out(node)], _same
        if package == "sympy" and (step := self._sympy_step(node, name)):
            return step
        if package == "ampform" and (step := self._ampform_step(node, name)):
            return step
        # AmpForm's convention, which a user's own classes follow too.
        if package != "sympy" and callable(getattr(node, "evaluate", None)):
            return [sympy.sympify(node.evaluate(), strict=True)], _same
        advice = _ADVICE
        if package == "ampform" and (name.startswith("_") or name == "ArrayAxisSum"):
            advice = "give the kinematic variables as they are, without doit()"
        raise InvalidArgumentError(f"{name}: from_sympy cannot translate it; {advice}")

    def _symbol(self, node: Any) -> _Step:
        meaning = self._symbols.meaning(node)
        if isinstance(meaning, Value):
            return [], _call(("symbol", str(node)), lambda: meaning)

        if not node.is_extended_real:
            return [meaning], _same

        def as_declared(value: Value) -> Value:
            return Value(value.real, value.nonnegative or bool(node.is_nonnegative))

        return [meaning], _call("real", as_declared)

    def _sympy_step(self, node: Any, name: str) -> _Step | None:
        parts = node.args
        if name in self._algebra:
            return parts, self._algebra[name]
        if name in functions.RULES:
            return parts, _call(name, functions.RULES[name])
        if function := functions.SYMMETRIC.get(name):
            return parts, _call(name, lambda z: Value(function(z.number)), symmetric=True)
        if name == "Piecewise":
            pairs = [part for pair in parts for part in pair.args]
            return pairs, _call(name, functions.piecewise, symmetric=True)
        if isinstance(node, self._sympy.Function | self._sympy.AtomicExpr):
            return parts, _unknown  # Unless it turns out to be a constant.
        return None

    def _ampform_step(self, node: Any, name: str) -> _Step | None:
        if name in arrays.RULES:
            return node.args, _call(name, arrays.RULES[name])
        if name in arrays.MATRICES:
            return list(node.as_explicit()), _call("matrix", arrays.matrix)
        if name == "ComplexSqrt":
            return node.args, algebra.root
        if name == "ArraySlice":
            indices = tuple(map(self._index, node.indices))
            rule = partial(arrays.sliced, indices=indices)
            return [node.parent], _call((name, repr(indices)), rule)
        return None

    def _index(self, index: Any) -> int | slice:
        if isinstance(index, self._sympy.Tuple):
            ends = [None if type(end).__name__ == "NoneToken" else end for end in index]
            return slice(*(end if end is None else _whole("a slice's end", end) for end in ends))
        return _whole("an array's index", index)

    def _written_out(self, node: Any) -> Any:
        """The terms of the outermost index of a Sum or a Product."""
        *inner, (index, first, last) = node.limits
        first, last = (_whole(f"a limit of a {type(node).__name__}", end) for end in (first, last))
        if last < first - 1:
            raise InvalidArgumentError(f"a {type(node).__name__} runs from {first} back to {last}")
        body = node.func(node.function, *inner) if inner else node.function
        join = self._sympy.Add if isinstance(node, self._sympy.Sum) else self._sympy.Mul
        return join(*(body.subs(index, k) for k in range(first, last + 1)), evaluate=False)


def _unknown(*_: Value) -> Value:
    raise InvalidArgumentError(f"from_sympy cannot translate it; {_ADVICE}")


def _whole(what: str, node: Any) -> int:
    if not node.is_Integer:
        raise InvalidArgumentError(f"{what} must be a whole number, not a {type(node).__name__}")
    return int(node)

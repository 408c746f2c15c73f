"""What a SymPy node becomes, and what is known about it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gradwire._base.errors import InvalidArgumentError
from gradwire._formats.sympy.fingerprints import Fingerprint
from gradwire._model import functions as fn
from gradwire._model.expression import Expression, constant

_UNSET = Fingerprint(0)


class Condition(NamedTuple):
    """Neither holds for a comparison of NaN, or of a number that is not real."""

    true: Expression
    false: Expression


@dataclass(frozen=True, eq=False)
class Value:
    """An expression, a `Condition`, or a list: a vector's components or a matrix's rows."""

    held: Any
    nonnegative: bool = False  # It only makes a root real, so a wrong claim gives NaN.
    literal: complex | None = None
    fingerprint: Fingerprint = _UNSET

    @property
    def number(self) -> Expression:
        if not isinstance(self.held, Expression):
            found = "condition" if isinstance(self.held, Condition) else "vector or matrix"
            raise InvalidArgumentError(f"expected a number but got a {found}")
        return fn.to_real(self.held) if self.held.kind in ("int", "bool") else self.held

    @property
    def real(self) -> Expression:
        """The number, of real kind, and NaN for an event in which it is not real."""
        z = self.number
        return z if z.kind == "real" else fn.where(fn.imag(z) == 0, fn.real(z), math.nan)

    @property
    def condition(self) -> Condition:
        if isinstance(self.held, Condition):
            return self.held
        if isinstance(self.held, Expression) and self.held.kind == "bool":
            return Condition(self.held, ~self.held)
        raise InvalidArgumentError(
            'expected a condition; for a flag, give variables={name: gw.column(name, "bool")}'
        )

    def marked(self, fingerprint: Fingerprint) -> Value:
        """The value with its fingerprint, and of real kind if that shows it to be real."""
        if not (isinstance(self.held, Expression) and self.held.kind == "complex"):
            return replace(self, fingerprint=Fingerprint(fingerprint.re))
        held = self.held if fingerprint.im else fn.real(self.held)
        return replace(self, held=held, fingerprint=fingerprint)


def literal(number: complex) -> Value:
    held = constant(number if number.imag else number.real)
    return Value(held, number.imag == 0 <= number.real, number, Fingerprint.of_number(number))

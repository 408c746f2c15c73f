"""Makes a density of a function and its integral, and has the integrals that shapes share."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

from gradwire._base.errors import InvalidArgumentError
from gradwire._model import functions as f
from gradwire._model.expression import REAL, Expression, Operand, as_expression, floating
from gradwire._model.integration import density, integrate
from gradwire._model.leaves import HIGH_OF, LOW_OF, column
from gradwire._model.observables import as_observable
from gradwire._model.quadrature import columns_read

ROOT_TWO, ROOT_PI = math.sqrt(2), math.sqrt(math.pi)


class Shape:
    """Checks one shape's arguments, and then normalises it."""

    def __init__(self, name: str, x: Expression) -> None:
        self._place = f"pdf.{name}"
        self.observable = as_observable(self._place, x)
        self._conditions: list[Expression] = []

    def real(self, role: str, given: Operand) -> Expression:
        value = floating(f"{self._place}: {role}", given, REAL)
        if self.observable.name in columns_read(value):
            raise InvalidArgumentError(
                f"{self._place}: {role} must not depend on {self.observable.name!r}; write the "
                "formula out, and use gw.normalised"
            )
        return value

    def positive(self, role: str, given: Operand, *, or_zero: bool = False) -> Expression:
        """A point at which it is not positive is invalid."""
        value = self.real(role, given)
        holds = operator.ge if or_zero else operator.gt
        start = getattr(value._attribute, "value", value._attribute)
        if value._operation in ("parameter", "real_constant") and not holds(start, 0):
            raise InvalidArgumentError(f"{self._place}: {role} must be positive but is {start}")
        self._conditions.append(holds(value, 0))
        return value

    def reals(self, role: str, given: Sequence[Operand]) -> list[Expression]:
        if isinstance(given, Expression) or not hasattr(given, "__iter__"):
            raise InvalidArgumentError(f"{self._place}: {role} must be a list")
        return [self.real(role, each) for each in given]

    def density(
        self, value: Expression, area: Callable[[Expression, Expression], Expression] | None
    ) -> Expression:
        """`area` is the integral of `value` between two limits. None asks for a quadrature."""
        x = self.observable
        if area is None:
            whole = integrate(value, {x: None})
        else:
            whole = f.add(*(area(*map(as_expression, ends)) for ends in x.ranges))
        if self._conditions:
            whole = f.where(functools.reduce(operator.and_, self._conditions), whole, math.nan)
        part = area and area(column(LOW_OF + x.name), column(HIGH_OF + x.name)) / whole
        return density(value / whole, [x.name], part)


def normal_between(low: Expression, high: Expression) -> Expression:
    """The probability of a standard normal variable. It keeps its digits in both tails."""
    a, b = low / ROOT_TWO, high / ROOT_TWO
    return (f.erfc(-b) * f.erfc(a) - f.erfc(-a) * f.erfc(b)) / 4


def bell_between(low: Expression, high: Expression) -> Expression:
    """The integral of exp(-z**2 / 2)."""
    return ROOT_TWO * ROOT_PI * normal_between(low, high)


def polynomial(x: Expression, coefficients: Sequence[Operand]) -> Expression:
    """With the constant first."""
    result = as_expression(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = coefficient + x * result
    return result


def mean_exponential(a: Expression) -> Expression:
    """(exp(a) - 1) / a, whose derivatives keep their digits near 0 only as a series."""
    series = polynomial(a, [1 / math.factorial(k + 1) for k in range(12)])
    return f.where(abs(a) < 0.1, series, f.expm1(a) / a)

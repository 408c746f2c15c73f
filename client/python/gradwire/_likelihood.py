"""Combines the server's sums into a negative log-likelihood."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradwire._columns import Array
from gradwire._connection import Connection
from gradwire._dataset import Dataset, reference_to
from gradwire._errors import InvalidArgumentError, unknown_name
from gradwire._expression import Operand, as_expression, describe
from gradwire._kernel import Explanation, Kernel, use_message
from gradwire._lowering import GradientKernel
from gradwire._points import Point, Points
from gradwire._sum_calls import Piece, SumCall
from gradwire._sums import read_matrices, read_vectors, wrong_size
from gradwire.v1 import service_pb2


@dataclass(frozen=True)
class LikelihoodExplanation:
    """How the server takes a likelihood's sums. It prints as their plans."""

    data: Explanation
    normalisation: Explanation | None  # None if there is no `mc`.

    def __str__(self) -> str:
        text = f"The data term, a sum of w ln I:\n\n{self.data.plan.rstrip()}"
        if self.normalisation is not None:
            text += f"\n\nThe normalisation, a sum of w I:\n\n{self.normalisation.plan.rstrip()}"
        return text


class Likelihood:
    """A negative log-likelihood. `Client.likelihood` makes one. Thread-safe.

    Points are as for a `Kernel`. At an invalid one the value is +inf and derivatives are NaN.
    """

    def __init__(
        self,
        connection: Connection,
        model: Operand | GradientKernel,
        data: Dataset,
        mc: Dataset | None,
        extended: bool,
    ) -> None:
        intensity = model.root if isinstance(model, GradientKernel) else as_expression(model)
        if intensity.kind != "real":
            raise InvalidArgumentError(
                f"an intensity must be real but is {describe(intensity)}; "
                "gw.norm_sqr or gw.real makes a complex one real"
            )
        if isinstance(model, GradientKernel) and model.component != "real":
            raise InvalidArgumentError("a likelihood needs derivatives of the real component")
        if extended and mc is None:
            raise InvalidArgumentError("an extended likelihood needs mc, to predict the yield")

        self._data, self._extended = data, extended
        self._terms = [(data, service_pb2.SUMMAND_LOG)]
        uses = [use_message("log", gradient=True)]
        if mc is not None:
            self._terms.append((mc, service_pb2.SUMMAND_VALUE))
            uses.append(use_message("value", gradient=True))
        for dataset, _ in self._terms:
            reference_to(dataset, connection)
        self._kernel = Kernel(connection, model, uses)
        for role, (dataset, _) in zip(("data", "mc"), self._terms, strict=False):
            present = set(dataset.column_names)
            for name in self._kernel.column_names:
                if name not in present:
                    raise unknown_name(f"{role} column", name, present)
        self._side = len(self._kernel.parameter_names)
        self._weight_sum = data.weight_sum
        self._value_call = SumCall(self._kernel, self._terms, service_pb2.DERIVATIVES_NONE)
        self._gradient_call = SumCall(self._kernel, self._terms, service_pb2.DERIVATIVES_GRADIENT)

    @property
    def kernel(self) -> Kernel:
        """The intensity."""
        return self._kernel

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The free parameters by first appearance: the order of every point and gradient."""
        return self._kernel.parameter_names

    def __call__(self, point: Point = None) -> Any:
        """The value: a float, or an array for many points."""
        return self._compute(self._kernel._space.resolve(point), gradient=False)[0]

    def grad(self, point: Point = None) -> Any:
        """The gradient, with a row for each point if there are many."""
        return self.value_and_gradient(point)[1]

    def value_and_gradient(self, point: Point = None) -> tuple[Any, Any]:
        """Both, for the price of the gradient."""
        return self._compute(self._kernel._space.resolve(point), gradient=True)

    def hessian(self, point: Point = None) -> Any:
        """The exact second derivatives: a symmetric matrix, or one for each point."""
        self._kernel._check_derivatives(service_pb2.DERIVATIVES_HESSIAN)
        points = self._kernel._space.resolve(point)
        terms = SumCall(self._kernel, self._terms, service_pb2.DERIVATIVES_HESSIAN)(points)
        values = self._values(terms)
        self._gradients(terms, values)
        hessians = -read_matrices(terms[0], "hessian", self._side)
        if len(terms) == 2:
            curvature = read_matrices(terms[1], "hessian", self._side)
            with np.errstate(all="ignore"):
                if not self._extended:
                    # Of W ln S, it is W (S'' / S - outer(S' / S, S' / S)).
                    sums = terms[1][0].sums
                    totals = np.array([[s.value] for s in sums])
                    scores = read_vectors(sums, "gradient", self._side) / totals
                    curvature /= totals[:, None]
                    curvature -= scores[:, :, None] * scores[:, None, :]
                    curvature *= self._weight_sum
                hessians += curvature
        hessians[~(np.isfinite(values) & np.isfinite(hessians).all(axis=(1, 2)))] = math.nan
        return points.shaped(hessians)

    def explain(self, *, gradient: bool = True, hessian: bool = False) -> LikelihoodExplanation:
        """What the server stores, lifts and factorises in each sum, by default for a gradient."""
        data = self._kernel.explain(summand="log", gradient=gradient, hessian=hessian)
        if len(self._terms) == 1:
            return LikelihoodExplanation(data, None)
        mc = self._kernel.explain(summand="value", gradient=gradient, hessian=hessian)
        return LikelihoodExplanation(data, mc)

    def _compute(self, points: Points, gradient: bool) -> tuple[Any, Any]:
        if not points.many:
            return self._step(points, gradient)
        terms = (self._gradient_call if gradient else self._value_call)(points)
        values = self._values(terms)
        slopes = self._gradients(terms, values) if gradient else None
        return values, slopes

    def _step(self, point: Points, gradient: bool) -> tuple[float, Array | None]:
        """The same numbers as for many points, in plain floats: for one, NumPy is slower."""
        terms = (self._gradient_call if gradient else self._value_call).step(point)
        data, mc = terms[0][0], terms[1][0] if len(terms) == 2 else None
        value = self._value(data, mc)
        if not gradient:
            return value, None
        if value != math.inf:
            slopes = [-slope for slope in self._listed_gradient(data)]
            if mc is not None:
                total, weight = (1.0, 1.0) if self._extended else (mc.value, self._weight_sum)
                pairs = zip(slopes, self._listed_gradient(mc), strict=True)
                slopes = [slope + pull / total * weight for slope, pull in pairs]
            if all(map(math.isfinite, slopes)):
                return value, np.array(slopes)
        return math.inf, np.full(self._side, math.nan)

    def _listed_gradient(self, total: service_pb2.PointSum) -> list[float]:
        gradient = total.gradient[:]
        if len(gradient) != self._side:
            raise wrong_size("gradient", len(gradient), self._side)
        return gradient

    def _value(self, data: service_pb2.PointSum, mc: service_pb2.PointSum | None = None) -> float:
        value = -data.value
        if mc is not None:
            total = mc.value
            if mc.HasField("invalid") or not total > 0:
                return math.inf
            value += total if self._extended else self._weight_sum * math.log(total)
        return value if math.isfinite(value) and not data.HasField("invalid") else math.inf

    def _values(self, terms: Sequence[Sequence[Piece]]) -> Array:
        """One for each point. Pieces agree on it, unless an event spoils the rows of only some."""
        by_piece = [
            list(map(self._value, *(piece.sums for piece in pieces)))
            for pieces in zip(*terms, strict=True)
        ]
        values: Array = np.max(by_piece, axis=0)
        return values

    def _gradients(self, terms: Sequence[Sequence[Piece]], values: Array) -> Array:
        """A row for each point. If one is not finite, its entry in `values` becomes +inf."""
        slopes = -read_vectors(terms[0][0].sums, "gradient", self._side)
        if len(terms) == 2:
            sums = terms[1][0].sums
            pull = read_vectors(sums, "gradient", self._side)
            with np.errstate(all="ignore"):
                if not self._extended:
                    # S first: W over a tiny S could overflow.
                    pull /= np.array([s.value for s in sums])[:, None]
                    pull *= self._weight_sum
                slopes += pull
        invalid = np.isinf(values) | ~np.isfinite(slopes).all(axis=1)
        values[invalid], slopes[invalid] = math.inf, math.nan
        return slopes

    def _why_invalid(self, points: Points) -> str:
        sums = [pieces[0].sums[0] for pieces in self._gradient_call(points)]
        faults = (
            "data rows have an intensity that is not positive, or not finite with its gradient",
            "mc rows have an intensity that is not finite with its gradient",
        )
        for fault, total in zip(faults, sums, strict=False):
            if total.invalid.count:
                return f"{total.invalid.count} {fault}; the first is row {total.invalid.first_row}"
        if len(sums) == 2 and sums[1].value <= 0:
            return f"the sum over mc must be positive but is {sums[1].value}"
        return "a sum overflows"

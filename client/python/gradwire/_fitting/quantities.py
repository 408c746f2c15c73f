"""Functions of the fitted parameters, with their errors."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import Error, InvalidArgumentError, unknown_name
from gradwire._calls.likelihood_calls import Query, Values, evaluate
from gradwire._fitting.noise import Noise, weighted_sum
from gradwire._handles.dataset import Dataset, locate_rows, with_rows_located
from gradwire._likelihood.likelihood import Likelihood
from gradwire._likelihood.parts import TermPart
from gradwire._model import functions as f
from gradwire._model.expression import REAL, Expression, Operand, floating
from gradwire._model.graph import rewrite
from gradwire._model.leaves import parameter
from gradwire._model.points import ParameterSpace, Points
from gradwire._transport.cluster import Cluster
from gradwire.v1.service_pb2 import DERIVATIVES_GRADIENT, DERIVATIVES_NONE


class Estimate(NamedTuple):
    """A `value` and its `error`, which is NaN if the fit does not determine it.

    Examples:
        >>> value, error = result.propagate(2.355 * sigma)
    """

    value: float
    error: float

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec or '.6g'}} +- {self.error:{spec or '.3g'}}"

    def __str__(self) -> str:
        return format(self)


class Basis(NamedTuple):
    """Where to evaluate quantities, and how to get their errors from that."""

    points: Sequence[Mapping[str, float]]  # The fit's, and then those that `errors` needs.
    names: tuple[str, ...]  # The fit's free parameters.
    # Takes values[point, quantity] and, at the fit's point, gradients[quantity, name].
    errors: Callable[[Array, Array], Array]
    noise: Noise

    def bound(self, expression: Expression, extra: Collection[str] = ()) -> Expression:
        """Fixes what the fit had fixed, at its value. A fixed parameter that it lacks stays so."""
        point, free = self.points[0], set(self.names)

        def settle(node: Expression) -> Expression:
            if node._operation != "parameter":
                return node
            name = node._attribute.name
            if name in point and name not in free:
                return parameter(name, point[name], fixed=True)
            if name in free and node._attribute.fixed:
                raise InvalidArgumentError(
                    f"parameter {name!r} was fitted, but is fixed in this expression; "
                    f".free({name!r}) takes the fitted value, and .rename keeps the fixed one"
                )
            if name not in point and name not in extra and not node._attribute.fixed:
                raise unknown_name("fitted parameter", name, point)
            return node

        return rewrite([expression], settle)[0]

    def at(self, space: ParameterSpace) -> Points:
        """The points, for a bound expression. What the fit does not have keeps its start value."""
        declared = space.resolve(None)
        free = np.repeat(declared.free, len(self.points), axis=0)
        for name in set(space.names).intersection(self.names):
            free[:, space.place[name]] = [point[name] for point in self.points]
        return Points(free, declared.fixed, True)

    def widened(self, gradients: Array, space: ParameterSpace) -> Array:
        """Turns a last axis in the order of `space` into one in the order of the fit."""
        wide = np.zeros((*gradients.shape[:-1], len(self.names)))
        own = set(space.names)
        for k, name in enumerate(self.names):
            if name in own:
                wide[..., k] = gradients[..., space.place[name]]
        return wide

    def estimates(self, values: Array, gradients: Array, noise: Array) -> list[Estimate]:
        """`noise` is added to the variances, and may be negative."""
        errors = self.errors(values, gradients)
        errors = np.where(noise == 0, errors, np.sqrt(np.maximum(errors**2 + noise, 0)))
        return list(map(Estimate, values[0].tolist(), errors.tolist()))


def set_by_bounds(values: Array, errors: Array) -> Array:
    """Which quantities owe their small errors to a parameter's being held at a bound.

    `values` has a row for the fit, and then one for a step of about one error off each bound.
    """
    with np.errstate(invalid="ignore"):
        shifts = np.abs(values[1:] - values[0])
        mostly: Array = (shifts > 3 * errors + 1e-12 * np.abs(values[0])).any(axis=0)
    return mostly


def frozen(expression: Expression, point: Mapping[str, float], prefix: str = "") -> Expression:
    """With the parameters of `point` fixed there, and `prefix` before their names."""

    def fix(node: Expression) -> Expression:
        if node._operation != "parameter" or node._attribute.name not in point:
            return node
        return parameter(prefix + node._attribute.name, point[node._attribute.name], fixed=True)

    return rewrite([expression], fix)[0]


def _with_phases_near(point: Mapping[str, float], expression: Expression) -> Expression:
    """Keeps each phase within half a turn of its value at `point`, so that none jumps at pi."""

    def follow(node: Expression) -> Expression:
        if node._operation not in ("arg", "atan2"):
            return node
        return node + math.tau * f.floor((frozen(node, point, "@best ") - node) / math.tau + 0.5)

    return rewrite([expression], follow, stop_at={"integral"})[0]


def evaluate_located(queries: Sequence[Query], datasets: Sequence[Dataset]) -> list[Values]:
    """An error names its rows as the user knows them."""
    try:
        return evaluate(queries)
    except Error as error:
        locate_rows(error, datasets)
        raise


def propagate(cluster: Cluster, given: Operand | Mapping[str, Operand], basis: Basis) -> Any:
    named = dict(given) if isinstance(given, Mapping) else {"the quantity": given}
    if not named:
        return {}
    expressions = [basis.bound(floating("propagate", value, REAL)) for value in named.values()]
    if len(basis.points) > 1:
        expressions = [_with_phases_near(basis.points[0], e) for e in expressions]
    quantities = [
        Likelihood(cluster, [TermPart.of(cluster, e, "a derived quantity")]) for e in expressions
    ]
    # Values are asked for apart, since a gradient that is not finite would hide a value that is.
    queries = []
    for quantity in quantities:
        sent, points = quantity._sent(), basis.at(quantity._space)
        queries.append(Query(sent, points, DERIVATIVES_NONE, find_faults=True))
        queries.append(Query(sent, points._replace(free=points.free[:1]), DERIVATIVES_GRADIENT))
    datasets = [dataset for quantity in quantities for dataset in quantity._datasets]
    answers = evaluate_located(queries, datasets)
    values, gradients = [], []
    for name, quantity, plain, differentiated in zip(
        named, quantities, answers[::2], answers[1::2], strict=True
    ):
        if 0 in plain.faults:
            fault = plain.faults[0]
            located = with_rows_located(fault, datasets)
            cause = f": {located}" if located != fault else ""
            raise InvalidArgumentError(f"{name} is not finite at the fitted point{cause}")
        assert differentiated.gradients is not None
        values.append(np.where(np.isfinite(plain.values), plain.values, math.nan))
        gradients.append(basis.widened(differentiated.gradients[0], quantity._space))
    # One that is not finite with its gradient has no error, and must not spoil the others'.
    usable = np.array([np.isfinite(gradient).all() for gradient in gradients])
    noise = np.zeros(len(named))
    if usable.any():
        kept = [
            frozen(e, basis.points[0], "@at ")
            for e, ok in zip(expressions, usable, strict=True)
            if ok
        ]
        noise[usable] = basis.noise.variances(
            cluster, weighted_sum(kept), np.eye(len(kept)), np.stack(gradients)[usable]
        )
    found = basis.estimates(np.stack(values, 1), np.stack(gradients), noise)
    return dict(zip(named, found, strict=True)) if isinstance(given, Mapping) else found[0]

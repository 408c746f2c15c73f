"""Turns the end of a search into a result, with its errors and the reasons to doubt them.

With H the Hessian and J the variance of the gradient between experiments, the covariance of the
estimate is inv(H) J inv(H). Without weights J is H, which leaves inv(H).
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from gradwire._base.arrays import Array
from gradwire._fitting.curvature import Curvature
from gradwire._fitting.objective import Objective, Problem
from gradwire._fitting.result import FitResult, Spread
from gradwire._fitting.search import Ending
from gradwire._likelihood.parts import Spike, TermPart
from gradwire._model.leaves import Parameter, row, weight

_SPIKE = "the fit ran into a spike: the intensity is near 0 for an event of negative weight"
_MOST_NAMED = 12
_EVENTS_A_PARAMETER = 10  # With fewer, the sandwich's own scatter is large, and it runs small.
UNKNOWN_TERM = (
    "the errors take each added expression for -ln L of a separate measurement; "
    "for an expected yield, use extended=True"
)


def conclude(objective: Objective, ending: Ending) -> FitResult:
    problem = objective.problem
    result = _bare(problem, ending)
    curvature = ending.curvature
    if curvature is None:
        return result
    undetermined = curvature.undetermined()
    names = result.parameter_names
    result = replace(result, undetermined=tuple(names[k] for k in undetermined))
    if objective.replica is not None:  # Its weights are counts, which the sandwich would square.
        return result

    result = _unwrapped_if_not_periodic(objective, result, curvature)
    weighted = any(sample.data.weighted for sample in problem.likelihood.samples)
    matrix = inverse = curvature.inverse()
    if weighted:
        half = 0.5 * inverse @ curvature.local.variance @ inverse
        matrix = half + half.T
    covariance = matrix.copy()
    unknown = [*undetermined, *np.flatnonzero(curvature.on_bound | ~(matrix.diagonal() > 0))]
    covariance[unknown, :] = covariance[:, unknown] = math.nan
    result = replace(
        result,
        covariance=covariance,
        error_method="sandwich" if weighted else "hessian",
        _spread=Spread(
            matrix,
            curvature.flat_directions(),
            inverse.diagonal().copy(),
            curvature.steps_off_bounds(),
        ),
    )
    return replace(result, notes=(*_doubts(problem, result, curvature), *result.notes))


def failure(problem: Problem, start: Array, error: Exception) -> FitResult:
    return _bare(problem, Ending("failed", start, math.nan, str(error) or repr(error)))


def with_spike_located(result: FitResult, spike: Spike, problem: Problem) -> FitResult:
    """Names the event whose intensity changes most on a step out of the spike."""
    events = problem.negatives[spike.part]
    kernel = spike.part.kernel._sent
    at, beside = (
        kernel.evaluate(events, kernel._space.named(spike.at._replace(free=point[None]))).values
        for point in spike.at.free
    )
    known = events.evaluate({"row": row(), "weight": weight()})
    with np.errstate(all="ignore"):
        culprit = np.argmax(np.nan_to_num(np.abs(known["weight"] * (beside / at - 1))))
    place, its_weight = events.locate(known["row"][culprit]), known["weight"][culprit]
    note = f"{_SPIKE}: {place}, with weight {its_weight:.3g} and intensity {at[culprit]:.3g}"
    return replace(result, notes=tuple(note if n == _SPIKE else n for n in result.notes))


def _bare(problem: Problem, ending: Ending) -> FitResult:
    space = problem.likelihood._space
    note = _SPIKE if ending.status == "spike" else ending.note
    pairs = zip(space.free, ending.point.tolist(), strict=True)
    return FitResult(
        status=ending.status,
        objective=float(ending.value),
        values={p.name: _wrapped(p, value) for p, value in pairs},
        fixed=dict(zip(space.fixed_names, problem.fixed, strict=True)),
        covariance=np.broadcast_to(math.nan, (len(space.names),) * 2),
        notes=(*([note] if note else []), *problem.notes),
        _likelihood=problem.likelihood,
    )


def _wrapped(parameter: Parameter, value: float) -> float:
    low, high = parameter.bounds
    if parameter.periodic and not low <= value <= high:
        return low + (value - low) % (high - low)
    return value


def _unwrapped_if_not_periodic(
    objective: Objective, result: FitResult, curvature: Curvature
) -> FitResult:
    """Or the values would not be those at which the objective and the errors were found."""
    names, wrapped = result.parameter_names, np.array(list(result.values.values()))
    moved = np.flatnonzero(wrapped != curvature.point)
    if not len(moved):
        return result
    if abs(objective.step(wrapped).value - result.objective) < 1e-3 * curvature.local.unit:
        return result
    note = (
        "left outside their bounds, because the likelihood does not repeat with the period that "
        f"they declare: {_listed(names[k] for k in moved)}"
    )
    values = dict(zip(names, curvature.point.tolist(), strict=True))
    return replace(result, values=values, notes=(*result.notes, note))


def has_unknown_term(problem: Problem) -> bool:
    parts = problem.likelihood._parts
    return any(isinstance(part, TermPart) and not part.known_measurement for part in parts)


def _doubts(problem: Problem, result: FitResult, curvature: Curvature) -> Iterator[str]:
    free, errors = problem.likelihood._space.free, result.errors
    if result.undetermined:
        yield (
            f"the Hessian is singular: the data do not determine {_listed(result.undetermined)}; "
            f"fix {len(curvature.flat_directions())} of them, such as an overall scale or phase"
        )
    if held := [p.name for p, on_bound in zip(free, curvature.on_bound, strict=True) if on_bound]:
        yield f"at a bound, with no error, and held there for the others' errors: {_listed(held)}"
    near = [
        p.name
        for p in free
        if not p.periodic and min(abs(result.values[p.name] - b) for b in p.bounds) < errors[p.name]
    ]
    if near:
        yield f"within one error of a bound, so a profile says more than the error: {_listed(near)}"
    if not problem.has_exact_hessian:
        yield "the Hessian is from differences of the gradient, since no exact one is to be had"
    if result.error_method != "sandwich":
        return
    if has_unknown_term(problem):
        yield UNKNOWN_TERM
    if (events := curvature.local.events) < _EVENTS_A_PARAMETER * len(free):
        yield (
            f"the weighted data are worth only {events:.3g} events, too few for the sandwich or "
            "a bootstrap, whose errors may be much too small"
        )


def _listed(names: Iterable[str]) -> str:
    quoted = [repr(name) for name in names]
    more = len(quoted) - _MOST_NAMED
    return ", ".join(quoted[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")

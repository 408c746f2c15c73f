"""One fit."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from gradwire._base.errors import InvalidArgumentError
from gradwire._base.progress import progress_bar
from gradwire._fitting.conclusion import conclude, with_spike_located
from gradwire._fitting.objective import Objective, Problem, Question, ask_alone
from gradwire._fitting.result import FitResult
from gradwire._fitting.search import box_of, search
from gradwire._fitting.simulation import with_simulation_sizes
from gradwire._fitting.starts import check_fittable, check_starts
from gradwire._likelihood.likelihood import Likelihood
from gradwire._model.points import Point


def fit(likelihood: Likelihood, start: Point = None, *, progress: bool | None = None) -> FitResult:
    """Minimises from `start` or the start values, and raises if that point is invalid.

    The errors come from the exact Hessian or, if any data are weighted, from the sandwich. They
    leave out the fluctuations of the simulation, whose effective size the result gives.
    """
    check_fittable(likelihood, "gw.fit")
    space = likelihood._space
    first = space.one(start, "a fit")
    check_starts(space, first.free)
    with ExitStack() as stack:
        problem = Problem.open(likelihood, first.fixed, stack)
        bar = stack.enter_context(progress_bar(progress, "Fitting", None, "steps"))

        def ask(question: Question) -> Any:
            bar.update()
            return ask_alone(question)

        objective = Objective(problem, ask)
        ending = search(objective, first.free[0], box_of(space.free))
        if ending.status == "invalid" and ending.value == float("inf"):
            raise InvalidArgumentError(ending.note)
        result = conclude(objective, ending)
        if ending.spike is not None:
            return with_spike_located(result, ending.spike, problem)
    return with_simulation_sizes([result])[0] if result.converged else result

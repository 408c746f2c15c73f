"""A likelihood as one minimisation sees it, whether that runs alone or among many."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import Error, ResourceExhaustedError
from gradwire._handles.chain import Fault, Request, Resampling
from gradwire._handles.tasks import Task, run
from gradwire._likelihood.likelihood import Likelihood
from gradwire._likelihood.parts import Negatives, Spike
from gradwire._model.leaves import weight
from gradwire._model.points import Points


@dataclass(eq=False)
class Problem:
    """What minimisations have in common if their points can share a term."""

    likelihood: Likelihood
    fixed: tuple[float, ...]
    negatives: Negatives = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    resampled: frozenset[str] = frozenset()  # Dataset ids.
    exact: bool = True  # False once the server has refused the Hessian.
    refusal: Error | None = None  # Why it could not be opened, if so.

    @classmethod
    def open(cls, likelihood: Likelihood, fixed: tuple[float, ...], stack: ExitStack) -> Problem:
        """Selects the events of negative weight, and holds them until `stack` closes."""
        problem = cls(likelihood, fixed)
        for part in likelihood._samples:
            if not part.sample.data.weighted:
                continue
            try:
                negative = stack.enter_context(part.sample.data.where(weight() < 0))
            except ResourceExhaustedError as error:
                problem.notes = (f"the minimum was not checked for spikes: {error}",)
                continue
            if negative.row_count:
                problem.negatives[part] = negative
        return problem

    @property
    def has_exact_hessian(self) -> bool:
        return self.exact and all(part.kernel._has_hessian for part in self.likelihood._parts)


class Step(NamedTuple):
    value: float  # +inf at an invalid point.
    gradient: Array


class Local(NamedTuple):
    """All that is known at a point: see Jet."""

    value: float
    gradient: Array
    fault: Fault | None
    hessian: Array
    variance: Array
    constrained: Array
    unit: float
    events: float
    spike: Spike | None


class Question(NamedTuple):
    problem: Problem
    wanted: type[Step | Local | Fault]
    point: Array
    replica: int | None


Asker: TypeAlias = Callable[[Question], Any]


def answer(questions: Sequence[Question]) -> Task[list[Step] | list[Local] | list[Fault | None]]:
    """They must differ only in their points and replicas."""
    problem, wanted = questions[0].problem, questions[0].wanted
    points = Points(np.array([q.point for q in questions]), problem.fixed, True)
    keys = [q.replica for q in questions if q.replica is not None]
    resampling = Resampling(keys, problem.resampled) if keys else None
    request = Request(2 if wanted is Local else 1, resampling, problem.exact, wanted is not Step)
    jet = yield from problem.likelihood._jet(
        points, request, problem.negatives if wanted is Local else None
    )
    faults = [jet.faults.get(k) for k in range(len(questions))]
    if wanted is Fault:
        return faults
    assert jet.gradient is not None
    steps = [Step(*pair) for pair in zip(jet.value.tolist(), jet.gradient, strict=True)]
    if jet.hessian is None:
        return steps
    assert jet.variance is not None and jet.constrained is not None and jet.unit is not None
    units = np.where(np.isfinite(jet.unit) & (jet.unit > 0), jet.unit, 1.0)
    events = np.broadcast_to(jet.events, len(steps))
    rest = zip(jet.hessian, jet.variance, jet.constrained, units, events, strict=True)
    return [Local(*steps[k], faults[k], *own, jet.spikes.get(k)) for k, own in enumerate(rest)]


def ask_alone(question: Question) -> Step | Local | Fault | None:
    problem = question.problem
    if question.wanted is Step and question.replica is None:
        point = Points(question.point[None], problem.fixed, False)
        return Step(*problem.likelihood._compute(point, gradient=True))
    return run(answer([question]))[0]


class Objective:
    """Each method waits for its answer."""

    def __init__(
        self,
        problem: Problem,
        ask: Asker,
        replica: int | None = None,
        tilt: tuple[Array, Array] | None = None,
    ) -> None:
        """A `tilt` is a slope to add, and the point at which it adds nothing."""
        self.problem, self.replica = problem, replica
        self._ask, self._tilt = ask, tilt

    def step(self, point: Array) -> Step:
        step: Step = self._tilted(
            self._ask(Question(self.problem, Step, point, self.replica)), point
        )
        return step

    def why_invalid(self, point: Array) -> Fault | None:
        """Far slower than the step that found it so."""
        fault: Fault | None = self._ask(Question(self.problem, Fault, point, self.replica))
        return fault

    def examine(self, point: Array) -> Local:
        question = Question(self.problem, Local, point, self.replica)
        try:
            found = self._ask(question)
        except ResourceExhaustedError as error:
            if error.waiting_may_help:  # A result must not depend on how busy the server was.
                raise
            # The code for a Hessian is several times as long as that for a gradient.
            self.problem.exact = False
            found = self._ask(question)
        local: Local = self._tilted(found, point)
        return local

    def _tilted(self, found: Any, point: Array) -> Any:
        if self._tilt is None:
            return found
        slope, origin = self._tilt
        value = found.value + float(slope @ (point - origin))
        return found._replace(value=value, gradient=found.gradient + slope)

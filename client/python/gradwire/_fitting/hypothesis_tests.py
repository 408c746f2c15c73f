"""The test statistic of one parameter, on the data, on Asimov data and on toys.

It is the q-tilde of Cowan, Cranmer, Gross and Vitells (Eur. Phys. J. C 71, 1554): twice the rise of
the profile, whose minimum may not lie below the null value. At that value it is their q0.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import Error, InvalidArgumentError
from gradwire._calls.dealing import Study
from gradwire._calls.fit_calls import Fitter, fit_one
from gradwire._fitting.outcomes import fitter_with_bar
from gradwire._fitting.profile import errors_of, position_of, reader_of, step_of
from gradwire._fitting.result import FitResult
from gradwire._fitting.solutions import AS_LOW, rise
from gradwire._handles.generating import require_toys, true_values
from gradwire._model.leaves import real_number
from gradwire.v1 import fit_pb2

_NEGLIGIBLE = 1e-3  # Of an error: a lower bound that near the null value stands for it.


class Tester:
    """Tests values of one free parameter of a fit."""

    def __init__(self, result: FitResult, name: str, null: float, purpose: str) -> None:
        known, k = errors_of(result, name, purpose)
        if result.status == "undercut":
            raise InvalidArgumentError(f"{purpose} needs a minimum that is not undercut")
        self._likelihood, self._reader = result.likelihood, reader_of(result)
        require_toys(self._likelihood._cluster)
        self._result, self._position = result, position_of(result, name)
        self.name, self.step = name, step_of(known, k)
        # Under weights or a simulation's noise, what makes the statistic a chi-square.
        self.scale = known.profile_scales[k] if known.profile_scales else 1.0
        low, self.highest = self._likelihood.parameters[self._position].bounds
        self.null = real_number("null", null)
        if 0 < low - self.null < _NEGLIGIBLE * self.step:
            self.null = low
        test = fit_pb2.FitTask(start=result.values.values())
        self._describe_test(test, ())
        self.best = self._reader.result_or_raise(fit_one(self._reader.sent(), test, None))
        self._check(self.best, "its best value")
        self._held: dict[float, FitResult] = {}
        (background,) = self.held_at([self.null])
        if lost := [n for n in background.undetermined if n not in result.undetermined]:
            raise InvalidArgumentError(
                f"{lost[0]!r} has no effect when there is no signal, so {purpose} would depend on "
                "where the fit looked; fix it, and repeat this for each of its values"
            )

    def held_at(self, values: Sequence[float]) -> list[FitResult]:
        """The fits of the data with the parameter held at each."""
        new = [value for value in values if value not in self._held]

        def describe(task: fit_pb2.FitTask, k: int) -> None:
            task.start.extend(self.best.values.values())
            task.profile.parameter, task.profile.value = self._position, new[k]

        def take(k: int, outcome: fit_pb2.FitOutcome | Error) -> None:
            found = self._held[new[k]] = self._reader.result_or_raise(outcome)
            if found.objective != math.inf:  # Such a value cannot have given these data.
                self._check(found, f"{new[k]:.6g}")

        with Fitter(self._likelihood._cluster) as fitter:
            fitter.run([Study(self._reader.sent(), len(new), describe, take)])
        return [self._held[value] for value in values]

    def observed(self, values: Sequence[float]) -> Array:
        rises = np.array([found.objective - self.best.objective for found in self.held_at(values)])
        tested = np.array(values)
        counts = (tested == self.null) | (tested > self.best.values[self.name])
        return np.where(counts, 2 * np.maximum(rises, 0), 0.0)

    def asimov(self, values: Sequence[float]) -> tuple[Array, float]:
        """The statistic on the Asimov data of no signal, and their effective number of events."""
        task = self._pseudo_task(self.null, values)
        outcome = fit_one(self._reader.sent(), task, None)
        self._reader.result_or_raise(outcome)
        if np.isnan(statistics := 2 * np.array(outcome.rises)).any():
            raise InvalidArgumentError(
                f"a fit of the Asimov data did not converge, with {self.name!r} held at "
                f"{values[np.isnan(statistics).argmax()]:.6g}"
            )
        return statistics, outcome.effective_events

    def toys(
        self,
        plans: Sequence[tuple[float, Sequence[float]]],
        numbers: range,
        seed: int,
        progress: bool | None,
    ) -> list[Array]:
        """For each true value and values to test: a row for each toy. NaN where a fit failed."""
        found = [np.empty((len(numbers), len(values))) for _, values in plans]

        def study(true: float, values: Sequence[float], rises: Array) -> Study:
            blank = self._pseudo_task(true, values)
            # All the signals share their random numbers, which keeps CLs smooth.
            blank.pseudo_data.draw.CopyFrom(
                fit_pb2.Draw(seed=seed, likelihood=int(true != self.null))
            )

            def describe(task: fit_pb2.FitTask, k: int) -> None:
                task.MergeFrom(blank)
                task.pseudo_data.draw.number = numbers[k]

            def take(k: int, outcome: fit_pb2.FitOutcome | Error) -> None:
                if isinstance(outcome, Error) or outcome.failure_code:
                    self._reader.result_or_raise(outcome)
                assert not isinstance(outcome, Error)
                rises[k] = outcome.rises[:]
                bar.update()

            more = len(values) + len(blank.pseudo_data.values)
            return Study(self._reader.sent(), len(numbers), describe, take, more)

        self.held_at([true for true, _ in plans])
        studies = [study(*plan, rises) for plan, rises in zip(plans, found, strict=True)]
        count = len(numbers) * len(plans)
        with fitter_with_bar(self._likelihood._cluster, progress, "Toys", count) as (fitter, bar):
            fitter.run(studies)
        return [2 * rises for rises in found]

    def _describe_test(self, task: fit_pb2.FitTask, values: Sequence[float]) -> None:
        task.test.parameter, task.test.null_value = self._position, self.null
        task.test.values.extend(values)

    def _pseudo_task(self, true: float, values: Sequence[float]) -> fit_pb2.FitTask:
        """The other parameters are at their best for the data, given the true value."""
        (held,) = self.held_at([true])
        point = (held if held.converged else self.best).point | {self.name: true}
        task = fit_pb2.FitTask(start=[point[name] for name in self.best.values])
        task.pseudo_data.values.extend(true_values(self._likelihood._space, point))
        self._describe_test(task, values)
        return task

    def _check(self, found: FitResult, place: str) -> None:
        if not found.converged:
            raise InvalidArgumentError(
                f"the fit with {self.name!r} at {place} did not converge: {'; '.join(found.notes)}"
            )
        if rise(self._result, found) < -AS_LOW:
            raise InvalidArgumentError(
                f"there is a lower minimum, at {found.values}; fit from there"
            )

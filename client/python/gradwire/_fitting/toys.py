"""Has toys generated and fitted."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gradwire._base.errors import Error, InvalidArgumentError
from gradwire._calls.dealing import Study
from gradwire._calls.fit_calls import fit_one
from gradwire._fitting.outcomes import STATUSES, Reader, fitter_with_bar
from gradwire._fitting.result import FitResult
from gradwire._fitting.starts import check_starts
from gradwire._fitting.toy_study import STATUS_NAMES, ToyStudy
from gradwire._handles.dataset import Dataset
from gradwire._handles.generating import checked_count, checked_seed, require_toys, true_values
from gradwire._likelihood.likelihood import Likelihood
from gradwire._likelihood.parts import SamplePart
from gradwire._likelihood.refinement import ready
from gradwire._model.points import Point
from gradwire.v1 import fit_pb2

MOST_TOYS = 2**32 - 1
_CODES = {number: STATUS_NAMES.index(name) for number, name in STATUSES.items()}


def toys(
    likelihood: Likelihood,
    count: int,
    *,
    point: Point = None,
    seed: int | None = None,
    truth: Likelihood | None = None,
    progress: bool | None = None,
) -> ToyStudy:
    """Generates and fits many experiments, in the server.

    A toy has as many events as the data, or a Poisson count of the yield if the likelihood is
    extended. It also has its own means for the constraints.

    Args:
        likelihood: The likelihood to fit to each toy.
        count: How many toys to make.
        point: The true values. The default is the start values.
        seed: The same seed gives the same toys.
        truth: Another likelihood, whose model gives the events. `point` is then one of its own.
        progress: Whether to show a bar. By default there is one on a terminal.

    Examples:
        >>> study = gw.toys(nll, 200, point=result.point, seed=1)
    """
    count = checked_count("count", count, 1, MOST_TOYS)
    maker = ToyMaker(likelihood, point, checked_seed(seed), truth)
    names = likelihood.parameter_names
    side = len(names)
    values, variances = np.full((2, count, side), math.nan)
    codes = np.full(count, STATUS_NAMES.index("failed"), np.uint8)
    objectives = np.full(count, math.nan)
    outages: set[Error] = set()

    def take(number: int, outcome: fit_pb2.FitOutcome | Error) -> None:
        bar.update()
        if isinstance(outcome, Error):
            outages.add(outcome)
            return
        if outcome.status not in _CODES or outcome.failure_code:
            maker.reader.result_or_raise(outcome)
        codes[number], objectives[number] = _CODES[outcome.status], outcome.objective
        values[number] = outcome.values[:]
        if outcome.HasField("errors"):
            variances[number] = outcome.errors.covariance[:: side + 1]
            for k in outcome.errors.without_error[:]:
                variances[number, k] = math.nan

    with fitter_with_bar(likelihood._cluster, progress, "Toys", count) as (fitter, bar):
        fitter.run([Study(maker.sent, count, maker.describe, take, maker.numbers)])
    for outage in outages:
        if np.isnan(values).all():
            raise outage
        warnings.warn(f"some toys failed: {outage}", stacklevel=2)
    return ToyStudy(
        {name: maker.true_point.get(name, math.nan) for name in names},
        dict(zip(names, values.T, strict=True)),
        dict(zip(names, np.sqrt(variances).T, strict=True)),
        objectives,
        maker.seed,
        codes,
        {p.name: p.bounds[1] - p.bounds[0] for p in likelihood._space.free if p.periodic},
        maker,
    )


class ToyMaker:
    """The recipe of a study's toys."""

    def __init__(
        self, likelihood: Likelihood, point: Point, seed: int, truth: Likelihood | None
    ) -> None:
        source = likelihood if truth is None else truth
        for each in likelihood, source:
            if not isinstance(each, Likelihood):
                raise InvalidArgumentError(
                    f"gw.toys takes a likelihood but got {type(each).__name__}"
                )
        if source._cluster is not likelihood._cluster:
            raise InvalidArgumentError("the likelihood and the truth must be of one client")
        if not likelihood.parameter_names:
            raise InvalidArgumentError("the model has no free parameters to fit")
        bins = [
            [s._bins and s.mc and s.mc.id for s in each.samples] for each in (likelihood, source)
        ]
        if any(own != other for own, other in zip(*bins, strict=False)):
            raise InvalidArgumentError(
                "the truth must have the bins of the likelihood that is fitted, or neither any"
            )
        require_toys(likelihood._cluster)
        self.seed, space = seed, likelihood._space
        true = true_values(source._space, point)
        self.true_point = {p.name: v for p, v in zip(source.parameters, true, strict=True)}
        # What the fitted model holds fixed, it keeps.
        shared = {name: self.true_point[name] for name in space.names if name in self.true_point}
        own = self.true_point if truth is None else shared
        start = space.one(own, "a toy")
        check_starts(space, start.free)

        self._source = _refined(source, self.true_point)
        fitted = self._source if truth is None else _refined(likelihood, own)
        self.reader = Reader(fitted, start.fixed, None)
        self.sent = self.reader.sent()
        self._task = fit_pb2.FitTask(start=start.free[0].tolist(), minimum=fit_pb2.Minimum())
        wanted = self._task.pseudo_data
        wanted.values.extend(true_values(space, own))
        wanted.draw.seed = seed
        if truth is not None:
            self.sent = self.sent.with_truth(self._source._sent())
            wanted.truth_values.extend(true)
        self.numbers = len(wanted.values) + len(wanted.truth_values)

    def describe(self, task: fit_pb2.FitTask, number: int) -> None:
        task.MergeFrom(self._task)
        task.pseudo_data.draw.number = number

    def data(self, number: int, sample: int) -> Dataset:
        draw = fit_pb2.Draw(seed=self.seed, number=number)
        return self._source._pseudo_data(self.true_point, sample, draw)

    def fit(self, number: int) -> FitResult:
        self.describe(task := fit_pb2.FitTask(), number)
        result = self.reader.result_or_raise(fit_one(self.sent, task, None))
        # Its profiles and projections would be of the real data.
        return replace(result, _likelihood=None, simulation=None, effective_mc_size=None)


def _refined(likelihood: Likelihood, point: Mapping[str, float]) -> Likelihood:
    """With quadratures that are fine enough there."""
    whole = {p.name: point.get(p.name, p.value) for p in likelihood.parameters}
    parts = [ready(p, whole) if isinstance(p, SamplePart) else p for p in likelihood._parts]
    if all(new is old for new, old in zip(parts, likelihood._parts, strict=True)):
        return likelihood
    return Likelihood(likelihood._cluster, parts, likelihood._settings)

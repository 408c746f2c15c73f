"""Restarts and bootstrap replicas of many likelihoods, all advanced together."""

from __future__ import annotations

import secrets
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Literal, NamedTuple, TypeAlias, overload

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import Error, InvalidArgumentError, UnavailableError
from gradwire._base.progress import progress_bar
from gradwire._fitting.conclusion import UNKNOWN_TERM, conclude, failure, has_unknown_term
from gradwire._fitting.fit_set import SAME, FitSet
from gradwire._fitting.lockstep import run_in_step
from gradwire._fitting.objective import Asker, Objective, Problem
from gradwire._fitting.result import FitResult
from gradwire._fitting.search import box_of, search
from gradwire._fitting.simulation import with_simulation_sizes
from gradwire._fitting.starts import check_fittable, resolve_starts
from gradwire._handles.kernel import Kernel
from gradwire._likelihood.likelihood import Likelihood

Resample: TypeAlias = Literal["data", "mc", "both"]

_STARTS, _REPLICAS, _CONSTRAINTS = range(3)  # Streams of random numbers.
_RETREATS = 10
_MOST_LOST = 0.1  # The share of replicas that may fail to converge with no note.


class _Outcome(NamedTuple):
    result: FitResult
    constrained: Array | None = None  # The curvature of the constraints, if there is any.


@dataclass(frozen=True, eq=False)
class _Job:
    problem: Problem
    start: Array
    replica: int | None = None
    tilt: tuple[Array, Array] | None = None
    refuge: Array | None = None  # What to draw back toward, if the start is invalid.

    def __call__(self, ask: Asker) -> _Outcome:
        if self.problem.refusal is not None:
            raise self.problem.refusal
        objective = Objective(self.problem, ask, self.replica, self.tilt)
        ending = search(
            objective, self._valid_start(objective), box_of(self.problem.likelihood._space.free)
        )
        constrained = None if ending.curvature is None else ending.curvature.local.constrained
        kept = constrained.copy() if constrained is not None and constrained.any() else None
        return _Outcome(conclude(objective, ending), kept)

    def _valid_start(self, objective: Objective) -> Array:
        if self.refuge is not None:
            for halvings in range(_RETREATS):
                point: Array = self.start + (1 - 0.5**halvings) * (self.refuge - self.start)
                if objective.step(point).value < np.inf:
                    return point
        return self.start


@overload
def fit_many(
    likelihoods: Likelihood,
    *,
    starts: Any = ...,
    bootstrap: int = ...,
    resample: Resample = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> FitSet: ...
@overload
def fit_many(
    likelihoods: Iterable[Likelihood],
    *,
    starts: Any = ...,
    bootstrap: int = ...,
    resample: Resample = ...,
    seed: int | None = ...,
    progress: bool | None = ...,
) -> list[FitSet]: ...
def fit_many(
    likelihoods: Likelihood | Iterable[Likelihood],
    *,
    starts: Any = 1,
    bootstrap: int = 0,
    resample: Resample = "data",
    seed: int | None = None,
    progress: bool | None = None,
) -> FitSet | list[FitSet]:
    """Fits each likelihood from each start, and then `bootstrap` replicas of it from its best fit.

    `starts` is a count, of which all but the first are random, or the points themselves. Replicas
    `resample` the data, the simulation or both. Returns a FitSet for each likelihood. A fit that
    fails says why in its own result, and spoils no other.
    """
    listed = _checked(likelihoods, bootstrap, resample, seed)
    seed = secrets.randbits(32) if seed is None else int(seed)
    all_starts = [
        resolve_starts(likelihood._space, starts, np.random.default_rng([seed, _STARTS, k]))
        for k, likelihood in enumerate(listed)
    ]
    keys = np.random.default_rng([seed, _REPLICAS]).integers(2**64, size=bootstrap, dtype=np.uint64)
    count = sum(len(points.free) for points in all_starts) + bootstrap * len(listed)

    with ExitStack() as stack:
        bar = stack.enter_context(progress_bar(progress, "Fitting", count, "fits"))
        problems = [
            _opened(likelihood, points.fixed, stack)
            for likelihood, points in zip(listed, all_starts, strict=True)
        ]
        drawn = isinstance(starts, int | np.integer)
        first_jobs = [
            [
                _Job(problem, start, refuge=points.free[0] if drawn else None)
                for start in points.free
            ]
            for problem, points in zip(problems, all_starts, strict=True)
        ]
        restarts = _run(first_jobs, bar.update)
        winners = [_winner(outcomes) for outcomes in restarts]
        replica_jobs = []
        for k, (problem, winner) in enumerate(zip(problems, winners, strict=True)):
            rng = np.random.default_rng([seed, _CONSTRAINTS, k])
            replica_jobs.append(winner and list(_replicas(problem, winner, keys, resample, rng)))
        replicas = _run([jobs or [] for jobs in replica_jobs], bar.update)

    sized = iter(
        with_simulation_sizes(
            [
                _with_doubts(winner.result, outcomes, resampled, problem)
                for winner, outcomes, resampled, problem in zip(
                    winners, restarts, replicas, problems, strict=True
                )
                if winner
            ]
        )
    )
    sets = [
        FitSet(
            results=tuple(next(sized) if o is winner else o.result for o in outcomes),
            replicas=tuple(outcome.result for outcome in resampled),
            resampled=resample if bootstrap else None,
            seed=seed,
            _periods={p.name: p.bounds[1] - p.bounds[0] for p in nll._space.free if p.periodic},
        )
        for nll, outcomes, winner, resampled in zip(
            listed, restarts, winners, replicas, strict=True
        )
    ]
    failed = [r for s in sets for r in (*s.results, *s.replicas) if r.status == "failed"]
    if failed:
        warnings.warn(
            f"{len(failed)} fits failed, the first because {failed[0].notes[0]}", stacklevel=2
        )
    return sets[0] if isinstance(likelihoods, Likelihood) else sets


def _checked(
    likelihoods: object, bootstrap: int, resample: str, seed: int | None
) -> list[Likelihood]:
    one = isinstance(likelihoods, Mapping) or not isinstance(likelihoods, Iterable)
    listed: list[Any] = [likelihoods] if one else list(likelihoods)  # type: ignore[call-overload]
    for name, number in {"bootstrap": bootstrap, "seed": 0 if seed is None else seed}.items():
        if not isinstance(number, int | np.integer) or isinstance(number, bool) or number < 0:
            raise InvalidArgumentError(f"{name} must be a whole number from 0 but is {number!r}")
    if resample not in ("data", "mc", "both"):
        raise InvalidArgumentError(f"resample must be 'data', 'mc' or 'both' but is {resample!r}")
    for likelihood in listed:
        check_fittable(likelihood, "gw.fit_many")
        cluster = likelihood._cluster
        cluster.check_open()
        if cluster is not listed[0]._cluster:
            raise InvalidArgumentError("the likelihoods must all be of one client")
        if bootstrap and "bootstrap" not in cluster.features:
            raise InvalidArgumentError("this server has no bootstrap")
        if bootstrap and not _dataset_ids(likelihood, resample):
            raise InvalidArgumentError("resample is 'mc', but a likelihood has no simulation")
    return listed


def _opened(likelihood: Likelihood, fixed: tuple[float, ...], stack: ExitStack) -> Problem:
    try:
        return Problem.open(likelihood, fixed, stack)
    except UnavailableError:
        raise
    except Error as error:
        return Problem(likelihood, fixed, refusal=error)


def _run(
    groups: Sequence[Sequence[_Job]], on_done: Callable[[int], object]
) -> list[list[_Outcome]]:
    jobs = [job for group in groups for job in group]
    outcomes = (
        _Outcome(failure(job.problem, job.start, found)) if isinstance(found, Exception) else found
        for job, found in zip(jobs, run_in_step(jobs, on_done), strict=True)
    )
    return [list(islice(outcomes, len(group))) for group in groups]


def _winner(outcomes: Sequence[_Outcome]) -> _Outcome | None:
    best = FitSet(tuple(outcome.result for outcome in outcomes)).best
    return next((outcome for outcome in outcomes if outcome.result is best), None)


def _with_doubts(
    best: FitResult, restarts: Sequence[_Outcome], replicas: Sequence[_Outcome], problem: Problem
) -> FitResult:
    """Adds the reasons for distrust that only the other fits show."""
    notes = list(best.notes)
    falls = [best.objective - outcome.result.objective for outcome in restarts]
    if lower := [fall for fall in falls if fall > SAME]:
        notes.append(
            f"{len(lower)} of {len(restarts)} starts went lower, by up to {max(lower):.3g}, but "
            "into a spike or to no minimum, so this may be a false minimum far from the true one"
        )
    lost = sum(not outcome.result.converged for outcome in replicas)
    if lost > _MOST_LOST * len(replicas):
        notes.append(
            f"{lost} of {len(replicas)} replicas did not converge, and the bootstrap's errors, "
            "which leave them out, may be too small"
        )
    if replicas and has_unknown_term(problem) and UNKNOWN_TERM not in notes:
        notes.append(UNKNOWN_TERM)
    return replace(best, notes=tuple(notes))


def _replicas(
    problem: Problem, winner: _Outcome, keys: Array, resample: Resample, rng: np.random.Generator
) -> Iterator[_Job]:
    problem = replace(problem, resampled=_dataset_ids(problem.likelihood, resample))
    best = np.array(list(winner.result.values.values()))
    root = None
    if winner.constrained is not None and resample != "mc":
        # Another experiment would have had other constraints too. Moving a Gaussian's mean by its
        # own error adds a slope whose variance is the Gaussian's curvature.
        scales = np.sqrt(np.abs(winner.constrained.diagonal()))
        scales[scales == 0] = 1
        sizes, vectors = np.linalg.eigh(winner.constrained / np.outer(scales, scales))
        root = scales[:, None] * vectors * np.sqrt(np.maximum(sizes, 0))
    for key in keys.tolist():
        tilt = None if root is None else (root @ rng.standard_normal(len(best)), best)
        yield _Job(problem, best, key, tilt)


def _dataset_ids(likelihood: Likelihood, resample: str) -> frozenset[str]:
    data = {sample.data.id for sample in likelihood.samples}
    simulated = {sample.mc.id for sample in likelihood.samples if sample.mc is not None}
    kernels: list[Kernel] = [part.kernel for part in likelihood._parts]
    for kernel in kernels:
        for integrand, dataset in kernel._integrals.values():
            kernels.append(integrand)
            simulated |= {dataset.id} - data
    return frozenset({"data": data, "mc": simulated, "both": data | simulated}[resample])

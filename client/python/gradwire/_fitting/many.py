"""Restarts and bootstraps of many likelihoods, in a few rounds of fits."""

from __future__ import annotations

import hashlib
import math
import secrets
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

import numpy as np

from gradwire._base.errors import Error, InvalidArgumentError, UnavailableError
from gradwire._base.progress import Bar
from gradwire._calls.dealing import Study
from gradwire._calls.likelihoods import SentLikelihood
from gradwire._fitting.fit_set import FitSet, lowest_converged
from gradwire._fitting.objectives import Objective, as_likelihoods
from gradwire._fitting.outcomes import Reader, fitter_with_bar
from gradwire._fitting.result import ErrorChoice, FitResult
from gradwire._fitting.review import needs_review, with_rules_checked
from gradwire._fitting.solutions import AS_LOW, group, rise
from gradwire._fitting.starts import resolve_starts, start_count
from gradwire._likelihood.likelihood import Likelihood
from gradwire._likelihood.parts import TermPart
from gradwire._model.expression import Expression
from gradwire._model.graph import walk
from gradwire.v1 import fit_pb2

if TYPE_CHECKING:
    from gradwire._client import Client

Resample: TypeAlias = Literal["data", "mc", "both"]

_MOST_LOST = 0.1  # The share of a bootstrap's fits that may fail to converge with no note.
# A minimum that is further above the lowest is no answer, so its simulation is not examined.
_EXCLUDED = 10
# The server gives a fit with sandwich errors the same note.
_UNKNOWN_TERM = (
    "the errors take each added expression for -ln L of a separate measurement; "
    "for an expected yield, use extended=True"
)


@overload
def fit_many(  # type: ignore[overload-overlap]  # Only a vector expression can be iterated.
    likelihoods: Objective,
    *,
    starts: Any = ...,
    bootstrap: int = ...,
    resample: Resample = ...,
    seed: int | None = ...,
    errors: ErrorChoice = ...,
    progress: bool | None = ...,
    client: Client | None = ...,
) -> FitSet: ...
@overload
def fit_many(
    likelihoods: Iterable[Objective],
    *,
    starts: Any = ...,
    bootstrap: int = ...,
    resample: Resample = ...,
    seed: int | None = ...,
    errors: ErrorChoice = ...,
    progress: bool | None = ...,
    client: Client | None = ...,
) -> list[FitSet]: ...
def fit_many(
    likelihoods: Objective | Iterable[Objective],
    *,
    starts: Any = 1,
    bootstrap: int = 0,
    resample: Resample = "data",
    seed: int | None = None,
    errors: ErrorChoice = None,
    progress: bool | None = None,
    client: Client | None = None,
) -> FitSet | list[FitSet]:
    """Fits from many starts, and then fits bootstrap samples from the best of them.

    A fit that fails says why in its own result, and the others go on.

    Args:
        likelihoods: Anything that `gw.fit` takes, which gives a `FitSet`, or a list of those, which
            gives a list.
        starts: How many starts to make: one at the start values, and the rest at random. It may
            also be the points themselves, as an array or a list of dicts.
        bootstrap: How many bootstrap samples to fit.
        resample: What those samples vary: the "data", the simulation ("mc") or "both".
        seed: Fixes the starts and the samples.
        errors: As for `gw.fit`.
        progress: Whether to show a bar. By default there is one on a terminal.
        client: As for `gw.fit`.

    Examples:
        >>> fits = gw.fit_many(nll, starts=20, bootstrap=50, seed=1)
    """
    one = isinstance(likelihoods, Expression | Mapping) or not isinstance(likelihoods, Iterable)
    _check_options(bootstrap, resample, seed)
    given: Any = [likelihoods] if one else likelihoods
    listed = as_likelihoods(list(given), client, "gw.fit_many")
    seed = secrets.randbits(32) if seed is None else int(seed)
    searches = [_Search(nll, k, starts, _draw_seed(seed), errors) for k, nll in enumerate(listed)]
    if not searches:
        return []
    if bootstrap and resample == "mc" and not all(map(_has_simulation, listed)):
        raise InvalidArgumentError("resample is 'mc', but a likelihood has no simulation")

    count = sum(search.start_count + bootstrap for search in searches)
    with fitter_with_bar(listed[0]._cluster, progress, "Fitting", count) as (fitter, bar):
        unsettled = searches
        while unsettled:
            fitter.run([study for search in unsettled for study in search.first_round(bar)])
            while studies := [study for search in unsettled for study in search.completions()]:
                fitter.run(studies)
            unsettled = [search for search in unsettled if not search.passes_review(bar)]
        fitter.run([s for search in searches for s in search.bootstrap(bootstrap, resample, bar)])
    sets = [search.fit_set(resample if bootstrap else None, seed) for search in searches]
    failed = [r for s in sets for r in (*s.results, *s.replicas) if r.status == "failed"]
    if failed:
        warnings.warn(
            f"{len(failed)} fits failed, the first because {failed[0].notes[0]}", stacklevel=2
        )
    return sets[0] if one else sets


def _check_options(bootstrap: int, resample: str, seed: int | None) -> None:
    for name, number in {"bootstrap": bootstrap, "seed": 0 if seed is None else seed}.items():
        if not isinstance(number, int | np.integer) or isinstance(number, bool) or number < 0:
            raise InvalidArgumentError(f"{name} must be a whole number from 0 but is {number!r}")
    if resample not in ("data", "mc", "both"):
        raise InvalidArgumentError(f"resample must be 'data', 'mc' or 'both' but is {resample!r}")


def _draw_seed(seed: int) -> int:
    """The server's seeds have 64 bits, and every bit of a longer one must count."""
    if seed < 2**64:
        return seed
    return int.from_bytes(hashlib.sha256(hex(seed).encode()).digest()[:8], "little")


def _has_simulation(likelihood: Likelihood) -> bool:
    """Whether it has an `mc`, or an integral over anything but its data."""
    samples = likelihood.samples
    if any(sample.mc is not None and sample._bins is None for sample in samples):
        return True
    roots = [s.model for s in samples if isinstance(s.model, Expression)]
    roots += [part.expression for part in likelihood._parts if isinstance(part, TermPart)]
    integrated = {node._attribute.id for node in walk(*roots) if node._operation == "integral"}
    return bool(integrated - {sample.data.id for sample in samples})


class _Search:
    """The fits of one likelihood: one from each start, and then those from the best of these."""

    def __init__(
        self, likelihood: Likelihood, place: int, starts: object, seed: int, errors: ErrorChoice
    ) -> None:
        self._likelihood, self._place, self._seed = likelihood, place, seed
        count = start_count(starts)
        self._starts = None if count else resolve_starts(likelihood._space, starts)
        self.start_count = count or 0 if self._starts is None else len(self._starts.free)
        self._fixed, self._errors = None if self._starts is None else self._starts.fixed, errors
        self._reader = Reader(likelihood, self._fixed, errors)
        self._sent: SentLikelihood | None = None
        self._results: dict[int, FitResult] = {}
        self._samples: dict[int, FitResult] = {}  # Of the bootstrap.
        free = likelihood._space.free
        self._periods = {p.name: p.bounds[1] - p.bounds[0] for p in free if p.periodic}

    def first_round(self, bar: Bar) -> Iterator[Study]:
        starts = self._starts

        def describe(task: fit_pb2.FitTask, number: int) -> None:
            task.minimum.may_leave_out_simulation = self.start_count > 1
            if starts is not None:
                task.start.extend(starts.free[number].tolist())
            elif number:
                self._name_draw(task.minimum.random_start, number)

        def take(number: int, outcome: fit_pb2.FitOutcome | Error) -> None:
            start = None if starts is None else starts.free[number]
            self._results[number] = self._reader.result(outcome, start)
            bar.update()

        try:
            self._sent = self._reader.sent()
        except UnavailableError:
            raise
        except Error as error:
            for number in range(self.start_count):
                take(number, error)
            return
        yield Study(self._sent, self.start_count, describe, take)

    def completions(self) -> Iterator[Study]:
        """Fits again from each minimum that matters, if its simulation was left out.

        The new result takes the place of all that reached that minimum.
        """
        if self._sent is None or all(r.simulation != "left out" for r in self._results.values()):
            return
        solutions = [solution.fits for solution in group(self._results.values(), self._periods)]
        wanted = [
            fits
            for fits in solutions
            if any(fit.simulation == "left out" for fit in fits)
            and rise(solutions[0][0], fits[0]) < _EXCLUDED
        ]
        numbers = {id(result): number for number, result in self._results.items()}
        places = [[numbers[id(fit)] for fit in fits] for fits in wanted]

        def describe(task: fit_pb2.FitTask, number: int) -> None:
            task.minimum.SetInParent()
            task.start.extend(wanted[number][0].values.values())

        def take(number: int, outcome: fit_pb2.FitOutcome | Error) -> None:
            result = self._reader.result(outcome, wanted[number][0].values.values())
            self._results.update((place, replace(result)) for place in places[number])

        if wanted:
            yield Study(self._sent, len(wanted), describe, take)

    def passes_review(self, bar: Bar) -> bool:
        """If not, its quadratures have been refined, and all its starts must be fitted again."""
        nll = self._likelihood
        if not needs_review(nll):
            return True
        numbers = {id(result): number for number, result in self._results.items()}
        lowest = math.inf  # Of the solutions that have passed.
        solutions = [solution.fits for solution in group(self._results.values(), self._periods)]
        # A coarse rule may be why a fit failed, or why it went lower than any that converged.
        failed = [r for r in self._results.values() if not r.converged and r.objective < math.inf]
        solutions += [[min(failed, key=lambda fit: fit.objective)]] if failed else []
        for fits in sorted(solutions, key=lambda fits: fits[0].objective):
            first = fits[0]
            if first.objective > lowest + _EXCLUDED * first._unit:
                break
            checked = with_rules_checked(nll, first)
            if isinstance(checked, Likelihood):
                self._likelihood, self._reader = checked, Reader(checked, self._fixed, self._errors)
                bar.update(-self.start_count)
                return False
            if checked is first:
                lowest = min(lowest, first.objective) if first.converged else lowest
                continue
            for fit in fits:
                self._results[numbers[id(fit)]] = replace(
                    fit, status=checked.status, notes=checked.notes
                )
        return True

    def bootstrap(self, count: int, resample: Resample, bar: Bar) -> Iterator[Study]:
        lowest = lowest_converged(_in_order(self._results)) if count else None
        if lowest is None or self._sent is None:
            bar.update(count)
            return
        best = list(lowest.values.values())
        simulated = resample != "data" and _has_simulation(self._likelihood)

        def describe(task: fit_pb2.FitTask, number: int) -> None:
            task.start.extend(best)
            task.bootstrap.data, task.bootstrap.simulation = resample != "mc", simulated
            self._name_draw(task.bootstrap.draw, number)

        def take(number: int, outcome: fit_pb2.FitOutcome | Error) -> None:
            self._samples[number] = self._reader.result(outcome, best)
            bar.update()

        yield Study(self._sent, count, describe, take)

    def fit_set(self, resampled: Resample | None, seed: int) -> FitSet:
        results, samples = _in_order(self._results), _in_order(self._samples)
        if (best := lowest_converged(results)) and (doubts := tuple(_doubts(best, samples))):
            judged = replace(best, notes=best.notes + doubts)
            results = tuple(judged if result is best else result for result in results)
        return FitSet(_with_undercut(results), samples, resampled, seed, self._periods)

    def _name_draw(self, draw: fit_pb2.Draw, number: int) -> None:
        draw.seed, draw.likelihood, draw.number = self._seed, self._place, number


def _in_order(results: Mapping[int, FitResult]) -> tuple[FitResult, ...]:
    return tuple(results[number] for number in range(len(results)))


def _with_undercut(results: tuple[FitResult, ...]) -> tuple[FitResult, ...]:
    """The starts near the true minimum may all fall into a spike, and leave only false ones."""
    if (best := lowest_converged(results)) is None:
        return results
    astray = (result for result in results if result.status in ("spike", "unconverged", "invalid"))
    if not (lower := [result.objective for result in astray if rise(best, result) < -AS_LOW]):
        return results
    note = (
        f"{len(lower)} of {len(results)} starts went lower, by up to "
        f"{best.objective - min(lower):.3g}, but into a spike or to no minimum, so this may be a "
        "false minimum far from the true one"
    )
    return tuple(
        replace(result, status="undercut", notes=(*result.notes, note))
        if result.converged
        else result
        for result in results
    )


def _doubts(best: FitResult, samples: Sequence[FitResult]) -> Iterator[str]:
    """The reasons to distrust a bootstrap."""
    lost = sum(not sample.converged for sample in samples)
    if lost > _MOST_LOST * len(samples):
        yield (
            f"{lost} of {len(samples)} samples did not converge, and the bootstrap's errors, "
            "which leave them out, may be too small"
        )
    forms = {part.form for part in best.likelihood._parts}
    if samples and fit_pb2.PART_FORM_EXPRESSION in forms and _UNKNOWN_TERM not in best.notes:
        yield _UNKNOWN_TERM

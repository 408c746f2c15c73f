"""The fits of one likelihood from many starts, and those of its bootstrap samples."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import InvalidArgumentError
from gradwire._fitting import quantities, storage
from gradwire._fitting.fractions import Fractions, fractions
from gradwire._fitting.result import FitResult
from gradwire._fitting.solutions import Solution, describe, group
from gradwire._fitting.tables import Table, Tabular
from gradwire._handles.dataset import Dataset
from gradwire._model.expression import Expression, Operand
from gradwire._model.tags import Components

if TYPE_CHECKING:
    from gradwire._client import Client


@dataclass(frozen=True, eq=False, repr=False)
class FitSet(Tabular):
    """What `gw.fit_many` found for one likelihood. It shows as a table of the best fit.

    Attributes:
        results: The fit from each start, in order.
        replicas: The fit of each bootstrap sample, in order. There are none if no start converged.
        resampled: What those samples vary: "data", "mc" or "both".
        seed: The seed that repeats the starts and the samples.

    Examples:
        >>> fits = gw.fit_many(nll, starts=20, bootstrap=50, seed=1)
        >>> print(fits.best.values, fits.bootstrap_errors)
    """

    results: tuple[FitResult, ...]
    replicas: tuple[FitResult, ...] = ()
    resampled: str | None = None
    seed: int | None = None
    _periods: dict[str, float] = field(default_factory=dict)

    @cached_property
    def best(self) -> FitResult | None:
        """The lowest of the fits that converged, which a spike never has. None if none did."""
        return lowest_converged(self.results)

    @property
    def solutions(self) -> tuple[FitResult, ...]:
        """The lowest fit at each distinct minimum, lowest first."""
        return tuple(solution.fits[0] for solution in self._solutions)

    @cached_property
    def _solutions(self) -> list[Solution]:
        return group(self.results, self._periods)

    @property
    def bootstrap_values(self) -> Array:
        """A row for each sample whose fit converged. A phase is kept near its best value."""
        names = self.results[0].parameter_names
        rows = np.array([list(r.values.values()) for r in self.replicas if r.converged])
        rows = rows.reshape(-1, len(names))
        for name, period in self._periods.items() if self.best else ():
            assert self.best is not None
            column = rows[:, names.index(name)]
            column -= period * np.round((column - self.best.values[name]) / period)
        return rows

    @property
    def bootstrap_covariance(self) -> Array:
        """The covariance of `bootstrap_values`.

        It is NaN with fewer than two samples, and for a parameter that is undetermined or stays at
        a bound.
        """
        rows = self.bootstrap_values
        if self.best is None or len(rows) < 2:
            return np.full((rows.shape[1],) * 2, math.nan)
        covariance = np.atleast_2d(np.cov(rows, rowvar=False))
        unknown = np.isin(self.best.parameter_names, self.best.undetermined)
        probes = np.array([[p[name] for name in self.best.values] for p in self.best._probes])
        unknown |= quantities.set_by_bounds(probes, np.sqrt(covariance.diagonal()))
        covariance[unknown, :] = covariance[:, unknown] = math.nan
        return covariance

    @property
    def bootstrap_errors(self) -> dict[str, float]:
        """The standard deviation of each parameter over the bootstrap samples, by name."""
        errors = np.sqrt(self.bootstrap_covariance.diagonal()).tolist()
        return dict(zip(self.results[0].parameter_names, errors, strict=True))

    def propagate(
        self, expression: Operand | Mapping[str, Operand], *, client: Client | None = None
    ) -> Any:
        """The `Estimate` of a function of the parameters at the best fit.

        The error comes from the bootstrap samples, if there are any. `expression` and `client` are
        as for `FitResult.propagate`.

        Examples:
            >>> fits.propagate(ns / (ns + nb))
        """
        cluster = (client or self._need_best().likelihood)._cluster
        return quantities.propagate(cluster, expression, self._basis)

    def fractions(
        self, model: Expression, over: Dataset, components: Components = None
    ) -> Fractions:
        """The fit fractions at the best fit.

        The errors come from the bootstrap samples, if there are any. `model`, `over` and
        `components` are as for `FitResult.fractions`.

        Examples:
            >>> fits.fractions(model, over=generated)
        """
        return fractions(model, over, components, self._basis)

    def to_json(self) -> str:
        """The text that `save` writes.

        Examples:
            >>> json.loads(fits.to_json())["bootstrap_errors"]
        """
        return storage.to_json(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes all the fits to `path` as JSON, which `gw.load_result` reads.

        Examples:
            >>> fits.save("fits.json")
        """
        storage.save(self, path)

    def _need_best(self) -> FitResult:
        if self.best is None:
            raise InvalidArgumentError(f"no fit converged: {'; '.join(self.results[0].notes)}")
        return self.best

    @property
    def _basis(self) -> quantities.Basis:
        best = self._need_best()
        if not self.replicas:
            return best._basis
        rows = self.bootstrap_values.tolist()
        points = [best.fixed | dict(zip(best.values, row, strict=True)) for row in rows]

        probes = best._probes

        def errors(values: Array, gradients: Array) -> Array:
            if len(rows) < 2:
                return np.full(values.shape[1], math.nan)
            near, resampled = values[: len(probes)], values[len(probes) :]
            with np.errstate(invalid="ignore"):
                spread = resampled.std(axis=0, ddof=1)
            # The samples hardly move along a flat direction, which would pass for a small error.
            unknown = np.isnan(best._propagated(near[:1], gradients)) & bool(best.undetermined)
            return np.where(unknown | quantities.set_by_bounds(near, spread), math.nan, spread)

        noise = replace(best._noise, of_parameters=self.resampled == "data")
        return quantities.Basis([*probes, *points], best.parameter_names, errors, noise)

    def _contents(self) -> Iterator[str | Table]:
        yield f"{len(self.results)} starts: {_tally(self.results)}"
        if self.best is None:
            yield "no fit converged; the first:"
            yield from self.results[0]._contents()
            return
        more_errors = {}
        if samples := self.replicas:
            yield f"{len(samples)} bootstrap samples of {self.resampled}: {_tally(samples)}"
            more_errors["bootstrap"] = self.bootstrap_errors
        yield from describe(self._solutions)
        yield from self.best._contents(**more_errors)


def lowest_converged(results: Iterable[FitResult]) -> FitResult | None:
    converged = (result for result in results if result.converged)
    return min(converged, key=lambda result: result.objective, default=None)


def _tally(results: tuple[FitResult, ...]) -> str:
    counts = Counter(result.status for result in results)
    return ", ".join(f"{count} {status}" for status, count in counts.most_common())

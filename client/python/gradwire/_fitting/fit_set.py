"""The restarts and bootstrap replicas of one likelihood."""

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
from gradwire._fitting.tables import table
from gradwire._handles.dataset import Dataset
from gradwire._model.expression import Expression, Operand
from gradwire._model.tags import Components

if TYPE_CHECKING:
    from gradwire._client import Client


@dataclass(frozen=True, eq=False, repr=False)
class FitSet:
    """What `gw.fit_many` found for one likelihood. It prints as a table of the best fit."""

    results: tuple[FitResult, ...]  # One for each start, in order.
    replicas: tuple[FitResult, ...] = ()  # In order. Empty if there is no best fit.
    resampled: str | None = None  # "data", "mc" or "both".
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
        """A row for each replica that converged. A periodic parameter stays near its best value."""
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
        """NaN with fewer than two replicas, and for what is undetermined or stays at a bound."""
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
        errors = np.sqrt(self.bootstrap_covariance.diagonal()).tolist()
        return dict(zip(self.results[0].parameter_names, errors, strict=True))

    def propagate(
        self, expression: Operand | Mapping[str, Operand], *, client: Client | None = None
    ) -> Any:
        """As for the best fit, but with errors from the replicas' spread if there are replicas."""
        cluster = (client or self._need_best().likelihood)._cluster
        return quantities.propagate(cluster, expression, self._basis)

    def fractions(
        self, model: Expression, over: Dataset, components: Components = None
    ) -> Fractions:
        """As for the best fit, but with errors from the replicas' spread if there are replicas."""
        return fractions(model, over, components, self._basis)

    def to_json(self) -> str:
        return storage.to_json(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes versioned JSON, which `gw.load_result` reads."""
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
            # Replicas hardly move along a flat direction, which would pass for a small error.
            unknown = np.isnan(best._propagated(near[:1], gradients)) & bool(best.undetermined)
            return np.where(unknown | quantities.set_by_bounds(near, spread), math.nan, spread)

        noise = replace(best._noise, of_parameters=self.resampled == "data")
        return quantities.Basis([*probes, *points], best.parameter_names, errors, noise)

    def _summary(self) -> Iterator[str]:
        yield f"{len(self.results)} starts: {_tally(self.results)}"
        if self.best is None:
            return
        if self.replicas:
            yield f"{len(self.replicas)} replicas of {self.resampled}: {_tally(self.replicas)}"
        yield from describe(self._solutions)

    def __repr__(self) -> str:
        best = self.best
        if best is None:
            return "\n".join(
                [*self._summary(), "no fit converged; the first:", repr(self.results[0])]
            )
        if not self.replicas:
            return "\n".join([*self._summary(), repr(best)])
        spread = self.bootstrap_errors
        rows = [
            [name, f"{value:.8g}", f"{best.errors[name]:.3g}", f"{spread[name]:.3g}"]
            for name, value in best.values.items()
        ]
        rows += ([name, f"{value:.8g}", "fixed", ""] for name, value in best.fixed.items())
        titles = ["parameter", "value", "error", "bootstrap"]
        return table([*self._summary(), *best._heading()], titles, rows, best._footnotes())


def lowest_converged(results: Iterable[FitResult]) -> FitResult | None:
    converged = (result for result in results if result.converged)
    return min(converged, key=lambda result: result.objective, default=None)


def _tally(results: tuple[FitResult, ...]) -> str:
    counts = Counter(result.status for result in results)
    return ", ".join(f"{count} {status}" for status, count in counts.most_common())

"""Where a fit ended."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gradwire._base.arrays import Array
from gradwire._base.errors import InvalidArgumentError
from gradwire._fitting import quantities, storage
from gradwire._fitting.dalitz import DalitzPlot, dalitz
from gradwire._fitting.fractions import Fractions, fractions
from gradwire._fitting.noise import Noise
from gradwire._fitting.parameter_tables import parameter_tables
from gradwire._fitting.projecting import project
from gradwire._fitting.projections import Projection
from gradwire._fitting.tables import Table, Tabular
from gradwire._handles.dataset import Dataset
from gradwire._likelihood.likelihood import Likelihood
from gradwire._likelihood.traces import LikelihoodTrace
from gradwire._model.expression import Expression, Operand
from gradwire._model.points import FittedName
from gradwire._model.tags import Components
from gradwire.v1 import fit_pb2

if TYPE_CHECKING:
    from gradwire._client import Client
    from gradwire._fitting.contours import Contour
    from gradwire._fitting.profile import Profile
    from gradwire._fitting.upper_limits import UpperLimit

Status: TypeAlias = Literal[
    "minimum", "singular", "undercut", "impossible", "spike", "unconverged", "invalid", "failed"
]
Simulation: TypeAlias = Literal["random", "exact", "mixed", "left out"]
ErrorChoice: TypeAlias = Literal["hessian", "sandwich"] | None
Method: TypeAlias = Literal["asymptotic", "toys"] | None

_METHODS = {
    "hessian": "errors from the Hessian",
    "sandwich": "sandwich errors, for weighted data",
    "none": "no errors",
}
_SIMULATIONS = {
    "random": "the errors include the noise of the simulation",
    "mixed": "the errors include the noise of the random simulations, and the grids add none",
    "exact": "the simulation is taken for a grid or a quadrature rule, which adds no noise",
    "left out": "the errors leave out the noise of the simulation",
}


class Spread(NamedTuple):
    """What propagating errors needs, even where some parameters have none."""

    covariance: Array  # Finite: flat directions and parameters at a bound are left out.
    flat: Array  # The flat directions, one a row.
    hessian_variances: Array  # The diagonal of the inverse Hessian, whatever the weights.
    held: Array  # For each parameter at a bound, a step inward of about one error.


class Errors(NamedTuple):
    """All that a minimum's errors are made of."""

    covariance: Array  # NaN for a parameter that has no error.
    spread: Spread
    data_variances: Array | None = None  # If the simulation adds to them.
    unit: float = 1.0  # The change in the objective that counts as 1 would with no weights.
    # These are not saved. The first is there if the simulation adds to the errors.
    inverse_hessian: Array | None = None
    profile_scales: tuple[float, ...] = ()

    @staticmethod
    def decoded(encoded: bytes, side: int) -> Errors:
        """From a FitErrors message whose sizes have been checked."""
        sent = fit_pb2.FitErrors.FromString(encoded)
        finite, flat, variances, held = (
            np.array(numbers, np.float64).reshape(-1, side)
            for numbers in (
                sent.covariance,
                sent.flat_directions,
                sent.hessian_variances,
                sent.steps_off_bounds,
            )
        )
        covariance, unknown = finite.copy(), sent.without_error[:]
        if unknown:
            covariance[unknown, :] = covariance[:, unknown] = math.nan
        spread, scales = Spread(finite, flat, variances[0], held), tuple(sent.profile_scales)
        errors = Errors(covariance, spread, unit=sent.unit, profile_scales=scales)
        if not sent.data_variances:
            return errors
        inverse = np.array(sent.inverse_hessian).reshape(side, side)
        return errors._replace(
            data_variances=np.array(sent.data_variances), inverse_hessian=inverse
        )


@dataclass(frozen=True, eq=False, repr=False)
class FitResult(Tabular):
    """Where a fit ended, with its errors. It shows as a table.

    Attributes:
        status: "minimum" for a valid fit. docs/reference/fits.md explains the others.
        objective: The negative log-likelihood.
        values: The free parameters, by name.
        fixed: The fixed parameters, by name.
        error_method: "hessian", "sandwich" for weighted data, or "none".
        undetermined: The parameters that a flat direction moves. Their errors are NaN.
        effective_mc_size: That of the smallest simulation, when weighted by the fit.
        notes: Every reason to distrust the values or the errors.
        simulation: "random" if the errors include a simulation's noise, "exact" for a grid, which
            has none, "mixed" for both, "left out", or None if there is no simulation.

    Examples:
        >>> result = gw.fit(nll)
        >>> print(result.valid, result.values["mean"], result.errors["mean"])
    """

    status: Status
    objective: float
    values: dict[str, float]
    fixed: dict[str, float]
    error_method: Literal["hessian", "sandwich", "none"] = "none"
    undetermined: tuple[str, ...] = ()
    effective_mc_size: float | None = None
    notes: tuple[str, ...] = ()
    simulation: Simulation | None = None
    # Most of many fits are never looked into, so these stay as they came until they are used.
    _errors: Errors | bytes | None = None
    _likelihood: LikelihoodTrace | None = None
    _choice: ErrorChoice = None  # The `errors` that the fit was given.
    _origins: tuple[str, ...] = ()  # As in Noise.

    @property
    def valid(self) -> bool:
        """Whether this is a minimum at which the data determine every parameter."""
        return self.status == "minimum"

    @property
    def converged(self) -> bool:
        """Whether this is a minimum, perhaps with flat directions."""
        return self.status in ("minimum", "singular", "undercut")

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The free parameters, in the order of `values` and `covariance`."""
        return tuple(self.values)

    @property
    def point(self) -> dict[str, float]:
        """The values of all the parameters, free and fixed. Any part of the model accepts it."""
        return {FittedName(name): value for name, value in (self.values | self.fixed).items()}

    @property
    def covariance(self) -> Array:
        """The covariance matrix, in the order of `values`. It is NaN where it is not known."""
        if self._decoded is None:
            return np.broadcast_to(math.nan, (len(self.values),) * 2)
        return self._decoded.covariance

    @cached_property
    def errors(self) -> dict[str, float]:
        """The error of each free parameter, by name. It is NaN for one that has none."""
        return dict(zip(self.values, np.sqrt(self.covariance.diagonal()).tolist(), strict=True))

    @property
    def data_errors(self) -> dict[str, float]:
        """The errors without the noise of the simulation."""
        if self._decoded is None or self._decoded.data_variances is None:
            return dict(self.errors)
        variances = np.where(
            np.isnan(self.covariance.diagonal()), math.nan, self._decoded.data_variances
        )
        return dict(zip(self.values, np.sqrt(variances).tolist(), strict=True))

    @property
    def correlation(self) -> Array:
        """The correlation matrix, in the order of `values`."""
        errors = np.sqrt(self.covariance.diagonal())
        correlation: Array = self.covariance / np.outer(errors, errors)
        return correlation

    @property
    def likelihood(self) -> Likelihood:
        """The likelihood that was fitted. It sends again any dataset that has since gone."""
        if self._likelihood is None:
            raise InvalidArgumentError(
                "a result that was loaded or unpickled has no likelihood; gw.fit(nll, "
                "result.point) has one, and propagate needs only a client="
            )
        return self._likelihood.likelihood()

    def propagate(
        self, expression: Operand | Mapping[str, Operand], *, client: Client | None = None
    ) -> Any:
        """The `Estimate` of a function of the parameters, with its error to first order.

        Args:
            expression: A real expression, which may hold `gw.integral`. A dict of them gives a
                dict.
            client: The server to use. Only a result that was loaded or unpickled needs it.

        Examples:
            >>> full_width = result.propagate(2.355 * sigma)
        """
        cluster = (client or self.likelihood)._cluster
        return quantities.propagate(cluster, expression, self._basis)

    def fractions(
        self, model: Expression, over: Dataset, components: Components = None
    ) -> Fractions:
        """Each tagged component's share of a model's sum over a dataset, and their interference.

        Args:
            model: The model, with its components marked by `tagged`.
            over: The events to sum over. Generated events correct for the acceptance.
            components: A list of tags, or a dict from names to the tags that add coherently in
                each. By default each outermost tag is a component.

        Examples:
            >>> result.fractions(model, over=generated)
        """
        return fractions(model, over, components, self._basis)

    def profile(
        self,
        name: str,
        values: int | ArrayLike = 21,
        *,
        width: float = 3.0,
        progress: bool | None = None,
    ) -> Profile:
        """Scans one parameter, and minimises over the others at each of its values.

        Args:
            name: The parameter, which may be a fixed one.
            values: A list of its values, or how many to take.
            width: How many errors to go on either side, if `values` is a count.
            progress: Whether to show a bar. By default there is one on a terminal.

        Examples:
            >>> scan = result.profile("mean", 11, width=2)
        """
        from gradwire._fitting.profile import profile  # It imports this file.

        return profile(self, name, values, width, progress)

    def interval(self, name: str, sigmas: float = 1.0) -> tuple[float, float]:
        """The interval of the free parameter `name`, as MINOS finds it.

        Its ends are where the profile has risen by `sigmas**2 / 2`.

        Examples:
            >>> low, high = result.interval("ns", sigmas=2)
        """
        from gradwire._fitting.profile import interval

        return interval(self, name, sigmas)

    def contour(
        self,
        first: str,
        second: str,
        *,
        level: float | None = None,
        sigmas: float | None = None,
        points: int = 60,
        progress: bool | None = None,
    ) -> Contour:
        """The edge of the confidence region of two parameters, with the others at their best.

        Args:
            first: The parameter on the horizontal axis.
            second: The parameter on the vertical axis.
            level: The probability that the region holds the truth. The default is 0.683.
            sigmas: In place of a level, asks for the line where the profile has risen by
                `sigmas**2 / 2`. That just spans each parameter's `interval`.
            points: How many points to find.
            progress: Whether to show a bar. By default there is one on a terminal.

        Examples:
            >>> result.contour("ns", "nb", level=0.95).save_plot("contour.png")
        """
        from gradwire._fitting.contours import contour

        return contour(self, first, second, level, sigmas, points, progress)

    def significance(
        self,
        name: str,
        *,
        null: float = 0.0,
        method: Method = None,
        toys: int | None = None,
        seed: int | None = None,
        progress: bool | None = None,
    ) -> float:
        """By how many standard deviations the data favour a signal. A deficit gives 0.

        Args:
            name: The parameter that measures the signal.
            null: Its value for no signal.
            method: "asymptotic" or "toys". By default it is toys if events are too few for the
                formula.
            toys: How many toys to make. By default it is as many as it takes, up to a million.
            seed: Fixes the toys.
            progress: Whether to show a bar. By default there is one on a terminal.

        Examples:
            >>> sigmas = result.significance("ns")
        """
        from gradwire._fitting.limits import significance

        return significance(self, name, null, method, toys, seed, progress)

    def upper_limit(
        self,
        name: str,
        level: float = 0.95,
        *,
        null: float = 0.0,
        method: Method = None,
        toys: int | None = None,
        seed: int | None = None,
        progress: bool | None = None,
    ) -> UpperLimit:
        """The CLs upper limit on a parameter, and the limits that are expected with no signal.

        Args:
            name: The parameter that measures the signal.
            level: The confidence level.
            null: The parameter's value for no signal.
            method: "asymptotic" or "toys". By default it is toys if events are too few for the
                formulae.
            toys: How many toys to make at each value that is tested.
            seed: Fixes the toys.
            progress: Whether to show a bar. By default there is one on a terminal.

        Examples:
            >>> result.upper_limit("ns", 0.9).observed
        """
        from gradwire._fitting.limits import upper_limit

        return upper_limit(self, name, level, null, method, toys, seed, progress)

    def sweights(self, yields: Sequence[str], *, sample: int = 0) -> dict[str, Expression]:
        """An expression for each yield's sWeight, by name, to give to `data.reweight`.

        Args:
            yields: The names of the yields of an extended model, which has a term for each.
            sample: Which of several added likelihoods to use.

        Examples:
            >>> signal_only = data.reweight(result.sweights(["ns", "nb"])["ns"])
        """
        from gradwire._fitting.sweights import sweights

        return sweights(self, yields, sample)

    def projection(
        self,
        expression: Expression | str | None = None,
        bins: int | ArrayLike = 50,
        *,
        range: tuple[float, float] | None = None,
        over: Dataset | None = None,
        sample: int = 0,
        components: Components = None,
        label: str | None = None,
    ) -> Projection:
        """Histograms a variable in the data and under the fit, for a plot.

        Args:
            expression: A column's name or an expression. The default is the model's one observable.
            bins: A count of equal bins, or a list of edges. A binned fit keeps its own.
            range: The ends of a count of bins. The default is the observable's range, or else the
                span of the data.
            over: A simulation to use in place of the likelihood's `mc`.
            sample: Which of several added likelihoods to show.
            components: The curves to add: a list of tags, or a dict from names to the tags that add
                coherently in each. The default is one for each outermost tag.
            label: The text on the horizontal axis.

        Examples:
            >>> result.projection("m", 40, label="Mass (GeV)").save("mass.png")
        """
        return project(
            self,
            expression,
            bins,
            range=range,
            over=over,
            sample=sample,
            components=components,
            label=label,
        )

    def dalitz(
        self,
        x: Expression | str,
        y: Expression | str,
        bins: int | Sequence[int | ArrayLike] = 30,
        *,
        range: Sequence[tuple[float, float] | None] | None = None,
        over: Dataset | None = None,
        sample: int = 0,
        labels: tuple[str, str] | None = None,
    ) -> DalitzPlot:
        """Compares the fit with the data in two variables, `x` and `y`, bin by bin.

        Each is an expression or a column's name. `bins` is a count for both, or a count or edges
        for each. `range` has (low, high) for each, by default the span of the data. `over` and
        `sample` are as for `projection`, and `labels` are those of the axes.

        Examples:
            >>> result.dalitz("sigma1", "sigma2").save("dalitz.png")
        """
        return dalitz(self, (x, y), bins, range, over, sample, labels)

    def to_json(self) -> str:
        """The text that `save` writes.

        Examples:
            >>> json.loads(result.to_json())["values"]
        """
        return storage.to_json(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the result to `path` as JSON, which `gw.load_result` reads.

        Examples:
            >>> result.save("fit.json")
        """
        storage.save(self, path)

    @cached_property
    def _decoded(self) -> Errors | None:
        if isinstance(self._errors, bytes):
            return Errors.decoded(self._errors, len(self.values))
        return self._errors

    @property
    def _spread(self) -> Spread | None:
        return None if self._decoded is None else self._decoded.spread

    @property
    def _basis(self) -> quantities.Basis:
        return quantities.Basis(self._probes, self.parameter_names, self._propagated, self._noise)

    @property
    def _unit(self) -> float:
        return 1.0 if self._decoded is None else self._decoded.unit

    @property
    def _noise(self) -> Noise:
        inverse = None if self._decoded is None else self._decoded.inverse_hessian
        likelihood = None if inverse is None else self._likelihood
        return Noise(self.point, self.parameter_names, self._origins, likelihood, inverse)

    @property
    def _probes(self) -> list[dict[str, float]]:
        """The fitted point, and then one that is a step off each bound."""
        best = np.array(list(self.values.values()))
        beside = [] if self._spread is None else (best + self._spread.held).tolist()
        return [self.point, *(self.fixed | dict(zip(self.values, p, strict=True)) for p in beside)]

    def _propagated(self, values: Array, gradients: Array) -> Array:
        """The errors of quantities, from their gradients. NaN for one that is not determined."""
        if self._spread is None:
            return np.full(values.shape[1], math.nan)
        with np.errstate(invalid="ignore"):
            errors = np.sqrt(
                np.maximum(((gradients @ self._spread.covariance) * gradients).sum(1), 0)
            )
            drift = np.linalg.norm(gradients @ self._spread.flat.T, axis=1)
        stuck = (errors == 0) & gradients.any(axis=1) & (drift == 0)
        known = (drift <= 1e-5 * errors + 1e-12 * np.abs(values[0])) & ~stuck
        return np.where(known & ~quantities.set_by_bounds(values, errors), errors, math.nan)

    def _footnotes(self) -> Iterable[str]:
        if self.simulation is not None:
            yield _SIMULATIONS[self.simulation]
        if self.effective_mc_size is not None and self.effective_mc_size < math.inf:
            yield f"effective size of the simulation: {self.effective_mc_size:,.0f} events"
        yield from (f"note: {note}" for note in self.notes)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle, like a saved result, has no likelihood."""
        return vars(self) | {"_likelihood": None}

    def __copy__(self) -> FitResult:
        return replace(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FitResult) and self.to_json() == other.to_json()

    def _contents(self, **more_errors: Mapping[str, float]) -> Iterator[str | Table]:
        verdict = "valid minimum" if self.valid else f"NOT a valid minimum ({self.status})"
        yield f"{verdict}, objective {self.objective:.12g}, {_METHODS[self.error_method]}"
        yield from parameter_tables(self.values, self.fixed, {"error": self.errors, **more_errors})
        yield from self._footnotes()

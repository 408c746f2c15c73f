"""The likelihood along one parameter, with the others at their best.

The parameter is held by the minimiser and stays free in the kernel, so nothing is compiled.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gradwire._base.arrays import Array, real_array
from gradwire._base.errors import Error, InvalidArgumentError, unknown_name
from gradwire._calls.dealing import Study
from gradwire._calls.fit_calls import fit_one
from gradwire._fitting.outcomes import Reader, fitter_with_bar
from gradwire._fitting.result import Errors, FitResult
from gradwire._fitting.single import fit
from gradwire._fitting.solutions import AS_LOW, rise
from gradwire._fitting.tables import Table, Tabular
from gradwire._model.leaves import Parameter
from gradwire.v1 import fit_pb2


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Tabular):
    """The likelihood along one parameter, with the others at their best. It shows as a table.

    Attributes:
        name: The parameter.
        values: Its values, rising.
        delta: The rise of -ln L above the fit, times `scale`. It is NaN where no fit converged.
        scale: The factor that makes a rise of 0.5 one error, under weights or a simulation's noise.
        calibrated: Whether a rise of 0.5 is one standard deviation.
        points: A row of the free parameters for each value.

    Examples:
        >>> scan = result.profile("mean")
        >>> plt.plot(scan.values, scan.delta)
    """

    name: str
    values: Array
    delta: Array
    scale: float
    calibrated: bool
    points: Array
    _search: _Search

    @property
    def lower_minimum(self) -> FitResult | None:
        """A fit from the lowest point that was seen, if that is below the profiled fit."""
        return self._search.lower

    def interval(self, sigmas: float = 1.0) -> tuple[float, float]:
        """Where the profile has risen by `sigmas**2 / 2` on either side of its lowest minimum.

        The ends are found by more fits, beyond the scan if need be. An end is the parameter's bound
        if the profile gets there first, infinite if it never rises enough, and NaN if the fits
        fail.

        Examples:
            >>> low, high = scan.interval(sigmas=2)
        """
        if not self.calibrated:
            raise InvalidArgumentError("the profile is not calibrated, so it gives no interval")
        if not 0 < sigmas < math.inf:
            raise InvalidArgumentError(f"sigmas must be positive but is {sigmas!r}")
        return self._search.interval(sigmas)

    def _footnotes(self) -> Iterator[str]:
        if not self.calibrated:
            yield "note: NOT calibrated: with weights, a rise of 0.5 is not one standard deviation"
        elif self.scale != 1:
            yield f"note: rescaled by {self.scale:.4g} for the weights or the simulation's noise"
        if self.lower_minimum is not None:
            yield f"note: {self._search.warning()}"

    def _contents(self) -> Iterator[str | Table]:
        rows = [[f"{v:.8g}", f"{d:.4f}"] for v, d in zip(self.values, self.delta, strict=True)]
        yield Table([self.name, "delta"], rows)
        yield from self._footnotes()


class _Search:
    """Has the server find intervals, each about the lowest point that is known by then."""

    def __init__(
        self, result: FitResult, name: str, start: fit_pb2.FitTask, step: float, scale: float
    ) -> None:
        """`start` is the task of the lowest point."""
        self._result, self._name, self._start = result, name, start.SerializeToString()
        self._step, self._scale = step, scale
        self._intervals: dict[float, tuple[float, float]] = {}
        self.lower: FitResult | None = None

    def interval(self, sigmas: float) -> tuple[float, float]:
        if sigmas not in self._intervals:
            start, reader = fit_pb2.FitTask.FromString(self._start), reader_of(self._result)
            task = fit_pb2.FitTask(start=start.start)
            task.interval.centre.CopyFrom(start.profile)
            task.interval.rise, task.interval.step = (
                sigmas**2 / 2 / self._scale,
                sigmas * self._step,
            )
            outcome = fit_one(reader.sent(), task, None)
            self.consider(reader.result_or_raise(outcome))
            assert not isinstance(outcome, Error)
            self._intervals[sigmas] = outcome.interval.low, outcome.interval.high
        return self._intervals[sigmas]

    def consider(self, found: FitResult) -> None:
        """Reports it if it is below every minimum that is known."""
        known = self.lower or self._result
        if self._name in known.values and found.converged and rise(known, found) < -AS_LOW:
            self.lower = fit(known.likelihood, found.point, errors=known._choice, progress=False)
            warnings.warn(self.warning(), stacklevel=4)

    def warning(self) -> str:
        assert self.lower is not None
        return (
            f"the scan went below the fit, by {self._result.objective - self.lower.objective:.3g} "
            f"at {self._name} = {self.lower.values[self._name]:.6g}; .lower_minimum is the fit "
            "from there, and intervals are about it"
        )


def profile(
    result: FitResult, name: str, values: int | ArrayLike, width: float, progress: bool | None
) -> Profile:
    likelihood, known = result.likelihood, result._decoded
    space = likelihood._space
    if name not in space.place:
        raise unknown_name("parameter", name, space.place)
    if known is None:
        raise InvalidArgumentError(
            f"a profile needs a fit with errors, but this one is {result.status}"
        )
    settings = next(p for p in space.parameters if p.name == name)
    grid = _grid(result, settings, values, width)
    k, best = space.place[name], space.resolve(result.point)
    free, error = name in result.values, result.errors.get(name, math.nan)
    point = fit_pb2.ProfilePoint(
        parameter=space.parameters.index(settings),
        covariance=known.spread.covariance[k].tolist() if error > 0 else (),
    )
    fits = _refits(reader_of(result), best.free[0].tolist(), point, grid, progress)
    weighted = result.error_method == "sandwich"
    scale = known.profile_scales[k] if free and known.profile_scales else 1.0
    rises = np.array([r.objective - result.objective if r.converged else math.nan for r in fits])
    points = np.array([list(r.values.values()) for r in fits])
    for j, parameter in enumerate(space.free):  # A phase is followed across its bounds.
        if parameter.periodic:
            period = parameter.bounds[1] - parameter.bounds[0]
            points[:, j] -= period * np.round((points[:, j] - best.free[0, j]) / period)
    if free:
        points[:, k] = grid
    point.value, start = result.point[name], best.free[0].copy()
    if settings.periodic:  # In the period that was scanned.
        period = settings.bounds[1] - settings.bounds[0]
        point.value += period * round(((grid[0] + grid[-1]) / 2 - point.value) / period)
    lowest = int(np.argmin(np.nan_to_num(rises, nan=math.inf)))
    if rises[lowest] < -AS_LOW * result._unit:
        point.value, start = grid[lowest], points[lowest].copy()
    if free:
        start[k] = point.value
    step = error if error > 0 else float(np.ptp(grid)) / len(grid) or 1.0
    search = _Search(
        result, name, fit_pb2.FitTask(start=start.tolist(), profile=point), step, scale
    )
    search.consider(fits[lowest])
    if calibrated := not weighted or error > 0:
        search.interval(1.0)  # So that it outlasts the client.
    return Profile(name, grid, scale * rises, scale, calibrated, points, search)


def interval(result: FitResult, name: str, sigmas: float) -> tuple[float, float]:
    known, k = errors_of(result, name, "an interval")
    if not 0 < sigmas < math.inf:
        raise InvalidArgumentError(f"sigmas must be positive but is {sigmas!r}")
    has_error = result.errors[name] > 0
    if result.error_method == "sandwich" and not has_error:
        raise InvalidArgumentError(
            f"{name!r} has no error, so with weights its profile is not calibrated"
        )
    point = fit_pb2.ProfilePoint(
        parameter=position_of(result, name),
        value=result.values[name],
        covariance=known.spread.covariance[k].tolist() if has_error else (),
    )
    start = fit_pb2.FitTask(start=result.values.values(), profile=point)
    scale = known.profile_scales[k] if known.profile_scales else 1.0
    return _Search(result, name, start, step_of(known, k), scale).interval(sigmas)


def errors_of(result: FitResult, name: str, purpose: str) -> tuple[Errors, int]:
    """Those of a fit that converged, and the place of a parameter among the free ones."""
    if name in result.fixed:
        raise InvalidArgumentError(f"{purpose} needs a free parameter, but {name!r} is fixed")
    if name not in result.values:
        raise unknown_name("parameter", name, result.values)
    if result._decoded is None or not result.converged:
        raise InvalidArgumentError(f"{purpose} needs a minimum, but this fit is {result.status}")
    return result._decoded, result.parameter_names.index(name)


def position_of(result: FitResult, name: str) -> int:
    """Among all the parameters, free and fixed."""
    return [parameter.name for parameter in result.likelihood.parameters].index(name)


def step_of(errors: Errors, k: int) -> float:
    """About one error of a free parameter, also if it is at a bound."""
    spread = errors.spread
    return math.sqrt(spread.covariance[k, k] + (spread.held[:, k] ** 2).sum()) or 1.0


def reader_of(result: FitResult) -> Reader:
    likelihood = result.likelihood
    return Reader(likelihood, likelihood._space.resolve(result.point).fixed, result._choice)


def _refits(
    reader: Reader,
    best: list[float],
    point: fit_pb2.ProfilePoint,
    grid: Array,
    progress: bool | None,
) -> list[FitResult]:
    """A fit at each value of the grid. Raises if any of them fails."""
    outcomes: dict[int, fit_pb2.FitOutcome | Error] = {}

    def describe(task: fit_pb2.FitTask, number: int) -> None:
        task.start.extend(best)
        task.profile.CopyFrom(point)
        task.profile.value = grid[number]

    def take(number: int, outcome: fit_pb2.FitOutcome | Error) -> None:
        outcomes[number] = outcome
        bar.update()

    sent = reader.sent()
    with fitter_with_bar(sent.inputs.cluster, progress, "Scanning", len(grid)) as (fitter, bar):
        fitter.run([Study(sent, len(grid), describe, take)])
    return [reader.result_or_raise(outcomes[number]) for number in range(len(grid))]


def _limits(settings: Parameter) -> tuple[float, float]:
    return (-math.inf, math.inf) if settings.periodic else settings.bounds


def _grid(result: FitResult, settings: Parameter, values: int | ArrayLike, width: float) -> Array:
    name, (low, high) = settings.name, _limits(settings)
    if isinstance(values, int | np.integer):
        centre, reach = result.point[name], width * result.errors.get(name, math.nan)
        if values < 3 or not 0 < width < math.inf:
            raise InvalidArgumentError("a profile needs at least 3 values, and a positive width")
        if math.isnan(reach):
            raise InvalidArgumentError(
                f"{name!r} has no error to set the range, so list the values"
            )
        return np.linspace(max(low, centre - reach), min(high, centre + reach), int(values))
    grid = real_array("a profile's values", values).astype(np.float64)
    if (
        grid.ndim != 1
        or not len(grid)
        or not (np.isfinite(grid) & (low <= grid) & (grid <= high)).all()
    ):
        raise InvalidArgumentError(
            f"a profile's values must be a list of finite numbers within [{low}, {high}]"
        )
    return np.unique(grid)

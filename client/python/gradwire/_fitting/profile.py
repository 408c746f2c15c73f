"""The likelihood along one parameter, with the others at their best.

The parameter is held by the minimiser and stays free in the kernel, so nothing is compiled.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gradwire._base.arrays import Array, real_array
from gradwire._base.errors import Error, InvalidArgumentError, unknown_name
from gradwire._calls.dealing import Study
from gradwire._fitting.outcomes import Reader, fitter_with_bar
from gradwire._fitting.result import FitResult
from gradwire._fitting.tables import table
from gradwire._model.leaves import Parameter
from gradwire.v1 import fit_pb2

_BELOW = 1e-3  # A fall that is more than the fits' own tolerance.


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    name: str
    values: Array  # Of the parameter, rising.
    delta: Array  # `scale` times the rise above the fit. NaN where no fit converged.
    scale: float  # 1 without weights. With them, what makes a rise of 0.5 the sandwich's error.
    calibrated: bool  # Whether a rise of 0.5 is one standard deviation.
    points: Array  # The free parameters at each value.
    _fitted: float  # The fit's value of the parameter, where `delta` is 0.
    _free: bool  # Whether the fit varied it.
    _bounds: tuple[float, float]

    def interval(self, sigmas: float = 1.0) -> tuple[float, float]:
        """Where `delta` first rises by sigmas**2 / 2 on either side of its minimum.

        An end is the parameter's bound if the scan gets there first, and NaN if it reaches neither.
        """
        if not self.calibrated:
            raise InvalidArgumentError("the profile is not calibrated, so it gives no interval")
        if not 0 < sigmas < math.inf:
            raise InvalidArgumentError(f"sigmas must be positive but is {sigmas!r}")
        values, delta = self._with_minimum()
        if np.isnan(delta).all():
            return math.nan, math.nan
        lowest = int(np.nanargmin(delta))
        # The root of a parabola is straight, which makes interpolating exact for one.
        heights = np.sqrt(2 * (delta - delta[lowest]))

        def crossing(outward: range, last: float, bound: float) -> float:
            for k in outward:
                inner = k - outward.step
                if not heights[k] < sigmas:
                    share = (sigmas - heights[inner]) / (heights[k] - heights[inner])
                    return float(values[inner] + share * (values[k] - values[inner]))
            return bound if last == bound else math.nan

        return (
            crossing(range(lowest - 1, -1, -1), values[0], self._bounds[0]),
            crossing(range(lowest + 1, len(values)), values[-1], self._bounds[1]),
        )

    def _with_minimum(self) -> tuple[Array, Array]:
        """The scan with a point at its minimum, which may lie between two of `values`.

        It is all NaN if the minimum lies beyond them.
        """
        values, delta = self.values, self.delta
        distances = np.abs(values - self._fitted)
        if distances.min() > 1e-6 * distances.max():
            place = np.searchsorted(values, self._fitted)
            values, delta = np.insert(values, place, self._fitted), np.insert(delta, place, 0)
        if np.isnan(delta).all() or (self._free and not (delta < -_BELOW).any()):
            return values, delta
        k = int(np.nanargmin(delta))
        if values[k] in self._bounds:
            return values, delta
        if k in (0, len(values) - 1) or np.isnan(delta[k - 1 : k + 2]).any():
            return values, np.full(len(values), math.nan)
        (left, right), rises = values[[k - 1, k + 1]] - values[k], delta[[k - 1, k + 1]] - delta[k]
        curvature = (rises[1] / right - rises[0] / left) / (right - left)
        if not curvature > 0:
            return values, delta
        shift = (right - rises[1] / right / curvature) / 2
        place = k + (shift > 0)
        return (
            np.insert(values, place, values[k] + shift),
            np.insert(delta, place, delta[k] - curvature * shift**2),
        )

    def _footnotes(self) -> Iterator[str]:
        if not self.calibrated:
            yield "note: NOT calibrated: with weights, a rise of 0.5 is not one standard deviation"
        elif self.scale != 1:
            yield f"note: rescaled by {self.scale:.4g} for the weights"
        if self._free and (self.delta < -_BELOW).any():
            yield "note: the scan went below the fit, which is therefore not the lowest minimum"

    def __repr__(self) -> str:
        rows = ([f"{v:.8g}", f"{d:.4f}"] for v, d in zip(self.values, self.delta, strict=True))
        return table([], [self.name, "delta"], rows, self._footnotes())


def profile(
    result: FitResult, name: str, values: int | ArrayLike, width: float, progress: bool | None
) -> Profile:
    likelihood, spread = result.likelihood, result._spread
    space = likelihood._space
    if name not in space.place:
        raise unknown_name("parameter", name, space.place)
    if spread is None:
        raise InvalidArgumentError(
            f"a profile needs a fit with errors, but this one is {result.status}"
        )
    settings = next(p for p in space.parameters if p.name == name)
    grid = _grid(result, settings, values, width)
    k, best = space.place[name], space.resolve(result.point)
    free, error = name in result.values, result.errors.get(name, math.nan)
    point = fit_pb2.ProfilePoint(
        parameter=space.parameters.index(settings),
        covariance=spread.covariance[k].tolist() if error > 0 else (),
    )
    fits = _refits(Reader(likelihood, best.fixed), best.free[0].tolist(), point, grid, progress)
    weighted = result.error_method == "sandwich"
    scale = float(spread.hessian_variances[k] / error**2) if weighted and error > 0 else 1.0
    rises = [fit.objective - result.objective if fit.converged else math.nan for fit in fits]
    points = np.array([list(fit.values.values()) for fit in fits])
    for j, parameter in enumerate(space.free):  # A phase is followed across its bounds.
        if parameter.periodic:
            period = parameter.bounds[1] - parameter.bounds[0]
            points[:, j] -= period * np.round((points[:, j] - best.free[0, j]) / period)
    if free:
        points[:, k] = grid
    fitted = result.point[name]
    if settings.periodic:  # In the period that was scanned.
        period = settings.bounds[1] - settings.bounds[0]
        fitted += period * round(((grid[0] + grid[-1]) / 2 - fitted) / period)
    delta, calibrated = scale * np.array(rises), not weighted or error > 0
    return Profile(name, grid, delta, scale, calibrated, points, fitted, free, _limits(settings))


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

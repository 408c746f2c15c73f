"""The confidence region of two parameters. Its edge is found along lines through the minimum."""

from __future__ import annotations

import math
import os
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import Error, InvalidArgumentError
from gradwire._base.printable import printable
from gradwire._calls.dealing import Study
from gradwire._fitting.figures import FIT_COLOUR, LITERAL, new_figure, save_picture
from gradwire._fitting.outcomes import fitter_with_bar
from gradwire._fitting.profile import errors_of, position_of, reader_of
from gradwire._fitting.result import FitResult
from gradwire._fitting.solutions import AS_LOW, rise
from gradwire._handles.generating import checked_count, require_toys
from gradwire.v1 import fit_pb2

_ONE_SIGMA = math.erf(math.sqrt(0.5))


@dataclass(frozen=True, eq=False)
class Contour:
    """The edge of the confidence region of two parameters.

    Attributes:
        names: The two parameters.
        points: A row for each point, in turn round the minimum. One that was not found is NaN or
            infinite.
        best: The fitted values of the two.
        level: The probability that the region holds the truth.

    Examples:
        >>> result.contour("ns", "nb", level=0.95).points
    """

    names: tuple[str, str]
    points: Array
    best: tuple[float, float]
    level: float

    def plot(self, axes: Any = None, **style: Any) -> Any:
        """Draws the contour, and returns the axes.

        Args:
            axes: The matplotlib axes to draw on. By default there is a new figure.
            **style: Options for matplotlib's `plot`, such as `color` or `label`.

        Examples:
            >>> axes = result.contour("ns", "nb").plot()
            >>> result.contour("ns", "nb", level=0.95).plot(axes, linestyle="--")
        """
        axes = new_figure().subplots() if axes is None else axes
        closed = np.append(self.points, self.points[:1], axis=0)
        axes.plot(*closed.T, **{"color": FIT_COLOUR, "label": f"{self.level:.1%}"} | style)
        axes.plot(*self.best, "+", color="black")
        axes.set_xlabel(printable(self.names[0]), **LITERAL)
        axes.set_ylabel(printable(self.names[1]), **LITERAL)
        axes.legend(frameon=False)
        return axes

    def save_plot(self, path: str | os.PathLike[str], *, dpi: float = 150) -> None:
        """Draws the contour into the file `path`, such as a .png or .pdf, at `dpi` dots an inch.

        Examples:
            >>> result.contour("ns", "nb").save_plot("contour.pdf")
        """
        save_picture(path, lambda figure: self.plot(figure.subplots()), dpi)


def contour(
    result: FitResult,
    first: str,
    second: str,
    level: float | None,
    sigmas: float | None,
    count: int,
    progress: bool | None,
) -> Contour:
    height = _height(level, sigmas)
    lines = -(-checked_count("points", count, 4, 100_000) // 2)
    (known, i), (_, j) = (errors_of(result, name, "a contour") for name in (first, second))
    if i == j or not {first, second}.isdisjoint(result.undetermined):
        raise InvalidArgumentError(
            "a contour needs two different parameters that the data determine"
        )
    likelihood, pair = result.likelihood, [i, j]
    require_toys(likelihood._cluster)
    covariance = known.spread.covariance + known.spread.held.T @ known.spread.held
    own, angles = covariance[np.ix_(pair, pair)], np.pi * (np.arange(lines) + 0.5) / lines
    steps = np.column_stack([np.cos(angles), np.sin(angles)]) @ np.linalg.cholesky(own).T
    directions = steps @ np.linalg.solve(own, covariance[pair])
    rises = np.full(lines, height)
    if known.profile_scales:  # Under weights or noise, one error is another rise along each line.
        inverse = np.linalg.pinv(likelihood.hessian(result.point), hermitian=True)
        rises *= np.einsum("ki,ij,kj->k", steps, np.linalg.inv(inverse[np.ix_(pair, pair)]), steps)
    # Each line is followed in the parameter that changes most along it.
    leads = np.argmax(steps**2 / own.diagonal(), axis=1)
    names, best = (first, second), np.array([result.values[first], result.values[second]])
    reader, points = reader_of(result), np.empty((2, lines, 2))

    def describe(task: fit_pb2.FitTask, k: int) -> None:
        lead = leads[k]
        task.start.extend(result.values.values())
        task.interval.centre.parameter = position_of(result, names[lead])
        task.interval.centre.value = best[lead]
        task.interval.centre.covariance.extend(directions[k] / steps[k, lead])
        task.interval.companion = position_of(result, names[1 - lead])
        task.interval.rise = rises[k]
        task.interval.step = abs(steps[k, lead]) * math.sqrt(2 * height)

    def take(k: int, outcome: fit_pb2.FitOutcome | Error) -> None:
        found, lead = reader.result_or_raise(outcome), leads[k]
        assert not isinstance(outcome, Error)
        if found.converged and rise(result, found) < -AS_LOW:
            raise InvalidArgumentError(
                f"there is a lower minimum, at {found.values}; fit from there"
            )
        centre = np.array([found.values[name] for name in names])
        ends = np.array([outcome.interval.high, outcome.interval.low]) - centre[lead]
        lengths = ends[:: 1 if steps[k, lead] > 0 else -1] / steps[k, lead]
        points[:, k] = centre + np.outer(lengths, steps[k])
        bar.update()

    with fitter_with_bar(likelihood._cluster, progress, "Contour", lines) as (fitter, bar):
        fitter.run([Study(reader.sent(), lines, describe, take)])
    if lost := np.count_nonzero(~np.isfinite(points).all(axis=2)):
        warnings.warn(
            f"the contour has no edge, or its fits failed, in {lost} directions", stacklevel=3
        )
    return Contour(names, points.reshape(-1, 2), (best[0], best[1]), -math.expm1(-height))


def _height(level: float | None, sigmas: float | None) -> float:
    """The rise of the objective at the edge."""
    if sigmas is None:
        level = _ONE_SIGMA if level is None else level
        if not 0 < level < 1:
            raise InvalidArgumentError(f"level must be between 0 and 1 but is {level!r}")
        return -math.log1p(-level)
    if level is not None or not 0 < sigmas < math.inf:
        raise InvalidArgumentError("give either a level, or a positive number of sigmas")
    return sigmas**2 / 2

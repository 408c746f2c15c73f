"""Compares a fit with its data, in the bins of one variable."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gradwire._base.arrays import Array, real_array
from gradwire._base.errors import InvalidArgumentError
from gradwire._fitting import projection_plots
from gradwire._fitting.goodness import Goodness, goodness
from gradwire._fitting.histograms import Histograms

_MOST_BINS = 1_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Projection:
    """Histograms of the weighted data, and of what the fit expects.

    Attributes:
        label: That of the horizontal axis.
        edges: One more than there are bins. A bin has its lower edge, and the last has both.
        data: The sums of weights.
        data_errors: The roots of the sums of squared weights, or of counts.
        model: What the fit expects.
        model_errors: The simulation's noise in that, which is 0 for a grid.
        components: Each one by its name, on the scale of the model. Interference is in none.
        pulls: The data less the model, over their error. NaN for a bin that is empty in both.
        data_outside: The sums of weights below and above the edges.
        model_outside: What the fit expects there.
        outside_count: How many events of the data are in no bin.
        goodness: The chi-square of these bins.
        curve: If the model was integrated and not simulated: places along the axis, the model's
            height there in events for each bin, and the same for each component.

    Examples:
        >>> result.projection("mass", 40).save("mass.png")
    """

    label: str
    edges: Array
    data: Array
    data_errors: Array
    model: Array
    model_errors: Array
    components: dict[str, Array]
    pulls: Array
    data_outside: tuple[float, float]
    model_outside: tuple[float, float]
    outside_count: int
    goodness: Goodness
    curve: tuple[Array, Array, dict[str, Array]] | None = None

    def plot(
        self, figure: Any = None, *, log: bool = False, title: str | None = None
    ) -> tuple[Any, Any]:
        """Draws the histograms and the pulls, and returns the axes of each.

        Args:
            figure: A matplotlib Figure or SubFigure. By default it is a new figure of pyplot's.
            log: Whether the vertical scale is logarithmic.
            title: A heading.

        Examples:
            >>> main, pulls = projection.plot(log=True)
        """
        return projection_plots.draw(self, figure, log, title)

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        log: bool = False,
        title: str | None = None,
        dpi: float = 150,
    ) -> None:
        """Writes the plot to a file.

        Args:
            path: Its ending chooses the format, such as .png, .pdf or .svg.
            log: Whether the vertical scale is logarithmic.
            title: A heading.
            dpi: The dots for each inch.

        Examples:
            >>> projection.save("mass.pdf")
        """
        projection_plots.save(self, Path(path), log, title, dpi)

    def __repr__(self) -> str:
        return (
            f"<gradwire.Projection {self.label!r}: {len(self.data)} bins from {self.edges[0]:g} to "
            f"{self.edges[-1]:g}, {self.outside_count} events outside, "
            f"components {tuple(self.components)}>"
        )


def bin_edges(bins: int | ArrayLike, span: tuple[float, float] | None) -> Array | None:
    """Checks a binning, and returns its edges, or None if they depend on the data."""
    if isinstance(bins, int | np.integer) and not isinstance(bins, bool):
        if not 1 <= bins <= _MOST_BINS:
            raise InvalidArgumentError(f"bins must be from 1 to {_MOST_BINS:,} but is {bins}")
        if span is None:
            return None
        ends = real_array("the range", span).astype(np.float64)
        if ends.shape != (2,) or not 0 < float(ends[1]) - float(ends[0]) < math.inf:
            raise InvalidArgumentError(
                f"the range must be two finite numbers, the lower first, but is {span!r:.80}"
            )
        edges: Array = np.linspace(ends[0], ends[1], int(bins) + 1)
    else:
        edges = real_array("bins", bins).astype(np.float64)
        if edges.ndim != 1 or len(edges) < 2:
            raise InvalidArgumentError(
                f"bins must be a whole number or at least two edges, but is {bins!r:.80}"
            )
        if span is not None:
            raise InvalidArgumentError("give either the bins' edges or a range, and not both")
    if not np.isfinite(edges).all() or not (edges[:-1] < edges[1:]).all():
        raise InvalidArgumentError("the bins' edges must be finite, and each above the one before")
    return edges


def pulls_of(seen: Histograms, model: Array, model_errors: Array) -> tuple[Array, Array, float]:
    """The pulls, the variances that the fit expects, and the variance that one event brings."""
    data = seen.sums[0]
    # A bin with no data has no measured error, and against the simulation's alone its pull would
    # be huge. It takes the variance that the fit's events there would have, at the data's weights.
    variance_an_event = seen.squares.sum() / abs(data.sum()) if data.sum() else 0.0
    variances = np.where(seen.counts[0] > 0, seen.squares[0], variance_an_event * abs(model))
    with np.errstate(invalid="ignore"):
        pulls = (data - model) / np.sqrt(variances + model_errors**2)
    return pulls, variance_an_event * abs(model) + model_errors**2, variance_an_event


def compare(
    label: str,
    edges: Array,
    seen: Histograms,
    curves: Array,
    model_errors: Array,
    names: list[str],
    fitted_count: int,
) -> Projection:
    """`curves` has a row for the model and then for each name. All have the two outer bins."""
    data, data_errors = seen.sums[0], np.sqrt(seen.squares[0])
    pulls, expected_variances, variance_an_event = pulls_of(seen, curves[0], model_errors)
    inside = slice(1, -1)
    return Projection(
        label=label,
        edges=edges,
        data=data[inside],
        data_errors=data_errors[inside],
        model=curves[0, inside],
        model_errors=model_errors[inside],
        components=dict(zip(names, curves[1:, inside], strict=True)),
        pulls=pulls[inside],
        data_outside=(float(data[0]), float(data[-1])),
        model_outside=(float(curves[0, 0]), float(curves[0, -1])),
        outside_count=int(seen.counts[0, 0] + seen.counts[0, -1]),
        goodness=goodness(
            data[inside],
            curves[0, inside],
            expected_variances[inside],
            variance_an_event,
            fitted_count,
        ),
    )

"""Compares a fit with its data in two variables, as on a Dalitz plot."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from gradwire._base.arrays import Array
from gradwire._base.errors import InvalidArgumentError
from gradwire._base.printable import printable
from gradwire._fitting.figures import FIGURE, LITERAL, matplotlib, save_picture
from gradwire._fitting.goodness import Goodness, goodness
from gradwire._fitting.projecting import chosen_part, simulate, variable_of
from gradwire._fitting.projections import bin_edges, pulls_of
from gradwire._handles.dataset import Dataset
from gradwire._likelihood.parts import SamplePart
from gradwire._model.expression import Expression

if TYPE_CHECKING:
    from gradwire._fitting.result import FitResult

_MOST_BINS = 250_000
_INCHES = 12.0, 3.9


@dataclass(frozen=True, eq=False, repr=False)
class DalitzPlot:
    """The weighted data and what the fit expects, in bins of two variables.

    `result.dalitz` makes one. Each array has an index for x, and then one for y.

    Attributes:
        labels: Those of the two axes.
        edges: Those of the bins, on each axis.
        data: The sums of weights.
        data_errors: The roots of the sums of squared weights.
        model: What the fit expects.
        model_errors: The simulation's noise in that.
        pulls: The data less the model, over the error that the fit expects. NaN for an empty bin.
        outside_count: How many events of the data are in no bin.
        goodness: The chi-square of these bins.

    Examples:
        >>> worst = np.nanmax(np.abs(result.dalitz("sigma1", "sigma2").pulls))
    """

    labels: tuple[str, str]
    edges: tuple[Array, Array]
    data: Array
    data_errors: Array
    model: Array
    model_errors: Array
    pulls: Array
    outside_count: int
    goodness: Goodness

    def plot(self, figure: Any = None, *, log: bool = False, title: str | None = None) -> Any:
        """Draws the data, the fit and the pulls into a matplotlib `figure`, by default a new one.

        `log` gives the first two a logarithmic scale, and `title` heads all. Returns the axes.

        Examples:
            >>> data_axes, fit_axes, pull_axes = plot.plot(log=True)
        """
        if figure is None:
            figure = matplotlib("pyplot").figure(**FIGURE | {"figsize": _INCHES})
        panels = figure.subplots(1, 3, sharex=True, sharey=True)
        shown = np.concatenate([self.data, self.model])
        if log and not (shown > 0).any():
            raise InvalidArgumentError("no bin is positive, so the scale cannot be logarithmic")
        colours = matplotlib("colors")
        least = max(shown[shown > 0].min(initial=math.inf), shown.max() / 1e4)
        scale = (
            colours.LogNorm(least, shown.max())
            if log
            else colours.Normalize(min(shown.min(), 0), shown.max())
        )
        for panel, heights in zip(panels, (self.data, self.model), strict=False):
            mesh = panel.pcolormesh(*self.edges, np.ma.masked_equal(heights, 0).T, norm=scale)
        figure.colorbar(mesh, ax=panels[:2], label="Events / bin")
        mesh = panels[2].pcolormesh(*self.edges, self.pulls.T, cmap="RdBu_r", vmin=-4, vmax=4)
        figure.colorbar(mesh, ax=panels[2], label="Pull", extend="both")
        found = self.goodness
        verdict = f": χ² / ndf = {found.chi2:.1f} / {found.ndf}" if found.ndf > 0 else ""
        outside = f" ({self.outside_count:,} outside)" if self.outside_count else ""
        for panel, name in zip(panels, (f"Data{outside}", "Fit", f"Pulls{verdict}"), strict=True):
            panel.set_title(name, loc="left", fontsize="medium")
            panel.set_xlabel(printable(self.labels[0], keep="\n"), **LITERAL)
        panels[0].set_ylabel(printable(self.labels[1], keep="\n"), **LITERAL)
        if title is not None:
            figure.suptitle(printable(title, keep="\n"), **LITERAL)
        return tuple(panels)

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        log: bool = False,
        title: str | None = None,
        dpi: float = 150,
    ) -> None:
        """Writes the plot to `path`, such as a .png or .pdf file, at `dpi` dots an inch.

        `log` and `title` are as for `plot`.

        Examples:
            >>> result.dalitz("sigma1", "sigma2").save("dalitz.png")
        """

        def draw(figure: Any) -> None:
            figure.set_size_inches(_INCHES)
            self.plot(figure, log=log, title=title)

        save_picture(path, draw, dpi)

    def __repr__(self) -> str:
        across, up = self.data.shape
        return f"<gradwire.DalitzPlot of {self.labels}: {across} by {up} bins>"


def dalitz(
    result: FitResult,
    wanted: tuple[Expression | str, Expression | str],
    bins: int | Sequence[int | ArrayLike],
    spans: Sequence[tuple[float, float] | None] | None,
    over: Dataset | None,
    sample: int,
    labels: tuple[str, str] | None,
) -> DalitzPlot:
    part = chosen_part(result, sample)
    if not isinstance(part, SamplePart) or part.sample._bins is not None:
        raise InvalidArgumentError("a Dalitz plot needs a fit to single events, not to a histogram")
    counts = [bins, bins] if isinstance(bins, int | np.integer) else bins
    spans = [None, None] if spans is None else spans
    for name, pair in {"bins": counts, "range": spans, "labels": labels or "xy"}.items():
        if not hasattr(pair, "__len__") or len(pair) != 2:
            raise InvalidArgumentError(f"{name} needs one entry for each axis but is {pair!r:.80}")
    checked = [bin_edges(count, span) for count, span in zip(counts, spans, strict=True)]
    axes = [count if own is None else own for count, own in zip(counts, checked, strict=True)]
    if math.prod(np.size(own) - 1 if np.ndim(own) else np.sum(own) for own in axes) > _MOST_BINS:
        raise InvalidArgumentError(f"a Dalitz plot can have at most {_MOST_BINS:,} bins")

    variables, names = zip(*(variable_of(part, each) for each in wanted), strict=True)
    found = simulate(result, part, variables, axes, over, {})
    _, variances, variance_an_event = pulls_of(found.seen, found.sums[0], found.errors)
    across, up = found.edges

    def inside(flat: Array) -> Array:
        return flat.reshape(len(across) + 1, len(up) + 1)[1:-1, 1:-1]

    data, model, variances = inside(found.seen.sums), inside(found.sums), inside(variances)
    # Most bins have few events, where the error that the data show would bias the pulls. A bin that
    # the simulation misses, at the edge of the plot, has only that error.
    spreads = np.sqrt(np.where(variances > 0, variances, inside(found.seen.squares)))
    with np.errstate(invalid="ignore"):
        pulls = (data - model) / spreads
    filled = variances > 0
    first, second = map(str, labels or names)
    return DalitzPlot(
        labels=(first, second),
        edges=(across, up),
        data=data,
        data_errors=np.sqrt(inside(found.seen.squares)),
        model=model,
        model_errors=inside(found.errors),
        pulls=pulls,
        outside_count=int(found.seen.counts.sum() - inside(found.seen.counts).sum()),
        goodness=goodness(
            data[filled], model[filled], variances[filled], variance_an_event, found.fitted_count
        ),
    )

"""Draws a projection with matplotlib."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gradwire._base.errors import InvalidArgumentError
from gradwire._base.printable import printable
from gradwire._fitting.figures import (
    COLOURS,
    FIT_COLOUR,
    LITERAL,
    matplotlib,
    new_figure,
    save_picture,
)

if TYPE_CHECKING:
    from gradwire._fitting.projections import Projection

_DASHES = "-", "--", ":", "-."
_LEGEND_ROWS_INSIDE = 7
_LEGEND_ROWS_BESIDE = 20


def save(projection: Projection, path: Path, log: bool, title: str | None, dpi: float) -> None:
    save_picture(path, lambda figure: draw(projection, figure, log, title), dpi)


def draw(projection: Projection, figure: Any, log: bool, title: str | None) -> tuple[Any, Any]:
    if figure is None:
        figure = new_figure()
    elif not isinstance(figure, matplotlib("figure").FigureBase):
        raise InvalidArgumentError(
            f"a projection has two panels, so it needs a Figure or a SubFigure but got "
            f"{type(figure).__name__}; figure.subfigures(rows, columns) makes a grid of them"
        )
    main, pulls = figure.subplots(2, 1, sharex=True, height_ratios=(3.2, 1))
    _draw_histograms(projection, main, log)
    _draw_pulls(projection, pulls)
    for panel in main, pulls:
        panel.tick_params(which="both", direction="in", top=True, right=True)
    if title is not None:
        main.set_title(printable(title, keep="\n"), loc="left", **LITERAL)
    main.set_title(_what_is_outside(projection), loc="right", fontsize="small", color="0.35")
    figure.align_ylabels([main, pulls])
    return main, pulls


def _draw_histograms(projection: Projection, panel: Any, log: bool) -> None:
    edges, model, spread = projection.edges, projection.model, projection.model_errors
    panel.stairs(
        model + spread, edges, baseline=model - spread, fill=True, color=FIT_COLOUR, alpha=0.25
    )

    def line(name: str | None, **style: Any) -> Any:
        """Of a component, or of the whole model."""
        if projection.curve is None:
            heights = model if name is None else projection.components[name]
            return panel.stairs(heights, edges, baseline=None, **style)
        places, whole, parts = projection.curve
        return panel.plot(places, whole if name is None else parts[name], **style)[0]

    fit = line(None, color=FIT_COLOUR, linewidth=1.8, zorder=2)
    styles = itertools.cycle(itertools.product(_DASHES, COLOURS))
    curves = [
        line(name, color=colour, linestyle=dash, linewidth=1.2, zorder=1)
        for name, (dash, colour) in zip(projection.components, styles, strict=False)
    ]
    points = panel.errorbar(
        (edges[:-1] + edges[1:]) / 2,
        projection.data,
        yerr=projection.data_errors,
        fmt="o",
        color="black",
        markersize=3,
        elinewidth=0.9,
        zorder=3,
    )

    heights = np.concatenate([projection.data - projection.data_errors, model])
    lowest = np.min([heights.min(), *(curve.min() for curve in projection.components.values())])
    if log:
        shown = np.concatenate([projection.data, model])
        if not (shown > 0).any():
            raise InvalidArgumentError("no bin is positive, so the scale cannot be logarithmic")
        panel.set_yscale("log")
        # A tail of the model may fall by hundreds of decades where there are no data.
        filled = projection.data[projection.data > 0]
        panel.set_ylim((filled.min() if filled.size else shown.max() / 1e3) / 5, shown.max() * 3)
    elif lowest >= 0:
        panel.use_sticky_edges = False
        panel.set_ylim(0, panel.dataLim.y1 * 1.08 or 1)
    else:
        panel.use_sticky_edges = False
        panel.axhline(0, color="0.6", linewidth=0.8, zorder=0)
    widths = np.diff(edges)
    even = np.allclose(widths, widths[0], rtol=1e-6, atol=0)
    panel.set_ylabel(f"Events / {widths[0]:.3g}" if even else "Events / bin")
    _add_legend(panel, [points, fit, *curves], ["Data", "Fit", *projection.components])


def _add_legend(panel: Any, handles: list[Any], names: list[str]) -> None:
    place: dict[str, Any] = {"loc": "best"}
    if len(names) > _LEGEND_ROWS_INSIDE:
        columns = -(-len(names) // _LEGEND_ROWS_BESIDE)
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": columns}
        place["fontsize"] = "small" if len(names) <= 14 else "x-small"
    # The names go in afterwards, because a legend leaves out one that starts with an underscore.
    legend = panel.legend(handles, ["x"] * len(handles), frameon=False, **place)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=printable(name), **LITERAL)


def _draw_pulls(projection: Projection, panel: Any) -> None:
    edges, pulls = projection.edges, projection.pulls
    panel.axhspan(-2, 2, color="0.92", linewidth=0, zorder=0)
    panel.stairs(np.nan_to_num(pulls), edges, fill=True, color=FIT_COLOUR, alpha=0.75)
    panel.axhline(0, color="black", linewidth=0.6)
    reach = max(3.9, 1.15 * np.abs(np.nan_to_num(pulls)).max())
    panel.set(xlim=(edges[0], edges[-1]), ylim=(-reach, reach), ylabel="Pull")
    if (found := projection.goodness).ndf > 0:
        text = f"χ² / ndf = {found.chi2:.1f} / {found.ndf}, p = {found.p_value:.2g}"
        panel.set_title(text, loc="right", fontsize="small", color="0.35", pad=3)
    panel.locator_params(axis="y", nbins=4, integer=True, steps=[1, 2, 5, 10])
    panel.set_xlabel(printable(projection.label, keep="\n"), **LITERAL)


def _what_is_outside(projection: Projection) -> str:
    data, model = sum(projection.data_outside), sum(projection.model_outside)
    if not projection.outside_count and abs(model) < 0.5:
        return ""
    data_text, model_text = (f"{n:,.0f}" if abs(n) >= 100 else f"{n:.3g}" for n in (data, model))
    return f"Outside the range: data {data_text}, fit {model_text}"

"""Compares a fit with its data, in the bins of one variable."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from gradwire._base.arrays import Array, real_array
from gradwire._base.errors import InvalidArgumentError, unknown_name
from gradwire._fitting import projection_plots
from gradwire._fitting.histograms import Binner, Histograms
from gradwire._handles.dataset import Dataset, check_usable
from gradwire._handles.kernel import Kernel
from gradwire._model.expression import REAL, Expression, as_expression, floating
from gradwire._model.graph import rewrite, walk
from gradwire._model.leaves import column, parameter
from gradwire._model.lowering import GradientKernel
from gradwire._model.tags import Components, component_tags, switched, tags_of
from gradwire.v1 import fit_pb2

if TYPE_CHECKING:
    from gradwire._fitting.result import FitResult

_MOST_BINS = 1_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Projection:
    """Histograms of the weighted data, and of the simulation weighted by the fitted intensity."""

    label: str  # Of the horizontal axis.
    edges: Array  # One more than there are bins. A bin has its lower edge, and the last has both.
    data: Array  # Sums of weights.
    data_errors: Array  # The roots of sums of squared weights, or of counts.
    model: Array
    model_errors: Array  # The simulation's noise, which is 0 for a grid. Not the parameters'.
    components: dict[str, Array]  # On the scale of `model`. Interference is in none of them.
    pulls: Array  # (data - model) / error. NaN for a bin that is empty in both.
    data_outside: tuple[float, float]  # The sums of weights below and above the edges.
    model_outside: tuple[float, float]
    outside_count: int  # How many events of the data are in no bin.

    def plot(
        self, figure: Any = None, *, log: bool = False, title: str | None = None
    ) -> tuple[Any, Any]:
        """Draws into a matplotlib Figure or SubFigure, or a new figure of pyplot's.

        Returns the axes of the main panel and of the pulls.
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
        """Writes the plot in the format that the name ends in, such as .png, .pdf or .svg."""
        projection_plots.save(self, Path(path), log, title, dpi)

    def __repr__(self) -> str:
        return (
            f"<gradwire.Projection {self.label!r}: {len(self.data)} bins from {self.edges[0]:g} to "
            f"{self.edges[-1]:g}, {self.outside_count} events outside, "
            f"components {tuple(self.components)}>"
        )


def project(
    result: FitResult,
    expression: Expression | str,
    bins: int | ArrayLike = 50,
    *,
    range: tuple[float, float] | None = None,
    over: Dataset | None = None,
    sample: int = 0,
    components: Components = None,
    label: str | None = None,
) -> Projection:
    """Histograms a real expression, or the column of that name, in the data and under the fit.

    `bins` is a count, over `range` or the span of the data, or a list of edges. `over` is the
    simulation to use in place of the likelihood's `mc`. `sample` picks one of several added
    likelihoods. `components` lists tags, or maps names to the tags that add coherently in each;
    by default every tag has a curve.
    """
    samples = result.likelihood.samples
    if not isinstance(sample, int | np.integer) or not 0 <= sample < len(samples):
        raise InvalidArgumentError(
            f"the likelihood has {len(samples)} samples, counted from 0, but sample is {sample!r}"
        )
    if result.likelihood._samples[sample].form == fit_pb2.PART_FORM_LEAST_SQUARES:
        raise InvalidArgumentError("a sum of squares has no intensity to project")
    given, data, mc = samples[sample].model, samples[sample].data, samples[sample].mc
    model = given.root if isinstance(given, GradientKernel) else as_expression(given)
    simulation = mc if over is None else over
    if simulation is None:
        raise InvalidArgumentError(
            "the likelihood has no mc, so a projection needs over=, a dataset of events that are "
            "uniform in the variables in which the model is normalised"
        )
    check_usable(simulation, data._cluster)
    variable = column(expression) if isinstance(expression, str) else as_expression(expression)
    if label is None:
        label = variable._attribute.name if variable._operation == "input" else ""
    curves = component_tags(model, components)

    variable, model = _at_point([floating("projection", variable, REAL), model], result.point, data)
    switches = {tag: f"@tag {tag}" for tag in tags_of(model)} if curves else {}
    keep = {tag: parameter(name, 1.0) for tag, name in switches.items()}
    settings: list[tuple[str, Mapping[str, float]]] = [("the fitted intensity", {})]
    for name, tags in curves.items():
        settings.append((f"component {name!r}", {s: float(t in tags) for t, s in switches.items()}))

    data_binner = Binner(
        "data", data, variable, counts=data._nature.counts or result._choice == "hessian"
    )
    edges = bin_edges(bins, range)
    if edges is None:
        edges = bin_edges(bins, _widened(*data_binner.span()))
        assert edges is not None
    seen = data_binner.fill(edges, [("a weight", {})])
    intensity = switched(model, keep) if keep else model
    binner = Binner("simulation", simulation, variable, intensity, counts=simulation._nature.counts)
    fitted = binner.fill(edges, settings)
    if simulation._is_exact((*model.column_names, *variable.column_names)):
        fitted.squares[:] = 0

    total = fitted.sums[0].sum()
    if not total > 0:
        raise InvalidArgumentError(
            f"the fitted intensity must have a positive sum over the simulation, but has {total}"
        )
    if not samples[sample].extended:
        expected = data.weight_sum
    elif mc is None or simulation is mc:
        expected = total
    else:
        expected = Kernel(data._cluster, model, []).sum(mc).value
    return _compare(str(label), edges, seen, fitted, expected / total, list(curves))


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


def _widened(low: float, high: float) -> tuple[float, float]:
    if low > high:
        raise InvalidArgumentError("the data have no finite value to span, so give a range")
    return (low, high) if low < high else (low - 0.5, high + 0.5)  # As in NumPy.


def _at_point(
    roots: list[Expression], point: Mapping[str, float], data: Dataset
) -> list[Expression]:
    """Makes every parameter a free one that starts at the fit's value, so no value recompiles.

    Each integral becomes one too: a component is normalised as the whole model is.
    """
    leaves: dict[str, Expression] = {}

    def settle(node: Expression) -> Expression:
        if node._operation != "parameter":
            return node
        name = node._attribute.name
        if name not in point and not node._attribute.fixed:
            raise unknown_name("fitted parameter", name, point)
        if name not in leaves:
            leaves[name] = parameter(name, point.get(name, node._attribute.value))
        return leaves[name]

    roots = rewrite(roots, settle)
    integrals: dict[int, Expression] = {}
    for node in walk(*roots, stop_at={"integral"}):
        if node._operation == "integral":
            value = Kernel(data._cluster, node, []).evaluate({"any": [0]}).values[0]
            integrals[id(node)] = parameter(f"@integral {len(integrals)}", value)
    return rewrite(roots, lambda node: integrals.get(id(node), node), stop_at={"integral"})


def _compare(
    label: str, edges: Array, seen: Histograms, fitted: Histograms, scale: float, names: list[str]
) -> Projection:
    data, curves = seen.sums[0], scale * fitted.sums
    data_errors, model_errors = np.sqrt(seen.squares[0]), abs(scale) * np.sqrt(fitted.squares[0])
    # A bin with no data has no measured error, and against the simulation's alone its pull would
    # be huge. It takes the variance that the fit's events there would have, at the data's weights.
    variance_an_event = seen.squares.sum() / abs(data.sum()) if data.sum() else 0.0
    variances = np.where(seen.counts[0] > 0, seen.squares[0], variance_an_event * abs(curves[0]))
    with np.errstate(invalid="ignore"):
        pulls = (data - curves[0]) / np.sqrt(variances + model_errors**2)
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
    )

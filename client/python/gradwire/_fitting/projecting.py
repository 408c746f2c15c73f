"""Makes a fit's projections: from a simulation, from integrals, or from templates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gradwire._base.arrays import Array
from gradwire._base.errors import InvalidArgumentError, unknown_name
from gradwire._fitting.histograms import Binner, Histograms
from gradwire._fitting.predictions import Predictor
from gradwire._fitting.projections import Projection, bin_edges, compare
from gradwire._handles.dataset import Dataset, check_usable
from gradwire._handles.kernel import Kernel
from gradwire._handles.rules import exact_rows, with_rules
from gradwire._likelihood.parts import SamplePart, TemplatePart
from gradwire._model import functions as f
from gradwire._model import settings
from gradwire._model.expression import REAL, Expression, as_expression, floating
from gradwire._model.graph import rewrite, walk
from gradwire._model.integration import total as total_of
from gradwire._model.leaves import column, parameter
from gradwire._model.lowering import GradientKernel
from gradwire._model.observables import Observable
from gradwire._model.quadrature import columns_read, substituted
from gradwire._model.tags import Components, component_tags, only
from gradwire.v1 import fit_pb2

if TYPE_CHECKING:
    from gradwire._fitting.result import FitResult

_POINTS = 2**20
_STEPS = (1 / _POINTS, 0.7548776662466927, 0.5698402909980532)  # Powers of the plastic number.


def project(
    result: FitResult,
    expression: Expression | str | None = None,
    bins: int | ArrayLike = 50,
    *,
    range: tuple[float, float] | None = None,
    over: Dataset | None = None,
    sample: int = 0,
    components: Components = None,
    label: str | None = None,
) -> Projection:
    """Histograms a real expression, or the column of that name, in the data and under the fit.

    By default it is the model's one observable. `bins` is a list of edges, or a count over `range`,
    which is by default that of the observable or the data. A binned fit keeps its own bins. `over`
    is the simulation to use in place of the likelihood's `mc`. `sample` picks one of several added
    likelihoods. `components` lists tags, or maps names to the tags that add coherently in each;
    by default every tag has a curve.
    """
    if isinstance(part := chosen_part(result, sample), TemplatePart):
        return _of_templates(result, part, label)
    model = _model_of(part)
    observables = {x.name: x for x in part.observables}
    if expression is None and len(observables) != 1:
        raise InvalidArgumentError("say what to project on, since the model has no one observable")
    wanted = next(iter(observables)) if expression is None else expression
    variable, name = variable_of(part, wanted)
    label = name if label is None else str(label)
    curves = component_tags(model, components)

    simulation = part.sample.mc if over is None else over
    if part.sample._bins is not None or (simulation is None and name in observables):
        if name not in observables:
            raise InvalidArgumentError(f"a binned fit can be projected only on {list(observables)}")
        edges = bin_edges(bins, range)
        return _integrated(
            result, part, observables[name], bins if edges is None else edges, curves, label
        )
    edges = bin_edges(bins, range)
    found = simulate(result, part, [variable], [bins if edges is None else edges], over, curves)
    return compare(
        label,
        found.edges[0],
        found.seen,
        found.sums,
        found.errors,
        list(curves),
        found.fitted_count,
    )


def chosen_part(result: FitResult, sample: int) -> SamplePart | TemplatePart:
    parts = [p for p in result.likelihood._parts if isinstance(p, SamplePart | TemplatePart)]
    if not isinstance(sample, int | np.integer) or not 0 <= sample < len(parts):
        raise InvalidArgumentError(
            f"the likelihood has {len(parts)} samples, counted from 0, but sample is {sample!r}"
        )
    if parts[sample].form == fit_pb2.PART_FORM_LEAST_SQUARES:
        raise InvalidArgumentError("a sum of squares has no intensity to project")
    return parts[sample]


def _model_of(part: SamplePart) -> Expression:
    given = part.sample.model
    return given.root if isinstance(given, GradientKernel) else as_expression(given)


def variable_of(part: SamplePart, wanted: Expression | str) -> tuple[Expression, str]:
    """The expression, and its name if it is a column."""
    variable = column(wanted) if isinstance(wanted, str) else as_expression(wanted)
    variable = substituted(variable, {x.name: x.expression for x in part.observables})
    name = variable._attribute.name if variable._operation == "input" else ""
    return floating("projection", variable, REAL), name


class Simulated(NamedTuple):
    """Histograms of the data and of the fit, with the bins laid out as in `Histograms`."""

    edges: list[Array]
    seen: Histograms
    sums: Array  # A row for the model, and then one for each component.
    errors: Array
    fitted_count: int


def simulate(
    result: FitResult,
    part: SamplePart,
    variables: Sequence[Expression],
    bins: Sequence[int | ArrayLike],
    over: Dataset | None,
    components: Mapping[str, set[str]],
) -> Simulated:
    """Weights a simulation by the fit. Each of `bins` is edges, or a count over the data's span."""
    model, data, mc = _model_of(part), part.sample.data, part.sample.mc
    simulation, observables = mc if over is None else over, part.observables
    if simulation is None and 0 < len(observables) == len(part.kernel.column_names) <= 3:
        simulation = _spread_points(part, f.add(*variables))
    if simulation is None:
        raise InvalidArgumentError(
            "the likelihood has no mc, so a projection needs over=, a dataset of events that are "
            "uniform in the variables in which the model is normalised"
        )
    check_usable(simulation, data._cluster)
    fitted_count = len(part.kernel.parameter_names) + (not part.sample.extended)
    if mc is None and observables and columns_read(whole := total_of(model)):
        model = model / whole  # For each value of the conditional columns.
    model = with_rules(model, data._cluster, part.refinement)
    model, *variables = _at_point([model, *variables], result.point, data)

    data_binner = _data_binner(result, data, variables)
    spans = data_binner.spans() if any(np.ndim(each) == 0 for each in bins) else []
    edges = []
    for axis, each in enumerate(bins):
        own = bin_edges(each, _widened(*spans[axis]) if np.ndim(each) == 0 else None)
        assert own is not None
        edges.append(own)
    seen = data_binner.fill(edges)
    factors = {"the fitted intensity": model}
    factors |= {f"component {n!r}": only(model, tags) for n, tags in components.items()}
    binner = Binner("simulation", simulation, variables, counts=simulation._nature.counts)
    fitted = binner.fill(edges, factors)
    if simulation._is_exact(settings.column_names(model, *variables)):
        fitted.squares[:] = 0

    total = fitted.sums[0].sum()
    if not total > 0:
        raise InvalidArgumentError(
            f"the fitted intensity must have a positive sum over the simulation, but has {total}"
        )
    if not part.sample.extended:
        expected = data.weight_sum
    elif part.expected is not None:
        expected = _value_at(part.expected, result.point)
    elif mc is None or simulation is mc:
        expected = total
    else:
        expected = Kernel(data._cluster, model, []).sum(mc).value
    scale = expected / total
    sums, errors = scale * fitted.sums, abs(scale) * np.sqrt(fitted.squares[0])
    return Simulated(edges, seen, sums, errors, fitted_count)


def _data_binner(result: FitResult, data: Dataset, variables: Sequence[Expression]) -> Binner:
    return Binner(
        "data", data, variables, counts=data._nature.counts or result._choice == "hessian"
    )


def _value_at(kernel: Kernel, point: Mapping[str, float]) -> float:
    """Of a kernel that reads no column."""
    own = {p.name: point[p.name] for p in kernel.parameters}
    return float(kernel.evaluate({"any": [0]}, own).values[0])


def _spread_points(part: SamplePart, variable: Expression) -> Dataset:
    """Even points over the ranges, for a variable that is a function of the observables.

    The rows of a mesh would beat against the bins, so each axis steps by an irrational number.
    """
    columns, numbers = {}, np.arange(_POINTS) + 0.5
    read_first = sorted(part.observables, key=lambda x: x.name not in variable.column_names)
    for x, step in zip(read_first, _STEPS, strict=False):
        lows, highs = np.array(x.ranges).T
        ends = np.cumsum(highs - lows)
        along = numbers * step % 1 * ends[-1]
        piece = np.searchsorted(ends, along)
        columns[x.name] = np.maximum(highs[piece] - (ends[piece] - along), lows[piece])
    return exact_rows(part.kernel._cluster, columns)


def _as_seen(values: Array, variances: Any) -> Histograms:
    """With nothing outside the edges."""
    rows = np.pad([values, variances, values != 0], ((0, 0), (1, 1)))
    return Histograms(*rows[:, None])


def _integrated(
    result: FitResult,
    part: SamplePart,
    x: Observable,
    bins: int | ArrayLike,
    components: Mapping[str, set[str]],
    label: str,
) -> Projection:
    if (binned := part.sample._bins) is None:
        edges = bin_edges(bins, (x.low, x.high) if np.ndim(bins) == 0 else None)
        assert edges is not None
        seen = _data_binner(result, part.sample.data, [x.expression]).fill([edges])
    else:
        axis, whole = binned.axes.index(x), binned.seen
        assert whole.edges is not None and whole.variances is not None
        edges, others = whole.edges[axis], tuple(np.delete(np.arange(len(binned.axes)), axis))
        seen = _as_seen(whole.values.sum(others), whole.variances.sum(others))
    predictor = Predictor(part, x, result.point)
    sums, places, heights = predictor.curves(edges, components)
    if not np.isfinite(sums).all():
        raise InvalidArgumentError(f"the fitted model has no finite integral over {x.name!r}")
    if binned is not None:  # The fit knows nothing of what lay outside its histogram.
        sums[:, [0, -1]] = 0
        scale = 1.0 if part.sample.extended else seen.sums.sum() / sums[0].sum()
        sums, heights = scale * sums, scale * heights
    count = predictor.parameter_count() + (not part.sample.extended)
    found = compare(label, edges, seen, sums, np.zeros(len(edges) + 1), list(components), count)
    return replace(
        found, curve=(places, heights[0], dict(zip(components, heights[1:], strict=True)))
    )


def _of_templates(result: FitResult, part: TemplatePart, label: str | None) -> Projection:
    """Several axes are laid end to end, as the bins of one."""
    cluster, whole = result.likelihood._cluster, part.seen
    rows, variances = [], np.zeros(whole.values.size)
    for size, template in part.components.values():
        scale = _value_at(Kernel(cluster, size, []), result.point) / template.values.sum()
        rows.append(scale * template.values.ravel())
        variances += scale**2 * np.ravel(template.variances)  # type: ignore[arg-type]
    has_axis = whole.edges is not None and len(whole.edges) == 1
    edges = whole.edges[0] if whole.edges and has_axis else np.arange(whole.values.size + 1) - 0.5
    if label is None:
        label = "".join(whole.names) if has_axis else "bin"
    seen = _as_seen(whole.values.ravel(), np.ravel(whole.variances))  # type: ignore[arg-type]
    sums = np.pad([np.sum(rows, axis=0), *rows], ((0, 0), (1, 1)))
    count = sum(not p.fixed for p in part.parameters)
    return compare(
        label, edges, seen, sums, np.pad(np.sqrt(variances), 1), list(part.components), count
    )


def _widened(low: float, high: float) -> tuple[float, float]:
    if low > high:
        raise InvalidArgumentError("the data have no finite value to span, so give a range")
    return (low, high) if low < high else (low - 0.5, high + 0.5)  # As in NumPy.


def _at_point(
    roots: list[Expression], point: Mapping[str, float], data: Dataset
) -> list[Expression]:
    """Fixes every parameter at the fit's value. They stay parameters, so no value recompiles.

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
            leaves[name] = parameter(name, point.get(name, node._attribute.value), fixed=True)
        return leaves[name]

    roots = rewrite(roots, settle)
    integrals: dict[int, Expression] = {}
    for node in walk(*roots, stop_at={"integral"}):
        if node._operation == "integral":
            value = Kernel(data._cluster, node, []).evaluate({"any": [0]}).values[0]
            integrals[id(node)] = parameter(f"@integral {len(integrals)}", value, fixed=True)
    return rewrite(roots, lambda node: integrals.get(id(node), node), stop_at={"integral"})

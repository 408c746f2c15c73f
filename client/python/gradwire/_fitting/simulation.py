"""How many events a simulation is worth, once they are weighted by the fitted intensity."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from gradwire import _functions as f
from gradwire._chain import Request, total
from gradwire._dataset import Dataset
from gradwire._errors import Error
from gradwire._expression import Expression
from gradwire._fitting.result import FitResult
from gradwire._graph import rewrite, walk
from gradwire._kernel import Kernel, use_message
from gradwire._leaves import parameter, weight
from gradwire._lowering import GradientKernel
from gradwire._parts import Sample
from gradwire._tasks import Task, run_each, together

_AMPLE = 10  # Simulated events for each real one, past which their share of an error is about 5%.


def with_simulation_sizes(results: Sequence[FitResult]) -> list[FitResult]:
    """Takes one round trip for all the sums, after one for each kernel."""
    sizes = run_each([partial(_sizes, result) for result in results])
    return [_annotated(result, found) for result, found in zip(results, sizes, strict=True)]


def _annotated(result: FitResult, sizes: list[tuple[float, float]] | Error) -> FitResult:
    if isinstance(sizes, Error):
        return replace(result, notes=(*result.notes, f"the simulation was not sized: {sizes}"))
    if not sizes:
        return result
    notes = result.notes
    simulated, real = max(sizes, key=lambda pair: pair[1] / pair[0])
    if simulated < _AMPLE * real:
        notes += (
            f"the simulation is worth only {simulated:,.0f} events against {real:,.0f} of data, "
            "and the errors leave its fluctuations out; a bootstrap of both includes them",
        )
    return replace(result, effective_mc_size=min(size for size, _ in sizes), notes=notes)


def _sizes(result: FitResult) -> Task[list[tuple[float, float]]]:
    """For each normalisation, the effective sizes of the simulation and of the data."""
    tasks = []
    for sample in result.likelihood.samples:
        for integrand, dataset in _normalisations(sample):
            tasks.append(_effective_size(_frozen(integrand, result.point), dataset))
            tasks.append(_effective_size(None, sample.data))
    sizes = yield from together(tasks)
    pairs = zip(sizes[::2], sizes[1::2], strict=True)
    return [(simulated, real) for simulated, real in pairs if 0 < simulated < math.inf]


def _normalisations(sample: Sample) -> Iterator[tuple[Expression, Dataset]]:
    model = sample.model.root if isinstance(sample.model, GradientKernel) else sample.model
    if sample.mc is not None:
        yield model, sample.mc
    for node in walk(model):
        if node._operation == "integral":
            yield node._operands[0], node._attribute


def _frozen(expression: Expression, point: Mapping[str, float]) -> Expression:
    """With every parameter fixed, the server stores one column, and not one for each amplitude."""

    def fix(node: Expression) -> Expression:
        if node._operation != "parameter":
            return node
        return parameter(node._attribute.name, point[node._attribute.name], fixed=True)

    return rewrite([expression], fix)[0]


def _effective_size(intensity: Expression | None, dataset: Dataset) -> Task[float]:
    """(sum of w I)^2 / sum of (w I)^2."""
    if intensity is None and not dataset.weighted:
        return dataset.row_count
    factor = 1.0 if intensity is None else intensity
    both = f.complex(factor, weight() * factor * factor)
    kernel = Kernel(dataset._connection, both, [use_message("value", gradient=False)])
    sums, _ = yield from total(kernel, dataset, kernel._space.resolve(None), Request(0))
    first, second = float(sums.value[0].real), float(sums.value[0].imag)
    return first / second * first if second > 0 else math.nan

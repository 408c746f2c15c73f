"""How many events a simulation is worth, once they are weighted by the fitted intensity."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from gradwire._base.errors import Error
from gradwire._fitting.quantities import frozen
from gradwire._fitting.result import FitResult
from gradwire._handles.chain import Request, total
from gradwire._handles.dataset import Dataset
from gradwire._handles.kernel import Kernel, use_message
from gradwire._handles.tasks import Task, run_each, together
from gradwire._likelihood.parts import Sample
from gradwire._model import functions as f
from gradwire._model.expression import Expression
from gradwire._model.graph import walk
from gradwire._model.leaves import weight
from gradwire._model.lowering import GradientKernel

_AMPLE = 10  # Simulated events for each real one, past which their share of an error is about 5%.

# By the id of an intensity, which the bins of an analysis share.
_Kernels: TypeAlias = dict[int, Kernel]


def with_simulation_sizes(results: Sequence[FitResult]) -> list[FitResult]:
    """Takes one round trip for all the sums, after one for each distinct model."""
    kernels: _Kernels = {}
    sizes = run_each([partial(_sizes, result, kernels) for result in results])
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


def _sizes(result: FitResult, kernels: _Kernels) -> Task[list[tuple[float, float]]]:
    """For each normalisation, the effective sizes of the simulation and of the data."""
    tasks = []
    for sample in result.likelihood.samples:
        for integrand, dataset in _normalisations(sample):
            tasks.append(_effective_size(integrand, dataset, result.point, kernels))
            tasks.append(_effective_size(None, sample.data, {}, kernels))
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


def _effective_size(
    intensity: Expression | None, dataset: Dataset, point: Mapping[str, float], kernels: _Kernels
) -> Task[float]:
    """(sum of w I)^2 / sum of (w I)^2."""
    if intensity is None and not dataset.weighted:
        return dataset.row_count
    if id(intensity) not in kernels:
        # With every parameter fixed, the server stores one column, and not one for each amplitude.
        factor = 1.0 if intensity is None else frozen(intensity, point)
        both = f.complex(factor, weight() * factor * factor)
        uses = [use_message("value", gradient=False)]
        kernels[id(intensity)] = Kernel(dataset._cluster, both, uses)
    kernel = kernels[id(intensity)]
    at = kernel._space.resolve({name: point[name] for name in kernel._space.fixed_names})
    sums, _ = yield from total(kernel, dataset, at, Request(0))
    first, second = float(sums.value[0].real), float(sums.value[0].imag)
    return first / second * first if second > 0 else math.nan

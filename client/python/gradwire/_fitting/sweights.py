"""The sWeights of Pivk and Le Diberder (Nucl. Instrum. Meth. A 555, 356)."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from gradwire._base.errors import InvalidArgumentError, unknown_name
from gradwire._fitting.result import FitResult
from gradwire._handles.kernel import Kernel
from gradwire._handles.rules import with_rules
from gradwire._likelihood.parts import SamplePart
from gradwire._model import functions as f
from gradwire._model import leaves, settings
from gradwire._model.expression import Expression, as_expression
from gradwire._model.integration import total
from gradwire._model.quadrature import unmarked

_SAME = 1e-9  # Of the model at an event.
_LEAST_EIGENVALUE = 1e-12  # Of the components' correlations.


def sweights(result: FitResult, yields: Sequence[str], sample: int) -> dict[str, Expression]:
    part, names = _checked_part(result, sample), [] if isinstance(yields, str) else list(yields)
    if not names or len(set(names)) < len(names):
        raise InvalidArgumentError(
            "sweights takes a list of the names of all the yields, each once"
        )
    model, data, point = part.sample.model, part.sample.data, result.point
    assert isinstance(model, Expression)
    own = [parameter.name for parameter in model.parameters]
    for name in names:
        if name not in own:
            raise unknown_name("parameter", name, own)

    def at(values: Mapping[str, float]) -> Expression:
        numbers = {name: as_expression(values.get(name, point[name])) for name in own}
        return settings.with_leaves([model], numbers)[0]

    def usable(expression: Expression) -> Expression:
        return unmarked(with_rules(expression, data._cluster, part.refinement))

    units = [at({other: float(other == name) for other in names}) for name in names]
    whole, parts = usable(at({})), [usable(unit) for unit in units]
    rest = f.add(*(point[name] * each for name, each in zip(names, parts, strict=True))) / whole - 1
    if data.where(f.logical_not(abs(rest) < _SAME) & (leaves.weight() != 0)).row_count:
        raise InvalidArgumentError(
            f"the model must be a sum with one term for each of {names}, which is that yield "
            "times a shape"
        )
    if (mc := part.sample.mc) is None:
        sizes = [
            Kernel(data._cluster, usable(total(unit)), []).evaluate({"any": [0]}).values[0]
            for unit in units
        ]
    else:
        sizes = [Kernel(data._cluster, each, []).sum(mc).value for each in parts]
    ratios = [each / (size * whole) for each, size in zip(parts, sizes, strict=True)]

    inverse = np.empty((len(names), len(names)))
    for i, j in itertools.combinations_with_replacement(range(len(names)), 2):
        product = Kernel(data._cluster, ratios[i] * ratios[j], [])
        inverse[i, j] = inverse[j, i] = product.sum(data).value
    scales = np.sqrt(np.abs(np.outer(inverse.diagonal(), inverse.diagonal())))
    usable_sums = np.isfinite(inverse).all() and scales.all()
    if not usable_sums or np.linalg.eigvalsh(inverse / scales)[0] < _LEAST_EIGENVALUE:
        raise InvalidArgumentError(f"the shapes of {names} cannot be told apart in these data")
    rows = (np.linalg.inv(inverse / scales) / scales).tolist()
    return {name: f.add(*map(f.mul, row, ratios)) for name, row in zip(names, rows, strict=True)}


def _checked_part(result: FitResult, sample: int) -> SamplePart:
    parts = result.likelihood._samples
    if sample not in range(len(parts)):
        raise InvalidArgumentError(
            f"the likelihood has {len(parts)} samples, counted from 0, but sample is {sample!r}"
        )
    given = parts[sample].sample
    if not given.extended or given._bins is not None or not isinstance(given.model, Expression):
        raise InvalidArgumentError("sWeights need an extended fit of an expression, with no bins")
    if not result.converged:
        raise InvalidArgumentError(f"sWeights need a minimum, but this fit is {result.status}")
    return parts[sample]

"""Finds the event that made a spike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from gradwire._fitting.quantities import frozen
from gradwire._handles.dataset_blocks import Blocks, reduce_blocks
from gradwire._handles.integrals import lift_integrals
from gradwire._handles.kernel import Kernel
from gradwire._likelihood.likelihood import Likelihood
from gradwire._model.expression import Expression
from gradwire._model.leaves import row, weight
from gradwire._model.lowering import GradientKernel
from gradwire.v1 import fit_pb2


def spike_event(likelihood: Likelihood, spike: fit_pb2.Spike, fixed: Mapping[str, float]) -> str:
    """Describes the event of negative weight whose intensity changes most on a step out of it."""
    part = likelihood._samples[spike.part]  # The samples are the message's first parts.
    model, data = part.sample.model, part.sample.data
    root = model.root if isinstance(model, GradientKernel) else model
    lifted = lift_integrals(root, data._cluster)
    intensity = root if lifted is None else lifted.model
    assert isinstance(intensity, Expression)

    def at(arguments: Sequence[float], prefix: str) -> Expression:
        free = zip(part.kernel._arguments.names, arguments, strict=True)
        return frozen(intensity, {**fixed, **dict(free)}, prefix)

    def worst(blocks: Blocks) -> str:
        largest, found = -1.0, ""
        for _, block in blocks:
            negative = np.flatnonzero(block["weight"] < 0)
            if not len(negative):
                continue
            weights, inside, beside = (block[n][negative] for n in ("weight", "inside", "beside"))
            with np.errstate(all="ignore"):
                changes = np.nan_to_num(np.abs(weights * (beside / inside - 1)))
            k = changes.argmax()
            if changes[k] > largest:
                largest, place = changes[k], data.locate(block["row"][negative[k]])
                found = f"{place}, with weight {weights[k]:.3g} and intensity {inside[k]:.3g}"
        return found

    outputs = {"inside": at(spike.at, "<"), "beside": at(spike.beside, ">")}
    kernel = Kernel(data._cluster, outputs | {"weight": weight(), "row": row()}, ())
    return reduce_blocks(kernel, data, None, worst)

"""Histograms an expression over a resident dataset, in memory that does not grow with it."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import InvalidArgumentError, unknown_name
from gradwire._handles.dataset import Dataset
from gradwire._handles.dataset_blocks import Blocks, reduce_blocks
from gradwire._handles.kernel import Kernel, use_message
from gradwire._model.expression import Expression, constant
from gradwire._model.leaves import row, weight


class Histograms(NamedTuple):
    """Each array has a row for each curve, and a bin below the edges first and one above last."""

    sums: Array
    squares: Array
    counts: Array  # Of the events whose own weight is not zero.


class Binner:
    """Weights each event by its own weight times `factor`. Weight 0 hides all else of an event."""

    def __init__(
        self,
        role: str,
        dataset: Dataset,
        expression: Expression,
        factor: Expression | None = None,
        *,
        counts: bool,
    ) -> None:
        """With `counts`, a weight is a number of events, and its own variance."""
        factor = constant(1.0) if factor is None else factor
        for name in (*expression.column_names, *factor.column_names):
            if name not in dataset.column_names:
                raise unknown_name(f"{role} column", name, dataset.column_names)
        outputs = {"x": expression, "factor": factor, "weight": weight(), "row": row()}
        self._role, self._dataset, self._counts = role, dataset, counts
        self._kernel = Kernel(dataset._cluster, outputs, [use_message(None, gradient=False)])

    def span(self) -> tuple[float, float]:
        """The least and greatest finite value. With none, the first is above the second."""

        def reduce(blocks: Blocks) -> tuple[float, float]:
            low, high = math.inf, -math.inf
            for _, block in blocks:
                x = self._counted(block)["x"]
                x = x[np.isfinite(x)]
                low, high = x.min(initial=low), x.max(initial=high)
            return float(low), float(high)

        return reduce_blocks(self._kernel, self._dataset, None, reduce)

    def fill(self, edges: Array, curves: Sequence[tuple[str, Mapping[str, float]]]) -> Histograms:
        """Each curve is a description, for errors, and the parameters that differ for it."""
        defaults = {p.name: p.value for p in self._kernel.parameters}
        names = self._kernel.parameter_names
        points = [[changes.get(name, defaults[name]) for name in names] for _, changes in curves]
        size = len(edges) + 1

        def reduce(blocks: Blocks) -> Histograms:
            filled = Histograms(*np.zeros((3, len(curves), size)))
            for curve, whole in blocks:
                block = self._counted(whole)
                with np.errstate(over="ignore", invalid="ignore"):
                    weights = block["weight"] * block["factor"]
                    self._refuse(block, ~np.isfinite(weights), f"{curves[curve][0]} is not finite")
                    slots = np.searchsorted(edges, block["x"], side="right")
                    slots[block["x"] == edges[-1]] -= 1  # As in NumPy, the last bin is closed.
                    filled.sums[curve] += np.bincount(slots, weights, size)
                    filled.squares[curve] += np.bincount(
                        slots, weights * (block["factor"] if self._counts else weights), size
                    )
                filled.counts[curve] += np.bincount(slots, minlength=size)
            return filled

        filled = reduce_blocks(self._kernel, self._dataset, np.array(points), reduce)
        if not np.isfinite(filled.squares).all():
            raise InvalidArgumentError(f"the squares of the weights of the {self._role} overflow")
        return filled

    def _counted(self, block: dict[str, Array]) -> dict[str, Array]:
        if not (kept := block["weight"] != 0).all():
            block = {name: values[kept] for name, values in block.items()}
        self._refuse(block, np.isnan(block["x"]), "the expression to histogram is NaN")
        return block

    def _refuse(self, block: dict[str, Array], faulty: Array, fault: str) -> None:
        if faulty.any():
            place = self._dataset.locate(int(block["row"][faulty.argmax()]))
            raise InvalidArgumentError(f"{fault} in the {self._role}, at {place}")

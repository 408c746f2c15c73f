"""Has the server histogram expressions over a resident dataset, all in one pass."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import InvalidArgumentError, unknown_name
from gradwire._calls.sum_calls import ShardSum, send_terms
from gradwire._calls.sums import wrong_size
from gradwire._handles.dataset import Dataset, check_usable
from gradwire._handles.kernel import Kernel
from gradwire._model import functions as f
from gradwire._model import settings
from gradwire._model.expression import Expression
from gradwire._model.leaves import parameter
from gradwire._model.lowering import gradient_kernel, lower
from gradwire.v1 import service_pb2


class Histograms(NamedTuple):
    """Each axis has a bin below its edges and one above, and the last axis runs fastest."""

    sums: Array  # A row for each curve.
    squares: Array  # One row, for the first curve.
    counts: Array  # One row, of the events whose own weight is not zero.


class Binner:
    """For variables of fixed parameters. An event of weight 0 is in no bin, whatever its values."""

    def __init__(
        self, role: str, dataset: Dataset, variables: Sequence[Expression], *, counts: bool
    ) -> None:
        """With `counts`, a weight is a number of events, and its own variance."""
        check_usable(dataset, dataset._cluster)
        dataset._cluster.require("histogram", "this server is too old for projections; upgrade it")
        self._role, self._dataset = role, dataset
        self._check_columns(*variables)
        places, parameters = lower({str(axis): x for axis, x in enumerate(variables)})
        self._axis_count = len(variables)
        self._request = service_pb2.HistogramRequest(
            places=places, fixed_values=[p.value for p in parameters], counts=counts
        )

    def spans(self) -> list[tuple[float, float]]:
        """Each variable's least and greatest finite value. With none, the first is the higher."""
        found = self._ask([np.empty(0)] * self._axis_count, {})
        lows, highs = [own.lowest[:] for own in found], [own.highest[:] for own in found]
        return list(zip(np.min(lows, 0).tolist(), np.max(highs, 0).tolist(), strict=True))

    def fill(
        self, edges: Sequence[Array], factors: Mapping[str, Expression] | None = None
    ) -> Histograms:
        """Each of `factors` multiplies the weights of one curve, and is named in its errors."""
        found = self._ask(edges, factors or {})
        size = math.prod(len(own) + 1 for own in edges)

        def added(field: str, rows: int) -> Array:
            shards = [np.array(getattr(own, field), np.float64) for own in found]
            for numbers in shards:
                if numbers.size != rows * size:
                    raise wrong_size(field, numbers.size, rows * size)
            with np.errstate(over="ignore"):
                total: Array = np.sum(shards, axis=0)
            return total.reshape(rows, size)

        curves = max(len(factors or ()), 1)
        filled = Histograms(added("sums", curves), added("variances", 1), added("event_counts", 1))
        if not np.isfinite(filled.squares).all():
            raise InvalidArgumentError(f"the squares of the weights of the {self._role} overflow")
        return filled

    def _ask(
        self, edges: Sequence[Array], factors: Mapping[str, Expression]
    ) -> list[service_pb2.Histogram]:
        """One for each shard."""
        shared, kernel = service_pb2.Term(histogram=self._request), None
        for axis in edges:
            shared.histogram.axes.add(edges=axis.tolist())
        if factors:
            kernel = self._kernel(*factors.values())
            shared.kernel_id, shared.derivatives = kernel.id, service_pb2.DERIVATIVES_GRADIENT
            shared.points.CopyFrom(next(kernel._points_for(None).messages()))
        terms = []
        for shard in self._dataset._shards:
            message = service_pb2.Term(dataset=shard.reference, first_row=shard.first_row)
            message.MergeFrom(shared)
            terms.append(ShardSum(None if kernel is None else kernel._sent, shard, message))
        found = [result.histogram for result in send_terms(self._dataset._cluster, terms)]
        for own in found:
            self._refuse(own.unplaced, "the expression to histogram is NaN")
            self._refuse(own.invalid, f"{[*factors, 'a weight'][own.invalid_part]} is not finite")
        return found

    def _kernel(self, first: Expression, *others: Expression) -> Kernel:
        """The server bins a root and its derivatives, so the other curves are given as those."""
        self._check_columns(first)
        given = {
            f"@curve {k}": f.where(False, parameter(f"@curve {k}", 0.0), other)
            for k, other in enumerate(others)
        }
        return Kernel(self._dataset._cluster, gradient_kernel(first, given), None)

    def _check_columns(self, *expressions: Expression) -> None:
        for name in settings.column_names(*expressions):
            if name not in self._dataset.column_names:
                raise unknown_name(f"{self._role} column", name, self._dataset.column_names)

    def _refuse(self, events: service_pb2.InvalidEvents, fault: str) -> None:
        if events.count:
            place = self._dataset.locate(events.first_row)
            raise InvalidArgumentError(f"{fault} in the {self._role}, at {place}")

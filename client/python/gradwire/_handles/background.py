"""Data less a sample of their background, as one dataset."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

import numpy as np

from gradwire._base.errors import InvalidArgumentError
from gradwire._calls.shards import Shard, derive_shards, release_shards
from gradwire._handles.dataset import Dataset, Nature, check_columns, check_usable
from gradwire._model.expression import Operand, as_expression
from gradwire._model.leaves import row
from gradwire._model.lowering import GradientKernel
from gradwire._model.quadrature import columns_read
from gradwire._transport.cluster import Cluster


def _hash(*names: str) -> str:
    return hashlib.sha256(" ".join(("gradwire.subtracted", *names)).encode()).hexdigest()


class _Both:
    """The origin of such a dataset. The background's rows are numbered after the data's."""

    def __init__(self, data: Dataset, background: Dataset) -> None:
        self._data, self._background = data._origin, background._origin
        self._first_of_background = data._uploaded_row_count
        self._data_columns = data.column_names
        self.id = _hash(self._data.id, self._background.id)

    def locate(self, row: int) -> str:
        if row < self._first_of_background:
            return self._data.locate(row)
        return f"{self._background.locate(row - self._first_of_background)} of the background"

    def missing_column(self, name: str, present: Iterable[str]) -> InvalidArgumentError:
        if name not in self._data_columns:
            return self._data.missing_column(name, present)
        return InvalidArgumentError(f"background: {self._background.missing_column(name, present)}")


def subtracted(
    cluster: Cluster, data: Dataset, background: Dataset, model: Operand | GradientKernel
) -> Dataset:
    """Its shards are those of the data, and then the background's with their weights negated."""
    root = model.root if isinstance(model, GradientKernel) else as_expression(model)
    for role, dataset in {"data": data, "background": background}.items():
        check_usable(dataset, cluster)
        check_columns(dataset, sorted(columns_read(root)), role)
        if dataset._nature.counts:
            raise InvalidArgumentError(
                f"the {role} are counts, but only single events can have a background subtracted"
            )
    if not 0 <= background.weight_sum < data.weight_sum:
        raise InvalidArgumentError(
            f"the background's weights add up to {background.weight_sum:g}, but must lie between "
            f"0 and the data's {data.weight_sum:g}; they are subtracted, so give them as positive"
        )
    if data._origin.id == background._origin.id:
        shared = np.intersect1d(data.evaluate(row()), background.evaluate(row()))
        if shared.size:
            raise InvalidArgumentError(
                f"{data.locate(shared[0])} is in both the data and the background; give such an "
                "event one net weight, with reweight"
            )

    shards: list[Shard] = []
    try:
        for dataset, sign, offset in (data, 1.0, 0), (background, -1.0, data._uploaded_row_count):
            kernel = dataset._compile({"factor": sign})
            point = next(kernel._points_for(None).messages())
            shards += derive_shards(
                cluster, dataset._shards, "reweight", kernel._sent, point, offset
            )
    except BaseException:
        release_shards(shards)
        raise
    origin = _Both(data, background)
    both = Dataset(cluster, shards, origin, _hash(data.id, background.id), data._family)
    both._uploaded_row_count = data._uploaded_row_count + background._uploaded_row_count
    both._nature = Nature(origin_size=both._uploaded_row_count)
    return both

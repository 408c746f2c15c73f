"""Refuses events outside the ranges of their observables."""

from collections.abc import Iterable

from gradwire._base.errors import InvalidArgumentError
from gradwire._handles.dataset import Dataset, check_columns
from gradwire._handles.kernel import Kernel
from gradwire._model import functions as f
from gradwire._model.leaves import column, parameter
from gradwire._model.observables import Observable, is_within


def check_within(dataset: Dataset, observables: Iterable[Observable], role: str) -> None:
    """Events of weight 0 may lie anywhere."""
    for x in observables:
        check_columns(dataset, [x.name], role)
        # The ends are parameters, so that all ranges share one program.
        ends = [
            (parameter(f"low {k}", low, fixed=True), parameter(f"high {k}", high, fixed=True))
            for k, (low, high) in enumerate(x.ranges)
        ]
        guard = f.where(is_within(column(x.name), ends), 0.0, float("nan"))
        found = Kernel(dataset._cluster, guard, []).sum(dataset)
        if found.invalid_count:
            raise InvalidArgumentError(
                f"{role}: {x.name!r} is outside its range, {x.ranges_text()}, for "
                f"{found.invalid_count} of {dataset.row_count} events, first at "
                f"{dataset.locate(found.first_invalid_row)}; select those inside with .where, or "
                "widen the range"
            )

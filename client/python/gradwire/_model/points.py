"""Values for a kernel's parameters, from the dicts and arrays that users give."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gradwire._base.arrays import MESSAGE_BYTES, Array, real_array
from gradwire._base.errors import InvalidArgumentError, unknown_name
from gradwire._model.leaves import Parameter, check_same, real_number
from gradwire.v1 import service_pb2

Point: TypeAlias = "Mapping[str, float] | ArrayLike | None"

# Well under a server's limit, and enough to make the cost of a call negligible.
_POINTS_A_CALL = 1024
_FLOAT64 = np.dtype(np.float64)


class FittedName(str):
    """A name in a fit's point. It cannot be misspelt, so a part of the model may ignore it."""

    __slots__ = ()


class Points(NamedTuple):
    free: Array  # One point a row.
    fixed: tuple[float, ...]
    many: bool  # Whether results keep their leading axis.

    def messages(self, most: int = _POINTS_A_CALL) -> Iterator[service_pb2.Points]:
        """The points in order, in groups that are small enough for one call.

        A group has no more than `most`, and at least one.
        """
        count, width = self.free.shape
        step = max(1, min(most, _POINTS_A_CALL, MESSAGE_BYTES // (8 * width + 8)))
        for start in range(0, count, step):
            group = self.free[start : start + step]
            yield service_pb2.Points(
                count=len(group), free_values=group.ravel().tolist(), fixed_values=self.fixed
            )

    def shaped(self, results: Array) -> Any:
        """Takes results with a row for each point, and gives a single point's alone."""
        if self.many:
            return results
        return results[0] if results.ndim > 1 else results.item()

    def shaped_rows(self, rows: Array) -> Any:
        """The same for row numbers, where -1 stands for none."""
        return None if not self.many and rows[0] < 0 else self.shaped(rows)


def merge_parameters(
    parameters: Iterable[Parameter], earlier: Mapping[str, Parameter] | None = None
) -> dict[str, Parameter]:
    """Keeps the first of each name, after `earlier`. The others must agree with it."""
    merged = dict(earlier or {})
    for settings in parameters:
        check_same(merged.setdefault(settings.name, settings), settings)
    return merged


class ParameterSpace:
    """A kernel's parameters, with the values that fill what a point leaves out."""

    def __init__(self, parameters: Iterable[Parameter]) -> None:
        parameters = self.parameters = tuple(parameters)
        self.free = tuple(p for p in parameters if not p.fixed)
        self.fixed_names = tuple(p.name for p in parameters if p.fixed)
        self.names = tuple(p.name for p in self.free)
        # Among the free parameters or among the fixed, whichever it is.
        self.place = {n: k for names in (self.names, self.fixed_names) for k, n in enumerate(names)}
        self._defaults = {p.name: p.value for p in self.free}
        self._defaults.update((p.name, p.value) for p in parameters if p.fixed)
        self.fixed_values = tuple(p.value for p in parameters if p.fixed)

    def places(self, part: ParameterSpace) -> Array:
        """Where the free parameters of `part` are among these."""
        return np.array([self.place[name] for name in part.names], dtype=np.intp)

    def fixed_of(self, points: Points, part: ParameterSpace) -> tuple[float, ...]:
        return tuple(points.fixed[self.place[name]] for name in part.fixed_names)

    def narrow(self, points: Points, part: ParameterSpace) -> Points:
        """The same points, for a space with some of these parameters."""
        free = points.free if part.names == self.names else points.free[:, self.places(part)]
        return Points(free, self.fixed_of(points, part), points.many)

    def named(self, point: Points) -> dict[str, float]:
        values = [*point.free[0].tolist(), *point.fixed]
        return dict(zip(self.names + self.fixed_names, values, strict=True))

    def one(self, point: Point, user: str) -> Points:
        points = self.resolve(point)
        if points.many:
            raise InvalidArgumentError(f"{user} takes one point but got {len(points.free)}")
        return points

    def resolve(self, point: Point) -> Points:
        count = len(self.free)
        if type(point) is np.ndarray and point.dtype == _FLOAT64 and point.shape == (count,):
            return Points(point[None].copy(), self.fixed_values, False)  # As at each step of a fit.
        if point is None or isinstance(point, Mapping):
            named, given = dict(self._defaults), point or {}
            for name, value in given.items():
                if name not in named:
                    # A model that has other parameters of its own is no part of the fitted one.
                    if type(name) is FittedName and all(own in given for own in self.names):
                        continue
                    raise unknown_name("parameter", name, named)
                exact = type(value) is float
                named[name] = value if exact else real_number(f"parameter {name!r}", value)
            values = list(named.values())
            return Points(np.array([values[:count]]), tuple(values[count:]), many=False)

        if hasattr(point, "keys"):
            # Reading a pandas Series by position would ignore its labels.
            raise InvalidArgumentError("a point with labels must be a dict; pass dict(point)")
        array = real_array("the point", point).astype(np.float64)
        if array.ndim not in (1, 2) or array.shape[-1] != count:
            raise InvalidArgumentError(
                f"the kernel has {count} free parameters, so a point must be a dict or have shape "
                f"({count},) or (points, {count}), but it has shape {array.shape}"
            )
        if array.ndim == 2 and len(array) == 0:
            raise InvalidArgumentError("there must be at least one point")
        return Points(array if array.ndim == 2 else array[None], self.fixed_values, array.ndim == 2)

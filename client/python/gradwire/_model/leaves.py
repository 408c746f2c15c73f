"""Columns and parameters: the named values that a model starts from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from gradwire._base.errors import InvalidArgumentError, check_name
from gradwire._model.expression import Expression, Kind, Shape, as_expression

# The server supplies these two itself.
WEIGHT_COLUMN, ROW_COLUMN = "@weight", "@row"
# Before an observable's name, these name the columns that stand in an integral over it: its limits,
# and the place of a quadrature's node, as model.proto says.
LOW_OF, HIGH_OF, PIECE_OF, OFFSET_OF = "@low ", "@high ", "@piece ", "@offset "


def is_placeholder(name: str) -> bool:
    return name.startswith((LOW_OF, HIGH_OF, PIECE_OF, OFFSET_OF))


@dataclass(frozen=True)
class Input:
    """A column that a kernel reads."""

    name: str
    kind: Kind
    shape: Shape


@dataclass(frozen=True)
class Parameter:
    """A parameter's settings, as they were given to `gw.parameter`.

    Attributes:
        name: Its name.
        value: Where it starts, or where it is fixed.
        bounds: Its lower and upper limits. An open side is infinite.
        fixed: Whether a fit leaves it alone.
        periodic: Whether the bounds are one period.
        start_range: Where random starts are drawn, or None.

    Examples:
        >>> [p.name for p in model.parameters if not p.fixed]
    """

    name: str
    value: float
    bounds: tuple[float, float]
    fixed: bool
    periodic: bool
    start_range: tuple[float, float] | None


def column(name: str, kind: Kind = "real", *, shape: int | Sequence[int] = ()) -> Expression:
    """A value that each event has.

    Args:
        name: The column's name in the data.
        kind: "real", "complex", "int", "bool", "vector" or "matrix".
        shape: The length of a vector, or the (rows, columns) of a matrix.

    Examples:
        >>> energy, charge = gw.column("E"), gw.column("charge", "int")
    """
    name = check_name("column", name)
    if kind not in get_args(Kind):
        raise InvalidArgumentError(
            f"column {name!r}: the kind must be one of {', '.join(get_args(Kind))} but is {kind!r}"
        )
    sizes = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    rank = {"vector": 1, "matrix": 2}.get(kind, 0)
    if len(sizes) != rank or not all(
        isinstance(size, int | np.integer) and 0 < size < 2**32 for size in sizes
    ):
        wanted = ("no shape", "shape=n", "shape=(rows, columns)")[rank]
        raise InvalidArgumentError(f"column {name!r}: kind {kind} takes {wanted} but got {shape!r}")
    sizes = tuple(map(int, sizes))
    return Expression("input", (), kind, sizes, Input(name, kind, sizes))


def weight() -> Expression:
    """An event's weight, which is 1 if the dataset has none.

    Examples:
        >>> data.where(gw.weight() < 0).row_count
    """
    return column(WEIGHT_COLUMN)


def row() -> Expression:
    """An event's row number in what was uploaded, as an int. Selections keep it.

    Examples:
        >>> data.where(m > 5.5).evaluate(gw.row())
    """
    return column(ROW_COLUMN, "int")


def parameter(
    name: str,
    value: float,
    *,
    bounds: tuple[float | None, float | None] | None = None,
    fixed: bool = False,
    periodic: bool = False,
    start_range: tuple[float, float] | None = None,
) -> Expression:
    """A real number for a fit to find. Parameters that have the same name are the same parameter.

    Args:
        name: Its name in points and results.
        value: Where it starts.
        bounds: Its (low, high) limits in a fit. None leaves a side open.
        fixed: Whether it stays at `value`.
        periodic: Whether the bounds are one period, which a fit may cross.
        start_range: The (low, high) between which `gw.fit_many` draws its starts.

    Examples:
        >>> width = gw.parameter("width", 0.1, bounds=(0.01, None))
    """
    place = f"parameter {check_name('parameter', name)!r}"
    if not isinstance(fixed, bool | np.bool_) or not isinstance(periodic, bool | np.bool_):
        raise InvalidArgumentError(f"{place}: fixed and periodic must be True or False")
    start = real_number(place, value)
    low, high = interval(f"{place}: bounds", (None, None) if bounds is None else bounds)
    if not (math.isfinite(start) and low <= start <= high):
        raise InvalidArgumentError(
            f"{place}: the value must be finite and within [{low}, {high}] but is {start}"
        )
    if periodic and not math.isfinite(high - low):
        raise InvalidArgumentError(f"{place}: a periodic parameter needs both bounds")
    if start_range is not None:
        first, last = start_range = interval(f"{place}: start_range", start_range)
        if not (math.isfinite(last - first) and low <= first and last <= high):
            raise InvalidArgumentError(f"{place}: start_range must be finite and within the bounds")
    settings = Parameter(str(name), start, (low, high), bool(fixed), bool(periodic), start_range)
    return Expression("parameter", (), "real", attribute=settings)


def check_same(first: Input | Parameter, other: Input | Parameter) -> None:
    """Refuses two declarations of one name that differ."""
    # By repr, which tells a value of -0.0 from 0.0.
    if first is not other and repr(first) != repr(other):
        role = "column" if isinstance(other, Input) else "parameter"
        raise InvalidArgumentError(
            f"{role} {other.name!r} is declared in two ways: {first} and {other}"
        )


def real_number(place: str, value: float) -> float:
    try:
        literal = as_expression(value)
    except InvalidArgumentError:
        literal = None
    if literal is None or literal._operation != "real_constant":
        raise InvalidArgumentError(f"{place}: expected a real number but got {value!r:.80}")
    return float(literal._attribute)


def interval(place: str, ends: Sequence[float | None]) -> tuple[float, float]:
    if not isinstance(ends, Sequence | np.ndarray) or len(ends) != 2:
        raise InvalidArgumentError(f"{place} must be a pair (low, high) but is {ends!r:.80}")
    low = -math.inf if ends[0] is None else real_number(place, ends[0])
    high = math.inf if ends[1] is None else real_number(place, ends[1])
    if not low < high:
        raise InvalidArgumentError(f"{place} must have low < high but is ({low}, {high})")
    return low, high

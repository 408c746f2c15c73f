"""Arrays of numbers from users. What a float64 would round is refused."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gradwire._base.errors import InvalidArgumentError

Array: TypeAlias = NDArray[Any]

MESSAGE_BYTES = 1 << 20  # Long arrays travel in pieces of about this size.


def _null_rows(values: Any) -> Array:
    """NumPy would turn the nulls of Arrow, Polars and pandas' nullable types into NaN."""
    if hasattr(type(values), "is_null"):
        return np.flatnonzero(np.asarray(values.is_null()))
    if hasattr(getattr(values, "dtype", None), "na_value"):
        return np.flatnonzero(np.asarray(values.isna()))
    return np.empty(0, int)


def numeric_array(place: str, values: object) -> Array:
    """Returns `values` as an array, and a view of it if it is one."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise InvalidArgumentError(f"{place} has masked entries; fill them or remove their rows")
    try:
        nulls = _null_rows(values)
        array = np.asarray(values)
    except (TypeError, ValueError) as cause:
        raise InvalidArgumentError(f"{place} is not an array of numbers: {cause}") from None
    if nulls.size:
        raise InvalidArgumentError(f"{place} is null in row {nulls[0]}")
    family = array.dtype.kind
    if family not in "biufc":
        raise InvalidArgumentError(f"{place} must hold numbers but has dtype {array.dtype}")
    if array.dtype.itemsize > (16 if family == "c" else 8):
        raise InvalidArgumentError(
            f"{place} has dtype {array.dtype}, but arithmetic is float64; round it yourself"
        )
    # NumPy rounds the ints of a list that also has floats, or that no one int dtype can hold.
    if isinstance(values, list | tuple) and family in "fc":
        large = np.abs(array.real) >= np.float64(2**53)
        if large.any():
            _check_exact(place, np.array(values, dtype=object)[large])
    return array


def real_array(place: str, values: object) -> Array:
    """Returns an array whose values are all exact as float64."""
    array = numeric_array(place, values)
    if array.dtype.kind == "c":
        raise InvalidArgumentError(f"{place} must be real but has dtype {array.dtype}")
    if array.dtype.kind in "iu" and array.dtype.itemsize == 8:
        _check_exact(place, array[np.abs(array.astype(np.float64)) >= 2**53])
    return array


def _check_exact(place: str, values: Array) -> None:
    for value in values:
        if isinstance(value, int | np.integer) and int(float(value)) != int(value):
            raise InvalidArgumentError(f"{place} holds {value}, which a float64 would round")

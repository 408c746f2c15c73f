"""What the elementwise functions of NumPy and scipy.special mean for expressions."""

import math
import numbers
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gradwire._model import functions as f
from gradwire._model.expression import Expression, scalar

_OF_THE_SAME_NAME = (
    *(f.sqrt, f.exp, f.expm1, f.log, f.log1p, f.sin, f.cos, f.tan, f.sinh, f.cosh, f.tanh, f.floor),
    *(f.erf, f.erfc, f.erfcx, f.logical_and, f.logical_or, f.logical_not),
)
# By the ufunc's name. NumPy also comes here for `np.float64(2) * x`, which must give the very
# expression that `2.0 * x` does, so those go through Python's operators.
_MEANINGS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in _OF_THE_SAME_NAME},
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "matmul": operator.matmul,
    "negative": operator.neg,
    "positive": operator.pos,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "absolute": f.abs,
    "fabs": f.abs,
    "conjugate": f.conj,
    "arcsin": f.asin,
    "arccos": f.acos,
    "arctan": f.atan,
    "arctan2": f.atan2,
    "minimum": f.min,
    "maximum": f.max,
    "gammaln": f.lgamma,
    "wofz": f.faddeeva,
    "square": lambda a: a**2,
    "exp2": lambda a: 2.0**a,
    "log2": lambda a: f.log(a) / math.log(2),
    "log10": lambda a: f.log(a) / math.log(10),
    "hypot": lambda a, b: f.abs(f.complex(a, b)),
    "ceil": lambda a: -f.floor(-f.to_real(a)),
    **dict.fromkeys(("deg2rad", "radians"), lambda a: a * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda a: a * (180 / math.pi)),
}


def apply(name: str, method: str, inputs: Sequence[object], options: Mapping[str, object]) -> Any:
    """Returns NotImplemented if an input is of another library, so that it can have its turn."""
    if not all(
        isinstance(v, Expression | numbers.Number | np.generic | np.ndarray) for v in inputs
    ):
        return NotImplemented
    if name not in _MEANINGS:
        raise TypeError(f"{name} takes no expression; write it with the functions of gradwire")
    if method != "__call__" or options:
        raise TypeError(f"{name} takes an expression only in a plain call, as in np.{name}(...)")
    return _MEANINGS[name](*(v if isinstance(v, Expression) else scalar(v) for v in inputs))

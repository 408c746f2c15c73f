"""Complex coefficients, each of two real parameters."""

import cmath
import math

from gradwire._base.errors import InvalidArgumentError, check_name
from gradwire._model import functions as fn
from gradwire._model.expression import Expression, scalar
from gradwire._model.leaves import parameter


def complex_parameter(
    name: str,
    value: complex,
    *,
    polar: bool = False,
    fixed: bool = False,
    start_range: tuple[float, float] | None = None,
) -> Expression:
    """A complex number of two real parameters, NAME_re and NAME_im.

    Args:
        name: NAME.
        value: Where it starts.
        polar: Makes the two NAME_abs and NAME_arg instead.
        fixed: Whether a fit holds both.
        start_range: Where random starts are drawn for both parts, or for the magnitude.

    Examples:
        >>> coupling = gw.physics.complex_parameter("D2", 0.1 + 0.05j)
    """
    check_name("parameter", name)
    try:
        start = complex(scalar(value))
    except InvalidArgumentError:
        raise InvalidArgumentError(
            f"parameter {name!r}: expected a number but got {value!r:.80}"
        ) from None
    if not polar:
        return fn.complex(
            parameter(f"{name}_re", start.real, fixed=fixed, start_range=start_range),
            parameter(f"{name}_im", start.imag, fixed=fixed, start_range=start_range),
        )
    size = parameter(
        f"{name}_abs", abs(start), bounds=(0, None), fixed=fixed, start_range=start_range
    )
    turn = (-math.pi, math.pi)
    phase = parameter(
        f"{name}_arg", cmath.phase(start), bounds=turn, periodic=True, fixed=fixed, start_range=turn
    )
    return fn.complex(size * fn.cos(phase), size * fn.sin(phase))

"""A decay time, with a Gaussian resolution and an oscillation."""

from __future__ import annotations

from gradwire._model import functions as f
from gradwire._model.expression import Expression, Operand
from gradwire.pdf._shape import ROOT_TWO, Shape, normal_between


def decay(
    t: Expression,
    lifetime: Operand,
    resolution: Operand | None = None,
    *,
    bias: Operand = 0.0,
    frequency: Operand | None = None,
    cosine: Operand = 1.0,
    sine: Operand = 0.0,
) -> Expression:
    """`exp(-t / lifetime)` for a true time above 0, smeared by a Gaussian.

    Args:
        t: The observable.
        lifetime: The mean of the true time, if nothing oscillates.
        resolution: The Gaussian's standard deviation, which may read a column of errors. With None
            there is no smearing.
        bias: The Gaussian's mean.
        frequency: An angular frequency w. The decay is then multiplied by
            `1 + cosine * cos(w t) + sine * sin(w t)` before it is smeared.
        cosine: See `frequency`. It may read a column of flavour tags.
        sine: Likewise.

    Examples:
        >>> t = gw.observable("t", -1, 10)
        >>> gw.pdf.decay(t, gw.parameter("tau", 1.5), resolution=1.1 * gw.column("dt"))
    """
    shape = Shape("decay", t)
    rate = 1 / shape.positive("lifetime", lifetime)
    sigma = None if resolution is None else shape.positive("resolution", resolution)
    shift = shape.real("bias", bias)
    # The shape is the real part of a sum of exponentials, each with its factor.
    terms: list[tuple[Operand, Expression]] = [(1.0, rate)]
    if frequency is not None:
        factor = f.complex(shape.real("cosine", cosine), -shape.real("sine", sine))
        terms.append((factor, f.complex(rate, -shape.real("frequency", frequency))))

    def area(low: Expression, high: Expression) -> Expression:
        a, b = low - shift, high - shift
        if sigma is None:
            return f.add(
                *(
                    f.real(c * (f.exp(-r * f.max(a, 0)) - f.exp(-r * f.max(b, 0))) / r)
                    for c, r in terms
                )
            )
        born = normal_between(a / sigma, b / sigma)
        return f.add(
            *(
                f.real(c * (born + _smeared(a, r, sigma) - _smeared(b, r, sigma)) / r)
                for c, r in terms
            )
        )

    time = t - shift
    if sigma is None:
        value = f.where(time >= 0, f.add(*(f.real(f.exp(-r * time) * c) for c, r in terms)), 0.0)
    else:
        value = f.add(*(f.real(_smeared(time, r, sigma) * c) for c, r in terms))
    return shape.density(value, area)


def _smeared(t: Expression, rate: Expression, sigma: Expression) -> Expression:
    """exp(-rate * t) for t > 0, convolved with a Gaussian. The rate may be complex.

    That is exp(-u**2 / 2) erfcx(z) / 2, with u = t / sigma. Where the real part of z is negative,
    erfcx grows, so its growing part is taken out and joined with the Gaussian.
    """
    u = t / sigma
    z = (rate * sigma - u) / ROOT_TWO
    late = f.real(z) < 0
    mirrored = f.where(late, -z, z)
    scaled = f.erfcx(mirrored) if rate.kind == "real" else f.faddeeva(1j * mirrored)
    tail = f.exp(-0.5 * u**2) * scaled / 2
    return f.where(late, f.exp((rate * sigma) ** 2 / 2 - rate * t) - tail, tail)

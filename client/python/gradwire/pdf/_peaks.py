"""Peaks."""

from __future__ import annotations

from gradwire._base.errors import InvalidArgumentError
from gradwire._model import functions as f
from gradwire._model.expression import Expression, Operand
from gradwire.pdf._shape import ROOT_TWO, Shape, bell_between, mean_exponential


def _bell(z: Expression) -> Expression:
    return f.exp(-0.5 * z**2)


def gauss(x: Expression, mean: Operand, sigma: Operand) -> Expression:
    """A Gaussian in the observable `x`, at `mean`, with the standard deviation `sigma`.

    Examples:
        >>> gw.pdf.gauss(m, 5.28, gw.parameter("sigma", 0.02, bounds=(0.001, 1)))
    """
    shape = Shape("gauss", x)
    centre, width = shape.real("mean", mean), shape.positive("sigma", sigma)
    return shape.density(
        _bell((x - centre) / width),
        lambda low, high: width * bell_between((low - centre) / width, (high - centre) / width),
    )


def two_sided_gauss(
    x: Expression, mean: Operand, sigma_low: Operand, sigma_high: Operand
) -> Expression:
    """A peak in `x` at `mean`: a Gaussian of `sigma_low` below it, and of `sigma_high` above.

    Examples:
        >>> gw.pdf.two_sided_gauss(m, mean, sigma_low=1.5 * sigma, sigma_high=sigma)
    """
    shape = Shape("two_sided_gauss", x)
    centre = shape.real("mean", mean)
    left, right = shape.positive("sigma_low", sigma_low), shape.positive("sigma_high", sigma_high)

    def area(low: Expression, high: Expression) -> Expression:
        below = [f.min(end - centre, 0) / left for end in (low, high)]
        above = [f.max(0, end - centre) / right for end in (low, high)]
        return left * bell_between(*below) + right * bell_between(*above)

    return shape.density(_bell((x - centre) / f.where(x < centre, left, right)), area)


class _Tail:
    """A power law that joins the Gaussian smoothly. It takes the distance beyond the joint."""

    def __init__(self, alpha: Expression, n: Expression) -> None:
        self.alpha, self._n = alpha, n

    def value(self, distance: Expression) -> Expression:
        return f.exp(-0.5 * self.alpha**2 - self._n * self._logarithm(distance))

    def area(self, near: Expression, far: Expression) -> Expression:
        """A distance below 0 counts as 0. It holds at n = 1 too."""
        first, last = (self._logarithm(f.max(0, distance)) for distance in (near, far))
        height = f.exp(-0.5 * self.alpha**2 + (1 - self._n) * first) * self._n / self.alpha
        return height * (last - first) * mean_exponential((1 - self._n) * (last - first))

    def _logarithm(self, distance: Expression) -> Expression:
        return f.log1p(distance * (self.alpha / self._n))


def crystal_ball(
    x: Expression,
    mean: Operand,
    sigma: Operand,
    alpha_low: Operand | None = None,
    n_low: Operand | None = None,
    alpha_high: Operand | None = None,
    n_high: Operand | None = None,
) -> Expression:
    """A Gaussian in `x`, of `mean` and `sigma`, with a power law for one tail or both.

    The lower tail begins `alpha_low` sigmas below the mean, and falls with the power `n_low`. The
    upper one has `alpha_high` and `n_high`. All are positive. Leave out a pair for a Gaussian tail.

    Examples:
        >>> gw.pdf.crystal_ball(m, mean, sigma, alpha_low=1.5, n_low=3)
    """
    shape = Shape("crystal_ball", x)
    centre, width = shape.real("mean", mean), shape.positive("sigma", sigma)

    def tail(side: str, alpha: Operand | None, n: Operand | None) -> _Tail | None:
        if alpha is None and n is None:
            return None
        if alpha is None or n is None:
            raise InvalidArgumentError(f"pdf.crystal_ball: a tail needs alpha_{side} and n_{side}")
        return _Tail(shape.positive(f"alpha_{side}", alpha), shape.positive(f"n_{side}", n))

    lower, upper = tail("low", alpha_low, n_low), tail("high", alpha_high, n_high)
    if lower is None and upper is None:
        raise InvalidArgumentError("pdf.crystal_ball needs at least one tail")

    def area(low: Expression, high: Expression) -> Expression:
        core = a, b = [(low - centre) / width, (high - centre) / width]
        tails = []
        if lower is not None:
            tails.append(lower.area(-lower.alpha - b, -lower.alpha - a))
            core = [f.max(z, -lower.alpha) for z in core]
        if upper is not None:
            tails.append(upper.area(a - upper.alpha, b - upper.alpha))
            core = [f.min(z, upper.alpha) for z in core]
        return width * f.add(bell_between(*core), *tails)

    z = (x - centre) / width
    value = _bell(z)
    if lower is not None:
        value = f.where(z >= -lower.alpha, value, lower.value(-lower.alpha - z))
    if upper is not None:
        value = f.where(f.logical_not(z > upper.alpha), value, upper.value(z - upper.alpha))
    return shape.density(value, area)


def breit_wigner(x: Expression, mean: Operand, full_width: Operand) -> Expression:
    """The non-relativistic `1 / ((x - mean)**2 + full_width**2 / 4)`, in the observable `x`.

    Examples:
        >>> gw.pdf.breit_wigner(m, mean, full_width=0.05)
    """
    shape = Shape("breit_wigner", x)
    centre, half = shape.real("mean", mean), shape.positive("full_width", full_width) / 2

    def area(low: Expression, high: Expression) -> Expression:
        return f.atan2((high - low) * half, half**2 + (low - centre) * (high - centre)) / half

    return shape.density(1 / ((x - centre) ** 2 + half**2), area)


def voigt(x: Expression, mean: Operand, full_width: Operand, sigma: Operand) -> Expression:
    """A Breit-Wigner in `x`, of `mean` and `full_width`, convolved with a Gaussian of `sigma`.

    Examples:
        >>> gw.pdf.voigt(m, mean, full_width=0.05, sigma=sigma)
    """
    shape = Shape("voigt", x)
    centre, width = shape.real("mean", mean), shape.positive("full_width", full_width, or_zero=True)
    distance, scale = x - centre, ROOT_TWO * shape.positive("sigma", sigma)
    # Given a magnitude, the compiler leaves out the code for the lower half of the plane.
    z = f.complex(distance / scale, abs(width / 2 / scale))
    return shape.density(f.real(f.faddeeva(z)), None)


def johnson(
    x: Expression, mean: Operand, width: Operand, gamma: Operand, delta: Operand
) -> Expression:
    """Johnson's S_U in `x`: `gamma + delta * asinh((x - mean) / width)` is standard normal.

    Examples:
        >>> gw.pdf.johnson(m, mean, width=sigma, gamma=0.3, delta=1.5)
    """
    shape = Shape("johnson", x)
    centre, scale = shape.real("mean", mean), shape.positive("width", width)
    skew, tails = shape.real("gamma", gamma), shape.positive("delta", delta)

    def normal(at: Expression) -> tuple[Expression, Expression]:
        """That variable, and the root by which its derivative is divided."""
        u = (at - centre) / scale
        root = f.sqrt(1 + u**2)
        return skew + tails * f.log(f.where(u < 0, 1 / (root - u), root + u)), root

    z, root = normal(x)
    return shape.density(
        _bell(z) / root, lambda a, b: scale / tails * bell_between(normal(a)[0], normal(b)[0])
    )

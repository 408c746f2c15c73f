"""How well a histogram agrees with a fit."""

from __future__ import annotations

import math
from typing import NamedTuple

from gradwire._base.arrays import Array

_LEAST_EXPECTED = 5  # Events in a bin, for its chi-square to be near that of a Gaussian.


class Goodness(NamedTuple):
    """How well a projection agrees with the data.

    Attributes:
        chi2: Pearson's chi-square, with bins merged until each expects five events.
        ndf: Its degrees of freedom.
        p_value: The chance of a larger one. It is NaN if no degree of freedom is left.

    Examples:
        >>> result.projection().goodness.p_value
    """

    chi2: float
    ndf: int
    p_value: float

    def __str__(self) -> str:
        return f"chi2 / ndf = {self.chi2:.1f} / {self.ndf}, p = {self.p_value:.2g}"


def goodness(
    data: Array, model: Array, variances: Array, event_weight: float, fitted: int
) -> Goodness:
    """Neighbouring bins are merged until each expects enough events.

    `variances` are those of data less model, and `fitted` counts the numbers that were taken from
    these data.
    """
    merged = [[0.0, 0.0, 0.0]]
    for row in zip(data.tolist(), model.tolist(), variances.tolist(), strict=True):
        if merged[-1][1] >= _LEAST_EXPECTED * event_weight:
            merged.append([0.0, 0.0, 0.0])
        merged[-1] = [so_far + more for so_far, more in zip(merged[-1], row, strict=True)]
    if len(merged) > 1 and merged[-1][1] < _LEAST_EXPECTED * event_weight:
        last = merged.pop()
        merged[-1] = [so_far + more for so_far, more in zip(merged[-1], last, strict=True)]
    chi2 = math.fsum(
        (seen - mean) ** 2 / variance for seen, mean, variance in merged if variance > 0
    )
    ndf = len(merged) - fitted
    return Goodness(chi2, ndf, _survival(chi2, ndf) if ndf > 0 else math.nan)


def _survival(chi2: float, ndf: int) -> float:
    """For a whole number of degrees, the incomplete gamma function is a finite sum."""
    if not 0 < chi2 < math.inf:
        return float(chi2 == 0)
    x, odd = chi2 / 2, ndf % 2
    powers = (k + odd / 2 for k in range(ndf // 2))
    terms = (math.exp(power * math.log(x) - x - math.lgamma(power + 1)) for power in powers)
    return min(1.0, odd * math.erfc(math.sqrt(x)) + math.fsum(terms))

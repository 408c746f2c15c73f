"""Checks that the quadratures of a fit were fine enough at its minimum."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gradwire._base.arrays import Array
from gradwire._fitting.result import FitResult
from gradwire._likelihood.likelihood import Likelihood
from gradwire._likelihood.parts import SamplePart
from gradwire._likelihood.refinement import refined


def needs_review(likelihood: Likelihood) -> bool:
    return any(part.ruled for part in likelihood._samples)


def with_rules_checked(likelihood: Likelihood, result: FitResult) -> Likelihood | FitResult:
    """A likelihood with finer quadratures, if the fit must be made again. Otherwise its result."""
    if not result.objective < np.inf:
        return result
    places = {name: k for k, name in enumerate(result.values)}

    def shift(names: tuple[str, ...], change: Array) -> float:
        if (spread := result._spread) is None:
            return 0.0
        own = [places[name] for name in names]
        squared = change @ spread.covariance[np.ix_(own, own)] @ change
        return float(np.sqrt(np.abs(squared))) / result._unit

    parts = []
    inaccurate: list[str] = []
    for part in likelihood._parts:
        if isinstance(part, SamplePart) and part.ruled:
            part, coarse = refined(part, result.point, shift)
            inaccurate += coarse
        parts.append(part)
    if any(new is not old for new, old in zip(parts, likelihood._parts, strict=True)):
        return Likelihood(likelihood._cluster, parts, likelihood._settings)
    if not inaccurate or not result.converged:
        return result
    note = (
        f"the quadrature over {inaccurate[0]!r} is not accurate enough for these errors, and can "
        "be no finer; normalise with mc="
    )
    return replace(result, status="unconverged", notes=(note, *result.notes))

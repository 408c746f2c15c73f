"""The server's minimiser beside Minuit's MIGRAD, from the same starts on the same likelihoods."""

import os
from collections import Counter

import numpy as np
import pytest
from fit_problems import FAMILIES, random_starts
from iminuit import Minuit

import gradwire as gw

SEEDS, STARTS = int(os.environ.get("GRADWIRE_ORACLE_SEEDS", "4")), 8
SAME = 0.01


def migrad(nll, start):
    minuit = Minuit(nll, start, name=nll.parameter_names)
    for parameter in nll.parameters:
        if parameter.periodic:
            minuit.limits[parameter.name] = None
    return minuit.migrad()


def check_same_errors(result, nll):
    """MIGRAD from our minimum stays there, and HESSE finds our errors."""
    minuit = Minuit(nll, list(result.values.values()), name=nll.parameter_names, grad=False)
    minuit.limits = [(-np.inf, np.inf)] * minuit.npar
    minuit.errors, minuit.tol = list(result.errors.values()), 1e-3
    minuit.migrad().hesse()
    for name, error in result.data_errors.items():
        assert minuit.values[name] == pytest.approx(result.values[name], abs=0.01 * error)
        assert minuit.errors[name] == pytest.approx(error, rel=0.02)


@pytest.mark.parametrize("family", FAMILIES)
def test_it_converges_at_least_as_often_as_migrad(client, family):
    counts = Counter()
    for seed in range(SEEDS):
        rng = np.random.default_rng(seed)
        nll = family(client, rng)
        starts = random_starts(nll, rng, STARTS)
        found = gw.fit_many(nll, starts=starts, progress=False)
        ours = np.array([r.objective if r.converged else np.inf for r in found.results])
        theirs = np.array([m.fval if m.valid else np.inf for m in (migrad(nll, s) for s in starts)])
        lowest = min(ours.min(), theirs.min())
        counts["starts"] += len(starts)
        for name, ends in ("ours", ours), ("MIGRAD", theirs):
            counts[f"{name} converged"] += int(np.isfinite(ends).sum())
            counts[f"{name} lowest"] += int((ends < lowest + SAME).sum())
        best = found.best
        if (
            best
            and best.valid
            and best.error_method == "hessian"
            and np.isfinite(best.covariance).all()
        ):
            check_same_errors(best, nll)
    print(family.__name__, dict(counts))
    assert counts["ours converged"] >= counts["MIGRAD converged"]
    # Which minimum a start leads to is partly chance, so this allows for two standard errors.
    assert counts["ours lowest"] >= counts["MIGRAD lowest"] - np.sqrt(2 * counts["starts"])

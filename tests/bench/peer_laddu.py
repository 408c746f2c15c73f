"""The fits in laddu: its JIT backend, in float64, on as many threads as the server has.

laddu stores event-only values by itself. It reduces a normalisation to a matrix only if the model
is a plain sum of squares of linear forms, which neither waves nor kmatrix is as written: the one
has a factor outside each square, and the other its couplings inside a solve. `by_hand` rewrites
them as one who knows this would.
"""

import importlib.metadata
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import laddu
import numpy as np

import models
from models import Array, Fit, Named, Samples, StepFunction


def _complex(real: Any, imag: Any) -> Any:
    """laddu 0.28 can take the root of complex(x, 0.0) to be 0 where x is negative."""
    return laddu.complex(real, 1e-300 if isinstance(imag, float) and imag == 0 else imag)


XP = SimpleNamespace(
    sqrt=lambda x: laddu.Expr(x).sqrt(),
    exp=lambda x: x.exp(),
    real=lambda z: z.real(),
    imag=lambda z: z.imag(),
    norm_sqr=lambda z: z.norm_sqr(),
    complex=_complex,
    vector=laddu.vector,
    matrix=laddu.matrix,
    solve=laddu.solve,
)


def description() -> str:
    return f"laddu {importlib.metadata.version('laddu')}"


def _likelihood(intensity: Callable[[Any, Named, Named], Any], fit: Fit, samples: Samples) -> Any:
    columns = {name: laddu.scalar(name) for name in samples.data}
    parameters = {name: laddu.parameter(name, initial=value) for name, value in fit.start.items()}
    term = laddu.NLL(
        laddu.Model(intensity(XP, columns, parameters)),
        data=laddu.Dataset.from_arrays(p4s={}, scalars=samples.data, weights=samples.weights),
        accepted_mc=laddu.Dataset.from_arrays(p4s={}, scalars=samples.mc),
    )
    threads = len(os.sched_getaffinity(0))
    execution = laddu.Execution("jit", precision="f64", autodiff="reverse", threads=threads)
    return laddu.Likelihood([term], execution=execution)


def _step(likelihood: Any, fit: Fit) -> StepFunction:
    theirs = np.array([list(fit.start).index(name) for name in likelihood.parameter_names])
    ours = np.argsort(theirs)

    def step(point: Array) -> tuple[Any, Any]:
        value, gradient = likelihood.value_and_gradient(point[theirs])
        return value / 2, gradient[ours] / 2  # laddu gives -2 ln L.

    return step


def as_written(fit: Fit, samples: Samples) -> StepFunction:
    return _step(_likelihood(fit.intensity, fit, samples), fit)


def _waves(xp: Any, e: Named, p: Named) -> Any:
    harmonics = models.polarised_harmonics(xp, e)
    total = 0.0
    for side, sign in (("pos", 1), ("neg", -1)):
        couplings = xp.vector([models.coupling(xp, p, f"{side}{k}") for k in range(len(harmonics))])
        for part, share in ((xp.real, 1 + sign * e["pol"]), (xp.imag, 1 - sign * e["pol"])):
            basis = xp.vector([xp.sqrt(share) * part(z) for z in harmonics])
            total += xp.norm_sqr(laddu.dot(couplings, basis))
    return total


def _kmatrix(xp: Any, e: Named, p: Named) -> Any:
    poles = enumerate(models.kmatrix_poles(xp, e))
    return xp.norm_sqr(sum(models.coupling(xp, p, f"beta{a}") * pole for a, pole in poles))


def by_hand(fit: Fit, samples: Samples) -> StepFunction:
    likelihood = _likelihood({"waves": _waves, "kmatrix": _kmatrix}[fit.name], fit, samples)
    datasets = likelihood.diagnostics().datasets
    if not any(dataset.uses_precomputed_normalization for dataset in datasets):
        raise RuntimeError("laddu did not reduce the normalisation to a matrix")
    return _step(likelihood, fit)

"""The fits in plain NumPy: slow, but it shares nothing with the server and needs no other peer."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from models import Array, Events, Fit, Samples

_CHUNK = 20_000  # Events at a time, which bounds the temporaries.


def _solve(rows: list[list[Any]], rhs: list[Any]) -> Any:
    matrices = np.moveaxis(np.array(rows), -1, 0)
    return np.linalg.solve(matrices, np.array(rhs).T[..., None])[..., 0].T


XP = SimpleNamespace(
    sqrt=np.sqrt,
    exp=np.exp,
    real=np.real,
    imag=np.imag,
    erf=math.erf,
    complex=lambda re, im: re + 1j * im,
    norm_sqr=lambda z: np.abs(z) ** 2,
    vector=list,
    matrix=list,
    solve=_solve,
)


def objective(fit: Fit, samples: Samples, point: Array) -> float:
    parameters = dict(zip(fit.start, point, strict=True))

    def intensities(events: Events) -> Array:
        count = len(next(iter(events.values())))
        chunks = (
            {name: column[first : first + _CHUNK] for name, column in events.items()}
            for first in range(0, count, _CHUNK)
        )
        return np.concatenate([fit.intensity(XP, chunk, parameters) for chunk in chunks])

    value = -np.sum(samples.weights * np.log(intensities(samples.data)))
    if samples.mc is not None:
        value += samples.weights.sum() * np.log(intensities(samples.mc).sum())
    return float(value)

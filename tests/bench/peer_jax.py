"""The fits in JAX, in float64 under jit, on whichever device JAX picks."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp

import models
from models import Events, Fit, Samples, StepFunction

jax.config.update("jax_enable_x64", True)

_CHUNK = 1 << 18  # Simulated events at a time, while a normalisation is reduced to matrices.


def _norm_sqr(z: Any) -> Any:
    return jnp.real(z) ** 2 + jnp.imag(z) ** 2


def _solve(matrix: list[list[Any]], rhs: list[Any]) -> list[Any]:
    """Pivoted elimination on whole columns of events, which XLA fuses as it cannot LAPACK calls."""
    top, *rest = ([*row, b] for row, b in zip(matrix, rhs, strict=True))
    for k, row in enumerate(rest):
        larger = _norm_sqr(row[0]) > _norm_sqr(top[0])
        rest[k] = [jnp.where(larger, a, b) for a, b in zip(top, row, strict=True)]
        top = [jnp.where(larger, b, a) for a, b in zip(top, row, strict=True)]
    reduced = []
    for first, *others in rest:
        multiplier = first / top[0]
        reduced.append([b - multiplier * a for a, b in zip(top[1:], others, strict=True)])
    tail = _solve([row[:-1] for row in reduced], [row[-1] for row in reduced]) if rest else []
    return [(top[-1] - sum(a * x for a, x in zip(top[1:-1], tail, strict=True))) / top[0], *tail]


XP = SimpleNamespace(
    sqrt=jnp.sqrt,
    exp=jnp.exp,
    real=jnp.real,
    imag=jnp.imag,
    erf=jax.scipy.special.erf,
    complex=lambda re, im: re + 1j * im,
    norm_sqr=_norm_sqr,
    vector=list,
    matrix=list,
    solve=_solve,
)


def description() -> str:
    return f"JAX {jax.__version__} on {jax.devices()[0].device_kind}"


def _step(objective: Callable[..., Any], *arrays: Any) -> StepFunction:
    """The arrays are arguments, since XLA would try to fold them as constants."""
    resident = jax.device_put(arrays)
    compiled = jax.jit(jax.value_and_grad(objective))
    return lambda point: jax.device_get(compiled(point, *resident))


def as_written(fit: Fit, samples: Samples) -> StepFunction:
    def objective(point: Any, data: Any, weights: Any, mc: Any) -> Any:
        parameters = dict(zip(fit.start, point, strict=True))
        value = -jnp.sum(weights * jnp.log(fit.intensity(XP, data, parameters)))
        if mc is not None:
            value += jnp.sum(weights) * jnp.log(jnp.sum(fit.intensity(XP, mc, parameters)))
        return value

    return _step(objective, *samples)


def _summed(matrices: Callable[[Events], Any], events: Events | None) -> Any:
    assert events is not None
    count = len(next(iter(events.values())))
    return sum(
        matrices({name: column[first : first + _CHUNK] for name, column in events.items()})
        for first in range(0, count, _CHUNK)
    )


def _waves(samples: Samples) -> StepFunction:
    """Stores the harmonics, and normalises with a Gram matrix for each side."""

    def harmonics(events: Events) -> tuple[Any, Any]:
        z = jnp.stack(models.polarised_harmonics(XP, events), axis=1)
        return z.real, z.imag

    def grams(events: Events) -> Any:
        (re, im), pol = harmonics(events), events["pol"][:, None]
        return jnp.stack([re.T @ ((1 + p) * re) + im.T @ ((1 - p) * im) for p in (pol, -pol)])

    total = samples.weights.sum()

    def objective(point: Any, re: Any, im: Any, pol: Any, weights: Any, gram: Any) -> Any:
        sides = point.reshape(2, -1, 2)
        couplings = jnp.concatenate([sides[0], sides[1]], axis=1)
        a, b = jnp.square(re @ couplings), jnp.square(im @ couplings)
        along = a[:, 0] + a[:, 1] + b[:, 2] + b[:, 3]
        across = a[:, 2] + a[:, 3] + b[:, 0] + b[:, 1]
        logs = jnp.log((1 + pol) * along + (1 - pol) * across)
        return total * jnp.log(jnp.sum(sides * (gram @ sides))) - jnp.sum(weights * logs)

    stored = *harmonics(samples.data), samples.data["pol"], samples.weights
    return _step(objective, *stored, _summed(grams, samples.mc))


def _kmatrix(samples: Samples) -> StepFunction:
    """Solves once for each pole's unit coupling, and normalises with their Gram matrix."""

    def poles(events: Events) -> Any:
        return jnp.stack(models.kmatrix_poles(XP, jax.device_put(events)))

    def gram(events: Events) -> Any:
        amplitudes = poles(events)
        return amplitudes @ amplitudes.conj().T

    total = samples.weights.sum()

    def objective(point: Any, columns: Any, weights: Any, matrix: Any) -> Any:
        re = im = 0.0
        for k, (x, y) in enumerate(columns):
            re += point[2 * k] * x - point[2 * k + 1] * y
            im += point[2 * k] * y + point[2 * k + 1] * x
        beta = jax.lax.complex(point[::2], point[1::2])
        logs = jnp.log(re * re + im * im)
        return total * jnp.log(jnp.real(beta @ matrix @ beta.conj())) - jnp.sum(weights * logs)

    columns = [(z.real, z.imag) for z in poles(samples.data)]
    return _step(objective, columns, samples.weights, _summed(gram, samples.mc))


def by_hand(fit: Fit, samples: Samples) -> StepFunction:
    return {"waves": _waves, "kmatrix": _kmatrix}[fit.name](samples)

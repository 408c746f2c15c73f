"""Whole fits with their errors, beside what a physicist would tune by hand, on one thread each."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gradwire as gw
from measuring import Report, WrongAnswerError, check_close, medians, ms, timer
from models import Array
from served import cold_server

LOW, HIGH = 5.0, 7.0
PEAK_START = {"mean": 5.30, "sigma": 0.08, "f": 0.25, "slope": -0.7}
PEAK_BOUNDS = {"mean": (5.0, 6.0), "sigma": (0.005, 0.13), "f": (0.0, 1.0), "slope": (-10, -1e-3)}
_SAME = 0.01  # Values that differ by less are one minimum's.


def masses(count: int, rng: np.random.Generator) -> Array:
    """A peak of 30% on a falling background."""
    falling = LOW - np.log1p(rng.random(count) * np.expm1(LOW - HIGH))
    return np.where(rng.random(count) < 0.3, rng.normal(5.28, 0.06, count).clip(LOW), falling)


def peak_model() -> gw.Expression:
    mean, sigma, f, slope = (
        gw.parameter(name, value, bounds=PEAK_BOUNDS[name]) for name, value in PEAK_START.items()
    )
    m, width = gw.column("m"), np.sqrt(2) * sigma
    within = (gw.erf((HIGH - mean) / width) - gw.erf((LOW - mean) / width)) / 2
    signal = gw.exp(-(((m - mean) / width) ** 2)) / (np.sqrt(np.pi) * width * within)
    background = slope * gw.exp(slope * (m - LOW)) / gw.expm1(slope * (HIGH - LOW))
    model: gw.Expression = f * signal + (1 - f) * background
    return model


def minuit_on_numba(first: dict[str, float]) -> Callable[[Array], Any]:
    import numba
    from iminuit import Minuit
    from numba_stats import truncexpon, truncnorm

    def nll(m: Array, point: Array) -> Any:
        mean, sigma, f, slope = point
        signal = truncnorm.pdf(m, LOW, HIGH, mean, sigma)
        return -np.log(f * signal + (1 - f) * truncexpon.pdf(m, LOW, HIGH, LOW, -1 / slope)).sum()

    compiled = numba.njit(nll, fastmath=True, error_model="numpy")

    def fit(m: Array) -> Any:
        start, names = np.array(list(first.values())), list(first)
        minuit = Minuit(lambda point: compiled(m, point), start, name=names)
        minuit.errordef, minuit.limits = Minuit.LIKELIHOOD, list(PEAK_BOUNDS.values())
        minuit.errors = [0.01, 0.001, 0.01, 0.01]
        return minuit.migrad().hesse()

    return fit


class Waves:
    """|1 + sum of c f|^2 over two angles, with events drawn from it. NumPy keeps each event's
    amplitudes, and a matrix for the normalisation, and has the gradient written out."""

    def __init__(
        self, client: gw.Client, count: int, events: int, rng: np.random.Generator
    ) -> None:
        def basis(xp: Any, a: Any, b: Any) -> list[Any]:
            return [xp.cos((k // 8) * a) * xp.exp(1j * (k % 8) * b) for k in range(count)]

        pool, mc = (rng.uniform(0, [[np.pi], [2 * np.pi]], (2, n * events)) for n in (10, 5))
        true = self._couplings(rng.uniform(-0.7, 0.7, 2 * count - 2))
        density = np.abs(sum(c * f for c, f in zip(true, basis(np, *pool), strict=True))) ** 2
        data = pool[:, rng.choice(len(density), events, p=density / density.sum())]
        self._stored, simulated = (np.array(basis(np, *angles)) for angles in (data, mc))
        self._matrix = simulated.conj() @ simulated.T

        first, *others = basis(gw, gw.column("a"), gw.column("b"))
        terms = (gw.physics.complex_parameter(f"c{k}", 0.1) * f for k, f in enumerate(others))
        real, generated = (client.upload({"a": a, "b": b}) for a, b in (data, mc))
        self.nll = client.likelihood(gw.norm_sqr(gw.add(first, *terms)), real, generated)

    @staticmethod
    def _couplings(point: Array) -> NDArray[np.complex128]:
        return np.append(1, point.view(np.complex128))

    def _by_hand(self, point: Array) -> tuple[float, Array]:
        c, events = self._couplings(point), self._stored.shape[1]
        amplitudes, product = c @ self._stored, self._matrix @ c
        total = np.vdot(c, product).real
        value = events * np.log(total) - np.log(amplitudes.real**2 + amplitudes.imag**2).sum()
        gradient = events / total * product - (self._stored @ (1 / amplitudes)).conj()
        return value, 2 * gradient[1:].view(np.float64)

    def lowest_by_hand(self, start: Array) -> float:
        """L-BFGS-B stops at the minimum, and computes no errors."""
        from scipy.optimize import minimize

        options = {"ftol": 1e-11, "maxiter": 5000}
        return float(
            minimize(self._by_hand, start, jac=True, method="L-BFGS-B", options=options).fun
        )


def in_turn(rounds: int, *calls: Callable[[], Any]) -> tuple[Array, list[Any]]:
    """The median seconds of each, and what each returned last."""
    seconds, found = np.zeros((rounds, len(calls))), [None] * len(calls)
    for turn, k in np.ndindex(seconds.shape):
        began = time.perf_counter()
        found[k] = calls[k]()
        seconds[turn, k] = time.perf_counter() - began
    return np.median(seconds, axis=0), found


def _peak(report: Report, client: gw.Client, count: int, peer: Any, least: float | None) -> None:
    m = masses(count, np.random.default_rng(1))
    nll = client.likelihood(peak_model(), data=client.upload({"m": m}))
    (ours, theirs), (result, minuit) = in_turn(
        21, lambda: gw.fit(nll, progress=False), lambda: peer(m)
    )
    for name, error in result.errors.items():
        check_close(f"the error of {name}", error, minuit.errors[name], 0.03)
        if not abs(result.values[name] - minuit.values[name]) < 0.05 * error:
            raise WrongAnswerError(f"{name} is {result.values[name]}, not {minuit.values[name]}")
    detail = f"{ms(ours)} against {ms(theirs)}"
    report.figure("mass peak", f"{count:,} events", theirs / ours, "x", detail, least=least)


def _restarts(
    report: Report,
    name: str,
    problems: list[Waves],
    starts: Array,
    rounds: int,
    least: float | None,
) -> None:
    likelihoods = [problem.nll for problem in problems]
    gw.fit_many(likelihoods, starts=starts[:1], progress=False)  # Compiles.
    seconds, (sets, by_hand) = in_turn(
        rounds,
        lambda: gw.fit_many(likelihoods, starts=starts, progress=False),
        lambda: [[problem.lowest_by_hand(start) for start in starts] for problem in problems],
    )
    for problem, found in zip(problems, sets, strict=True):
        best = np.array(list(found.best.values.values()))
        check_close(
            f"the minimum of {name}", found.best.objective, problem.lowest_by_hand(best), 1e-9
        )
    ends = np.array([[r.objective if r.converged else np.inf for r in s.results] for s in sets])
    lowest = np.minimum(ends, by_hand).min(axis=1, keepdims=True) + _SAME
    ours, theirs = seconds / ends.size
    detail = (
        f"{ms(ours)} a start against {ms(theirs)}; "
        f"{(ends < lowest).sum()} and {(by_hand < lowest).sum()} reached the lowest minimum"
    )
    report.figure(name, f"{ends.size} starts", theirs / ours, "x", detail, least=least)


def measure(report: Report, backend: str) -> None:
    # Only this section needs these.
    from threadpoolctl import threadpool_limits

    def on_cpu(target: float) -> float | None:
        return target if backend == "cpu" else None

    peer = minuit_on_numba(PEAK_START)
    with cold_server(backend, threads=1) as client, threadpool_limits(1):
        for count, target in (1000, 2), (10_000, 10), (100_000, 30):
            _peak(report, client, count, peer, on_cpu(target))

        rng = np.random.default_rng(1)
        bins = [Waves(client, 6, 2000, rng) for _ in range(8)]
        _restarts(report, "6 waves", bins, rng.uniform(-1.5, 1.5, (50, 10)), 3, on_cpu(3))

        rng = np.random.default_rng(1)
        wide = Waves(client, 88, 20_000, rng)
        starts = rng.uniform(-1.5, 1.5, (24, 174))  # The steps that a start needs vary threefold.
        _restarts(report, "88 waves", [wide], starts, 1, on_cpu(2))
        gradient, hessian = medians(timer(wide.nll.grad, starts), timer(wide.nll.hessian, starts))
        detail = f"{ms(hessian)} against {ms(gradient)}"
        report.figure(
            "88 waves", "Hessian in gradients", hessian / gradient, "x", detail, most=on_cpu(25)
        )

"""Toys, generated and fitted, beside iminuit on numba-stats, and the memory of a million."""

import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

import gradwire as gw
from measuring import Report, WrongAnswerError, ms, seconds_of
from served import cold_server, peak_mib, process_peak_mib
from whole_fits import HIGH, LOW, PEAK_BOUNDS, in_turn, masses, minuit_on_numba

TRUTH = {"mean": 5.28, "sigma": 0.06, "f": 0.3, "slope": -1.0}
MANY = 1_000_000


def peak_likelihood(client: gw.Client, events: int) -> gw.Likelihood:
    m = gw.observable("m", LOW, HIGH)
    mean, sigma, f, slope = (gw.parameter(n, v, bounds=PEAK_BOUNDS[n]) for n, v in TRUTH.items())
    model = f * gw.pdf.gauss(m, mean, sigma) + (1 - f) * gw.pdf.exponential(m, slope)
    return client.likelihood(model, client.generate(model, events, seed=1))


def checked_study(nll: gw.Likelihood, count: int) -> None:
    study = gw.toys(nll, count, progress=False)
    width = study.summary["mean"].pull_width
    if not (study.valid.mean() > 0.99 and abs(width - 1) < 0.02 + 5 / np.sqrt(2 * count)):
        raise WrongAnswerError(f"the toys are not right:\n{study}")


def _speed(report: Report, client: gw.Client, events: int, least: float | None) -> None:
    rng, peer, nll = (
        np.random.default_rng(1),
        minuit_on_numba(TRUTH),
        peak_likelihood(client, events),
    )
    many, few = 10_000_000 // events, 300_000 // events
    seconds, _ = in_turn(
        3, lambda: checked_study(nll, many), lambda: [peer(masses(events, rng)) for _ in range(few)]
    )
    ours, theirs = seconds / (many, few)
    detail = f"{ms(ours)} against {ms(theirs)}"
    report.figure("a toy", f"{events:,} events", theirs / ours, "x", detail, least=least)


def _many(backend: str, count: int) -> tuple[float, float, float]:
    """The seconds, and the peak memory of the client and of the server."""
    with cold_server(backend) as client:
        seconds = seconds_of(lambda: checked_study(peak_likelihood(client, 1000), count))
        return seconds, process_peak_mib(os.getpid()), peak_mib(client)


def measure(report: Report, scale: float, backend: str) -> None:
    with cold_server(backend, threads=1) as client:
        for events, target in (1000, 12), (10_000, 20), (100_000, 20):
            _speed(report, client, events, target if backend == "cpu" else None)
    count = max(1000, int(MANY * min(scale, 1)))
    # A process of its own, so that its peak is that of this study.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        seconds, client_mib, server_mib = pool.submit(_many, backend, count).result()
    report.figure("many toys", f"{count:,} of 1,000 events", seconds, "s")
    report.figure("many toys", "the client's peak", client_mib, "MiB", most=500)
    report.figure("many toys", "the server's peak", server_mib, "MiB", most=500)

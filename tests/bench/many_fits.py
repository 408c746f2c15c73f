"""How many fits scale: with threads, over a slow network, and in memory."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np

import gradwire as gw
from delay_proxy import delayed
from gradwire import physics
from measuring import Report, WrongAnswerError, medians, seconds_of
from served import cold_server, peak_mib, process_peak_mib
from whole_fits import masses, peak_model

BINS, STARTS, EVENTS, SIMULATED = 40, 50, 2000, 20_000
ROUND_TRIP = 0.020
_WAVES = [(0, 0), (1, 0), (1, 1), (2, 0), (2, 1), (2, 2)]
SMALL_FITS = 100_000


def six_waves() -> gw.Expression:
    theta, phi = physics.polar_angle(gw.column("cos_theta")), gw.column("phi")
    amplitude = physics.spherical_harmonic(0, 0, theta, phi)  # It sets the scale and the phase.
    for ell, m in _WAVES[1:]:
        coupling = physics.complex_parameter(f"c{ell}{m}", 0.3 + 0.2j, start_range=(-1.5, 1.5))
        amplitude += coupling * physics.spherical_harmonic(ell, m, theta, phi)
    return gw.norm_sqr(amplitude)


def _likelihoods(client: gw.Client, bins: int, rng: np.random.Generator) -> list[gw.Likelihood]:
    model = six_waves()
    kernel = client.compile(model)
    likelihoods = []
    for _ in range(bins):
        pool, mc = (
            {"cos_theta": rng.uniform(-1, 1, n), "phi": rng.uniform(-np.pi, np.pi, n)}
            for n in (20 * EVENTS, SIMULATED)
        )
        density = kernel.evaluate(pool, rng.uniform(-0.7, 0.7, len(kernel.parameter_names))).values
        kept = rng.choice(len(density), EVENTS, p=density / density.sum())
        data = client.upload({name: column[kept] for name, column in pool.items()})
        likelihoods.append(client.likelihood(model, data=data, mc=client.upload(mc)))
    return likelihoods


def _study(client: gw.Client) -> Callable[[], list[gw.FitSet]]:
    rng = np.random.default_rng(1)
    likelihoods = _likelihoods(client, BINS, rng)
    starts = rng.uniform(-1.5, 1.5, (STARTS, len(likelihoods[0].parameter_names)))
    return lambda: gw.fit_many(likelihoods, starts=starts, progress=False)


def _compare(report: Report, backend: str) -> None:
    with (
        cold_server(backend, threads=1) as one,
        cold_server(backend, threads=2) as two,
        delayed(two.address, ROUND_TRIP) as address,
        gw.connect(address) as far,
    ):
        studies = [_study(client) for client in (one, two, far)]
        ends = [[r.values for found in study() for r in found.results] for study in studies]
        if not ends[0] == ends[1] == ends[2]:
            raise WrongAnswerError("the fits end elsewhere on two threads, or over a slow link")
        timers = [partial(lambda study: [seconds_of(study)], study) for study in studies]
        alone, together, distant = medians(*timers, rounds=5)
    figure = partial(report.figure, "six waves")
    figure(f"{BINS * STARTS:,} fits on one thread", alone, "s")
    figure("speed-up on two", alone / together, "x", least=1.7 if backend == "cpu" else None)
    figure("over the link, against none", distant / together, "x", most=1.2)


def _small_fits(backend: str) -> tuple[float, float, float]:
    """Their seconds, and the peak MiB of this process and of the server."""
    with cold_server(backend) as client:
        data = client.upload({"m": masses(200, np.random.default_rng(1))})
        nll = client.likelihood(peak_model(), data=data)
        began = time.perf_counter()
        found = gw.fit_many(nll, starts=SMALL_FITS, seed=1, progress=False)
        seconds = time.perf_counter() - began
        if found.best is None or found.best.objective > gw.fit(nll).objective + 1e-6:
            raise WrongAnswerError("the best of the small fits is above the fit from the start")
        return seconds, process_peak_mib(os.getpid()), peak_mib(client)


def measure(report: Report, backend: str) -> None:
    _compare(report, backend)
    # In a new process, whose peak is theirs alone.
    with ProcessPoolExecutor(1, get_context("spawn")) as child:
        seconds, client_mib, server_mib = child.submit(_small_fits, backend).result()
    figure = partial(report.figure, "mass peak")
    figure(f"{SMALL_FITS:,} small fits", seconds, "s")
    figure("client's peak memory", client_mib, "MiB", most=500)
    figure("server's peak memory", server_mib, "MiB", most=500)

"""A binned partial-wave analysis over a slow network: all its fits together, and one by one."""

import time
from functools import partial

import numpy as np

import gradwire as gw
from delay_proxy import delayed
from gradwire import physics
from measuring import Report, WrongAnswerError, seconds_of
from served import cold_server

BINS, STARTS, EVENTS, SIMULATED = 40, 50, 2000, 20_000
ROUND_TRIP = 0.020
_WAVES = [(0, 0), (1, 0), (1, 1), (2, 0), (2, 1), (2, 2)]
_SAMPLED = 20  # Of the fits that are timed one by one. All would take hours.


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


def measure(report: Report, backend: str, bins: int = BINS) -> None:
    rng = np.random.default_rng(1)
    with (
        cold_server(backend) as near,
        delayed(near.address, ROUND_TRIP) as address,
        gw.connect(address) as client,
    ):
        likelihoods = _likelihoods(client, bins, rng)
        gw.fit(likelihoods[0])  # Compiles, so that neither side pays for that.
        round_trip = np.median([seconds_of(client.status) for _ in range(9)])
        starts = rng.uniform(-1.5, 1.5, (STARTS, len(likelihoods[0].parameter_names)))

        began = time.perf_counter()
        sets = gw.fit_many(likelihoods, starts=starts, progress=False)
        together = time.perf_counter() - began

        alone = []
        for k, start in zip(*rng.integers((bins, STARTS), size=(_SAMPLED, 2)).T, strict=True):
            began = time.perf_counter()
            result = gw.fit(likelihoods[k], starts[start], progress=False)
            alone.append(time.perf_counter() - began)
            if result.values != sets[k].results[start].values:
                raise WrongAnswerError(f"bin {k}, start {start} ends elsewhere when it runs alone")

    count = bins * STARTS
    converged = sum(result.converged for found in sets for result in found.results)
    in_turn = float(np.mean(alone)) * count
    figure = partial(report.figure, "six waves")
    figure("round trip", 1e3 * float(round_trip), "ms")
    figure(f"{count:,} fits together", together, "s", f"{converged:,} converged")
    figure("one after another", in_turn, "s", f"scaled up from {_SAMPLED} of them")
    figure("speed-up", in_turn / together, "x", least=50)

"""What it costs to write an amplitude model in another way, to float a mass, and to project it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import gradwire as gw
from measuring import Report, Timer, check_close, medians, ms, seconds_of, timer
from served import cold_server

MASS, COSINE, AZIMUTH, CHARGE = map(gw.column, ("mass", "cosine", "azimuth", "charge"))


def _events(client: gw.Client, seed: int, count: float) -> gw.Dataset:
    rng, size = np.random.default_rng(seed), max(int(count), 500)
    mass, cosine, azimuth = rng.uniform([0.5, -1, -math.pi], [2, 1, math.pi], (size, 3)).T
    charge = rng.choice([-1.0, 1.0], size)
    return client.upload({"mass": mass, "cosine": cosine, "azimuth": azimuth, "charge": charge})


def _waves(count: int, floating: int = 0) -> list[gw.Expression]:
    waves = []
    for k, start in enumerate(np.linspace(0.7, 1.8, count).tolist()):
        shape = gw.physics.breit_wigner(
            MASS**2, gw.parameter(f"m{k}", start, fixed=k >= floating), 0.12
        )
        waves.append(shape * COSINE ** (k % 3) * gw.exp(1j * (k % 2) * AZIMUTH))
    return waves


def _coherent(waves: list[gw.Expression]) -> gw.Expression:
    """The first coupling is fixed, and sets the scale and the phase."""
    terms = (
        (gw.physics.complex_parameter(f"c{k}", 1 + 0.1j * k, fixed=k == 0) * wave).tagged(f"w{k}")
        for k, wave in enumerate(waves)
    )
    return gw.add(*terms)


def _forms() -> dict[str, gw.Expression]:
    """At the start values all are the same function. The first is the best way to write it."""
    waves = _waves(8)
    sizes = [gw.parameter(f"size{k}", 1 + 0.1 * k) for k in range(8)]
    phases = [gw.parameter(f"phase{k}", 0.2 * k) for k in range(8)]
    parts = list(zip(sizes, phases, waves, strict=True))
    total = gw.add(*(size * gw.exp(1j * phase) * wave for size, phase, wave in parts))

    def turned(by: Callable[[gw.Expression], gw.Expression]) -> gw.Expression:
        return gw.norm_sqr(
            gw.add(*(r * abs(f) * gw.exp(1j * by(p + gw.arg(f))) for r, p, f in parts))
        )

    weak = gw.where(CHARGE > 0, 1.0, -1.0) * gw.parameter("weak", 0.0)
    in_mev = 5000 + 40 * MASS - gw.parameter("centre", 5050.0)
    return {
        "norm_sqr": gw.norm_sqr(total),
        "scaled moduli": (MASS * abs(total)) * (abs(total) / MASS),
        "modulus of a product": abs(total * gw.conj(total)),
        "phases in degrees": turned(lambda angle: (angle * 57.3 + AZIMUTH) / 57.3),
        "a phase by charge": turned(lambda angle: angle + weak),
        "cosines of differences": gw.add(
            *(
                r * s * abs(f) * abs(g) * gw.cos(p + gw.arg(f) - (q + gw.arg(g)))
                for r, p, f in parts
                for s, q, g in parts
            )
        ),
        "a parabola in MeV": gw.norm_sqr(total) + gw.parameter("bend", 0.0) * in_mev**2,
    }


def _steps(nll: gw.Likelihood) -> Timer:
    shifts = np.random.default_rng(0).normal(0, 1e-4, (40, len(nll.start)))
    return timer(nll.value_and_gradient, nll.start + abs(shifts))


def _measure_forms(report: Report, client: gw.Client, scale: float) -> None:
    data, mc = _events(client, 1, 10_000 * scale), _events(client, 2, 1_000_000 * scale)
    (_, best), *others = ((n, client.likelihood(m, data, mc)) for n, m in _forms().items())
    for name, nll in others:
        check_close(name, nll(), best(), 1e-11)
        least, taken = medians(_steps(best), _steps(nll))
        report.figure("8 waves", name, taken / least, "x", f"{ms(taken)} a step", most=2.5)


def _measure_floating(report: Report, client: gw.Client, scale: float) -> None:
    data, mc = _events(client, 1, 10_000 * scale), _events(client, 2, 100_000 * scale)
    models = (gw.norm_sqr(_coherent(_waves(30, floating))) for floating in (0, 1, 30))
    none, one, every = medians(*(_steps(client.likelihood(m, data, mc)) for m in models))
    detail = f"{ms(one)} against {ms(every)}, and {ms(none)} with none"
    report.figure("30 waves", "one mass free, over all 30", one / every, "x", detail)


def _measure_projection(report: Report, client: gw.Client, scale: float) -> None:
    model = gw.norm_sqr(_coherent(_waves(12)))
    mc = _events(client, 2, 1_000_000 * scale)
    data = _events(client, 3, 4_000_000 * scale).sample(model, max(int(100_000 * scale), 5), seed=1)
    found: list[Any] = []
    fit = seconds_of(
        lambda: found.append(gw.fit(client.likelihood(model, data, mc), progress=False))
    )
    for what, variable in {"first": MASS, "each later one": COSINE * MASS}.items():
        taken = seconds_of(lambda x=variable: found.append(found[0].projection(x)))  # type: ignore[misc]
        check_close("the projection", found[-1].data.sum(), data.row_count, 1e-12)
        detail = f"{ms(taken)} against {ms(fit)} for the fit"
        report.figure("projection", what, taken / fit, "x", detail, most=0.2)


def measure(report: Report, scale: float, backend: str) -> None:
    for section in _measure_forms, _measure_floating, _measure_projection:
        with cold_server(backend) as client:
            section(report, client, scale)

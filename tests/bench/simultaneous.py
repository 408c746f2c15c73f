"""A fit's events cut into samples that share some parameters, against the same events whole."""

import numpy as np

import gradwire as gw
from measuring import Report, check_close, medians, ms, timer
from models import FITS, Fit, Samples
from served import Served, cold_server

SAMPLES, EVENTS = 16, 20_000
_OWN = "slope", "fraction"  # Each sample has these to itself.


def _sample(client: gw.Client, fit: Fit, whole: Samples, k: int) -> gw.Likelihood:
    columns = {name: gw.column(name) for name in whole.data}
    parameters = {
        name: gw.parameter(f"{name}{k}" if name in _OWN else name, value)
        for name, value in fit.start.items()
    }
    events = {name: column[k::SAMPLES] for name, column in whole.data.items()}
    data = client.upload(events, weights=whole.weights[k::SAMPLES])
    return client.likelihood(fit.intensity(gw, columns, parameters), data=data)


def measure(report: Report, scale: float, backend: str) -> None:
    fit = FITS["peak"]
    samples = fit.samples(scale * SAMPLES * EVENTS / fit.data_events)
    with cold_server(backend) as client:
        whole = Served(client, fit, samples).nll
        first, *rest = (_sample(client, fit, samples, k) for k in range(SAMPLES))
        mean = fit.start["mean"]
        forms = {
            "with a constraint": whole + gw.constraint(gw.parameter("mean", mean), mean, 0.01),
            f"in {SAMPLES} samples": sum(rest, first),
        }
        for what, nll in forms.items():  # They are all the same at their start.
            check_close(f"peak {what}", nll(), whole(), 1e-12)
        noise = 0.01 * np.random.default_rng(2).standard_normal((200, 1))
        timed = whole, *forms.values()
        plain, *others = medians(
            *(timer(n.value_and_gradient, n.start * (1 + noise)) for n in timed)
        )
    for what, seconds in zip(forms, others, strict=True):
        detail = f"{ms(seconds)} and {ms(plain)}"
        report.figure(fit.name, f"a step {what}", seconds / plain, "x", detail)

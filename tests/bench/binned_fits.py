"""What a table of free bins costs, and a whole HistFactory fit beside pyhf's."""

import time
from typing import Any

import numpy as np

import gradwire as gw
from measuring import Report, Timer, WrongAnswerError, check_close, medians, ms, timer
from peers import PeerError, child_process
from served import cold_server
from workspaces import workspace

_WORKSPACE = {"seed": 1, "channels": 5, "bins": 25, "systematics": 48}


def template_step(client: gw.Client, xs: Any, bins: int) -> Timer:
    edges, rng = np.linspace(0, 1, bins + 1), np.random.default_rng(bins)
    heights = [gw.parameter(f"h{k}", 1.0) for k in range(bins)]
    model = gw.histogram(heights, gw.column("x"), edges=edges)
    nll = client.likelihood(model, client.upload({"x": xs}))
    points = rng.uniform(0.5, 2, (40, bins))
    counts = np.histogram(xs, edges)[0]
    check_close(f"the gradient of {bins} bins", nll.grad(points[0]), -counts / points[0], 1e-12)
    return timer(nll.value_and_gradient, points)


def pyhf_fit() -> tuple[float, dict[str, tuple[float, float]]]:
    """Its seconds, from the workspace to Minuit's errors, and each value with its exact error."""
    import jax
    import pyhf

    pyhf.set_backend("jax", pyhf.optimize.minuit_optimizer(strategy=1), precision="64b")
    spec = workspace(**_WORKSPACE)
    began = time.perf_counter()
    read = pyhf.Workspace(spec)
    model = read.model()
    found = np.asarray(pyhf.infer.mle.fit(read.data(model), model, return_uncertainties=True))
    seconds = time.perf_counter() - began
    # Minuit's errors are by differences, and can be out by a few percent.
    values, data = found[:, 0], read.data(model)
    hessian = jax.jit(jax.hessian(lambda point: -model.logpdf(point, data)[0]))(values)
    pairs = zip(values.tolist(), np.sqrt(np.linalg.inv(hessian).diagonal()).tolist(), strict=True)
    return seconds, dict(zip(model.config.par_names, pairs, strict=True))


def measure(report: Report, scale: float, backend: str) -> None:
    with cold_server(backend) as client:
        xs = np.random.default_rng(1).random(max(1, int(100_000 * scale)))
        few, many = medians(*(template_step(client, xs, bins) for bins in (10, 1000)))
    detail = f"{ms(many)} against {ms(few)}"
    report.figure("template", "1,000 bins over 10", many / few, "x", detail, most=2)

    spec = workspace(**_WORKSPACE)
    with cold_server(backend) as client:
        began = time.perf_counter()
        result = gw.fit(gw.from_pyhf(client, spec), progress=False)
        ours = time.perf_counter() - began
    what = f"{len(result.values)} parameters, cold"
    try:
        with child_process() as child:
            theirs, found = child.ask("call", "binned_fits", "pyhf_fit")
    except PeerError as error:
        report.skip("HistFactory", what, str(error))
        return
    for name, (value, spread) in found.items():
        check_close(f"the error of {name}", result.errors[name], spread, 0.01)
        if not abs(result.values[name] - value) < 0.05 * spread:
            raise WrongAnswerError(f"{name} is {result.values[name]}, not {value}")
    report.figure(
        "HistFactory", what, theirs / ours, "x", f"{ms(ours)} against {ms(theirs)}", least=5
    )

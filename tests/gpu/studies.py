"""Whole fits, Hessians, tables and toys on one backend: each is checked, and then timed."""

import argparse
import sys
from functools import partial

import numpy as np

import gradwire as gw
from binned_fits import template_step
from floors import columns_read, floor_of, gpu_rates
from gradwire._calls.fit_calls import fit_one
from gradwire._fitting.outcomes import Reader
from gradwire.v1 import fit_pb2
from measuring import Report, WrongAnswerError, check_close, medians, ms, seconds_of, timer
from models import FITS, Fit
from served import Served, cold_server
from toy_studies import checked_study, peak_likelihood

TOY_EVENTS = 10_000


def hessian_in_steps(report: Report, served: Served) -> float:
    nll, at = served.nll, served.points(10)
    shift = 1e-5 * (at[1] - at[0])
    change = (nll.grad(at[0] + shift) - nll.grad(at[0] - shift)) / 2
    check_close(f"{served.fit.name}'s Hessian", nll.hessian(at[0]) @ shift, change, 1e-5)
    step, hessian = medians(timer(nll.value_and_gradient, at), timer(nll.hessian, at))
    report.figure(served.fit.name, "a Hessian", hessian * 1e3, "ms", f"{hessian / step:.1f} steps")
    return hessian / step


def whole_fit(report: Report, backend: str, fit: Fit, scale: float) -> None:
    figure = partial(report.figure, fit.name)
    with cold_server(backend) as client:
        served = Served(client, fit, fit.samples(scale))
        ratio = hessian_in_steps(report, served)
        task = fit_pb2.FitTask()
        task.minimum.SetInParent()
        # Only the server's own answer has the count of steps. The first fit compiles.
        run = partial(fit_one, Reader(served.nll, None, None).sent(), task, None)
        outcome = run()
        seconds = seconds_of(run)
        if not outcome.objective < served.nll(served.ordered(np.array([*fit.start.values()]))):
            raise WrongAnswerError(f"the fit of {fit.name} did not go downhill")
        columns = columns_read(client.compile(served.model))
    detail = f"{outcome.steps} steps, {outcome.hessians} with a Hessian"
    figure("a whole fit", seconds * 1e3, "ms", detail)
    # All else that the fit does counts against its steps.
    step = seconds / (outcome.steps + (ratio - 1) * outcome.hessians)
    figure("a step inside a fit", step * 1e3, "ms")
    if backend == "cuda":
        floor = floor_of(fit, scale, gpu_rates(), columns)
        figure("its share of the floor", 100 * floor.seconds / step, "%", least=50)


def tables(report: Report, backend: str, scale: float) -> None:
    xs = np.random.default_rng(1).random(max(1, int(100_000 * scale)))
    with cold_server(backend) as client:
        for bins in (10, 1000):
            (step,) = medians(template_step(client, xs, bins))
            report.figure("a table", f"a step with {bins:,} bins", step * 1e3, "ms")


def seconds_a_toy(backend: str, events: int, count: int) -> float:
    with cold_server(backend) as client:
        nll = peak_likelihood(client, events)
        # So few are drawn on the host, and so many on a GPU.
        few, many = (gw.toys(nll, size, seed=1, progress=False) for size in (4, 40))
        if not np.array_equal(few.values["mean"], many.values["mean"][:4]):
            raise WrongAnswerError("a toy's fit depends on how many others there are")
        return seconds_of(lambda: checked_study(nll, count)) / count


def toys(report: Report, backend: str, scale: float) -> None:
    events, count = max(300, int(TOY_EVENTS * min(scale, 1))), max(40, int(80 * scale))
    ours, on_cores = (seconds_a_toy(name, events, count) for name in (backend, "cpu"))
    detail = f"{ms(ours)} and {ms(on_cores)} for a toy of {events:,} events"
    least = 10 if backend == "cuda" else None
    report.figure("toys", "faster than all the cores", on_cores / ours, "x", detail, least=least)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=["cuda", "cpu"])
    parser.add_argument("scale", type=float, help="of the benchmark")
    parser.add_argument("study", choices=["toys", "tables", *FITS])
    options = parser.parse_args()
    report = Report()
    try:
        if options.study in FITS:
            whole_fit(report, options.backend, FITS[options.study], options.scale)
        else:
            {"toys": toys, "tables": tables}[options.study](report, options.backend, options.scale)
    except WrongAnswerError as error:
        print(f"WRONG ANSWER: {error}")
        return 2
    print("\nMissed: " + ("; ".join(report.missed) or "none"))
    return int(bool(report.missed))


if __name__ == "__main__":
    sys.exit(main())

"""What the benchmark's kernels ask of a GPU, and how long NVRTC takes on them. It needs no GPU."""

import sys
import time
from typing import Literal

import gradwire as gw
from measuring import Report
from models import FITS, Fit, resonance_ladder, smeared
from served import cold_server, expression

MEASURED = {fit.name: fit for fit in (*FITS.values(), smeared(64))}
MOST_STACK_BYTES = dict.fromkeys(MEASURED, 256) | {"kmatrix_free": 768}


def compile_gradient(
    client: gw.Client, fit: Fit, architecture: int, summand: Literal["log", "value"] = "log"
) -> tuple[tuple[gw.GpuFunction, ...], float]:
    """The functions of a sum's gradient, and the seconds to plan and compile them."""
    kernel = client.compile(expression(fit, fit.samples(1e-3)))
    start = time.perf_counter()
    explanation = kernel.explain(summand=summand, gradient=True, gpu_architecture=architecture)
    return explanation.gpu_functions, time.perf_counter() - start


def main() -> int:
    report = Report()
    with cold_server("reference") as client:
        for name, most in MOST_STACK_BYTES.items():
            for architecture in (80, 90):
                functions, seconds = compile_gradient(client, MEASURED[name], architecture)
                (loop,) = (function for function in functions if function.name == "gw_sum")
                on, detail = f"sm_{architecture}", f"with {loop.registers} registers"
                report.figure(name, f"{on} stack frame", loop.stack_bytes, "B", detail, most=most)
                report.figure(name, f"{on} resident threads", loop.resident_threads, "", least=256)
                report.figure(name, f"{on} compile time", seconds, "s", most=10)
        for count in (10, 30):
            short, long = (
                compile_gradient(client, resonance_ladder(k), 90)[1] for k in (count, 10 * count)
            )
            detail = f"{short:.2f} s for {count} resonances, {long:.2f} s for {10 * count}"
            report.figure("ladder", "compile time grows", long / short, "x", detail, most=20)
    print("\nMissed: " + ("; ".join(report.missed) or "none"))
    return int(bool(report.missed))


if __name__ == "__main__":
    sys.exit(main())

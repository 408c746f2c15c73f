"""The least time that a value and gradient can take on this machine.

The work is counted from each model's mathematics, as the best method that we know would do it by
hand: all that depends only on events is stored, all that depends only on parameters is free, and so
is a normalisation that is quadratic in the couplings. An add, a multiply and a division are each
one operation, so a complex multiply is 6 and a complex multiply-add is 8.

The floor is the longer of reading and computing, as if the two overlapped perfectly. Computing is
the operations at the rate of fused multiply-adds, plus each exp and log at a vector library's cost.
"""

import ctypes
import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import gradwire as gw
from models import Fit


@dataclass(frozen=True)
class Work:
    """For one event. It leaves out the weight and the logarithm that every data event has."""

    columns: int
    operations: int
    exps: int = 0
    reads_mc: bool = False  # Whether the normalisation needs its events at every step.


def _waves(count: int) -> Work:
    """With `count` harmonics: their real and imaginary parts are stored, and the polarisation."""
    sums = 8 * (2 * count - 1)  # Two sides, two parts of a coupling, two parts of a harmonic.
    intensity = 8 + 6 + 2 + 3  # Square the sums, gather them, form 1 +- P, and combine.
    adjoints = 2 + 8 + 8 * 2 * count  # Of the eight sums, then of the couplings.
    return Work(2 * count + 1, sums + intensity + adjoints)


def _peak() -> Work:
    exponents = 2 + 2 + 1  # d = m - mean and its square; the two Gaussians'; the exponential's.
    intensity = 5
    adjoints = 3 * 2 + 2 * 4 + 2  # Sum each term; each Gaussian times d and d^2; the rest times m.
    return Work(1, exponents + intensity + adjoints, exps=3)


def _dalitz() -> Work:
    """A resonance is c n / (u - iv), with u = mass^2 - s and v = g h. Only c and g are free.

    Stored: s for three pairs, h for nine pairs and spins, and n for the six with spin.
    """
    lineshape = 2 + 3 + 2 + 2  # u and v; D = u^2 + v^2; 1 / D and n / D; L = (u + iv) n / D.
    amplitude = 8
    coupling_adjoint = 6 + 2  # y = adjoint * L, and its sum.
    shape_adjoints = 8 + 2 + 4  # y (u + iv) / D, its sum, and its sum times h.
    each = lineshape + amplitude + coupling_adjoint + shape_adjoints
    return Work(3 + 9 + 6, 12 * each + 3 + 2, reads_mc=True)


def _kmatrix() -> Work:
    """The amplitude is five complex couplings times five stored complex numbers."""
    return Work(10, (5 * 8 - 2) + 3 + 2 + 5 * 8)


def _kmatrix_free() -> Work:
    """Stored: s, and the seven parts of the phase-space factors that are not always zero."""
    poles = 5 * 2
    system = 15 * 9 + 25 * 2 + 5  # K is symmetric, with five terms an element; then 1 - i K rho.
    production = 10 * 9
    factors = 30 * 8 + 10 * 6 + 5 * 6  # LU: updates, multipliers and reciprocals.
    solves = 2 * (20 * 8 + 5 * 6)  # The system and its adjoint share the factors.
    k_adjoint = 5 * 6 + 25 * 3 + 10  # rho x, a real outer product, and its symmetric part.
    terms = 15 * 5 + 10 * 5  # Of K and of the production vector. Each has two factors.
    adjoints = 2 + k_adjoint + 2 * 2 * terms + 5 * 3
    return Work(8, poles + system + production + factors + solves + 3 + adjoints, reads_mc=True)


WORK = {
    "peak": _peak(),
    "waves": _waves(16),
    "dalitz": _dalitz(),
    "kmatrix": _kmatrix(),
    "kmatrix_free": _kmatrix_free(),
    "waves200": _waves(100),
}


@dataclass(frozen=True)
class Rates:
    """Of all the threads together."""

    bytes_a_second: Callable[[int], float]  # For so many bytes, which may fit in a cache.
    operations_a_second: float
    exp_seconds: float
    log_seconds: float

    def __str__(self) -> str:
        return (
            f"read {self.bytes_a_second(1 << 29) / 1e9:.1f} GB/s from memory, "
            f"{self.operations_a_second / 1e9:.1f} GFLOP/s, exp {self.exp_seconds * 1e9:.3g} ns, "
            f"log {self.log_seconds * 1e9:.3g} ns"
        )


@dataclass(frozen=True)
class Floor:
    bytes: int
    reading: float  # Seconds.
    arithmetic: float

    @property
    def seconds(self) -> float:
        return max(self.reading, self.arithmetic)


def columns_read(kernel: gw.Kernel) -> int:
    """By the loop of a step over the data, without the weight."""
    found = re.search(r"read (\d+) column", kernel.explain(summand="log", gradient=True).plan)
    assert found is not None
    return int(found[1])


def floor_of(fit: Fit, scale: float, rates: Rates, columns: int | None = None) -> Floor:
    """A loop may read fewer `columns` than the method by hand, and then no more bytes count."""
    work = WORK[fit.name]
    columns = work.columns if columns is None else min(columns, work.columns)
    data, mc = fit.data_events * scale, fit.mc_events * scale * work.reads_mc
    size = int(8 * (data * (columns + 1) + mc * columns))
    # A data event adds w log(I) to the sum and forms w / I. A simulated one adds I.
    operations = data * (work.operations + 3) + mc * (work.operations + 1)
    arithmetic = (
        operations / rates.operations_a_second
        + (data + mc) * work.exps * rates.exp_seconds
        + data * rates.log_seconds
    )
    return Floor(size, size / rates.bytes_a_second(size), arithmetic)


def given_rates(gigabytes: float, gigaflops: float, exp_ns: float, log_ns: float) -> Rates:
    return Rates(lambda _: gigabytes * 1e9, gigaflops * 1e9, exp_ns * 1e-9, log_ns * 1e-9)


def gpu_rates() -> Rates:
    """The peak rates of the first GPU, from its driver. Raises OSError if there is none."""
    driver = ctypes.CDLL("libcuda.so.1")

    def attribute(number: int) -> int:
        """By its number in cuda.h."""
        value = ctypes.c_int()
        if driver.cuInit(0) or driver.cuDeviceGetAttribute(ctypes.byref(value), number, 0):
            raise OSError(f"the NVIDIA driver does not give attribute {number} of its first GPU")
        return value.value

    kilohertz, multiprocessors, memory_kilohertz, bus_bits, major, minor, float32_over_64 = map(
        attribute, (13, 16, 36, 37, 75, 76, 87)
    )
    float32_lanes = 64 if major == 7 or (major, minor) in ((6, 0), (8, 0)) else 128
    instructions = 1e3 * kilohertz * multiprocessors * float32_lanes / float32_over_64
    bandwidth = 2 * 1e3 * memory_kilohertz * bus_bits / 8  # Two transfers a cycle.
    # The float64 instructions on the usual path of each, in CUDA 13's PTX.
    exp, log = 15, 28
    return Rates(lambda _: bandwidth, 2 * instructions, exp / instructions, log / instructions)


def measure_cpu(threads: int) -> Rates:
    """Builds and runs rates.cc. Raises OSError or CalledProcessError if that cannot be done."""
    with tempfile.TemporaryDirectory(prefix="gradwire-rates-") as folder:
        source, program = Path(__file__).with_name("rates.cc"), f"{folder}/rates"
        # -ffast-math is what makes the compiler call glibc's vector exp and log.
        flags = ["-std=c++20", "-O3", "-march=native", "-ffast-math", "-pthread"]
        build = [os.environ.get("CXX", "g++"), *flags, str(source), "-o", program, "-lm"]
        subprocess.run(build, check=True, capture_output=True)
        printed = subprocess.run([program, str(threads)], check=True, capture_output=True).stdout
    arithmetic, *reads = (list(map(float, line.split())) for line in printed.splitlines())

    def bytes_a_second(size: int) -> float:
        """Takes the next smaller size measured, which errs towards a lower floor."""
        return next((rate for bytes_, rate in reversed(reads) if bytes_ <= size), reads[0][1])

    return Rates(bytes_a_second, arithmetic[0], 1 / arithmetic[1], 1 / arithmetic[2])

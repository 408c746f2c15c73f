"""Streams events with gradients through Evaluate, and reports the peak memory of both sides.

Exits 1 if an answer is wrong, or if either side goes above 500 MiB. Linux only.
"""

import argparse
import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import gradwire as gw

LIMIT_MIB = 500
BATCH_ROWS = 1_000_000
HEIGHT, SLOPE = 1.5, 0.75


def peak_mib(pid: int) -> float:
    (kib,) = re.findall(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(kib) / 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", nargs="?", type=int, default=100_000_000)
    parser.add_argument("--backend", default="auto")
    options = parser.parse_args()
    events: int = options.events

    def column(first: int) -> NDArray[np.float64]:
        """Every row differs, so that an answer out of place is seen."""
        return np.arange(first, min(first + BATCH_ROWS, events)) / events

    def batches() -> Iterator[dict[str, NDArray[np.float64]]]:
        for first in range(0, events, BATCH_ROWS):
            yield {"x": column(first)}

    model = gw.parameter("height", HEIGHT) * gw.exp(-gw.parameter("slope", SLOPE) * gw.column("x"))
    with gw.local(backend=options.backend) as client:
        answered, start = 0, time.perf_counter()
        for result in client.compile(model, gradient=True).stream(batches(), gradient=True):
            x = column(answered)
            decay = np.exp(-SLOPE * x)
            np.testing.assert_allclose(result.values, HEIGHT * decay, rtol=1e-14)
            np.testing.assert_allclose(result.gradients[:, 0], decay, rtol=1e-14)
            np.testing.assert_allclose(result.gradients[:, 1], -HEIGHT * x * decay, rtol=1e-14)
            answered += len(result.values)
        seconds, backend = time.perf_counter() - start, client.status().backend
        server = client._cluster.servers[0]._server
        assert server is not None
        peaks = {"client": peak_mib(os.getpid()), "server": peak_mib(server._process.pid)}

    print(f"{answered:,} of {events:,} events checked in {seconds:.1f} s on the {backend} backend")
    for side, peak in peaks.items():
        print(f"{side} peak: {peak:.0f} MiB of {LIMIT_MIB}")
    return int(answered != events or max(peaks.values()) > LIMIT_MIB)


if __name__ == "__main__":
    sys.exit(main())

"""Uploads a large Parquet file, beside pyarrow alone and an upload of arrays that are in memory.

Exits 1 if the client goes above 1 GiB, or runs at under half the speed of the slower of those two,
and 2 if an answer is wrong. Linux only.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import gradwire as gw
from measuring import Report, WrongAnswerError, check_close, medians, seconds_of
from stream_memory import peak_mib

ROWS = 50_000_000
LIMIT_MIB = 1024
_GROUP_ROWS = 1 << 20
_MOMENTA = "px", "py", "pz", "e"

_T = TypeVar("_T")


def _write(path: Path, rows: int) -> float:
    """A four-momentum and a weight an event, with pyarrow's defaults. Returns the sum of w e."""
    rng, total = np.random.default_rng(1), 0.0
    schema = pa.schema([(name, pa.float64()) for name in (*_MOMENTA, "weight")])
    with pq.ParquetWriter(path, schema) as writer:
        for first in range(0, rows, _GROUP_ROWS):
            group = {name: rng.random(min(_GROUP_ROWS, rows - first)) for name in schema.names}
            writer.write_table(pa.table(group))
            total += float(group["weight"] @ group["e"])
    return total


def _pyarrow_alone(path: Path) -> float:
    """The faster of its two ways: the whole table at once, and batch by batch."""
    whole = seconds_of(lambda: pq.read_table(path))
    batches = seconds_of(lambda: sum(map(len, pq.ParquetFile(path).iter_batches())))
    return min(whole, batches)


def _timed_upload(backend: Any, source: object, weights: Any, expected: float) -> float:
    with gw.local(backend=backend) as client:
        start = time.perf_counter()
        data = client.upload(source, weights=weights, columns=_MOMENTA, progress=False)
        seconds = time.perf_counter() - start
        total = client.compile(gw.column("e"), summand="value").sum(data).value
    check_close("the sum over the uploaded events", total, expected, 1e-11)
    return seconds


def _from_arrays(backend: str, path: Path, expected: float) -> float:
    arrays = {name: pq.read_table(path, columns=[name])[0].to_numpy() for name in _MOMENTA}
    weights = pq.read_table(path, columns=["weight"])[0].to_numpy()
    return _timed_upload(backend, arrays, weights, expected)


def _from_file(backend: str, path: Path, expected: float) -> tuple[float, float]:
    return _timed_upload(backend, path, "weight", expected), peak_mib(os.getpid())


def _in_new_process(function: Callable[..., _T], *arguments: object) -> _T:
    """So that a peak of memory is that of one job."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_upload(
    report: Report, rows: int = ROWS, backend: str = "auto", rounds: int = 3
) -> None:
    """Needs 40 bytes a row of temporary disk, and about 120 of memory for the comparisons."""
    peaks = []
    with tempfile.TemporaryDirectory(prefix="gradwire-bench-") as folder:
        path = Path(folder) / "events.parquet"
        job = backend, path, _write(path, rows)

        def from_file() -> list[float]:
            seconds, peak = _in_new_process(_from_file, *job)
            peaks.append(peak)
            return [seconds]

        alone, raw, ours = medians(
            lambda: [_in_new_process(_pyarrow_alone, path)],
            lambda: [_in_new_process(_from_arrays, *job)],
            from_file,
            rounds=rounds,
        )
        size = f"{rows:,} rows in {path.stat().st_size / 2**20:,.0f} MiB"
    detail = f"{ours:.2f} s; pyarrow alone {alone:.2f} s, arrays {raw:.2f} s"
    report.figure(
        "parquet", "speed over the slower", max(alone, raw) / ours, "x", detail, least=0.5
    )
    report.figure("parquet", "client's peak memory", max(peaks), "MiB", size, most=LIMIT_MIB)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", type=int, default=ROWS)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.rows < 1 or options.rounds < 1:
        parser.error("rows and rounds must be positive")
    report = Report()
    try:
        measure_upload(report, options.rows, options.backend, options.rounds)
    except WrongAnswerError as error:
        print(f"WRONG ANSWER: {error}")
        return 2
    return int(bool(report.missed))


if __name__ == "__main__":
    sys.exit(main())

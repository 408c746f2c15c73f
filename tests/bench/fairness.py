"""One tenant's small steps, while another runs one-second sums and compiles."""

import contextlib
import dataclasses
import itertools
import multiprocessing
import secrets
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

import gradwire as gw
from gradwire._transport.private_server import find_binary
from measuring import Report, WrongAnswerError, ms, seconds_of
from models import FITS, resonance_ladder
from served import Served, expression

SECONDS = 15
_SUMMING_CALLS = 2  # Of the large tenant, at once.
_PAUSE = 0.002  # Between steps, as for a minimiser's own work. Each then has to wake the server.


@contextlib.contextmanager
def _shared_server(backend: str, tokens: dict[str, str]) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="gradwire-bench-") as folder:
        path = Path(folder, "tokens")
        path.touch(mode=0o600)
        path.write_text("".join(f"{tenant} {token}\n" for tenant, token in tokens.items()))
        flags = [
            f"--listen=unix:{folder}/socket",
            f"--cache_dir={folder}/cache",
            f"--tokens={path}",
        ]
        flags += [f"--backend={backend}", "--exit_with_stdin", "--log_level=warning"]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            [find_binary(), *flags], stdin=pipe, stdout=pipe, text=True
        ) as server:
            assert server.stdout is not None
            yield server.stdout.readline().removeprefix("listening on ").strip()


def _one_second_sum(client: gw.Client) -> Callable[[], object]:
    fit = dataclasses.replace(FITS["peak"], data_events=2_000_000)
    samples = fit.samples()
    kernel, data = client.compile(expression(fit, samples)), client.upload(samples.data)
    start = [fit.start[name] for name in kernel.parameter_names]

    def at(count: int) -> Callable[[], object]:
        return partial(kernel.sum, data, np.tile(start, (count, 1)), gradient=True)

    at(1)()
    count = 8
    while (seconds := seconds_of(at(count))) < 0.25:
        count *= 2
    return at(max(1, round(count / seconds)))


def _large_tenant(address: str, token: str, parent: Connection) -> None:
    """Runs in a process of its own, so that the small tenant never waits for Python's lock."""
    with gw.connect(address, token=token) as client:
        long_sum = _one_second_sum(client)
        ladder = resonance_ladder(100)
        model, powers = expression(ladder, ladder.samples()), itertools.count(2)

        def new_compile() -> None:
            client.compile(model + gw.column("new") ** next(powers), summand="log", gradient=True)

        def repeat(call: Callable[[], object]) -> list[float]:
            seconds = [seconds_of(call)]
            while not parent.poll():
                seconds.append(seconds_of(call))
            return seconds

        parent.send(seconds_of(long_sum))
        with ThreadPoolExecutor(1 + _SUMMING_CALLS) as pool:
            compiles, *sums = pool.map(repeat, [new_compile] + [long_sum] * _SUMMING_CALLS)
        parent.send((len(compiles), sum(map(len, sums))))


def _steps(served: Served, seconds: float) -> np.ndarray:
    point = served.points(1)[0]
    expected = served.nll.value_and_gradient(point)
    taken, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        value, gradient = served.nll.value_and_gradient(point)
        taken.append(time.perf_counter() - start)
        if value != expected[0] or not np.array_equal(gradient, expected[1]):
            raise WrongAnswerError("a step's bits changed from one call to the next")
        time.sleep(_PAUSE)
    return np.array(taken)


def measure(report: Report, backend: str, seconds: float = SECONDS) -> None:
    tokens = {tenant: secrets.token_hex(16) for tenant in ("small", "large")}
    fit = dataclasses.replace(FITS["peak"], data_events=2000)
    with (
        _shared_server(backend, tokens) as address,
        gw.connect(address, token=tokens["small"]) as client,
    ):
        served = Served(client, fit, fit.samples())
        alone = _steps(served, seconds / 5)

        context = multiprocessing.get_context("spawn")
        child, parent = context.Pipe()
        large = context.Process(
            target=_large_tenant, args=(address, tokens["large"], parent), daemon=True
        )
        large.start()
        parent.close()  # So that the child's death ends a wait for it.
        sum_seconds = child.recv()
        beside = _steps(served, seconds)
        child.send("stop")
        compiles, sums = child.recv()
        large.join()

    figure = partial(report.figure, fit.name)
    for what, taken, most in (("alone", alone, None), ("beside it", beside, 25)):
        detail = f"median {ms(np.median(taken))}, longest {ms(taken.max())}, of {len(taken):,}"
        figure(f"99th percentile {what}", 1e3 * np.percentile(taken, 99), "ms", detail, most=most)
    figure("a large sum alone", sum_seconds, "s", f"{sums} sums and {compiles} compiles ran")

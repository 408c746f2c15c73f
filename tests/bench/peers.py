"""Runs another library in a child process, which can run out of memory or crash alone."""

import contextlib
import importlib
import math
import multiprocessing
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from measuring import time_calls
from models import FITS, Array, Fit, Samples, StepFunction

_PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Peer:
    label: str
    module: str
    builder: str
    fits: tuple[str, ...]
    # Caps the simulated events of a peer that takes minutes to reduce them to a matrix. Its steps
    # do not read them, so the cap cannot slow it.
    most_mc_events: int | None = None

    def samples(self, fit: Fit, scale: float) -> Samples:
        if self.most_mc_events is not None:
            fit = replace(fit, mc_events=min(fit.mc_events, math.ceil(self.most_mc_events / scale)))
        return fit.samples(scale)


_LINEAR = ("waves", "kmatrix")
# For peak, laddu lacks both erf and a likelihood that is normalised without simulated events.
_IN_LADDU = ("waves", "dalitz", "kmatrix", "kmatrix_free")
PEERS = {
    # It compiles sooner, so a run that is cut short has at least this.
    "jax-by-hand": Peer("JAX by hand", "peer_jax", "by_hand", _LINEAR, most_mc_events=1_000_000),
    "jax": Peer("JAX as written", "peer_jax", "as_written", tuple(FITS)),
    "laddu": Peer("laddu as written", "peer_laddu", "as_written", _IN_LADDU),
    "laddu-by-hand": Peer("laddu by hand", "peer_laddu", "by_hand", _LINEAR, most_mc_events=5000),
}


class PeerError(Exception):
    """The peer is not installed, failed or died."""


class _Worker:
    """What the child can be asked to do."""

    step: StepFunction

    def call(self, module: str, function: str) -> Any:
        return getattr(importlib.import_module(module), function)()

    def build(self, peer: Peer, name: str, scale: float) -> None:
        builder = getattr(importlib.import_module(peer.module), peer.builder)
        self.step = builder(FITS[name], peer.samples(FITS[name], scale))

    def answer(self, point: Array) -> tuple[Any, Any]:
        return self.step(point)

    def time(self, points: Array) -> list[float]:
        return time_calls(self.step, points)


def _serve(pipe: Connection) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The server shares the GPU.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # If memory runs out, end this process.
    worker = _Worker()
    with contextlib.suppress(EOFError):
        while True:
            method, arguments = pipe.recv()
            try:
                pipe.send((getattr(worker, method)(*arguments), None))
            except Exception as error:
                pipe.send((None, f"{type(error).__name__}: {error}".splitlines()[0][:200]))


class Child:
    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe

    def ask(self, method: str, *arguments: Any) -> Any:
        """Calls a method of `_Worker`."""
        try:
            self._pipe.send((method, arguments))
            if not self._pipe.poll(_PATIENCE_SECONDS):
                raise PeerError(f"it gave no answer in {_PATIENCE_SECONDS} s")
            result, failure = self._pipe.recv()
        except (EOFError, OSError):
            raise PeerError("its process died, perhaps for lack of memory") from None
        if failure is not None:
            raise PeerError(failure)
        return result


@contextlib.contextmanager
def child_process() -> Iterator[Child]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs,), daemon=True)
    with ours:
        with theirs:
            process.start()
        try:
            yield Child(ours)
        finally:
            process.kill()
            process.join()

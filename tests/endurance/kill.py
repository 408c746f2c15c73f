"""Kills a server with SIGKILL in the middle of a fit, restarts it, and compares the fit's bits.

Each kill has a fresh server and cache. The seed picks a call of the fit, and a moment within it.
A kill counts only with proof of what it interrupted, and is drawn again if it came too late:

  uploading  the server had reserved memory for the dataset, and the commit had not been sent
  compiling  the server was frozen first, and its compiler was seen still running
  caching    the kernel sent the signal as the entry was touched, and the unfinished file remains
  summing    the server was frozen first, having worked on a fit and not answered it

In every case the call in flight must have failed.
"""

import argparse
import contextlib
import ctypes
import fcntl
import os
import random
import select
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import grpc
import numpy as np

import gradwire as gw
from processes import ServerProcess, children, cpu_seconds

PHASES = "uploading", "compiling", "caching", "summing"
TRIES = 12  # At one kill.
IN_MODIFY, IN_CREATE = 0x2, 0x100


def fit(client, events):
    """Returns the bytes of a fit's results."""
    rng = np.random.default_rng(7)
    peak, flat = rng.normal(0.5, 0.08, events // 8), rng.random(events // 8)
    data = client.upload({"x": np.concatenate([peak, flat])})
    mc = client.upload({"x": rng.random(events)}, weights=rng.uniform(0.5, 1.5, events))
    x, width = gw.column("x"), gw.parameter("width", 0.1, bounds=(0.01, 1))
    pull = (x - gw.parameter("mean", 0.45)) / width
    # Many Gaussians, so that a step lasts long enough to be hit.
    bump = gw.add(*(gw.exp(-k * pull**2) for k in np.linspace(0.4, 0.6, 40))) / 40
    model = gw.parameter("height", 4.0, bounds=(0, 50)) * bump + gw.exp(gw.parameter("b", 0.1) * x)
    nll = client.likelihood(model, data.where(x > 0.01), mc)
    # The second has no code left to compile, so the server spends all of that call on sums.
    result = gw.fit(nll, gw.fit(nll, progress=False).values | {"mean": 0.55}, progress=False)
    if not result.valid or abs(result.values["mean"] - 0.5) > 0.01:
        raise RuntimeError(f"the fit did not find the peak:\n{result}")
    numbers = [result.objective, *result.values.values(), *np.ravel(result.covariance)]
    return np.array(numbers).tobytes()


@dataclass
class Call:
    """One call of the undisturbed fit."""

    name: str
    seconds: float = 0
    cpu_seconds: float = 0
    compiled: bool = False
    batches: int = 0

    @property
    def is_step(self):
        return self.name == "fit_once" and not self.compiled

    def can_show(self, phase):
        if phase == "uploading":
            return self.batches > 0
        return self.is_step if phase == "summing" else self.compiled


def intercept(client, handle):
    """Sends each attempt at a call through `handle(name, attempt, request)`."""
    connection = client._cluster.servers[0]
    for name in "upload", "compile", "derive", "fit_once":
        attempt = getattr(connection, name)
        setattr(connection, name, lambda request, n=name, a=attempt: handle(n, a, request))


def undisturbed(folder, events):
    server, calls = ServerProcess(folder), []

    def counted(requests, call):
        for request in requests:
            call.batches += request.HasField("batch")
            yield request

    def record(name, attempt, request):
        calls.append(call := Call(name))
        if name == "upload":
            return attempt(counted(request, call))
        compiles = client.status().cache.compiles
        start, cpu = time.monotonic(), cpu_seconds(server.pid)
        response = attempt(request)
        call.seconds, call.cpu_seconds = time.monotonic() - start, cpu_seconds(server.pid) - cpu
        call.compiled = client.status().cache.compiles > compiles
        return response

    with contextlib.ExitStack() as stack:
        stack.callback(server.kill)
        client = stack.enter_context(gw.connect(server.address))
        intercept(client, record)
        return fit(client, events), calls


def lost_its_server(call):
    try:
        list(call)
    except grpc.RpcError as failure:
        return failure.code() == grpc.StatusCode.UNAVAILABLE
    return False


class Trial:
    """A fit whose call number `index` is cut short, about `fraction` of the way through."""

    def __init__(self, folder, phase, plan, index, fraction, downtime):
        self._phase, self._plan, self._index = phase, plan, index
        self._fraction, self._downtime = fraction, downtime
        self._server = ServerProcess(folder)
        self._calls = 0
        self._over = threading.Event()
        self._restart = None
        self._upload = None
        self._seen = None
        self.place = self.proof = None

    def run(self, events):
        try:
            with gw.connect(self._server.address) as self._client:
                intercept(self._client, self._handle)
                bits = fit(self._client, events)
            if self._upload is not None and lost_its_server(self._upload):
                self.proof = self._seen
            return bits
        finally:
            if self._restart is not None:
                self._restart.join()
            self._server.kill()

    def _handle(self, name, attempt, request):
        self._calls += 1
        # Steps are all alike, so if one ends too soon the next will do.
        again = self._phase == "summing" and self._restart is None and self._calls > self._index
        call = self._plan[self._calls - 1] if self._restart is None else None
        if call is None or not (self._calls - 1 == self._index or (again and call.is_step)):
            return attempt(request)
        self._call = call
        self._over.clear()
        self.place = f"call {self._calls:2} of {len(self._plan)} ({name})"
        if self._phase == "uploading":
            held = self._client.status().memory.dataset_bytes
            self._upload = attempt(self._cut_upload(request, held))
            return self._upload
        with getattr(self, f"_while_{self._phase}")():
            try:
                return attempt(request)
            except grpc.RpcError as caught:
                failure = caught
        self.proof = self._seen
        raise failure

    def _kill_and_restart(self):
        self._server.kill()
        self._restart = threading.Timer(self._downtime, self._server.start)
        self._restart.start()

    def _cut_upload(self, requests, held):
        last = 1 + int(self._fraction * self._call.batches)
        for sent, request in enumerate(requests):  # The header is number 0.
            yield request
            if sent == last:
                if (reserved := self._client.status().memory.dataset_bytes - held) > 0:
                    self._seen = f"after batch {sent} of {self._call.batches}, {reserved:,} B held"
                self._kill_and_restart()
                while not self._upload.done():
                    time.sleep(0.001)
                return  # With no commit.

    @contextlib.contextmanager
    def _watching(self, watch):
        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            self._over.set()
            watcher.join()

    def _while_compiling(self):
        pid, delay = self._server.pid, 0.5 * self._fraction * self._call.seconds

        def watch():
            self._over.wait(delay)
            while not self._over.is_set():
                if children(pid):
                    os.kill(pid, signal.SIGSTOP)
                    if children(pid):
                        self._seen = f"with a compiler running, {delay * 1e3:.0f} ms or more in"
                        return self._kill_and_restart()
                    os.kill(pid, signal.SIGCONT)

        return self._watching(watch)

    def _while_summing(self):
        pid = self._server.pid
        start, wanted = cpu_seconds(pid), (0.1 + 0.6 * self._fraction) * self._call.cpu_seconds

        def watch():
            while not self._over.wait(1e-4):
                if (spent := cpu_seconds(pid) - start) >= wanted:
                    os.kill(pid, signal.SIGSTOP)
                    if self._over.wait(0.1):  # The answer was already on its way.
                        return os.kill(pid, signal.SIGCONT)
                    whole = self._call.cpu_seconds
                    self._seen = f"after {spent * 1e3:.1f} of about {whole * 1e3:.1f} ms of work"
                    return self._kill_and_restart()

        return self._watching(watch)

    @contextlib.contextmanager
    def _while_caching(self):
        """A write takes microseconds, so inotify itself sends the signal, from within the write."""
        libc = ctypes.CDLL(None, use_errno=True)
        if (watch := libc.inotify_init()) < 0:
            raise OSError(ctypes.get_errno(), "inotify is not available")
        try:
            fcntl.fcntl(watch, fcntl.F_SETFL, os.O_ASYNC)
            fcntl.fcntl(watch, fcntl.F_SETOWN, self._server.pid)
            fcntl.fcntl(watch, fcntl.F_SETSIG, signal.SIGKILL)
            for folder, _, _ in os.walk(self._server.cache):
                event = IN_CREATE if self._fraction < 0.5 else IN_MODIFY
                libc.inotify_add_watch(watch, os.fsencode(folder), event)
            yield
            if (
                select.select([watch], [], [], 0)[0]
                and self._server.process.wait() == -signal.SIGKILL
            ):
                for draft in self._server.cache.rglob("*.code.*"):
                    self._seen = f"leaving an unfinished entry of {draft.stat().st_size:,} B"
                self._kill_and_restart()
        finally:
            os.close(watch)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=20, help="shared evenly among the phases")
    parser.add_argument("--events", type=int, default=2_000_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    proven, failures = Counter(), 0
    with tempfile.TemporaryDirectory(prefix="gradwire-kill-") as root:
        expected, calls = undisturbed(Path(tempfile.mkdtemp(dir=root)), options.events)
        for number in range(options.kills):
            phase = PHASES[number % len(PHASES)]
            rng = random.Random(f"{options.seed} {number}")
            for _ in range(TRIES):
                index = rng.choice([k for k, call in enumerate(calls) if call.can_show(phase)])
                folder = Path(tempfile.mkdtemp(dir=root))
                trial = Trial(folder, phase, calls, index, rng.random(), rng.uniform(0, 0.3))
                same = trial.run(options.events) == expected
                failures += not same
                print(
                    f"{number + 1:2} {phase:9} {trial.place}, "
                    f"{trial.proof or 'too late, so not counted'}: "
                    f"{'same bits' if same else 'DIFFERENT BITS'}",
                    flush=True,
                )
                if trial.proof:
                    proven[phase] += 1
                    break
    print(f"{proven.total()} of {options.kills} kills proven: {dict(proven)}")
    print(f"{failures} fits differed")
    return int(failures > 0 or proven.total() < options.kills)


if __name__ == "__main__":
    sys.exit(main())

"""Checks a GPU machine: conformance, compute-sanitizer, whole fits, and speed beside JAX.

It is the GPU bundle's `run`. It carries on past a failure, keeps to its time, prints one table, and
exits 1 unless every line of that is good. Each step's whole output goes to a log.
"""

import argparse
import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

BUNDLE = Path(__file__).resolve().parents[1]
# In the order that they are timed: a fit, and what bench.py is asked for it.
TIMINGS = (
    ("peak", ["jax", "latency"]),
    ("kmatrix", ["jax-by-hand", "jax"]),
    ("waves", ["jax-by-hand"]),
    ("kmatrix_free", ["jax"]),
    ("dalitz", ["jax"]),
    ("waves", ["jax"]),  # Last, since it takes over a minute and JAX is far behind.
)
FITS = [*dict(TIMINGS)]
STUDIES = ("toys", "tables", "peak", "kmatrix")  # Of studies.py.
UNTIMED_SHARE = 0.35  # Of the time, for all the checks that are not timed.
STUDIES_SHARE = 0.3  # Of the time that is left after those.
SANITISED = (
    "Shapes.*",
    "Batches.*",
    "Drawing.*",
    "Tables.*",
    "Sums.LoopedSolve*",
    "Sums.NoRoom*",
    "Sums.OtherPoints*",
    "LongSums.ASumOfCoshes*",
    "Rules.ZeroWeight*",
)
# A line of tests/bench/measuring.py's report.
FIGURE = re.compile(r"  (?P<fit>\w[\w ]{12})(?P<what>.{30}) *(?P<rest>(?P<value>[\d.]+)?.*)")


@dataclass(frozen=True)
class Line:
    what: str
    verdict: str  # In capitals if it is bad, and empty for a figure with no target.
    detail: str = ""


@dataclass(frozen=True)
class Outcome:
    code: int | None  # None if time ran out.
    output: str

    def line(self, what: str, detail: str = "") -> Line:
        if self.code is None:
            return Line(what, "NO TIME")
        if self.code == 0:
            return Line(what, "passed", detail)
        failed = re.findall(r"FAILED  \] (\w+\.[\w/]+)", self.output)
        last = self.output.strip().rpartition("\n")[2]
        return Line(what, "FAILED", " ".join(dict.fromkeys(failed))[:300] or last[:300])


class Checks:
    def __init__(self, backend: str, logs: Path, seconds: float) -> None:
        self.backend, self.logs = backend, logs
        self.deadline = time.monotonic() + seconds

    def within(self, share: float) -> "Checks":
        """The same, with only a share of the time that is left."""
        return Checks(self.backend, self.logs, share * (self.deadline - time.monotonic()))

    def run(self, log: str, command: list[str], **variables: str) -> Outcome:
        """Ends the command and its children when the time is up."""
        seconds = self.deadline - time.monotonic()
        if seconds <= 0:
            return Outcome(None, "")
        path, code = self.logs / f"{log}.log", None
        with path.open("w") as file:
            try:
                process = subprocess.Popen(
                    command,
                    cwd=BUNDLE,
                    env=os.environ | variables,
                    stdout=file,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
            except OSError as error:
                return Outcome(127, str(error))
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    code = process.wait(seconds)
            finally:
                if code is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
        return Outcome(code, path.read_text(errors="replace"))

    def gtest(self, log: str, tool: list[str], tests: str, **variables: str) -> tuple[Outcome, int]:
        """Returns how many tests passed too. None passing is a failure."""
        command = [*tool, "bin/conformance_test", "--gtest_brief=1", f"--gtest_filter={tests}"]
        outcome = self.run(log, command, GRADWIRE_REQUIRE_BACKEND=self.backend, **variables)
        passed = sum(map(int, re.findall(r"PASSED  \] (\d+) test", outcome.output)))
        if outcome.code == 0 and passed == 0:
            outcome = Outcome(1, "no test ran")
        return outcome, passed

    def conformance(self, backend: str, shards: int) -> Iterator[Line]:
        def shard(index: int) -> tuple[Outcome, int]:
            share = {"GTEST_TOTAL_SHARDS": str(shards), "GTEST_SHARD_INDEX": str(index)}
            return self.gtest(f"conformance-{backend}-{index}", [], f"*/{backend}", **share)

        with ThreadPoolExecutor(shards) as pool:
            outcomes, passed = zip(*pool.map(shard, range(shards)), strict=True)
        codes = [outcome.code for outcome in outcomes]
        code = 1 if any(codes) else None if None in codes else 0
        together = Outcome(code, "\n".join(each.output for each in outcomes if each.code))
        yield together.line(f"conformance on {backend}", f"{sum(passed)} tests")

    def sanitizer(self, tool: str) -> Iterator[Line]:
        what = f"compute-sanitizer {tool}"
        program = shutil.which("compute-sanitizer") or shutil.which(
            "compute-sanitizer", path="/usr/local/cuda/bin"
        )
        if program is None:
            yield Line(what, "NOT RUN", "it is not installed")
            return
        # The compile processes never touch the GPU.
        flags = [f"--tool={tool}", "--error-exitcode=1", "--target-processes=application-only"]
        tests = ":".join(f"{pattern}/cuda" for pattern in SANITISED)
        outcome, passed = self.gtest(tool, [program, *flags], tests)
        yield outcome.line(what, f"{passed} tests")

    def figures(self, log: str, command: list[str], judge: bool = True) -> Iterator[Line]:
        """Of a program that prints a report. It exits with 1 if it only missed a target."""
        outcome = self.run(log, command)
        for found in filter(None, map(FIGURE.fullmatch, outcome.output.splitlines())):
            what, rest = found["what"].strip(), " ".join(found["rest"].split())
            name = f"{found['fit'].strip()}: {what}"
            if rest.startswith("skipped"):
                yield Line(name, "NOT RUN", rest.removeprefix("skipped: "))
            elif found["value"]:
                if not judge:
                    rest = re.sub(r" [<>]= [\d.]+ (met|MISSED)", "", rest)
                judged = re.search(r" (met|MISSED)\b", rest)
                yield Line(name, judged[1] if judged else "", re.sub(r" (met|MISSED)", "", rest))
        if outcome.code is None or outcome.code > 1 or "\nMissed: " not in outcome.output:
            yield (outcome if outcome.code != 0 else Outcome(1, outcome.output)).line(log)
        for trouble in re.findall(r"^ *(Skipping .*|The server refused .*)", outcome.output, re.M):
            yield Line(log, "NOT RUN", trouble)

    def speed(self, fit: str, names: list[str], scale: float, rates: list[str]) -> Iterator[Line]:
        """Fills in `rates` if it is empty, so that they are measured once."""
        log = f"speed-{fit}-{names[0]}-{scale:g}"
        command = [sys.executable, "bench/bench.py", "speed", fit, *names]
        command += [f"--scale={scale}", f"--backend={self.backend}", *rates]
        # A CPU's targets do not hold at a rehearsal's scale.
        lines = list(self.figures(log, command, judge=self.backend == "cuda"))
        path = self.logs / f"{log}.log"
        floor = re.search(r"^Floor: (.*)", path.read_text() if path.exists() else "", re.M)
        if floor and not rates:
            rates += ["--rates", *re.findall(r"\d[\d.e+-]*", floor[1])]
            yield Line("the floor's rates", "", floor[1])

        # A peer that ran out of memory is tried on fewer events. Its line stands unless that helps.
        by_name = {line.what: line for line in lines if line.what.startswith(f"{fit}: faster than")}
        short = {w for w, line in by_name.items() if re.search("RESOURCE_EXH|memory", line.detail)}
        if short and scale > 1:
            if short == {f"{fit}: faster than JAX as written"}:
                names = ["jax"]
            for line in self.speed(fit, names, scale / 5, rates):
                where = "" if ", at scale" in line.detail else f", at scale {scale / 5:g}"
                smaller = Line(line.what, line.verdict, line.detail + where)
                if line.what in short:
                    lines[lines.index(by_name[line.what])] = smaller
                elif line.verdict in ("FAILED", "NO TIME"):
                    lines.append(smaller)
        yield from lines


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("backend", nargs="?", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--seconds", type=float, default=570, help="for everything")
    parser.add_argument("--scale", type=float, help="of the benchmark: 50 on a GPU, 0.05 if not")
    parser.add_argument("--fits", nargs="*", choices=FITS, default=FITS, help="those to time")
    parser.add_argument("--logs", type=Path, help="a folder; by default a new temporary one")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    logs = (options.logs or Path(tempfile.mkdtemp(prefix="gradwire-check-"))).resolve()
    logs.mkdir(parents=True, exist_ok=True)
    os.environ.update(
        GRADWIRE_SERVER_BINARY=str(BUNDLE / "bin" / "gradwire-server"),
        PYTHONPATH=f"{BUNDLE}/python:{BUNDLE}/bench",
        PYTHONUNBUFFERED="1",
    )
    checks = Checks(options.backend, logs, options.seconds)
    on_gpu = options.backend == "cuda"
    lines: list[Line] = []

    def take(step: Callable[[], Iterator[Line]]) -> list[Line]:
        taken = list(step())
        left = checks.deadline - time.monotonic()
        print(f"[{left:4.0f} s left]", *(line.what for line in taken[-1:]), file=sys.stderr)
        return taken

    # Right answers come first. These are not timed, so they run side by side.
    cores = len(os.sched_getaffinity(0))
    early = checks.within(UNTIMED_SHARE)
    untimed = [partial(early.conformance, options.backend, min(cores, 8))]
    if on_gpu:
        untimed.append(partial(early.conformance, "cpu", 1))
        untimed += [partial(early.sanitizer, t) for t in ("memcheck", "racecheck", "initcheck")]
    compiling = [sys.executable, "gpu/compiling.py"]
    untimed.append(partial(early.figures, "compiling", compiling))
    with ThreadPoolExecutor(len(untimed) if cores >= 8 else 1) as pool:
        for taken in pool.map(take, untimed):
            lines += taken
    lines += take(partial(checks.within(0.2).figures, "latency", ["bin/latency", options.backend]))

    scale = options.scale or (50 if on_gpu else 0.05)
    studies = checks.within(STUDIES_SHARE)
    for done, study in enumerate(STUDIES):
        own = studies.within(min(1, 2 / (len(STUDIES) - done)))
        command = [sys.executable, "gpu/studies.py", options.backend, str(scale), study]
        lines += take(partial(own.figures, f"study-{study}", command))

    rates: list[str] = []
    timings = [timing for timing in TIMINGS if timing[0] in options.fits]
    for done, (fit, names) in enumerate(timings):
        own = checks.within(min(1, 2 / (len(timings) - done)))  # Twice an even share.
        known = {line.what for line in lines}
        taken = take(partial(own.speed, fit, names, scale, rates))
        lines += [line for line in taken if line.what not in known]

    print(f"\nOn the {options.backend} backend, at scale {scale:g}. The logs are in {logs}.")
    for line in lines:
        print(f"{line.what:44}{line.verdict:9}{line.detail}".rstrip())
    return int(any(line.verdict.isupper() for line in lines))


if __name__ == "__main__":
    sys.exit(main())

"""What the benchmark measures. Each section's docstring is its heading.

A step is one value and gradient, from Python through gRPC, each at a new point. The targets are
for a CPU at scale 1, and for an H100 at scale 50.
"""

import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import grpc
import numpy as np

import amplitude_forms
import binned_fits
import fairness as two_tenants
import gradwire as gw
import many_fits
import numpy_reference
import replicas as several_servers
import simultaneous as several_samples
import toy_studies
import whole_fits
from floors import Rates, columns_read, floor_of
from measuring import ROUNDS, Report, Timer, check_close, medians, ms, timer
from models import FITS, WIDE, Fit, Samples, resonance_ladder, smeared
from peers import PEERS, Peer, PeerError, child_process
from served import Served, cold_server, expression, peak_mib
from server_time import seconds_of_sums

_CPU_SPEEDUPS = {
    ("peak", "jax"): 15,
    ("waves", "jax-by-hand"): 3,
    ("dalitz", "jax"): 40,
    ("kmatrix", "jax-by-hand"): 2.5,
    ("kmatrix_free", "jax"): 35,
} | {(name, peer): 3 for peer in ("laddu", "laddu-by-hand") for name in PEERS[peer].fits}
_GPU_SPEEDUPS = {
    (name, peer): least
    for peer, least in (("jax", 3), ("jax-by-hand", 1.5))
    for name in PEERS[peer].fits
}
_GPU_PERCENT_OF_FLOOR = 50
_CALLS = 40  # In a round, at most.
_SLOW_SECONDS = 3  # A peer whose step takes longer is timed once.


@dataclass(frozen=True)
class Run:
    fits: list[Fit]
    peers: list[str]
    scale: float
    backend: str
    rates: Rates | None
    report: Report

    @property
    def linear_fits(self) -> list[Fit]:
        """Those whose normalisation is quadratic in the parameters."""
        return [fit for fit in self.fits if fit.name in ("waves", "kmatrix")]

    @property
    def on_gpu(self) -> bool:
        return self.backend == "cuda"

    def on_cpu(self, target: float) -> float | None:
        """A target that does not hold for a GPU."""
        return None if self.on_gpu else target


def _steps(served: Served) -> Timer:
    return timer(served.nll.value_and_gradient, served.points(_CALLS))


def _first_gradient(client: gw.Client, fit: Fit, samples: Samples) -> tuple[Served, float]:
    start = time.perf_counter()
    served = Served(client, fit, samples)
    served.nll.value_and_gradient()
    return served, time.perf_counter() - start


def _check_with_numpy(served: Served, samples: Samples) -> None:
    fit = served.fit
    expected = numpy_reference.objective(fit, samples, fit.points(1)[0])
    value = served.nll.value_and_gradient(served.points(1)[0])[0]
    check_close(f"{fit.name}'s value against NumPy", value, expected, 1e-10)


def _report_floor(run: Run, client: gw.Client, served: Served) -> None:
    figure = partial(run.report.figure, served.fit.name)
    (step,) = medians(_steps(served))
    figure("a step", step * 1e3, "ms")
    inside = seconds_of_sums(client, served)
    figure("its sums alone", inside * 1e3, "ms")
    if run.rates is not None:
        columns = columns_read(client.compile(served.model)) if run.on_gpu else None
        floor = floor_of(served.fit, run.scale, run.rates, columns)
        detail = (
            f"{floor.bytes / 1e6:.0f} MB read in {ms(floor.reading)}, "
            f"arithmetic in {ms(floor.arithmetic)}"
        )
        target = _GPU_PERCENT_OF_FLOOR if run.on_gpu and served.fit is not WIDE else None
        figure("share of the floor", 100 * floor.seconds / step, "%", detail, least=target)
        figure("their share of the floor", 100 * floor.seconds / inside, "%")


def _race(run: Run, client: gw.Client, served: Served, peer: Peer) -> list[float]:
    """Our seconds for a step and the peer's, once the answers are seen to agree."""
    fit = served.fit
    points = fit.points(_CALLS)
    with child_process() as child:
        child.ask("build", peer, fit.name, run.scale)
        value, gradient = child.ask("answer", points[-1])
        same = Served(client, fit, peer.samples(fit, run.scale)) if peer.most_mc_events else served
        ours = same.nll.value_and_gradient(same.ordered(points[-1]))
        check_close(f"{fit.name}'s value against {peer.label}", ours[0], value, 1e-10)
        what = f"{fit.name}'s gradient against {peer.label}"
        check_close(what, ours[1], same.ordered(gradient), 1e-8)

        theirs = partial(child.ask, "time", points)
        first = min(theirs())
        if first > _SLOW_SECONDS:
            return [*medians(_steps(served)), first]
        return medians(_steps(served), theirs)


def speed(run: Run) -> None:
    """A step against the floor and against other libraries"""
    for fit in run.fits:
        with cold_server(run.backend) as client:
            served = Served(client, fit, fit.samples(run.scale))
            _report_floor(run, client, served)
            for name in run.peers:
                peer = PEERS[name]
                what = f"faster than {peer.label}"
                if fit.name not in peer.fits:
                    continue
                try:
                    ours, theirs = _race(run, client, served, peer)
                except PeerError as error:
                    run.report.skip(fit.name, what, str(error))
                    continue
                target = (_GPU_SPEEDUPS if run.on_gpu else _CPU_SPEEDUPS).get((fit.name, name))
                detail = f"{ms(ours)} and {ms(theirs)}"
                run.report.figure(fit.name, what, theirs / ours, "x", detail, least=target)


def simulation(run: Run) -> None:
    """A hundred times the simulated events"""
    for fit in run.linear_fits:
        sized = [dataclasses.replace(fit, mc_events=fit.mc_events // 25 * k) for k in (1, 100)]
        with cold_server(run.backend) as client:
            few, many = medians(*(_steps(Served(client, f, f.samples(run.scale))) for f in sized))
        counts = [f"{f.mc_events * run.scale:,.0f}" for f in sized]
        detail = f"{ms(few)} with {counts[0]}, {ms(many)} with {counts[1]}"
        run.report.figure(fit.name, "a step grows", many / few, "x", detail, most=run.on_cpu(1.3))


def points(run: Run) -> None:
    """64 points a call"""
    for fit in run.fits:
        with cold_server(run.backend) as client:
            served = Served(client, fit, fit.samples(run.scale))
            step = served.nll.value_and_gradient
            groups = served.points(64 * 10).reshape(10, 64, -1)
            for together, alone in zip(step(groups[0]), step(groups[0, -1]), strict=True):
                check_close(f"{fit.name}'s last point of 64", together[-1], alone, 1e-12)
            single, call = medians(_steps(served), timer(step, groups))
        each = call / 64
        detail = f"{ms(each)} a point, {ms(single)} alone"
        run.report.figure(fit.name, "faster than single calls", single / each, "x", detail)
        if run.rates is not None:
            floor = floor_of(fit, run.scale, run.rates).arithmetic
            target = run.on_cpu(2.5) if fit in run.linear_fits else None
            what = "over the arithmetic floor"
            run.report.figure(fit.name, what, each / floor, "x", f"of {ms(floor)}", most=target)


def derivatives(run: Run) -> None:
    """The cost of derivatives"""
    for fit in run.fits:
        with cold_server(run.backend) as client:
            served = Served(client, fit, fit.samples(run.scale))
            nll, at = served.nll, served.points(_CALLS)
            value, gradient = medians(timer(nll, at), _steps(served))
            detail = f"{ms(gradient)} and {ms(value)}"
            run.report.figure(
                fit.name, "gradient in values", gradient / value, "x", detail, most=run.on_cpu(4)
            )

            what = "Hessian in gradients"
            if "hessian" not in client.status().features:
                run.report.skip(fit.name, what, "the server has no Hessians")
                continue
            shift = 1e-5 * (at[1] - at[0])
            change = (nll.grad(at[0] + shift) - nll.grad(at[0] - shift)) / 2
            check_close(f"{fit.name}'s Hessian", nll.hessian(at[0]) @ shift, change, 1e-5)
            gradient, hessian = medians(_steps(served), timer(nll.hessian, at))
        count = len(fit.start)
        detail = f"{ms(hessian)} for {count} parameters"
        run.report.figure(
            fit.name, what, hessian / gradient, "x", detail, most=run.on_cpu(3 * count)
        )


def latency(run: Run) -> None:
    """A step on 2,000 events against an empty round trip: a bare Status call, left undecoded"""
    fit = dataclasses.replace(FITS["peak"], data_events=2000)
    samples = fit.samples()
    with cold_server(run.backend) as client, grpc.insecure_channel(client.address) as channel:
        served = Served(client, fit, samples)
        _check_with_numpy(served, samples)
        status: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(
            "/gradwire.v1.EvaluationService/Status"
        )
        steps = timer(served.nll.value_and_gradient, served.points(200))
        step, empty = medians(steps, timer(status, [b""] * 200), rounds=5 * ROUNDS)
    detail = f"{ms(step)} and {ms(empty)}"
    run.report.figure(
        fit.name, "a step in round trips", step / empty, "x", detail, most=run.on_cpu(1.5)
    )


def cold(run: Run) -> None:
    """From a cold cache, upload included"""
    for fit in run.fits:
        with cold_server(run.backend) as client:
            _, seconds = _first_gradient(client, fit, fit.samples(run.scale))
        run.report.figure(fit.name, "first gradient", seconds, "s", most=run.on_cpu(5))


def compiling(run: Run) -> None:
    """A kernel ten times as long, to its first gradient on 100 events"""
    taken = []
    for count in (30, 300):
        fit = resonance_ladder(count)
        samples = fit.samples()
        with cold_server(run.backend) as client:
            served, seconds = _first_gradient(client, fit, samples)
            _check_with_numpy(served, samples)
        taken.append(seconds)
    detail = f"{taken[0]:.2f} s for 30 resonances, {taken[1]:.2f} s for 300"
    run.report.figure(
        "ladder", "compile time grows", taken[1] / taken[0], "x", detail, most=run.on_cpu(15)
    )


def memory(run: Run) -> None:
    """The server's peak host memory, and what a factorised sum stores beside its dataset"""
    for fit in run.fits:
        samples = fit.samples(run.scale)
        with cold_server(run.backend) as client:
            _steps(Served(client, fit, samples))()
            run.report.figure(
                fit.name, "peak memory", peak_mib(client), "MiB", most=run.on_cpu(400)
            )
        if fit in run.linear_fits and samples.mc is not None:
            with cold_server(run.backend) as client, client.upload(samples.mc) as mc:
                kernel = client.compile(expression(fit, samples), summand="value", gradient=True)
                kernel.sum(mc, gradient=True)
                held = client.status().memory
            share = 100 * held.stored_column_bytes / held.dataset_bytes
            detail = f"{held.stored_column_bytes:,} bytes beside {held.dataset_bytes:,}"
            run.report.figure(
                fit.name, "stored for the simulation", share, "%", detail, most=run.on_cpu(1)
            )


def growth(run: Run) -> None:
    """Ten times the events"""
    for fit in run.fits:
        with cold_server(run.backend) as one, cold_server(run.backend) as ten:
            small = Served(one, fit, fit.samples(run.scale))
            large = Served(ten, fit, fit.samples(10 * run.scale))
            before, after = medians(_steps(small), _steps(large))
            low, high = peak_mib(one), peak_mib(ten)
        detail = f"{ms(before)} to {ms(after)}"
        run.report.figure(
            fit.name, "a step grows", after / before, "x", detail, most=run.on_cpu(12)
        )
        detail = f"{low:.0f} MiB to {high:.0f} MiB"
        run.report.figure(
            fit.name, "peak memory grows", high / low, "x", detail, most=run.on_cpu(12)
        )


def wide(run: Run) -> None:
    """200 waves"""
    samples = WIDE.samples(run.scale)
    with cold_server(run.backend) as client:
        served, seconds = _first_gradient(client, WIDE, samples)
        run.report.figure(WIDE.name, "first gradient", seconds, "s")
        _report_floor(run, client, served)
        run.report.figure(WIDE.name, "peak memory", peak_mib(client), "MiB")
        _check_with_numpy(served, samples)


def smearing(run: Run) -> None:
    """The cost of derivatives in a numerical convolution, over 64 and 256 nodes"""
    derivatives(dataclasses.replace(run, fits=[smeared(64), smeared(256)]))


def large(run: Run) -> None:
    """A kernel of 200,000 operations, to its first gradient on 100 events"""
    shifts, xs = np.linspace(0, 1, 50_000), np.linspace(0, 1, 100)
    x, rate = gw.column("x"), gw.parameter("rate", 0.7)
    model = sum(gw.sin(rate * (x + shift)) for shift in shifts.tolist())  # Four for each term.
    with cold_server(run.backend) as client, client.upload({"x": xs}) as data:
        start = time.perf_counter()
        result = client.compile(model, summand="value", gradient=True).sum(data, gradient=True)
        run.report.figure("sines", "first gradient", time.perf_counter() - start, "s")
        run.report.figure("sines", "peak memory", peak_mib(client), "MiB")
    shifted = np.add.outer(xs, shifts)
    expected = [np.sin(0.7 * shifted).sum(), (shifted * np.cos(0.7 * shifted)).sum()]
    check_close("the sum of sines", [result.value, *result.gradient], expected, 1e-10)


def simultaneous(run: Run) -> None:
    """A step of a sum of likelihoods, against one likelihood of the same 320,000 events"""
    several_samples.measure(run.report, run.scale, run.backend)


def whole(run: Run) -> None:
    """Whole fits on one thread, against iminuit on numba-stats and against NumPy by hand"""
    whole_fits.measure(run.report, run.backend)


def forms(run: Run) -> None:
    """One amplitude model written in seven ways; one floating mass of 30; projections of a fit"""
    amplitude_forms.measure(run.report, run.scale, run.backend)


def binned(run: Run) -> None:
    """A template of 1,000 free bins against one of 10; a HistFactory fit against pyhf on JAX"""
    binned_fits.measure(run.report, run.scale, run.backend)


def toys(run: Run) -> None:
    """Toys on one thread, generation included, against iminuit on numba-stats; then a million"""
    toy_studies.measure(run.report, run.scale, run.backend)


def fits(run: Run) -> None:
    """40 bins x 50 starts of six waves, on two threads and over 20 ms; then 100,000 small fits"""
    many_fits.measure(run.report, run.backend)


def files(run: Run) -> None:
    """The upload of a Parquet file of 50 million rows."""
    import upload_file  # Only this section needs pyarrow.

    rows = max(1, int(upload_file.ROWS * min(run.scale, 1)))
    upload_file.measure_upload(run.report, rows, run.backend)


def fairness(run: Run) -> None:
    """A step on 2,000 events, while another tenant runs one-second sums and compiles"""
    two_tenants.measure(run.report, run.backend)


def replicas(run: Run) -> None:
    """Single-threaded replicas on one machine, against one such server"""
    several_servers.measure(run.report, run.fits, run.scale, run.backend)


SECTIONS: dict[str, Callable[[Run], None]] = {
    section.__name__: section
    for section in (
        speed, simulation, points, derivatives, latency, cold, compiling, memory, growth, wide,
        smearing, large, simultaneous, whole, forms, binned, toys, fits, files, fairness,
        replicas,
    )
}  # fmt: skip

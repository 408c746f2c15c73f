"""A real server on emulated GPUs, and what it says of GPUs that it does not have."""

import subprocess
import sys
import threading
from pathlib import Path

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import gradwire as gw
from compiling import MEASURED, MOST_STACK_BYTES, compile_gradient
from gradwire._transport.private_server import find_binary

EMULATOR = Path(find_binary()).parents[1] / "emulator"
pytestmark = pytest.mark.skipif(
    not (EMULATOR / "libcuda.so.1").exists(), reason="built without the CUDA Toolkit"
)

x, a = gw.column("x"), gw.parameter("a", 2.0)


@pytest.fixture
def emulated(start_server, monkeypatch):
    def start(**settings):
        monkeypatch.setenv("LD_LIBRARY_PATH", str(EMULATOR), prepend=":")
        for name, value in settings.items():
            monkeypatch.setenv(f"GRADWIRE_EMULATED_{name.upper()}", str(value))
        return start_server("--backend=cuda")

    return start


def test_every_gpu_is_listed_and_counts_towards_the_budget(emulated):
    with gw.connect(emulated(devices=3, memory_mib=8).address) as client:
        status = client.status()
    assert [device.memory_bytes for device in status.devices] == [8 << 20] * 3
    assert status.memory.stored_column_capacity_bytes == 18 << 20


def test_fault_fails_health_and_ends_the_process_and_the_client_recovers(emulated, monkeypatch):
    server = emulated(faulty_launch=4)  # The trial has one, and a step two.
    monkeypatch.delenv("GRADWIRE_EMULATED_FAULTY_LAUNCH")
    seen = []

    def supervise(answers):
        seen.append(next(answers).status)
        answers.cancel()
        seen.append(server.process.wait(60))
        server.restart()

    xs = np.linspace(0, 1, 100)
    with gw.connect(server.address) as client, grpc.insecure_channel(server.address) as channel:
        kernel, data = client.compile(gw.sin(a * x)), client.upload({"x": xs})
        before = kernel.sum(data).value
        answers = health_pb2_grpc.HealthStub(channel).Watch(
            health_pb2.HealthCheckRequest(), timeout=60
        )
        assert next(answers).status == health_pb2.HealthCheckResponse.SERVING
        supervisor = threading.Thread(target=supervise, args=(answers,))
        supervisor.start()
        try:
            after = kernel.sum(data).value
        finally:
            supervisor.join()
    assert seen == [health_pb2.HealthCheckResponse.NOT_SERVING, 1]
    assert after == before == pytest.approx(np.sin(2 * xs).sum(), rel=1e-14)


def launches_by_wait(trace):
    """The grids of the launches before each wait."""
    return [
        [tuple(map(int, line.split()[1:])) for line in launches.splitlines()]
        for launches in trace.split("wait\n")[:-1]
    ]


def test_round_of_a_thousand_toys_takes_few_launches_and_one_wait(emulated, tmp_path):
    trace = tmp_path / "trace"
    with gw.connect(emulated(trace=trace).address) as client:
        t = gw.observable("t", 0, 30)
        model = gw.pdf.gauss(t, 15.0, gw.parameter("sigma", 1.0, bounds=(0.1, 4)))
        nll = client.likelihood(model, client.generate(model, 20, seed=1))
        few = gw.toys(nll, 3, seed=1, progress=False)  # These are drawn on the host.
        before = len(trace.read_text())
        many = gw.toys(nll, 1000, seed=1, progress=False)
    assert many.valid.all()
    assert many.values["sigma"][:3].tolist() == few.values["sigma"].tolist()
    assert many.errors["sigma"][:3].tolist() == few.errors["sigma"].tolist()
    # The estimate of a variance has the mean 1 and the variance 2 / 20.
    assert np.mean(many.values["sigma"] ** 2) == pytest.approx(1, abs=4 * np.sqrt(2 / 20_000))
    rounds = launches_by_wait(trace.read_text()[before:])
    drawing = rounds.index([(1, 8), (1, 32), (1, 8)])  # The envelope is made before this.
    assert len(rounds) - drawing < 30  # As many as the slowest fit has steps.
    assert max(map(len, rounds)) <= 10
    assert any((1000, 1) in grids for grids in rounds)


def test_toys_of_two_observables_and_a_yield_are_the_same_wherever_they_are_drawn(emulated):
    u, v = gw.observable("u", -4, 4), gw.observable("v", 0, 2)
    mean, count = gw.parameter("mean", 0.0), gw.parameter("count", 30.0)
    model = count * gw.pdf.exponential(v, -1.0) * gw.pdf.gauss(u, mean, 1.0)
    with gw.connect(emulated().address) as client:
        data = client.upload({"u": np.linspace(-1, 1, 30), "v": np.linspace(0.1, 1, 30)})
        nll = client.likelihood(model, data, extended=True)
        few, many = (gw.toys(nll, size, seed=1, progress=False) for size in (5, 32))
    for name in "mean", "count":
        assert many.values[name][:5].tolist() == few.values[name].tolist()


def test_negative_density_is_found_in_just_the_fits_that_have_one(emulated):
    t = gw.observable("t", -1, 1)
    model = gw.pdf.chebyshev(t, [gw.parameter("slope", 0.0, bounds=(-3, 3))])
    with gw.connect(emulated().address) as client:
        samples = [np.linspace(low, 1, 20) for low in (-0.9, -0.2, -0.8)]
        nlls = [client.likelihood(model, client.upload({"t": ts})) for ts in samples]
        fits = gw.fit_many(nlls, progress=False)
    assert ["density is negative" in str(fit.results[0]) for fit in fits] == [False, True, False]


def test_floor_takes_the_peak_rates_of_the_card(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(EMULATOR), prepend=":")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "bench"), prepend=":")
    command = [sys.executable, "-c", "import floors; print(floors.gpu_rates())"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    # 64 bits at 5,238 MT/s, and 2 x 64 multiply-adds at 1.98 GHz.
    assert printed.startswith("read 41.9 GB/s from memory, 506.9 GFLOP/s")


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("name", MOST_STACK_BYTES)
def test_benchmark_gradients_keep_to_their_registers(client, name, architecture):
    functions, _ = compile_gradient(client, MEASURED[name], architecture)
    (loop,) = (function for function in functions if function.name == "gw_sum")
    assert loop.stack_bytes <= MOST_STACK_BYTES[name]
    assert 256 <= loop.resident_threads <= 65536 // loop.registers


def test_explain_reports_the_frame_of_a_loop_that_must_spill(client):
    # The reverse sweep needs every link of the chain, and there are more than registers.
    chain = a * x
    for _ in range(300):
        chain = chain * chain + x
    explanation = client.compile(chain).explain(gradient=True, gpu_architecture=90)
    (loop,) = explanation.gpu_functions
    assert f"{loop.name}(" in explanation.source
    assert loop.registers <= 255
    assert 4 * loop.registers + loop.stack_bytes >= 8 * 300
    assert f"a stack frame of {loop.stack_bytes} bytes" in str(explanation)


def test_explain_refuses_an_architecture_that_does_not_exist(client):
    kernel = client.compile(a * x)
    with pytest.raises(gw.Error, match="cannot compile for sm_91"):
        kernel.explain(gpu_architecture=91)
    with pytest.raises(gw.InvalidArgumentError, match="like 90"):
        kernel.explain(gpu_architecture="sm_90")

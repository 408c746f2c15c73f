"""A real server on emulated GPUs, and what it says of GPUs that it does not have."""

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
    server = emulated(faulty_launch=3)  # A step has two.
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

"""Health, ports in use, and draining."""

import signal
import socket

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from gradwire.v1 import service_pb2
from operated import OPTIONS, PATH, OpenStream, Operated, eventually, fails, failure_to_start
from raw_service import points

FOREVER = "--drain_seconds=100000"


def health(address):
    """Whether it is alive, and whether it is ready."""
    with grpc.insecure_channel(address, OPTIONS) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        names = "liveness", "readiness", "", PATH.strip("/")
        answers = [check(health_pb2.HealthCheckRequest(service=name)) for name in names]
    alive, ready, *aliases = (answer.status == answer.SERVING for answer in answers)
    assert aliases == [ready, ready]
    return alive, ready


def test_the_health_port_needs_no_credentials_and_serves_nothing_else(certificates):
    with Operated(*certificates.mutual_tls_flags, health=True) as server:
        assert health(server.health_address) == (True, True)
        with grpc.insecure_channel(server.health_address, OPTIONS) as channel:
            reflection = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
            for path in PATH + "Status", reflection:
                with fails("UNIMPLEMENTED"):
                    channel.unary_unary(path)(b"")


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
@pytest.mark.parametrize("flag", ["listen", "health_listen", "metrics_listen"])
def test_any_port_in_use_is_an_error(flag, host):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        address = f"{host}:{taken.getsockname()[1]}"
        assert f"{address}: it is in use" in failure_to_start(f"--{flag}={address}")


@pytest.mark.parametrize("flag", ["listen", "health_listen", "metrics_listen"])
def test_an_address_needs_a_port(flag):
    assert "write host:port" in failure_to_start(f"--{flag}=127.0.0.1")


def test_a_drain_refuses_new_work_and_finishes_the_work_in_hand():
    with Operated(FOREVER, health=True) as server:
        caller = server.caller(options=[("grpc.http2.bdp_probe", 0)])
        request = caller.small_sum()
        idle = OpenStream(caller)
        assert idle.step(request) == 6
        # More than the network holds, so the server is at work until all of it has been read.
        header = {
            "kernel_id": request.terms[0].kernel_id,
            "dataset": {"id": caller.upload(range(100_000)).id},
            "points": points(*range(50)),
        }
        busy = OpenStream(caller, "Evaluate", service_pb2.EvaluateResponse)
        busy.send(service_pb2.EvaluateRequest(header=header))
        rows = busy.receive().row_count

        server.process.send_signal(signal.SIGTERM)
        with fails("UNAVAILABLE", "shutting down"):
            idle.receive()
        assert health(server.health_address) == health(server.address) == (True, False)
        with fails("UNAVAILABLE", "shutting down"):
            server.caller().status()

        assert rows + sum(response.row_count for response in busy.call) == 50 * 100_000
        assert server.process.wait(timeout=60) == 0


def test_a_drain_does_not_wait_for_a_stream_that_is_idle_or_keeps_stepping():
    with Operated(FOREVER) as server:
        caller = server.caller()
        request = caller.small_sum()
        idle, stepping = OpenStream(caller), OpenStream(caller)
        assert idle.step(request) == stepping.step(request) == 6
        server.process.send_signal(signal.SIGTERM)
        with fails("UNAVAILABLE"):
            eventually(lambda: stepping.step(request) != 6)
        assert server.process.wait(timeout=60) == 0


@pytest.mark.parametrize("ending", ["grace", "second signal", "end of input"])
def test_a_drain_ends_by_cancelling_what_is_left(ending):
    with Operated("--drain_seconds=1" if ending == "grace" else FOREVER, metrics=True) as server:
        running = server.caller().start_endless_sum()
        eventually(lambda: server.metrics()["gradwire_open_calls"] == 1)
        if ending == "end of input":
            server.process.stdin.close()
        else:
            server.process.send_signal(signal.SIGTERM)
        if ending == "second signal":
            eventually(lambda: server.log(message="draining"))
            server.process.send_signal(signal.SIGINT)
        with fails("UNAVAILABLE"):
            running.result()
        assert server.process.wait(timeout=60) == 0
        assert server.log(method="Sum", code="UNAVAILABLE")

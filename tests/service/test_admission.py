"""Limits on open calls, and clients that stall, vanish or send what is no message."""

import signal
import subprocess
import sys
from pathlib import Path

import grpc
import pytest

from gradwire.v1 import service_pb2
from operated import PATH, OpenStream, Operated, eventually, fails, failure_to_start
from raw_service import batch, points, product_kernel, schema, term, upload_header

GARBAGE = b"\x0a\xff"  # A field whose length is cut short.


def open_stream(caller, request):
    stream = OpenStream(caller)
    assert stream.step(request) == 6
    return stream


def test_open_calls_are_limited_for_each_tenant_and_overall(tokens):
    with Operated(tokens.flag, "--max_calls=3", "--max_tenant_calls=2") as server:
        alice, bob = (server.caller(token) for token in tokens.of.values())
        request, _ = alice.small_sum(), bob.small_sum()
        limits = alice.status().limits
        assert (limits["calls"], limits["tenant_calls"]) == (3, 2)

        streams = [open_stream(alice, request) for _ in range(2)]
        complaint = "would have 3 calls open, but the limit tenant_calls is 2"
        with fails("RESOURCE_EXHAUSTED", complaint) as detail:
            server.caller(tokens.of["alice"]).status()  # Another connection is no way round.
        assert detail.waiting_may_help and detail.too_many_calls

        streams.append(open_stream(bob, request))
        with fails("RESOURCE_EXHAUSTED", "4 calls open, but the limit calls is 3") as detail:
            bob.status()
        assert detail.waiting_may_help and detail.too_many_calls
        with fails("UNAUTHENTICATED"):
            server.caller().status()

        assert all(stream.step(request) == 6 for stream in streams)
        streams[0].finish()
        assert alice.is_served()
        assert bob.is_served()


def test_calls_one_after_another_fit_a_limit_of_one():
    with Operated("--max_calls=1") as server:
        caller = server.caller()
        request = caller.small_sum()
        for _ in range(200):
            assert caller.call("Sum", request).terms[0].points[0].value == 6


@pytest.mark.parametrize(
    "flag", ["max_calls=100001", "stall_seconds=0", "keepalive_seconds=0", "network_memory_mib=1"]
)
def test_a_limit_that_nothing_could_meet_is_an_error(flag):
    assert f"--{flag.split('=')[0]} must be from" in failure_to_start(f"--{flag}")


def test_cancelling_or_a_deadline_stops_the_work_and_frees_the_place():
    with Operated(metrics=True) as server:
        caller = server.caller()
        running = caller.start_endless_sum()
        eventually(lambda: server.metrics()["gradwire_open_calls"] == 1)
        running.cancel()
        eventually(lambda: server.log(method="Sum", code="CANCELLED"))
        with fails("DEADLINE_EXCEEDED"):
            caller.start_endless_sum(timeout=0.5).result()
        eventually(lambda: server.metrics()["gradwire_open_calls"] == 0)


def peak_bytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) << 10


def test_clients_that_stall_hold_little_and_are_let_go():
    with Operated("--stall_seconds=2", "--log_level=debug") as server:
        caller = server.caller(options=[("grpc.http2.bdp_probe", 0)])
        request = caller.small_sum()
        header = {
            "kernel_id": request.terms[0].kernel_id,
            "dataset": {"id": caller.upload(range(100_000)).id},
            "points": points(*range(10_000)),  # 8 GB of results.
        }
        before = peak_bytes(server.process)
        unread = OpenStream(caller, "Evaluate", service_pb2.EvaluateResponse)
        unread.send(service_pb2.EvaluateRequest(header=header))
        idle = open_stream(caller, request)

        with fails("UNAVAILABLE", "stall_seconds, 2"):
            idle.receive()
        (line,) = eventually(lambda: server.log(method="Evaluate"))
        assert "stall_seconds" in line["message"]
        assert peak_bytes(server.process) - before < 200 << 20
        assert caller.is_served()


HOLD_A_STREAM = """
import sys
from operated import Caller, OpenStream

caller = Caller(sys.argv[1])
request = caller.small_sum()
stream = OpenStream(caller)
print(stream.step(request), flush=True)
sys.stdin.read()
"""


def test_a_peer_that_falls_silent_loses_its_place():
    with Operated("--max_calls=1", "--keepalive_seconds=1") as server:
        command = [sys.executable, "-c", HOLD_A_STREAM, server.address]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, cwd=Path(__file__).parent, **pipes) as peer:
            try:
                assert float(peer.stdout.readline()) == 6
                peer.send_signal(signal.SIGSTOP)  # Its socket stays open.
                eventually(lambda: server.log(method="SumStream", code="CANCELLED"))
                eventually(server.caller().is_served)
            finally:
                peer.kill()


def test_a_request_that_cannot_be_parsed_is_an_error(service, kernel_id, dataset_id):
    header = {"kernel_id": kernel_id, "points": points(2), "columns": [schema()]}
    for method, good in [
        ("Sum", []),
        ("SumStream", []),
        ("SumStream", [{"terms": [term(kernel_id, dataset_id)]}]),
        ("Evaluate", [{"header": header}, {"batch": batch([1])}]),
        ("Upload", [upload_header(), {"batch": batch([1])}]),
    ]:
        complaint = f"request {len(good) + 1} of the call cannot be parsed"
        with service.refuses("INVALID_ARGUMENT", complaint):
            service.call(method, *good, GARBAGE)


def test_a_unary_call_needs_a_request(service):
    with service.refuses("INVALID_ARGUMENT", "no request"):
        list(service.channel.stream_stream(PATH + "Status")(iter([])))


def test_an_oversized_request_in_a_stream_is_an_error(service, kernel_id, dataset_id):
    size = service.status().limits["message_bytes"] + 1
    with fails("RESOURCE_EXHAUSTED", str(size)):
        service.call("SumStream", {"terms": [term(kernel_id, dataset_id)]}, bytes(size))


def test_a_compressed_request_is_not_inflated(service):
    request = service_pb2.CompileRequest(kernel=product_kernel(parameters=[{"name": "a" * 200}]))
    compile_ = service.channel.unary_unary(PATH + "Compile")
    with fails("UNIMPLEMENTED", "gzip"):
        compile_(request.SerializeToString(), compression=grpc.Compression.Gzip)

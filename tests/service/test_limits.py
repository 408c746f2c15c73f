"""Each limit follows its flag, is shown by Status, and is named when it refuses a call."""

import contextlib
import time

import grpc
import numpy as np
import pytest

from gradwire.v1 import service_pb2
from operated import OpenStream, Operated, eventually, failure_to_start
from raw_service import (
    REAL,
    batch,
    points,
    product_kernel,
    schema,
    term,
    upload_header,
    value,
)

MIB = 1 << 20
# By flag: its value, and the name and the unit that Status gives it.
LIMITS = {
    "max_values": (300, "values", 1),
    "max_operations": (900, "operations", 1),
    "max_parameters": (101, "parameters", 1),
    "max_column_parts": (40, "column_parts", 1),
    "max_matrix_side": (4, "matrix_side", 1),
    "max_vector_length": (6, "vector_length", 1),
    "max_name_bytes": (12, "name_bytes", 1),
    "max_points": (50_000, "points", 1),
    "max_terms": (7, "terms", 1),
    "max_result_mib": (3, "result_bytes", MIB),
    "max_moment_parameters": (9, "moment_parameters", 1),
    "max_holders": (2, "holders", 1),
    "call_memory_mib": (11, "call_memory_bytes", MIB),
    "tenant_call_memory_mib": (5, "tenant_call_memory_bytes", MIB),
    "dataset_memory_mib": (13, "dataset_memory_bytes", MIB),
    "tenant_dataset_memory_mib": (8, "tenant_dataset_memory_bytes", MIB),
    "dataset_record_mib": (14, "dataset_record_bytes", MIB),
    "compile_seconds": (150, "compile_seconds", 1),
    "compile_memory_mib": (1600, "compile_memory_bytes", MIB),
    "idle_seconds": (170, "idle_seconds", 1),
    "upload_idle_seconds": (1, "upload_idle_seconds", 1),
}


@pytest.fixture(scope="module")
def tight():
    with Operated(*(f"--{flag}={number}" for flag, (number, _, _) in LIMITS.items())) as server:
        yield server.caller()


def sum_of_parameters(count):
    """x times the sum of so many parameters."""
    values = [value("PARAMETER", index=k) for k in range(count)]
    values += [value("INPUT", index=0), value("ADD", *range(count)), value("MUL", count, count + 1)]
    names = [{"name": f"p{k}"} for k in range(count)]
    return product_kernel(values=values, parameters=names, scalar={"root": count + 2})


def at_ones(parameters, count=1):
    return {"count": count, "free_values": [1] * (parameters * count)}


def with_input(**kind):
    return product_kernel(inputs=[{"name": "x", "kind": REAL}, {"name": "y", "kind": kind}])


def test_status_shows_every_limit(tight):
    shown = tight.status().limits
    expected = {name: number * unit for number, name, unit in LIMITS.values()}
    assert {name: shown[name] for name in expected} == expected


@pytest.mark.parametrize("flag", ["--max_points=0", "--max_matrix_side=100000"])
def test_limit_out_of_range_stops_the_server_from_starting(flag):
    assert flag.split("=")[0] + " must be at " in failure_to_start(flag)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (product_kernel(*[value("NEG", 0)] * 397), "400 values exceed the limit of 300"),
        (
            product_kernel(value("ADD", *[0] * 999)),
            "1001 expanded operations exceed the limit of 900",
        ),
        (sum_of_parameters(150), "150 parameters exceed the limit of 101"),
        (
            with_input(base="BASE_KIND_MATRIX", rows=5, columns=1),
            "5 matrix rows exceed the limit of 4",
        ),
        (with_input(base="BASE_KIND_VECTOR", rows=7), "7 vector elements exceed the limit of 6"),
        (
            product_kernel(inputs=[{"name": f"x{k}", "kind": REAL} for k in range(41)]),
            "41 input numbers an event exceed the limit of 40",
        ),
    ],
    ids=["values", "operations", "parameters", "matrix", "vector", "columns"],
)
def test_kernel_past_a_limit(tight, kernel, message):
    with tight.refuses("RESOURCE_EXHAUSTED", message) as detail:
        tight.compile(kernel)
    assert not detail.waiting_may_help


def test_few_bytes_that_ask_for_much_are_refused_before_anything_is_compiled(tight):
    constant = product_kernel(values=[value("INPUT", index=0)], parameters=[], scalar={"root": 0})
    rows = product_kernel(inputs=[{"name": "@weight", "kind": REAL}])
    plain, wide, supplied = (
        tight.compile(kernel).kernel_id for kernel in (constant, sum_of_parameters(100), rows)
    )
    data = tight.upload([1, 2, 4]).id
    compiles = tight.status().cache.compiles

    def asks(*terms):
        return "Sum", {"terms": terms}

    hessians = {"derivatives": "DERIVATIVES_HESSIAN"}
    moments = {"derivatives": "DERIVATIVES_GRADIENT", "moments": True}
    for message, name, *requests in [
        (
            "4294967295 points, but the limit is 50000",
            *asks(term(plain, data, points={"count": 2**32 - 1})),
        ),
        ("60000 points", *asks(*[term(plain, data, points={"count": 30_000})] * 2)),
        ("8 terms, but the limit is 7", *asks(*[term(plain, data)] * 8)),
        (
            "3.9 MiB, but the limit is 3.0 MiB (--max_result_mib)",
            *asks(term(wide, data, points=at_ones(100, 50), **hessians)),
        ),
        (
            "6.9 MiB, but the limit is 5.0 MiB (--tenant_call_memory_mib)",
            *asks(term(wide, data, points=at_ones(100, 30), **hessians)),
        ),
        (
            "100 free parameters, but the limit for moments is 9",
            *asks(term(wide, data, points=at_ones(100), **moments)),
        ),
        ("50001 points", "Evaluate", {"header": {"kernel_id": plain, "points": {"count": 50_001}}}),
        (
            "8388608.0 MiB, but the limit is 5.0 MiB",
            "Evaluate",
            {"header": {"kernel_id": supplied, "points": points(1)}},
            {"batch": {"row_count": 2**40}},
        ),
        (
            "8192.0 MiB, but the limit is 8.0 MiB (--tenant_dataset_memory_mib)",
            "Upload",
            upload_header(row_count=2**30),
        ),
        ("41 columns, but the limit is 40", "Upload", upload_header(columns=[schema()] * 41)),
    ]:
        with tight.refuses("RESOURCE_EXHAUSTED", message) as detail:
            tight.call(name, *requests)
        assert not detail.waiting_may_help
    assert tight.status().cache.compiles == compiles


def test_stalled_upload_loses_its_reservation(tight):
    before = tight.status().memory.dataset_bytes
    upload = OpenStream(tight, "Upload", service_pb2.UploadResponse)
    upload.send(service_pb2.UploadRequest(**upload_header(row_count=100_000)))
    upload.receive()
    eventually(lambda: tight.status().memory.dataset_bytes == before)
    upload.send(service_pb2.UploadRequest(batch=batch([1])))
    with tight.refuses("ABORTED", "--upload_idle_seconds"):
        upload.receive()


def test_memory_that_a_stalled_reader_holds_refuses_large_calls_and_spares_small_ones(tight):
    kernel_id, data = tight.compile(product_kernel()).kernel_id, tight.upload([1, 2, 4]).id
    header = {"kernel_id": kernel_id, "columns": [schema()], "points": points(*range(500))}
    unread = OpenStream(tight, "Evaluate", service_pb2.EvaluateResponse)
    unread.send(service_pb2.EvaluateRequest(header=header))
    unread.send(service_pb2.EvaluateRequest(batch=batch(np.ones(250_000))))
    unread.receive()
    large = term(kernel_id, data, points=points(*range(10_000)))
    # 1.9 MiB for the batch, and 1.8 MiB for the request that brought it.
    with tight.refuses("RESOURCE_EXHAUSTED", "you already hold 3.7 MiB") as detail:
        tight.sum(large)
    assert detail.waiting_may_help
    assert tight.sum(term(kernel_id, data))[0].points[0].value == 14

    def is_answered():
        with contextlib.suppress(grpc.RpcError):
            return tight.sum(large)[0].points[2].value == 14

    unread.call.cancel()
    eventually(is_answered)


def test_explanation_of_a_kernel_with_a_long_listing_is_cut(service):
    kernel = product_kernel(
        *[value("INPUT", index=0)] * 20_000, inputs=[{"name": "x" * 256, "kind": REAL}]
    )
    answer = service.call("Explain", {"kernel_id": service.compile(kernel).kernel_id})
    assert len(answer.listing) <= MIB
    assert answer.listing.endswith("(cut here)\n")


def gradient_sum(service, kernel, dataset_id, at):
    kernel_id = service.call(
        "Compile",
        {
            "kernel": kernel,
            "uses": [{"summand": "SUMMAND_LOG", "derivatives": "DERIVATIVES_GRADIENT"}],
        },
    ).kernel_id
    asked = term(
        kernel_id,
        dataset_id,
        points={"count": 1, "free_values": at},
        summand="SUMMAND_LOG",
        derivatives="DERIVATIVES_GRADIENT",
    )
    return service.sum(asked)[0].points[0]


def test_2000_parameters_and_1000_columns_work_by_default(service):
    """The density is the sum over k of p[k] sin(q[k] x[k])."""
    count, rng = 1000, np.random.default_rng(1)
    xs, (p, q) = rng.uniform(0, 1, (count, 20)), rng.uniform(0.5, 1, (2, count))
    values = [value("PARAMETER", index=k) for k in range(2 * count)]
    for k in range(count):
        at = len(values)
        values += [
            value("INPUT", index=k),
            value("MUL", count + k, at),
            value("SIN", at + 1),
            value("MUL", k, at + 2),
        ]
    values.append(value("ADD", *range(2 * count + 3, len(values), 4)))
    kernel = product_kernel(
        inputs=[{"name": f"x{k}", "kind": REAL} for k in range(count)],
        parameters=[{"name": f"p{k}"} for k in range(2 * count)],
        values=values,
        scalar={"root": len(values) - 1},
    )
    header = upload_header(columns=[schema(f"x{k}") for k in range(count)])
    made = service.call("Upload", header, {"batch": batch(*xs)}, {"commit": {"row_count": 20}})
    result = gradient_sum(service, kernel, made[-1].dataset.id, [*p, *q])

    sines, cosines = np.sin(q[:, None] * xs), np.cos(q[:, None] * xs)
    density = p @ sines
    assert result.value == pytest.approx(np.log(density).sum(), rel=1e-12)
    expected = np.concatenate([sines, p[:, None] * xs * cosines]) @ (1 / density)
    np.testing.assert_allclose(result.gradient, expected, rtol=1e-11)


@pytest.mark.parametrize("method", ["Sum", "SumStream"])
def test_unread_response_counts_as_call_memory(method):
    with Operated("--call_memory_mib=32") as server:
        caller = server.caller(options=[("grpc.http2.bdp_probe", 0)])
        kernel_id, data = caller.compile(sum_of_parameters(100)).kernel_id, caller.upload([1]).id
        large = term(kernel_id, data, points=at_ones(100, 100), derivatives="DERIVATIVES_HESSIAN")
        unread = [OpenStream(caller, method) for _ in range(2)]
        for stream in unread:
            stream.send(service_pb2.SumRequest(terms=[large]))
        (refusal,) = eventually(lambda: server.log(code="RESOURCE_EXHAUSTED"))
        assert "you already hold" in refusal["message"]
        # By now the other is computed, and waits for its client.
        eventually(lambda: caller.status().cache.compiles == 2)
        time.sleep(1)
        with caller.refuses("RESOURCE_EXHAUSTED", "you already hold"):
            caller.sum(large)


def test_long_list_is_refused_before_it_is_parsed(service):
    empty_term = b"\x0a\x00"
    with service.refuses("RESOURCE_EXHAUSTED", "8000000 terms and 0 entries in other lists"):
        service.call("Sum", empty_term * 8_000_000)

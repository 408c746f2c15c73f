"""What the calls answer, in the parts that the Python package does not use."""

import math

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from raw_service import UNKNOWN_ID, batch, points, product_kernel, schema, term

SERVICE = "gradwire.v1.EvaluationService"


def test_signature_describes_the_kernel(service):
    parameters = [{"name": "a"}, {"name": "c", "fixed": True}, {"name": "b"}]
    signature = service.compile(product_kernel(parameters=parameters)).signature
    assert (signature.free_parameters, signature.fixed_parameters) == (["a", "b"], ["c"])
    assert [column.name for column in signature.inputs] == ["x"]
    assert list(signature.outputs) == [schema("value")]


def test_many_terms_each_at_its_own_points(service, kernel_id, dataset_id):
    weighted = service.upload([1, 2], weights=[3, -1]).id
    logs, *values = service.sum(
        term(kernel_id, weighted, summand="SUMMAND_LOG", derivatives="DERIVATIVES_GRADIENT"),
        *(term(kernel_id, dataset_id, points=points(*range(k))) for k in range(1, 50)),
    )
    assert (logs.row_count, logs.weight_sum) == (2, 2)
    assert [logs.points[0].value, *logs.points[0].gradient] == pytest.approx([math.log(2), 1])
    assert [[p.value for p in result.points] for result in values] == [
        [7 * a for a in range(k)] for k in range(1, 50)
    ]
    assert not any(p.gradient or p.HasField("invalid") for p in values[-1].points)


def test_first_row_numbers_a_shard_within_the_whole(service, kernel_id):
    shard = service.upload([1, -1, -2]).id
    (result,) = service.sum(term(kernel_id, shard, summand="SUMMAND_LOG", first_row=10**12))
    invalid = result.points[0].invalid
    assert (result.first_row, invalid.count, invalid.first_row) == (10**12, 2, 10**12 + 1)


def test_sum_stream_answers_in_order_until_a_request_fails(service, kernel_id, dataset_id):
    requests = [{"terms": [term(kernel_id, dataset_id, points=points(a))]} for a in range(20)]
    responses = service.call("SumStream", *requests)
    assert [r.terms[0].points[0].value for r in responses] == [7 * a for a in range(20)]
    assert {r.server_instance for r in responses} == {service.status().server_instance}
    with service.refuses("NOT_FOUND", UNKNOWN_ID[:12]):
        service.call("SumStream", requests[0], {"terms": [term(UNKNOWN_ID, dataset_id)]}, *requests)


def test_large_batch_is_answered_in_small_runs_at_every_point_in_turn(service, kernel_id):
    xs = np.arange(1_000_003.0)
    header = {"kernel_id": kernel_id, "points": points(1, 2), "columns": [schema()], "first_row": 9}
    responses = service.call("Evaluate", {"header": header}, {"batch": batch(xs)})
    assert [r.point for r in responses] == [0, 1] * (len(responses) // 2)
    assert max(r.ByteSize() for r in responses) < 1.1 * 2**20
    for point in (0, 1):
        runs = responses[point::2]
        assert [r.first_row for r in runs] == list(
            np.cumsum([9] + [r.row_count for r in runs[:-1]])
        )
        values = np.frombuffer(b"".join(r.outputs[0] for r in runs))
        np.testing.assert_array_equal(values, (point + 1) * xs)


def test_status_lists_the_documented_features(service):
    documented = {"sum_stream", "add_columns", "gradient", "hessian", "moments"}
    documented |= {"select", "reweight", "bootstrap", "supplied_inputs"}
    assert documented <= set(service.status().features)


def test_health(service):
    check = health_pb2_grpc.HealthStub(service.channel).Check
    for name in ("", SERVICE):
        answer = check(health_pb2.HealthCheckRequest(service=name))
        assert answer.status == health_pb2.HealthCheckResponse.SERVING
    with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        check(health_pb2.HealthCheckRequest(service="another"))


def test_reflection(service):
    database = ProtoReflectionDescriptorDatabase(service.channel)
    assert SERVICE in database.get_services()
    (described,) = database.FindFileContainingSymbol(SERVICE).service
    assert "Evaluate" in [method.name for method in described.method]

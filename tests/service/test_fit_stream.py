"""EvaluateLikelihood and Fit as bare messages: their answers, refusals, limits and endings."""

import signal

import grpc
import numpy as np
import pytest

from gradwire.v1 import fit_pb2, service_pb2
from operated import PATH, OpenStream, Operated, eventually, fails
from raw_service import UNKNOWN_ID, Service, points, product_kernel, value

XS = np.array([1.0, 2.0, 4.0])


def likelihood(kernel_id, dataset_id, part=None, parameter=None, **fields):
    """With the kernel a * x: a * sum(x) - sum(ln(a * x)), which is least at a = 1 / mean(x)."""
    bound = {"kernel_id": kernel_id, "free_arguments": [0]}
    extended = {"form": "PART_FORM_EXTENDED", "kernel": bound, "data": 0, "simulation": 0}
    defaults = {
        "parameters": [{"name": "a", "value": 2} | (parameter or {})],
        "datasets": [{"shards": [{"dataset": {"id": dataset_id}}]}],
        "parts": [extended | (part or {})],
    }
    return fit_pb2.Likelihood(**defaults | fields)


def header(likelihoods, tasks=({"minimum": {}},), **fields):
    return service_pb2.FitRequest(header={"likelihoods": likelihoods, "tasks": tasks, **fields})


def outcomes(service, request):
    found = [outcome for response in service.call("Fit", request) for outcome in response.outcomes]
    return sorted(found, key=lambda outcome: outcome.task)


def random_starts(count):
    return [{"minimum": {"random_start": {"seed": 1, "number": k}}} for k in range(count)]


def test_likelihood_comes_with_its_derivatives_and_its_faults(service, kernel_id, dataset_id):
    query = {
        "likelihood": likelihood(kernel_id, dataset_id),
        "points": points(2, -1),
        "derivatives": "DERIVATIVES_HESSIAN",
        "find_faults": True,
    }
    (answer,) = service.call("EvaluateLikelihood", {"queries": [query]}).answers
    np.testing.assert_allclose(answer.values, [14 - np.log(2 * XS).sum(), np.inf])
    np.testing.assert_allclose(answer.gradients, [7 - 3 / 2, np.nan])
    np.testing.assert_allclose(answer.hessians, [3 / 4, np.nan])
    assert (answer.faults[0].point, answer.faults[0].invalid.count) == (1, 3)


def test_one_fit_has_one_response(service, kernel_id, dataset_id):
    (response,) = service.call("Fit", header([likelihood(kernel_id, dataset_id)]))
    (outcome,) = response.outcomes
    assert outcome.status == fit_pb2.FIT_STATUS_MINIMUM
    np.testing.assert_allclose(outcome.values, [3 / 7], rtol=1e-3)
    np.testing.assert_allclose(outcome.errors.covariance, [3 / 49], rtol=1e-3)


def test_random_start_is_the_one_that_the_protocol_specifies(service, kernel_id):
    """No point is valid, so each fit ends where it began."""
    bounded = {"bounds": {"low": 1, "high": 5}}
    sent = likelihood(kernel_id, service.upload([-1.0]).id, parameter=bounded)
    task = {"minimum": {"random_start": {"seed": 7, "likelihood": 2, "number": 3}}}
    (outcome,) = outcomes(service, header([sent], [task]))
    # NumPy adds 1 to its counter before it first draws.
    counter = (1 << 64) + (2 << 128) + (3 << 192) - 1
    word = int(np.random.Philox(key=7, counter=counter).random_raw())
    assert outcome.status == fit_pb2.FIT_STATUS_INVALID
    assert outcome.values == [1 + 4 * ((word >> 11) / 2**53)]


def test_fits_have_the_same_bits_alone_and_on_any_number_of_threads(start):
    found = []
    for threads in 1, 3:
        with Service(start(f"--threads={threads}").address) as service:
            kernel_id = service.compile(product_kernel()).kernel_id
            dataset_id = service.upload(np.random.default_rng(1).uniform(1, 2, 30_000)).id
            sent, tasks = [likelihood(kernel_id, dataset_id)], random_starts(200)
            found.append(outcomes(service, header(sent, tasks)))
            (alone,) = outcomes(service, header(sent, tasks[-1:]))
            alone.task = len(tasks) - 1
            assert alone == found[-1][-1]
    assert found[0] == found[1]
    assert len({outcome.steps for outcome in found[0]}) > 1


def test_sum_that_is_refused_fails_only_its_own_fit(service, kernel_id, dataset_id):
    other = product_kernel(inputs=[{"name": "y", "kind": {"base": "BASE_KIND_REAL"}}])
    sent = [likelihood(k, dataset_id) for k in (service.compile(other).kernel_id, kernel_id)]
    tasks = [{"likelihood": k, "minimum": {}} for k in (0, 1)]
    failed, sound = outcomes(service, header(sent, tasks))
    assert failed.status == fit_pb2.FIT_STATUS_FAILED
    assert '"y"' in failed.notes[0]
    assert sound.status == fit_pb2.FIT_STATUS_MINIMUM


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"parts": []}, "the likelihood has no parts"),
        ({"datasets": [{}]}, "dataset 0: it has no shards"),
        ({"part": {"form": 0}}, "part 0: it has no form"),
        ({"part": {"data": 3}}, "it names dataset 3, but there are 1"),
        ({"part": {"simulation": None}}, "PART_FORM_EXTENDED needs a simulation"),
        ({"part": {"scale": -1}}, "its scale must be positive"),
        (
            {"part": {"form": "PART_FORM_CONSTRAINT", "data": None, "simulation": None}},
            'its kernel reads column "x"',
        ),
        ({"parameters": []}, "argument 0 is neither one of the 0 parameters"),
        ({"parameter": {"fixed": True}}, "no free parameters"),
        ({"parameter": {"periodic": True}}, "a periodic parameter needs both bounds"),
        ({"parameter": {"bounds": {"low": 3, "high": 1}}}, "the lower bound must be below"),
        ({"parameter": {"bounds": {"low": 3, "high": 4}}}, "'a' starts at 2, outside [3, 4]"),
        ({"parameter": {"value": np.nan}}, "'a' starts at nan"),
    ],
)
def test_malformed_likelihood_is_refused(service, kernel_id, dataset_id, change, message):
    with service.refuses("INVALID_ARGUMENT", message):
        service.call("Fit", header([likelihood(kernel_id, dataset_id, **change)]))


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({}, "task 1: it names no study"),
        ({"minimum": {}, "likelihood": 1}, "it names likelihood 1, but there are 1"),
        ({"minimum": {}, "start": [1, 2]}, "its start has 2 values for 1 free parameters"),
        ({"bootstrap": {}}, "varies neither the data nor the simulation"),
        ({"profile": {"parameter": 1}}, "holds parameter 1, but there are 1"),
        ({"profile": {"value": np.inf}}, "'a' is held at inf"),
        ({"profile": {"covariance": [1, 2]}}, "2 covariances for 1 free parameters"),
    ],
)
def test_malformed_task_is_refused_before_any_runs(service, kernel_id, dataset_id, task, message):
    with service.refuses("INVALID_ARGUMENT", message):
        service.call("Fit", header([likelihood(kernel_id, dataset_id)], [{"minimum": {}}, task]))


def test_call_must_begin_with_a_header(service):
    for requests in [], [{"sums": {}}]:
        with service.refuses("INVALID_ARGUMENT", "must begin with a header"):
            service.call("Fit", *requests)


def test_one_refusal_names_all_that_is_missing(service):
    with service.refuses("NOT_FOUND", "the server holds no") as detail:
        service.call("Fit", header([likelihood(UNKNOWN_ID, UNKNOWN_ID)]))
    assert detail.missing_kernel_ids == detail.missing_dataset_ids == [UNKNOWN_ID]


def test_requests_past_a_limit_are_refused(start):
    flags = "--max_fits=2", "--max_fit_parameters=1", "--max_points=2"
    with Service(start(*flags).address) as service:
        ids = service.compile(product_kernel()).kernel_id, service.upload(XS).id
        with service.refuses("RESOURCE_EXHAUSTED", "3 fits, but the limit is 2 (--max_fits)"):
            service.call("Fit", header([likelihood(*ids)], random_starts(3)))
        with service.refuses("RESOURCE_EXHAUSTED", "--max_fit_parameters"):
            service.call("Fit", header([likelihood(*ids, parameters=[{"value": 1}] * 2)]))
        query = {"likelihood": likelihood(*ids), "points": points(1, 2, 3)}
        with service.refuses("RESOURCE_EXHAUSTED", "--max_points"):
            service.call("EvaluateLikelihood", {"queries": [query]})


def relayed(service, sent, refuses=lambda term: False, tasks=({"minimum": {}},)):
    """The outcome of each task, and then the terms that were wanted."""
    stream, wanted = OpenStream(service, "Fit", service_pb2.FitResponse), []
    stream.send(header([sent], tasks, relayed=True))
    ended = []
    for response in stream.call:
        wanted += response.wanted
        ended += response.outcomes
        if any(map(refuses, response.wanted)):
            code = grpc.StatusCode.RESOURCE_EXHAUSTED.value[0]
            stream.send(service_pb2.FitRequest(sums={"failure_code": code}))
            continue
        for term in response.wanted:
            stream.send(service_pb2.FitRequest(sums={"results": service.sum(term)}))
    return *sorted(ended, key=lambda outcome: outcome.task), wanted


def test_relayed_fit_has_the_bits_of_a_local_one(service, kernel_id, dataset_id):
    sent = likelihood(kernel_id, dataset_id)
    assert [relayed(service, sent)[0]] == outcomes(service, header([sent]))


def test_hessian_that_is_refused_for_good_comes_from_differences(service, kernel_id, dataset_id):
    def is_hessian(term):
        return term.derivatives == service_pb2.DERIVATIVES_HESSIAN

    outcome, wanted = relayed(service, likelihood(kernel_id, dataset_id), is_hessian)
    assert "differences of the gradient" in outcome.notes[0]
    np.testing.assert_allclose(outcome.errors.covariance, [3 / 49], rtol=1e-3)
    assert sum(map(is_hessian, wanted)) == 4  # Both sums together, and then each alone.


def test_fit_searches_for_invalid_events_only_to_say_why_it_ended(service, dataset_id):
    """With the density a * x the value falls up to a = 3, and is invalid from there on."""
    limit = [value("REAL_CONSTANT", real_constant=3), value("LESS", 0, 3), value("NEG", 2)]
    kernel = product_kernel(*limit, value("WHERE", 4, 2, 5), scalar={"root": 6})
    density = {"form": "PART_FORM_DENSITY", "simulation": None}
    outcome, wanted = relayed(
        service, likelihood(service.compile(kernel).kernel_id, dataset_id, density)
    )
    assert "against invalid points, where 3 data rows" in outcome.notes[0]
    assert len(wanted) > 20
    assert sum(not term.skip_invalid_search for term in wanted) <= 2  # Once for each attempt.


def test_relayed_result_of_the_wrong_shape_is_refused(service, kernel_id, dataset_id):
    request = header([likelihood(kernel_id, dataset_id)], relayed=True)
    empty = {"sums": {"results": [{"points": [{}]}] * 2}}
    with service.refuses("INVALID_ARGUMENT", "not the survey that was wanted"):
        service.call("Fit", request, empty)
    surveys = {"sums": {"results": [{"survey": {"ends": [{}]}}] * 2}}
    with service.refuses("INVALID_ARGUMENT", "0 numbers of gradient where 1 were wanted"):
        service.call("Fit", request, surveys, empty)
    with service.refuses("INVALID_ARGUMENT", "did not answer"):
        service.call("Fit", request)


def test_relayed_fits_are_not_refused_for_their_neighbours(service, kernel_id, dataset_id):
    sent, tasks = likelihood(kernel_id, dataset_id), random_starts(3)
    *found, _ = relayed(service, sent, lambda term: term.points.count > 1, tasks)
    assert found == outcomes(service, header([sent], tasks))


def endless_fits(caller):
    """Of some 10¹² sines, which no test outlives."""
    chain = [value("SIN", 2 + k) for k in range(50)]
    kernel_id = caller.compile(product_kernel(*chain, scalar={"root": 52})).kernel_id
    dataset_id = caller.upload(np.linspace(0.1, 1, 30_000)).id
    sent = likelihood(kernel_id, dataset_id, parameter={"bounds": {"low": 0.1, "high": 3}})
    return header([sent], random_starts(60_000), report_progress=True)


def running(caller):
    stream = OpenStream(caller, "Fit", service_pb2.FitResponse)
    stream.send(endless_fits(caller))
    assert stream.receive().steps > 0
    return stream


def test_fits_stop_when_they_are_cancelled_or_overdue():
    with Operated(metrics=True) as server:
        caller = server.caller()
        running(caller).call.cancel()
        eventually(lambda: server.log(method="Fit", code="CANCELLED"))
        request = endless_fits(caller).SerializeToString()
        with fails("DEADLINE_EXCEEDED"):
            list(caller.channel.stream_stream(PATH + "Fit")(iter([request]), timeout=0.5))
        eventually(lambda: server.metrics()["gradwire_open_calls"] == 0)


def test_drain_ends_the_fits_in_hand_and_begins_no_more():
    with Operated("--drain_seconds=100000") as server:
        caller = server.caller()
        stream = OpenStream(caller, "Fit", service_pb2.FitResponse)
        stream.send(endless_fits(caller))
        ended = list(stream.receive().outcomes)
        server.process.send_signal(signal.SIGTERM)
        with fails("UNAVAILABLE", "shutting down"):
            for response in stream.call:
                ended += response.outcomes
        assert ended
        assert sorted(outcome.task for outcome in ended) == list(range(len(ended)))
        assert server.process.wait(timeout=60) == 0


def test_fits_leave_room_for_another_tenant_and_end_with_their_token(tokens):
    with Operated(tokens.flag, "--threads=1") as server:
        alice, bob = (server.caller(tokens.of[t]) for t in ("alice", "bob"))
        stream = running(alice)
        ids = bob.compile(product_kernel()).kernel_id, bob.upload(XS).id
        assert outcomes(bob, header([likelihood(*ids)]))[0].status == fit_pb2.FIT_STATUS_MINIMUM
        tokens.keep("bob")
        with fails("UNAUTHENTICATED"):
            list(stream.call)

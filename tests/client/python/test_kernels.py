"""Compiling, evaluating, streaming and summing."""

import itertools
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire as gw

x, a, b = gw.column("x"), gw.parameter("a", 2.0), gw.parameter("b", 3.0)
XS = np.array([1.0, 2.0, 4.0])


@pytest.fixture(scope="module")
def line(client):
    return client.compile(a * x + b)


@pytest.fixture(scope="module")
def logarithm(client):
    return client.compile(gw.log(x - a))


@pytest.mark.parametrize("resident", [False, True])
def test_large_input_is_answered_in_order_at_every_point(client, line, resident):
    xs = np.arange(700_001.0)  # Above gRPC's default message size, both ways.
    events = client.upload({"x": xs}) if resident else {"x": xs}
    result = line.evaluate(events, [[1, 0], [-2, 5]], gradient=True)
    assert_array_equal(result.values, [xs, 5 - 2 * xs])
    assert_array_equal(result.gradients, [np.stack([xs, np.ones_like(xs)], axis=1)] * 2)


def test_more_points_than_one_call_takes(client, line):
    points = np.arange(5000.0).reshape(-1, 2)
    expected = points[:, :1] * XS + points[:, 1:]
    data = client.upload({"x": XS})
    assert_array_equal(line.evaluate({"x": XS}, points).values, expected)
    assert_array_equal(line.evaluate(data, points).values, expected)
    total = line.sum(data, points, gradient=True)
    assert_array_equal(total.value, expected.sum(axis=1))
    assert_array_equal(total.gradient, np.tile([7, 3], (2500, 1)))


def test_results_so_wide_that_few_events_fill_a_message(client):
    xs = np.arange(70.0)
    kernel = client.compile(dict.fromkeys("klm", gw.matrix([[a * x] * 40] * 40)))
    values = kernel.evaluate({"x": xs}, [[1.0], [2.0]]).values["m"]
    assert_array_equal(values, np.multiply.outer([xs, 2 * xs], np.ones((40, 40))))


def test_no_events_give_empty_results(client, line):
    data = client.upload({"x": np.empty(0)})
    assert line.evaluate({"x": np.empty(0)}, gradient=True).gradients.shape == (0, 2)
    assert line.evaluate(data).values.shape == (0,)
    assert line.sum(data).value == 0


def test_kernel_with_no_columns_or_parameters(client):
    result = client.compile(gw.sqrt(4)).evaluate({"x": XS}, gradient=True)
    assert_array_equal(result.values, [2, 2, 2])
    assert result.gradients.shape == (3, 0)


def test_dict_point_is_filled_from_starts_and_may_set_a_fixed_parameter(client):
    kernel = client.compile(gw.parameter("c", 10.0, fixed=True) * a + b * x)
    assert kernel.parameter_names == ("a", "b")
    points = [None, {"b": 0}, {"c": 1.0}, [1, 1], {}]
    assert [kernel.evaluate({"x": [1.0]}, p).values[0] for p in points] == [23, 20, 5, 11, 23]


@pytest.mark.parametrize(
    ("point", "message"),
    [
        ({"bb": 1.0}, "no parameter 'bb'; the nearest are 'b'"),
        ({"a": 1j}, "parameter 'a': expected a real number"),
        ([1.0], r"2 free parameters.* shape \(1,\)"),
        (np.ones((1, 1, 2)), "2 free parameters"),
        (np.ones((0, 2)), "at least one point"),
        ([1j, 2], "must be real"),
    ],
)
def test_bad_point_is_named(line, point, message):
    with pytest.raises(gw.InvalidArgumentError, match=message):
        line.evaluate({"x": XS}, point)


def test_invalid_events_are_counted_for_each_point(client, logarithm):
    xs = np.full(300_000, 5.0)
    xs[[140_000, 299_999]] = 1.5, 0.5
    data = client.upload({"x": xs})
    for run in (lambda p: logarithm.evaluate({"x": xs}, p), lambda p: logarithm.sum(data, p)):
        many = run([[2.0], [1.0], [0.0]])
        assert_array_equal(many.invalid_count, [2, 1, 0])
        assert_array_equal(many.first_invalid_row, [140_000, 299_999, -1])
        assert (run([2.0]).invalid_count, run([2.0]).first_invalid_row) == (2, 140_000)
        assert (run([0.0]).invalid_count, run([0.0]).first_invalid_row) == (0, None)


def test_weighted_sum_of_logarithms(client, line):
    weights = np.array([0.5, -1.0, 2.0])
    total = line.sum(client.upload({"x": XS}, weights=weights), gradient=True, log=True)
    assert total.value == pytest.approx(weights @ np.log(2 * XS + 3), rel=1e-14)
    assert_allclose(total.gradient, [XS, np.ones(3)] @ (weights / (2 * XS + 3)), rtol=1e-13)


def test_complex_root_has_complex_values_and_gradients(client):
    kernel, phase = client.compile(gw.exp(1j * a * x)), np.exp(2j * XS)
    result = kernel.evaluate({"x": XS}, gradient=True)
    total = kernel.sum(client.upload({"x": XS}), gradient=True)
    assert_allclose(result.values, phase, rtol=1e-14)
    assert_allclose(result.gradients[:, 0], 1j * XS * phase, rtol=1e-14)
    assert_allclose([total.value, *total.gradient], [phase.sum(), 1j * XS @ phase], rtol=1e-13)


@pytest.mark.parametrize("derivatives", [[7 * x, 1], {"b": 1, "a": 7 * x}])
def test_gradient_kernel_runs_as_given(client, derivatives):
    model = gw.gradient_kernel(gw.complex(a, b), derivatives, component="imaginary")
    result = client.compile(model).evaluate({"x": [3.0]}, gradient=True)
    assert (result.values.tolist(), result.gradients.tolist()) == ([2 + 3j], [[21, 1]])


def test_gradient_kernel_by_name_needs_exactly_the_free_parameters(client):
    with pytest.raises(gw.Error, match="no derivative is given for parameter 'b'"):
        client.compile(gw.gradient_kernel(a * b, {"a": b}))
    with pytest.raises(gw.Error, match="no free parameter 'c'"):
        client.compile(gw.gradient_kernel(a * x, {"a": x, "c": x}))


def test_refused_kernel_carries_the_code_and_diagnostics_even_when_pickled(client):
    with pytest.raises(gw.InvalidArgumentError, match="real or complex") as caught:
        client.compile(x > 0)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.code == grpc.StatusCode.INVALID_ARGUMENT
    assert [(d.code, d.value) for d in error.diagnostics] == [("ROOT_NOT_SCALAR", 2)]


def test_explain_lists_the_kernel(line):
    assert "%2 = %0 * %1" in str(line.explain(summand="log", gradient=True))


def test_stream_counts_rows_across_batches_of_any_size_and_dtype(logarithm):
    batches = [np.array([3.0, 4.0]), np.empty(0), np.array([3, 1], np.int16), np.float32([0])]
    results = list(logarithm.stream({"x": batch} for batch in batches))
    assert [r.first_row for r in results] == [0, 2, 2, 4]
    assert [r.first_invalid_row for r in results] == [None, None, 3, 4]
    values = np.concatenate([r.values for r in results])
    assert_allclose(values, [0, np.log(2), 0, np.nan, np.nan], rtol=1e-14)


def test_stream_takes_one_batch_at_a_time_on_the_callers_thread(line):
    taken, buffer = [], np.empty(1)

    def endless():
        for k in itertools.count():
            taken.append(threading.current_thread())
            buffer[0] = k
            yield {"x": buffer}

    assert [r.values[0] for r in itertools.islice(line.stream(endless()), 3)] == [3, 5, 7]
    assert taken == [threading.current_thread()] * 3


@pytest.mark.parametrize("raised", [KeyError("bad file"), grpc.RpcError()])
def test_exception_in_the_batch_iterator_arrives_as_itself(line, raised):
    def batches():
        yield {"x": XS}
        raise raised

    stream = line.stream(batches())
    assert_array_equal(next(stream).values, [5, 7, 11])
    with pytest.raises(type(raised)) as caught:
        next(stream)
    assert caught.value is raised


def test_threads_share_a_kernel(client, line):
    data = client.upload({"x": XS})
    with ThreadPoolExecutor(8) as pool:
        sums = list(pool.map(lambda k: line.sum(data, [k, 0]).value, range(200)))
    assert sums == [7 * k for k in range(200)]


def test_nearest_names_ignore_case(client):
    columns = {name: [1.0] for name in ("M", "px1", "px2", "py1", "py2", "pz1", "pz2")}
    with pytest.raises(gw.InvalidArgumentError, match="the nearest are 'M'"):
        client.compile(gw.column("m")).evaluate(columns)

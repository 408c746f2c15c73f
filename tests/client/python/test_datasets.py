"""Arrays as columns, ids, holds and derived datasets."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradwire as gw

x, a = gw.column("x"), gw.parameter("a", 1.0)


def test_ids_are_the_test_vectors_of_the_protocol(client):
    scalar, cache = client.compile(a * x), client.compile({"y": a * x})
    plain = client.upload({"x": [1.0, 2.0]})
    weighted = client.upload({"x": [1.0, 2.0], "n": np.int64([3, -4])}, weights=[0.5, -1])
    assert [h.id for h in (scalar, cache, plain, weighted, plain.derive(cache, {"a": 3}))] == [
        "6c2a6c1ad2df800c2eb0336aaadffd2d926cc1d12e159cef767f894d7cf0df7c",
        "ca4a5d6d1993aeffcc2120f4a7d19335a1982b648f389488fee84074c5f1169a",
        "3f7f12537046947b282676338bcfb1fdb1ca16d88fcfd553ddcb89cd0a4a1889",
        "cf26d63d73c9e99ebcb6b6359f59e6e686afb32213de8a2eb261025022c8e094",
        "72190fe716a06f7df71c794db34d5958aa7970e98a851c379235199d87ab5b11",
    ]


@pytest.mark.parametrize(
    ("kind", "array"),
    [
        *(("real", np.array([0.1, -7.0], dtype)) for dtype in ("f2", "f4", ">f4", ">f8")),
        ("real", np.arange(10.0)[::-3]),
        ("real", np.ma.array([1.0, 2.0], mask=False)),
        ("real", np.array([2**63, 3], np.uint64)),
        ("real", np.array([-(2**53), 3])),
        *(
            ("int", np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype))
            for dtype in ("i1", "u1", ">i2", "u2", "i4", "u4", ">i8")
        ),
        ("bool", np.array([True, False])),
        *(("complex", np.array([0.1 + 2j, -3j], dtype)) for dtype in ("c8", ">c16")),
        ("complex", np.array([0.1, -7.0])),
        ("vector", np.array([[1, 2**24 + 1], [3, 4]], np.int32)),
        ("matrix", np.asfortranarray(np.arange(12).reshape(2, 2, 3) * (0.1 + 1j))),
    ],
    ids=lambda value: value if isinstance(value, str) else value.dtype.str,
)
def test_array_arrives_exactly(client, kind, array):
    kernel = client.compile({"out": gw.column("c", kind, shape=array.shape[1:])})
    for events in ({"c": array}, client.upload({"c": array})):
        assert kernel.evaluate(events).values["out"].tolist() == array.tolist()


def test_int_input_reads_the_bits_of_a_uint64(client):
    kernel = client.compile({"out": gw.column("c", "int")})
    assert kernel.evaluate({"c": np.uint64([2**64 - 1])}).values["out"].tolist() == [-1]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.ma.array([1.0, 2.0], mask=[0, 1]), "masked"),
        (np.array([1.0, None]), "dtype object"),
        (["1.5"], "must hold numbers"),
        (np.array([1], "datetime64[s]"), "must hold numbers"),
        (np.ones(2, np.longdouble), "round it yourself"),
        ([[1.0], [1.0, 2.0]], "not an array of numbers"),
        ([2**53 + 1, 0.5], "would round"),
        ([2**63 + 1, -1], "would round"),
        (np.array([[2**53 + 1]]), "would round"),
        (np.array([2**53 + 1]), "no float64 equals"),
        (1.0, "must have shape"),
        (np.array([1j]), "is complex, but the kernel reads it as real"),
    ],
)
def test_column_that_cannot_arrive_exactly_is_refused_by_name(client, values, message):
    kernel = client.compile(a * x)
    with pytest.raises(gw.InvalidArgumentError, match=f"column .x.*{message}"):
        kernel.evaluate({"x": values})
    with pytest.raises(gw.InvalidArgumentError, match=f"column .x.*{message}"):
        kernel.sum(client.upload({"x": values}))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1.0], "weights has 1 rows but column 'x' has 2"),
        ([1j, 1], "weights must be real"),
        (np.ones((2, 1)), "weights must have shape"),
        (np.ma.array([1.0, 2.0], mask=[0, 1]), "weights has masked"),
        (np.array([1, 2**53 + 1]), "would round"),
        ([1.0, np.nan], "weight of row 1"),
    ],
)
def test_bad_weights_are_refused(client, weights, message):
    with pytest.raises(gw.InvalidArgumentError, match=message):
        client.upload({"x": [1.0, 2.0]}, weights=weights)


def test_unequal_and_missing_columns_are_named(client):
    kernel = client.compile(x * gw.column("energy"))
    with pytest.raises(gw.Error, match="column 'energy' has 1 rows but column 'x' has 2"):
        kernel.evaluate({"x": [1.0, 2.0], "energy": [1.0]})
    with pytest.raises(gw.Error, match="no column 'energy'; the nearest are 'Energy'"):
        kernel.evaluate({"x": [1.0], "Energy": [1.0]})


def test_evaluate_ignores_columns_that_the_kernel_does_not_read(client):
    assert client.compile(a * x).evaluate({"x": [2.0], "label": ["text"]}).values[0] == 2


def test_dataset_stays_until_its_last_holder_lets_go(start_server):
    address = start_server().address
    with gw.connect(address) as one, gw.connect(address) as two:
        values = np.array([1.0, 2.0])
        first, second = one.upload({"x": values}), two.upload({"x": values})
        values[:] = 0  # A re-send would now fail, so the sum below needs the server's copy.
        assert one.status().memory.dataset_count == 1
        first.release()
        first.release()
        assert two.compile(a * x).sum(second).value == 3
        with pytest.raises(gw.Error, match="has been released"):
            one.compile(a * x).sum(first)
        with pytest.raises(gw.Error, match="belongs to another client"):
            one.compile(a * x).sum(second)
        two.close()
        assert one.status().memory.dataset_count == 0


def test_dropped_dataset_makes_room_for_the_next(start_server):
    with gw.connect(start_server("--dataset_memory_mib=4").address, overload_timeout=0) as client:
        with client.upload({"x": np.zeros(400_000)}):
            with pytest.raises(gw.ResourceExhaustedError) as caught:
                client.upload({"x": np.ones(400_000)})
            assert caught.value.waiting_may_help
        cycle = [client.upload({"x": np.ones(400_000)})]
        cycle.append(cycle)
        del cycle
        gc.collect()
        assert client.upload({"x": np.full(400_000, 2.0)}).row_count == 400_000


def test_derived_dataset_keeps_columns_and_weights_and_outlives_its_source(client):
    with client.upload({"x": [4.0, 9.0]}, weights=[1, 10]) as source:
        richer = source.derive(client.compile({"v": gw.vector([a * gw.sqrt(x), 1j])}), [2.0])
    assert (richer.column_names, richer.row_count, richer.weight_sum) == (("v", "x"), 2, 11)
    kernel = client.compile(sum(gw.column("v", "vector", shape=2)) + x)
    assert_array_equal(kernel.evaluate(richer).values, [8 + 1j, 15 + 1j])
    assert kernel.sum(richer).value == 158 + 11j

"""where, split, reweight, derive and evaluate on a dataset, against NumPy."""

import numpy as np
import pytest

import gradwire as gw

x, n, a = gw.column("x"), gw.column("n", "int"), gw.parameter("a", 2.0)


@pytest.fixture(scope="module", params=["cpu", "reference"])
def any_client(request):
    with gw.local(backend=request.param) as opened:
        yield opened


def test_a_chain_keeps_every_kind_of_column_with_its_weight_and_row(any_client):
    rng = np.random.default_rng(1)
    size = 140_003  # More than one run of a kernel with one output.
    columns = {
        "x": rng.normal(size=size),
        "n": rng.integers(-(2**63), 2**63, size),
        "p": rng.random(size) < 0.5,
        "v": rng.normal(size=(size, 2)) + 1j * rng.normal(size=(size, 2)),
    }
    weights = rng.normal(size=size)
    p = gw.column("p", "bool")
    data = any_client.upload(columns, weights=weights).where(x > a, {"a": -0.5})
    data = data.reweight(a * x).derive({"before": gw.weight()}).where(p).reweight(p)

    kept = (columns["x"] > -0.5) & columns["p"]
    expected = (weights * (2 * columns["x"]))[kept]
    leaves = {"x": x, "n": n, "p": p, "v": gw.column("v", "vector", shape=2)}
    found = data.evaluate(leaves | {"w": gw.weight(), "b": gw.column("before"), "row": gw.row()})
    for name, values in columns.items():
        np.testing.assert_array_equal(found[name], values[kept])
    np.testing.assert_array_equal(found["row"], np.flatnonzero(kept))
    np.testing.assert_array_equal([found["w"], found["b"]], [expected, expected])
    assert data.weight_sum == pytest.approx(expected.sum(), rel=1e-12)
    assert data.column_names == ("before", "n", "p", "v", "x")


def test_an_empty_selection_can_be_used_like_any_other(any_client):
    data = any_client.upload({"x": [1.0, 2]}).where(x > 5).reweight(x).where(x > 0)
    assert (data.row_count, data.weight_sum) == (0, 0)
    assert data.derive({"y": x}).evaluate(gw.column("y") + gw.row()).shape == (0,)
    for model in a * x, gw.sin(a * x):
        total = any_client.compile(model).sum(data, moments=True)
        assert (total.value, total.gradient.tolist(), total.invalid_count) == (0, [0], 0)


@pytest.mark.parametrize("edges", [[-1, 0, 0.1, 0.3], [-np.inf, 0, np.inf], [0.1, 0.2]])
def test_split_has_the_bins_of_a_histogram(any_client, edges):
    near = [np.nextafter(e, to) for e in (-1, 0, 0.1, 0.2, 0.3) for to in (-9, e, 9)]
    xs = np.array([*near, -0.0, -np.inf, np.inf])
    bins = any_client.upload({"x": xs}).split(x, edges)
    for row, each in enumerate(xs):
        found = [row in part.evaluate(gw.row()) for part in bins]
        assert found == np.histogram([each], edges)[0].tolist(), each


def test_split_compiles_one_kernel_and_takes_a_point(start_server):
    with gw.connect(start_server().address) as client:
        data = client.upload({"n": np.arange(100)})
        shift = gw.parameter("shift", 0.0, fixed=True)
        bins = data.split(a * n + shift, np.arange(0, 101, 10), {"a": 5, "shift": -50})
        assert [part.row_count for part in bins] == [2] * 9 + [3]
        assert client.status().cache.compiles == 1
        assert client.status().memory.dataset_count == 11
        assert bins[0].evaluate(n).tolist() == [10, 11]


def test_every_fault_names_the_uploaded_row(any_client):
    columns = {"x": [-9.0, 4, -9, 1, -1, -2], "n": [2**60 + 1, 0, 0, 2**60 + 1, 0, 0]}
    data = any_client.upload(columns).where(x > -5).derive({"y": x}).where(x < 3)
    kernel = any_client.compile(gw.sqrt(x + a))
    assert kernel.sum(data, [0.0]).first_invalid_row == 4
    assert kernel.evaluate(data, [[0.0], [1.5], [9]]).first_invalid_row.tolist() == [4, 5, -1]
    with pytest.raises(gw.InvalidArgumentError, match=r"NaN for 2 of 3 events, first at row 4$"):
        data.split(gw.sqrt(x), [0, 1])
    with pytest.raises(gw.InvalidArgumentError, match="row 5 would be 1 times inf"):
        data.reweight(1 / (x + 2))
    with pytest.raises(gw.InvalidArgumentError, match="row 3 holds"):
        data.evaluate(gw.column("n"))


def test_faults_in_a_selection_name_the_file_and_its_row(client, tmp_path):
    np.savez(tmp_path / "first.npz", x=[-1.0, 5], n=[0, 0])
    np.savez(tmp_path / "second.npz", x=[-1.0, 2, 6], n=[0, 2**60 + 1, 0])
    data = client.upload(str(tmp_path / "*.npz")).where(x > 0)
    place = data.locate(3)
    assert "second.npz" in place
    assert "row 1" in place
    for call in (
        lambda: data.reweight(1 / (x - 2)),
        lambda: data.split(gw.sqrt(x - 3), [0, 9]),
        lambda: data.evaluate(gw.column("n")),
        lambda: data.where(gw.column("n") > 0),
    ):
        with pytest.raises(gw.InvalidArgumentError) as caught:
            call()
        assert place in str(caught.value)


def test_a_weight_of_zero_stays_zero_and_a_new_one_hides_its_event(client):
    data = client.upload({"x": [np.nan, 0, 2]}, weights=[0, 1, 3]).reweight(x)
    assert data.evaluate(gw.weight()).tolist() == [0, 0, 6]
    total = client.compile(gw.log(a * x)).sum(data)
    assert (total.value, total.invalid_count) == (pytest.approx(6 * np.log(4)), 0)


def test_evaluate_takes_many_points(client):
    data = client.upload({"x": [1.0, 2, 3]}).where(x > 1)
    values = np.arange(1500.0)[:, None]
    np.testing.assert_array_equal(data.evaluate(a * x + gw.weight(), values), values * [2, 3] + 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: data.where(gw.column("mas") > 0), "'mas'; the nearest are 'mass'"),
        (lambda data: data.split(gw.column("mas"), [0, 1]), "'mas'; the nearest are 'mass'"),
        (lambda data: data.reweight(gw.column("mas")), "'mas'; the nearest are 'mass'"),
        (lambda data: data.derive({"y": gw.column("mas")}), "'mas'; the nearest are 'mass'"),
        (lambda data: data.evaluate(gw.column("mas")), "'mas'; the nearest are 'mass'"),
        (lambda data: data.where(x), "takes a condition"),
        (lambda data: data.where("x > 0"), "expected an expression"),
        (lambda data: data.where(x > a, [[1], [2]]), "one point"),
        (lambda data: data.reweight(1j * x), "must be real"),
        (lambda data: data.split(x, 10), "at least two"),
        (lambda data: data.split(x, [0, 2, 1]), "2.0 is followed by 1.0"),
        (lambda data: data.split(x, [0, np.nan]), "must rise"),
        (lambda data: data.derive({"@weight": x}), "the server supplies"),
        (lambda data: data.where(x > 1).locate(2), "2 rows were uploaded"),
        (lambda data: data.locate(-1), "no row -1"),
    ],
)
def test_mistakes_are_named(client, call, message):
    with pytest.raises(gw.InvalidArgumentError, match=message):
        call(client.upload({"x": [1.0, 2], "mass": [3.0, 4]}))


def test_bins_outlive_their_source_and_a_restart(start_server):
    server = start_server()
    with gw.connect(server.address) as client:
        with client.upload({"x": np.arange(10.0)}) as data:
            bins = data.where(x > 2).reweight(a * x, {"a": 3}).split(x, [0, 5, 9])
        kernel = client.compile(gw.row() * a)
        for _ in range(2):
            assert [kernel.sum(part).value for part in bins] == [6 * 25, 6 * 255]
            client._cluster.flush_releases()  # The bins' ancestors are let go on another thread.
            assert client.status().memory.dataset_count == 2
            server.restart()
        assert bins[1].where(x < 7).evaluate(gw.row()).tolist() == [5, 6]


def test_a_step_keeps_the_value_of_an_integral_and_not_its_dataset(start_server):
    server = start_server()
    with gw.connect(server.address) as client:
        data = client.upload({"x": [1.0, 3, 4]})
        share = x / gw.integral(a * x, client.upload({"x": [2.0, 2]}))
        assert data.evaluate(share).tolist() == [1 / 8, 3 / 8, 4 / 8]
        low, high = data.reweight(share, {"a": 1}).split(share, [0, 0.4, 1])
        del share
        data.release()  # This also waits for the holds of what was dropped.
        assert client.status().memory.dataset_count == 2
        server.restart()
        assert low.evaluate(gw.weight()).tolist() == [1 / 4, 3 / 4]
        assert high.evaluate(gw.row()).tolist() == [2]


def test_a_step_that_does_not_fit_is_refused_and_leaves_nothing(start_server):
    with gw.connect(start_server("--dataset_memory_mib=1").address, overload_timeout=0) as client:
        data = client.upload({"x": np.arange(80_000.0)})
        before = client.status().memory.dataset_bytes
        for step in (
            lambda: data.where(x > 40_000),
            lambda: data.reweight(x),
            lambda: data.split(x, [0, 10, 40_000]),
        ):
            with pytest.raises(gw.ResourceExhaustedError) as caught:
                step()
            assert caught.value.waiting_may_help
        few = data.where(x < 1600)
        assert client.status().memory.dataset_bytes == before + 2 * 8 * 1600
        data.release()
        assert client.status().memory.dataset_bytes == 2 * 8 * few.row_count

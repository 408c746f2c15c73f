"""Replicas give what one server gives."""

import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gradwire as gw
from gradwire._calls.shard_uploads import shard_ranges
from gradwire._cli import main
from gradwire._transport.private_server import find_binary

ROWS = 100_003
_rng = np.random.default_rng(11)
EVENTS = {"x": _rng.normal(1, 1, ROWS), "n": _rng.integers(0, 9, ROWS)}
WEIGHTS = _rng.uniform(-0.2, 1, ROWS)
x = gw.column("x")
mean, width = gw.parameter("mean", 0.7), gw.parameter("width", 1.2, bounds=(0.1, 5))
GAUSSIAN = gw.exp(-(((x - mean) / width) ** 2) / 2) / width


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12 * np.abs(expected).max())


@pytest.fixture(scope="module")
def addresses(start_module_server, shared_server):
    return [start_module_server(f"--cache_dir={shared_server.cache}").address for _ in range(3)]


@pytest.fixture
def three(addresses):
    with gw.connect(addresses) as opened:
        yield opened


def held(client):
    return sorted(status.memory.dataset_count for status in client.statuses().values())


@pytest.mark.parametrize(
    ("rows", "count"),
    [(0, 1), (16_383, 1), (16_384, 2), (49_152, 6), (98_304, 12), (12 << 21, 12), (10**9, 768)],
)
def test_shards_follow_the_documented_table(rows, count):
    ranges = shard_ranges(rows, None)
    assert ranges == [(k * rows // count, (k + 1) * rows // count) for k in range(count)]


def test_dataset_is_spread_evenly_and_released_everywhere(client, three):
    with three.upload(EVENTS, weights=WEIGHTS) as data:
        assert (data.shard_count, data.row_count) == (12, ROWS)
        assert data.id == client.upload(EVENTS, weights=WEIGHTS).id
        assert data.weight_sum == pytest.approx(WEIGHTS.sum(), rel=1e-13)
        assert held(three) == [4, 4, 4]
    assert held(three) == [0, 0, 0]


@pytest.mark.parametrize(
    "model", [GAUSSIAN, gw.exp(1j * mean * x) * width], ids=["real", "complex"]
)
def test_sums_agree_with_one_server(client, three, model):
    points, real = [[0.7, 1.2], [1.1, 0.9]], model.kind == "real"
    one, many = (
        c.compile(model).sum(c.upload(EVENTS, weights=WEIGHTS), points, hessian=True, moments=real)
        for c in (client, three)
    )
    for name in "value", "gradient", "hessian":
        close(getattr(many, name), getattr(one, name))
    for name in ("weight_squares", "gradient", "outer") if real else ():
        close(getattr(many.moments, name), getattr(one.moments, name))


def test_bits_do_not_depend_on_the_number_of_replicas_or_on_the_path(addresses):
    answers = set()
    for count in 1, 2, 3:
        with gw.connect(addresses[:count]) as some:
            nll = some.likelihood(GAUSSIAN, some.upload(EVENTS, weights=WEIGHTS))
            value, gradient = nll.value_and_gradient([0.9, 1.1])
            values, gradients = nll.value_and_gradient([[0.9, 1.1], [1, 1]])
            answers |= {(value, *gradient), (values[0], *gradients[0])}
    assert len(answers) == 1


@pytest.mark.parametrize("shards", [None, 7])
def test_cpp_client_shares_the_shards_and_gets_the_same_bits(addresses, three, tmp_path, shards):
    GAUSSIAN.save(tmp_path / "model")
    program = Path(find_binary()).with_name("sum_on_replicas")
    events = np.column_stack([EVENTS["x"], WEIGHTS]).tolist()
    with three.upload({"x": EVENTS["x"]}, weights=WEIGHTS, shards=shards) as data:
        own = three.compile(GAUSSIAN).sum(data, [0.9, 1.1], hessian=True, moments=True, log=True)
        expected = {
            "held": [status.memory.dataset_count for status in three.statuses().values()],
            "weight_sum": [data.weight_sum],
            "value": [own.value],
            "gradient": own.gradient.tolist(),
            "hessian": own.hessian.ravel().tolist(),
            "outer": own.moments.outer.ravel().tolist(),
        }
        dataset_id, *lines = subprocess.check_output(
            [program, tmp_path / "model", str(shards or 0), *reversed(addresses)],
            input="".join(f"{value!r} {weight!r}\n" for value, weight in events),
            text=True,
            timeout=120,
        ).splitlines()
    assert dataset_id == data.id
    printed = {name: list(map(float.fromhex, words)) for name, *words in map(str.split, lines)}
    assert printed == expected


def test_terms_are_packed_within_each_replicas_limits(three, start_server):
    narrow = [start_server("--max_terms=2", "--max_points=3").address for _ in range(2)]
    with gw.connect(narrow) as two:
        likelihoods = [c.likelihood(GAUSSIAN, c.upload(EVENTS)) for c in (two, three)]
        for points in [1.0, 1.0], np.linspace([0, 1], [1, 2], 7):
            assert np.array_equal(*(nll(points) for nll in likelihoods))


def test_rows_are_numbered_through_the_whole(three):
    xs = np.ones(ROWS)
    xs[[60_000, 60_001, 99_999]] = -1
    data, kernel = three.upload({"x": xs}), three.compile(gw.log(mean * x))
    late = data.where(gw.row() > 60_000)
    for result in kernel.sum(data), kernel.evaluate(data), kernel.evaluate({"x": xs}):
        assert (result.invalid_count, result.first_invalid_row) == (3, 60_000)
    for result in kernel.sum(late), kernel.evaluate(late):
        assert (result.invalid_count, result.first_invalid_row) == (2, 60_001)
    assert three.likelihood(mean * x, data)() == np.inf
    assert np.array_equal(late.evaluate(gw.row()), np.arange(60_001, ROWS))
    copied = data.derive({"copy": gw.row()}).evaluate(gw.column("copy", kind="int"))
    assert np.array_equal(copied, np.arange(ROWS))
    with pytest.raises(gw.InvalidArgumentError, match=r"of row 60000 would be"):
        data.where(gw.row() < 90_000).reweight(gw.log(x))
    assert three.compile(x).sum(data.where(x > 5)).value == 0


def test_bad_weight_is_named_by_its_row_and_leaves_nothing(three):
    with pytest.raises(gw.InvalidArgumentError, match="row 77777"):
        three.upload(EVENTS, weights=np.where(np.arange(ROWS) == 77_777, np.nan, 1))
    three._cluster.flush_releases()
    assert held(three) == [0, 0, 0]


def test_fits_bootstraps_and_projections_agree_with_one_server(client, three):
    def analyse(on):
        data = on.upload(EVENTS, weights=WEIGHTS).where(abs(x - 1) < 3)
        mc = on.upload({"x": np.linspace(-2, 4, 50_000)})
        fits = gw.fit_many(on.likelihood(GAUSSIAN, data, mc), bootstrap=3, resample="both", seed=4)
        return fits, fits.best.projection("x", 8)

    (one, plot), (many, sharded_plot) = analyse(client), analyse(three)
    assert many.best.errors == pytest.approx(one.best.errors, rel=1e-6)
    # Other bootstrap weights would move the replicas by their errors, some 5e-3.
    np.testing.assert_allclose(many.bootstrap_values, one.bootstrap_values, atol=1e-6)
    close(sharded_plot.data, plot.data)


def test_batches_are_spread_and_keep_their_order(three, monkeypatch):
    used = []
    for server in three._cluster.servers:
        monkeypatch.setattr(
            server, "evaluate", lambda r, s=server, f=server.evaluate: used.append(s) or f(r)
        )
    kernel, xs = three.compile(mean * x + gw.row()), _rng.normal(size=2_000_000)
    result = kernel.evaluate({"x": xs}, [[2.0], [4.0]], gradient=True)
    assert np.array_equal(result.values, np.outer([2, 4], xs) + np.arange(xs.size))
    assert np.array_equal(result.gradients[1, :, 0], xs)
    assert len(set(used)) == 3

    used.clear()
    batches = np.split(xs[:30_000], [10, 10, 500, 20_000, 20_001, 20_002, 20_003])
    results = list(kernel.stream(({"x": batch} for batch in batches), [2.0]))
    values = np.concatenate([result.values for result in results])
    assert np.array_equal(values, 2 * xs[:30_000] + np.arange(30_000))
    assert len(set(used)) == 3


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_files_are_cut_across_their_ends_and_keep_their_id(client, three, tmp_path, suffix):
    xs = np.arange(ROWS, dtype=float)
    xs[-1] += 0.5  # A CSV's column looks like ints until here.
    for k, part in enumerate(np.split(xs, [100, 100, 70_000])):
        if suffix == "csv":
            (tmp_path / f"{k}.csv").write_text("x\n" + "".join(f"{v:.10g}\n" for v in part))
        else:
            pq.write_table(pa.table({"x": part}), tmp_path / f"{k}.parquet", row_group_size=9000)
    files = str(tmp_path / f"*.{suffix}")
    data = three.upload(files, weights=WEIGHTS)
    assert data.id == client.upload(files, weights=WEIGHTS).id
    both = data.evaluate({"x": x, "w": gw.weight()})
    assert np.array_equal(both["x"], xs)
    assert np.array_equal(both["w"], WEIGHTS)
    with pytest.raises(gw.InvalidArgumentError, match=rf"row 5 of .*/3\.{suffix}"):
        data.reweight(1 / (x - 70_005))


def test_an_upload_can_name_its_number_of_shards(client, three):
    assert client.upload(EVENTS).shard_count == 1
    for on in client, three:
        data = on.upload({"x": [1.0, 2.0, 3.0]}, shards=5)
        assert (data.shard_count, on.compile(x).sum(data).value) == (5, 6)
        assert data.evaluate(x).tolist() == [1, 2, 3]
    with pytest.raises(gw.InvalidArgumentError, match="shards must be"):
        three.upload(EVENTS, shards=0)


def test_command_line_takes_a_list(addresses, capsys):
    assert main(["status", "--server", ",".join(addresses)]) == 0
    assert capsys.readouterr().out.count("(up)") == 3


def test_step_adds_the_shards_of_a_lone_server(client, three):
    answers = set()
    for on in client, three:
        data, mc = on.upload(EVENTS, shards=3), on.upload({"x": np.linspace(-2, 4, 99)}, shards=2)
        value, gradient = on.likelihood(GAUSSIAN, data, mc).value_and_gradient([0.9, 1.1])
        answers.add((value, *gradient))
    assert len(answers) == 1

"""What likelihoods and fits cost on the wire, and what happens when a call is cut short."""

import math
import signal
import threading
import tracemalloc

import grpc
import numpy as np
import pytest
from test_interrupting import wait_until

import gradwire as gw
from gradwire._calls import dealing
from gradwire.v1 import fit_pb2

x = gw.column("x")
mean, width = gw.parameter("mean", 0.0, start_range=(-2, 2)), gw.parameter("width", 1.0)
GAUSS = gw.exp(-0.5 * ((x - mean) / width) ** 2) / width
rng = np.random.default_rng(51)
NORMAL, WEIGHTS = rng.normal(0, 1, 400), rng.uniform(-0.2, 2, 400)
GRID = np.linspace(-8, 8, 9000)


def tasks_of(call):
    return [task.SerializeToString() for task in call.request.header.tasks]


def test_fit_with_weights_integrals_and_constraints_is_one_round_trip(watched, wire):
    data, mc = watched.upload({"x": NORMAL}, weights=WEIGHTS), watched.upload({"x": GRID})
    nll = watched.likelihood(GAUSS / gw.integral(GAUSS, mc), data) + gw.constraint(width, 1, 0.1)
    wire.take_names()
    first = gw.fit(nll)
    assert (first.status, first.error_method) == ("minimum", "sandwich")
    assert first.effective_mc_size > 0
    assert wire.take_names() == ["Compile", "Fit"]  # The constraint is sent when first needed.
    assert gw.fit(nll) == first
    assert wire.take_names() == ["Fit"]
    first.profile("mean")
    assert wire.take_names() == ["Fit", "Fit"]  # The scan, and then its interval.
    gw.fit_many([nll] * 5, starts=20, bootstrap=20)
    assert wire.take_names() == ["Fit", "Fit"]


def test_model_that_is_compiled_costs_no_round_trip(watched, wire):
    data = watched.upload({"x": NORMAL})
    watched.likelihood(GAUSS, data)
    assert wire.take_names() == ["Upload", "Compile"]
    moved = gw.exp(-0.5 * ((x - gw.parameter("mean", 3.0)) / width) ** 2) / width
    nll = watched.likelihood(moved, data)
    assert watched.compile(moved, summand="log", gradient=True).cached
    assert wire.take_names() == []
    assert nll() == pytest.approx(((NORMAL - 3) ** 2).sum() / 2, rel=1e-13)
    watched.compile(moved)  # Another use has code of its own.
    assert wire.take_names() == ["EvaluateLikelihood", "Compile"]


@pytest.mark.parametrize(("rows", "streams"), [(0, False), (16_384, False), (16_385, True)])
def test_small_upload_is_one_message(watched, wire, rows, streams):
    xs, weights = np.arange(rows, dtype=float), np.full(rows, 0.5)
    data = watched.upload({"x": xs}, weights=weights)
    assert [(call.name, call.streams) for call in wire.calls] == [("Upload", streams)]
    assert watched.compile(x).sum(data).value == rows * (rows - 1) / 4


def test_two_hundred_constraints_are_one_kernel_with_no_machine_code(watched, wire):
    nll = watched.likelihood(GAUSS, watched.upload({"x": NORMAL}))
    alone, compiles = nll.value_and_gradient()[0], watched.status().cache.compiles
    wire.take_names()
    for k in range(200):
        nll += gw.constraint(gw.parameter(f"p{k}", 0.0), k, 2.0)
    value, gradient = nll.value_and_gradient()
    assert wire.take_names() == ["Compile", "EvaluateLikelihood"]
    assert watched.status().cache.compiles == compiles
    assert value == pytest.approx(alone + sum(k**2 for k in range(200)) / 8, rel=1e-13)
    assert gradient[2:].tolist() == [-k / 4 for k in range(200)]


def test_message_lists_each_thing_once_by_first_appearance(watched, wire):
    data, mc = watched.upload({"x": NORMAL}), watched.upload({"x": GRID})
    norm, c = gw.integral(GAUSS, mc), gw.parameter("c", 2.0, fixed=True)
    nll = (
        mean**2
        + watched.likelihood(c * GAUSS / norm, data)
        + gw.constraint(width, 1, 1)
        + 3 * (watched.likelihood(GAUSS, watched.upload({"x": NORMAL}), mc) + norm)
        + gw.constraint(mean, 0, 1)
    )
    nll([nll.start])  # A single step leaves the names out.
    sent = wire.calls[-1].request.queries[0].likelihood
    assert [parameter.name for parameter in sent.parameters] == ["c", "mean", "width"]
    assert [dataset.shards[0].dataset.id for dataset in sent.datasets] == [data.id, mc.id]
    assert [(i.dataset, i.kernel.free_arguments) for i in sent.integrals] == [(1, [1, 2])]
    assert [(part.form, part.scale, part.kernel.free_arguments) for part in sent.parts] == [
        (fit_pb2.PART_FORM_DENSITY, 0, [1, 2, 3]),
        (fit_pb2.PART_FORM_NORMALISED, 3, [1, 2]),
        (fit_pb2.PART_FORM_CONSTRAINT, 0, [2, 1]),
        (fit_pb2.PART_FORM_EXPRESSION, 0, [1]),
        (fit_pb2.PART_FORM_EXPRESSION, 3, [3]),
    ]


def test_fits_that_one_call_has_no_room_for_follow_in_others(watched, wire, monkeypatch):
    bins = [watched.likelihood(GAUSS, watched.upload({"x": NORMAL + k})) for k in range(3)]
    expected = [found.to_json() for found in gw.fit_many(bins, starts=10, seed=1)]
    monkeypatch.setattr(dealing, "_HEADER_BYTES", 1000)
    wire.take_names()
    assert [found.to_json() for found in gw.fit_many(bins, starts=10, seed=1)] == expected
    assert len(wire.calls) > 3
    assert sum(len(tasks_of(call)) for call in wire.calls) == 30


def test_each_of_many_results_takes_little_memory(client):
    nll = client.likelihood(GAUSS, client.upload({"x": NORMAL[:20]}))
    tracemalloc.start()
    try:
        found = gw.fit_many(nll, starts=5000, seed=1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert all(result.valid for result in found.results)
    assert peak < 2000 * 5000


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_only_unfinished_fits_are_sent_after_a_restart(start, wire, how):
    server = start()
    with gw.connect(server.address) as client:
        bins = client.upload({"x": NORMAL}, weights=WEIGHTS).split(gw.row(), [0, 200, 400])
        likelihoods = [client.likelihood(GAUSS, d) + gw.constraint(width, 1, 1) for d in bins]
        calm = gw.fit_many(likelihoods, starts=6, bootstrap=4, seed=1)
        wire.take_names()
        answered = wire.break_fit_after(4, lambda _: server.restart(how))
        shaken = gw.fit_many(likelihoods, starts=6, bootstrap=4, seed=1)
    assert [found.to_json() for found in shaken] == [found.to_json() for found in calm]
    first, *_, again, bootstrap = map(tasks_of, wire.named("Fit"))
    assert (len(first), len(again), len(bootstrap)) == (12, 8, 8)
    assert again == [task for k, task in enumerate(first) if k not in answered]


def test_fits_that_ended_before_the_server_went_for_good_are_kept(start, wire):
    server = start()
    with gw.connect(server.address, reconnect_timeout=0.1) as client:
        nll = client.likelihood(GAUSS, client.upload({"x": NORMAL}))
        wire.break_fit_after(4, lambda _: server.stop())
        with pytest.warns(UserWarning, match="9 fits failed, the first because .* went away"):
            found = gw.fit_many(nll, starts=10, bootstrap=3, seed=1)
    assert sorted(result.status for result in found.results) == ["failed"] * 6 + ["minimum"] * 4
    assert found.best.values["mean"] == pytest.approx(NORMAL.mean(), abs=1e-3)


def test_likelihood_that_has_a_call_refused_spoils_no_other(start):
    server, arrays = start(), [NORMAL + k for k in range(5)]
    with gw.connect(server.address) as client:
        bins = [client.likelihood(GAUSS, client.upload({"x": xs})) for xs in arrays]
        arrays[3][0] = 0  # So it cannot be sent again.
        server.restart()
        with pytest.warns(UserWarning, match="2 fits failed"):
            sets = gw.fit_many(bins, starts=2, seed=1)
    assert bins[3].samples[0].data.id[:12] in sets.pop(3).results[0].notes[0]
    means = [found.best.values["mean"] for found in sets]
    assert means == pytest.approx(NORMAL.mean() + np.array([0, 1, 2, 4]), abs=1e-3)


def test_deadline_fails_one_fit_and_marks_many(client):
    nll = client.likelihood(GAUSS, client.upload({"x": NORMAL}))
    best = gw.fit(nll)
    with gw.deadline(0):
        for call in lambda: gw.fit(nll), lambda: best.profile("mean"), nll:
            with pytest.raises(gw.DeadlineExceededError):
                call()
        with pytest.warns(UserWarning, match="3 fits failed, the first because the deadline"):
            found = gw.fit_many(nll, starts=[[0, 1], [1, 1], [2, 1]])
    assert [result.values["mean"] for result in found.results] == [0, 1, 2]
    assert all(math.isnan(result.objective) for result in found.results)
    assert gw.fit(nll) == best


def test_interrupt_leaves_no_thread_behind(watched, wire):
    def interrupt(call, response):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        wait_until(interrupted.is_set)

    nll, interrupted = watched.likelihood(GAUSS, watched.upload({"x": NORMAL})), threading.Event()
    before, wire.on_fit_response = set(threading.enumerate()), interrupt
    with pytest.raises(KeyboardInterrupt):
        gw.fit_many(nll, starts=20)
    wire.on_fit_response = lambda call, response: None
    interrupted.set()
    wait_until(lambda: set(threading.enumerate()) <= before)


def test_progress_of_one_fit_counts_its_steps_and_changes_no_bit(client, capsys):
    nll = client.likelihood(GAUSS, client.upload({"x": NORMAL}))
    assert gw.fit(nll, progress=True) == gw.fit(nll, progress=False)
    last = capsys.readouterr().err.split("\r")[-1]
    assert int(last.split()[1].removesuffix("steps")) > 1


def test_server_that_is_too_old_to_fit_is_named(watched):
    server = watched._cluster.servers[0]
    server.features -= {"fit", "small_upload"}
    with pytest.raises(gw.Error, match="too old") as caught:
        watched.likelihood(GAUSS, watched.upload({"x": NORMAL}))
    assert caught.value.code == grpc.StatusCode.UNIMPLEMENTED

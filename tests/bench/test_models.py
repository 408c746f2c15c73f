"""Keeps the benchmark runnable: its models at a tiny scale, with nothing timed and no peer."""

import os
import signal

import numpy as np
import pytest

import bench  # noqa: F401  Importing it checks every module but the peers.
import gradwire as gw
import numpy_reference
from floors import WORK, floor_of, given_rates
from measuring import WrongAnswerError, check_close
from models import FITS, WIDE, resonance_ladder, smeared
from peers import PeerError, child_process
from replicas import check_agreement
from served import Served


@pytest.mark.parametrize(
    "fit", [*FITS.values(), resonance_ladder(3), smeared(24)], ids=lambda fit: fit.name
)
def test_the_server_agrees_with_numpy(client, fit):
    samples = fit.samples(100 / fit.data_events)
    served = Served(client, fit, samples)
    point, other = fit.points(2)
    value, gradient = served.nll.value_and_gradient(served.ordered(point))

    shift = 1e-4 * (other - point)
    below, at, above = (
        numpy_reference.objective(fit, samples, point + k * shift) for k in (-1, 0, 1)
    )
    assert value == pytest.approx(at, rel=1e-11)
    assert gradient @ served.ordered(shift) == pytest.approx((above - below) / 2, rel=1e-5)


def test_every_fit_has_a_floor():
    assert set(WORK) == {*FITS, WIDE.name}
    floor = floor_of(FITS["kmatrix"], 1, given_rates(1, 1, exp_ns=5, log_ns=14))
    assert floor.reading == pytest.approx(200_000 * 11 * 8e-9)
    assert floor.seconds == pytest.approx(200_000 * (86 + 14) * 1e-9)
    for read, counted in (4, 5), (40, 11):
        floor = floor_of(FITS["kmatrix"], 1, given_rates(1, 1, 5, 14), read)
        assert floor.bytes == 200_000 * counted * 8


@pytest.mark.parametrize("answer", [[1.0, 2.1], [1.0, np.nan], [[1.0, 2.0]]])
def test_answers_that_differ_stop_the_run(answer):
    with pytest.raises(WrongAnswerError):
        check_close("the gradient", answer, [1.0, 2.0], 1e-8)


def test_a_peer_that_is_missing_or_dies_is_only_an_error():
    with child_process() as child:
        with pytest.raises(PeerError, match="No module named 'peer_absent'"):
            child.ask("call", "peer_absent", "description")
        pid = child.ask("call", "os", "getpid")
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(PeerError, match="its process died"):
            child.ask("call", "os", "getpid")


def test_three_replicas_agree_with_one_server(client, shared_server, start_server):
    cache = f"--cache_dir={shared_server.cache}"
    with gw.connect([start_server(cache).address for _ in range(3)]) as three:
        for fit in FITS.values():
            samples = fit.samples(50_000 / fit.data_events)
            sharded = Served(three, fit, samples)
            assert sharded.data.shard_count == 6
            assert check_agreement(sharded, Served(client, fit, samples)) <= 1e-12

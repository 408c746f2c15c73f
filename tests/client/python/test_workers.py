"""What must pickle for fits to be farmed out, and a farm."""

import copy
import gc
import pickle
import re
import signal
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from test_examples import ROOT, python
from test_replica_failures import freeze

import gradwire as gw
from gradwire import _client
from gradwire._transport import seats
from gradwire._transport.addresses import Target

XS = np.random.default_rng(5).normal(1, 1, 1000)
x, mean = gw.column("x"), gw.parameter("mean", 0.5, bounds=(-3, 3))
GAUSSIAN = gw.exp(-((x - mean) ** 2) / 2)


def sent(value):
    return pickle.loads(pickle.dumps(value))


def test_model_keeps_its_settings_tags_and_kernel(client):
    table = gw.lookup([1.0, 2.0], gw.to_int(gw.floor(x)))
    row = gw.solve(gw.matrix([[1, mean], [x, 2j]]), gw.vector([1, 2]))[1]
    model = gw.norm_sqr(row.tagged("a") + gw.parameter("k", 2, fixed=True).tagged("b")) + table
    for original, twin in (model, sent(model)), (model.project(["a"]), sent(model).project(["a"])):
        ours, theirs = client.compile(original), client.compile(twin)
        assert (ours.id, ours.parameters) == (theirs.id, theirs.parameters)
    given = gw.gradient_kernel(mean * x, [x], component="real")
    assert client.compile(sent(given)).id == client.compile(given).id


def test_deep_and_much_shared_model_pickles_in_linear_space():
    model = x
    for _ in range(20_000):
        model = model * model + mean
    assert len(pickle.dumps(model)) < 4_000_000
    assert sent(model).column_names == ("x",)
    assert copy.deepcopy(model) is model


def test_constraint_stays_a_constraint():
    constraint = gw.constraint(mean, 1, 0.1)
    assert type(sent(constraint)) is type(constraint)


def test_client_connects_when_first_used_and_shares_what_it_uploads(start_server, tokens):
    servers = [start_server(tokens.flag) for _ in range(2)]
    with gw.connect([server.address for server in servers], token=tokens.of["bob"]) as first:
        events = {"x": np.arange(100_000.0)}
        with first.upload(events), sent(first) as second, second.upload(events):
            statuses = second.statuses().values()
            assert [status.tenant for status in statuses] == ["bob", "bob"]
            assert [status.memory.dataset_count for status in statuses] == [6, 6]
    for server in servers:
        server.stop()
    with sent(first) as unused, pytest.raises(gw.UnavailableError):
        unused.status()


def test_copies_share_a_connection_and_each_releases_only_its_own(start_server):
    def threads():
        return {thread for thread in threading.enumerate() if thread.name == "gradwire-holds"}

    with gw.connect([start_server().address for _ in range(2)]) as client:
        before, copies = threads(), [sent(client) for _ in range(20)]
        selections = [each.upload({"x": XS}).where(x > k / 10) for k, each in enumerate(copies)]
        started = threads() - before
        assert len(started) == 2
        for each in copies[1:]:
            each.close()
        assert sum(status.memory.dataset_count for status in client.statuses().values()) == 1
        assert_array_equal(selections[0].evaluate(x), XS[XS > 0])
        with pytest.raises(gw.InvalidArgumentError, match="released"):
            selections[1].evaluate(x)
        with pytest.raises(gw.InvalidArgumentError, match="closed"):
            copies[1].status()

        copies[0].close()
        del selections
        gc.collect()
        for thread in started:
            thread.join(60)
        assert not threads() - before


def test_new_copy_reads_the_token_file_anew(start_server, tokens, tmp_path):
    path = tmp_path / "token"
    path.write_text(tokens.of["alice"])
    with gw.connect(start_server(tokens.flag).address, token_file=path) as client:
        first = sent(client)
        assert first.status().tenant == "alice"
        path.write_text(tokens.of["bob"])
        assert sent(client).status().tenant == "bob"
        path.unlink()
        with pytest.raises(gw.InvalidArgumentError, match="cannot read the token file"):
            sent(client).status()


def test_new_copy_shards_if_the_name_has_gained_an_address(start_server, monkeypatch):
    one, other = (start_server().address for _ in range(2))
    with gw.connect(one) as client, sent(client) as first:
        assert list(first.replicas) == [one]
        monkeypatch.setattr(seats, "resolve", lambda name: [Target(a, name) for a in (one, other)])
        with sent(client) as second:
            assert set(second.replicas) == {one, other}


def test_closing_a_copy_does_not_wait_for_a_frozen_server(start_server, monkeypatch):
    monkeypatch.setattr(_client, "_CLOSE_SECONDS", 0.2)
    server = start_server()
    with gw.connect(server.address) as client:
        twin = sent(client)
        data = twin.upload({"x": XS})
        holds = data._cluster.servers[0].holds
        freeze(server)
        try:
            twin.close()
            assert holds._queue.qsize() > 0, "the release was waited for"
        finally:
            server.process.send_signal(signal.SIGCONT)
        holds.flush()
        assert client.status().memory.dataset_count == 0


def test_results_come_back_without_their_likelihood(client):
    nll = client.likelihood(GAUSSIAN, client.upload({"x": XS}))
    result, fits = gw.fit(nll), gw.fit_many(nll, starts=2, bootstrap=3, seed=1)
    assert sent(result) == result
    assert sent(result).propagate(2 * mean, client=client) == result.propagate(2 * mean)
    assert sent(fits).bootstrap_errors == fits.bootstrap_errors
    assert copy.copy(result).likelihood is nll


def test_what_lives_on_a_server_says_what_to_send_instead(client):
    data = client.upload({"x": XS})
    for handle in data, gw.integral(x, data), client.compile(x), client.likelihood(GAUSSIAN, data):
        with pytest.raises(gw.InvalidArgumentError, match="in the worker"):
            pickle.dumps(handle)


def test_example_runs_on_a_local_dask_cluster(start_server):
    # There is room for one copy of the simulation and a few toys, but not for a second copy.
    addresses = [start_server("--dataset_memory_mib=6").address for _ in range(2)]
    output = python(ROOT / "client/examples/toys_on_dask.py", *addresses, "--toys=24")
    assert "24 of 24 fits are valid" in output
    centre, width = map(float, re.search(r"mean (\S+) and width (\S+)", output).groups())
    assert abs(centre) < 3 / np.sqrt(24)
    assert abs(width - 1) < 3 / np.sqrt(48)

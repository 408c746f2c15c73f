"""A background sample, ties between parameters, and Dalitz plots."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import gradwire as gw

x, y, par = gw.column("x"), gw.column("y"), gw.parameter
MODEL = par("size", 0.1) * (1 + par("a", 0.3) * x + par("b", 0.2) * y**2)
RNG = np.random.default_rng(5)


def draw(count):
    return dict(zip("xy", RNG.uniform(-1, 1, (2, count)), strict=True))


DATA, SIDES, MC, WEIGHTS = draw(3000), draw(800), draw(20_000), RNG.uniform(0.2, 0.7, 800)


def refused(words):
    return pytest.raises(gw.InvalidArgumentError, match=words)


@pytest.fixture(scope="module")
def nll(client):
    data, sides = client.upload(DATA), client.upload(SIDES, weights=WEIGHTS)
    return client.likelihood(MODEL, data, client.upload(MC), extended=True, background=sides)


def test_background_is_the_same_as_negative_weights(client, nll):
    joined = {name: np.append(DATA[name], SIDES[name]) for name in "xy"}
    both = client.upload(joined, weights=np.append(np.ones(3000), -WEIGHTS))
    expected = gw.fit(client.likelihood(MODEL, both, client.upload(MC), extended=True))
    found = gw.fit(nll)
    assert found.valid and found.error_method == "sandwich"
    assert found.values == approx(expected.values, abs=1e-6)
    assert found.errors == approx(expected.errors, rel=1e-5)
    assert_allclose(found.projection("x").data_errors, expected.projection("x").data_errors)
    spread = gw.fit_many(nll, starts=1, bootstrap=300, seed=1).bootstrap_errors
    assert spread == approx(found.errors, rel=0.15)


def test_fault_in_the_background_is_named_by_its_own_row(client):
    sides = client.upload({"x": [0.1, 0.2, -9.0], "y": [0.0] * 3})
    nll = client.likelihood(MODEL, client.upload(DATA), client.upload(MC), background=sides)
    assert "row 2" in nll.why_invalid() and "of the background" in nll.why_invalid()


def test_background_that_cannot_be_meant_is_refused(client):
    data, mc = client.upload(DATA), client.upload(MC)
    for words, sides in {
        "give them as positive": client.upload(SIDES, weights=-WEIGHTS),
        "must lie between": client.upload(MC),
        "background: .*'y'": client.upload({"x": [0.0]}),
        "in both the data and the background": data.where(x > 0.9),
        "are counts": client.upload(SIDES, counts=np.ones(800)),
    }.items():
        with refused(words):
            client.likelihood(MODEL, data, mc, background=sides)
    parted = client.likelihood(MODEL, data.where(x < 0.9), mc, background=data.where(x > 0.9))
    assert np.isfinite(parted())


def test_background_is_sent_again_after_a_restart(start):
    server = start()
    with gw.connect(server.address) as client:
        data, sides = client.upload(DATA), client.upload(SIDES, weights=WEIGHTS)
        nll = client.likelihood(MODEL, data, client.upload(MC), background=sides)
        before = nll()
        server.restart()
        assert nll() == before


def test_tied_parameter_follows_and_leaves(client, nll):
    nll += gw.constraint(nll.parameter("b"), 0.0, 0.5)
    for tied, b in (nll.tie(b="a"), 0.4), (nll.tie({"b": 2 * nll.parameter("a") - 1}), -0.2):
        assert tied.parameter_names == ("size", "a")
        assert tied({"a": 0.4}) == approx(nll({"a": 0.4, "b": b}), rel=1e-13)
    model = MODEL.tie(b=MODEL.parameter("a") + par("gap", 0.5))
    assert [p.name for p in model.parameters] == ["size", "a", "gap"]
    for words, ties in {
        "no parameter 'c'": {"b": "c"},
        "itself tied": {"a": "b", "b": "a"},
        "tied to events": {"a": x},
        "declared in two ways": {"b": par("a", 9.0)},
    }.items():
        with refused(words):
            MODEL.tie(ties)


def test_dalitz_plot_agrees_with_numpy(nll, tmp_path):
    result, edges = gw.fit(nll), [np.linspace(-0.9, 1, 9), np.array([-1, -0.2, 0.1, 1])]
    plot = result.dalitz("x", y, [8, edges[1]], range=[(-0.9, 1), None])

    def binned(events, weights):
        return np.histogram2d(events["x"], events["y"], edges, weights=weights)[0]

    size, a, b = result.values.values()
    fitted = size * (1 + a * MC["x"] + b * MC["y"] ** 2)
    assert_allclose(plot.data, binned(DATA, None) - binned(SIDES, WEIGHTS))
    assert_allclose(plot.data_errors**2, binned(DATA, None) + binned(SIDES, WEIGHTS**2))
    assert_allclose(plot.model, binned(MC, fitted))
    assert_allclose(plot.model_errors**2, binned(MC, fitted**2))
    assert plot.outside_count == (DATA["x"] < -0.9).sum() + (SIDES["x"] < -0.9).sum()
    assert np.std(result.dalitz("x", "y", 20).pulls) == approx(1, abs=0.12)
    plot.save(tmp_path / "plot.png", log=True, title="$x")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    with refused("at most 250,000 bins"):
        result.dalitz("x", "y", 1000)
    with refused("one entry for each axis"):
        result.dalitz("x", "y", edges[0])

"""Projections against numpy.histogram, and what their plots show."""

import sys
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import gradwire as gw

X = gw.column("x")
A = gw.parameter("a", 0.5, bounds=(0, 20))
B = gw.parameter("b", 1.0, fixed=True)
MODEL = gw.norm_sqr((A * X).tagged("P") + (B * (1 + 0.5j)).tagged("S"))


def intensity(x, point, s=1, p=1):
    return abs(p * point["a"] * x + s * point["b"] * (1 + 0.5j)) ** 2


def histogram(x, edges, weights):
    return np.histogram(x, edges, weights=weights)[0]


def draw(rng, count):
    x = rng.random(8 * count)
    return x[rng.random(x.size) * 9.25 < intensity(x, {"a": 2, "b": 1})][:count]


@pytest.fixture(scope="module")
def toy(client):
    """Weighted data, and a weighted simulation that comes back in several blocks."""
    rng = np.random.default_rng(3)
    x, w = draw(rng, 4000), rng.choice([1.0, 1.5, -0.25], 4000)
    mc_x, mc_w = rng.random(100_000), rng.uniform(0.005, 0.015, 100_000)
    data, mc = client.upload({"x": x}, weights=w), client.upload({"x": mc_x}, weights=mc_w)
    result = gw.fit(client.likelihood(MODEL, data, mc), start={"b": 1.25})
    return SimpleNamespace(x=x, w=w, mc_x=mc_x, mc_w=mc_w, data=data, mc=mc, result=result)


def test_histograms_errors_and_pulls_are_numpys(toy):
    projection = toy.result.projection(X**2, 12, range=(0.1, 0.7))
    edges, point = np.linspace(0.1, 0.7, 13), toy.result.point
    assert point["b"] == 1.25
    weights = toy.mc_w * intensity(toy.mc_x, point)
    scale = toy.w.sum() / weights.sum()
    x, mc_x = toy.x**2, toy.mc_x**2
    data, model = histogram(x, edges, toy.w), histogram(mc_x, edges, scale * weights)
    variances = histogram(x, edges, toy.w**2), histogram(mc_x, edges, (scale * weights) ** 2)

    assert_array_equal(projection.edges, edges)
    assert_allclose(projection.data, data, rtol=1e-12)
    assert_allclose(projection.model, model, rtol=1e-10)
    assert_allclose([projection.data_errors, projection.model_errors], np.sqrt(variances), 1e-10)
    assert_allclose(projection.pulls, (data - model) / np.sqrt(sum(variances)), atol=1e-8)
    assert list(projection.components) == ["P", "S"]
    for tag, kept in {"P": {"s": 0}, "S": {"p": 0}}.items():
        part = scale * toy.mc_w * intensity(toy.mc_x, point, **kept)
        assert_allclose(projection.components[tag], histogram(mc_x, edges, part), rtol=1e-10)

    assert_allclose(projection.data_outside, [toy.w[x < 0.1].sum(), toy.w[x > 0.7].sum()])
    tails = [scale * weights[mc_x < 0.1].sum(), scale * weights[mc_x > 0.7].sum()]
    assert_allclose(projection.model_outside, tails)
    assert projection.outside_count == np.count_nonzero((x < 0.1) | (x > 0.7))


def test_default_bins_span_the_data_with_both_ends(toy):
    projection = toy.result.projection("x")
    counts, edges = np.histogram(toy.x, 50, weights=toy.w)
    assert_array_equal(projection.edges, edges)
    assert_allclose(projection.data, counts)
    assert (projection.label, projection.outside_count) == ("x", 0)


def test_whole_numbers_fall_on_numpys_side_of_uneven_edges(toy):
    projection = toy.result.projection(gw.to_int(6 * X), [1, 2, 4], components=())
    assert_allclose(projection.data, histogram(np.floor(6 * toy.x), [1, 2, 4], toy.w))
    assert projection.components == {}


def test_expression_takes_the_fitted_parameters(toy):
    projection = toy.result.projection(A * B * X, [0, 1, 2])
    scaled = toy.result.values["a"] * 1.25 * toy.x
    assert_allclose(projection.data, histogram(scaled, [0, 1, 2], toy.w))


def test_named_tags_add_coherently(toy):
    projection = toy.result.projection("x", 5, components={"both": ["S", "P"], "flat": "S"})
    assert_allclose(projection.components["both"], projection.model, rtol=1e-12)
    assert (projection.components["flat"] < 0.9 * projection.model).all()


def test_extended_fit_keeps_its_own_yield_over_any_simulation(client, toy):
    result = gw.fit(client.likelihood(MODEL, toy.data, toy.mc, extended=True))
    weights = toy.mc_w * intensity(toy.mc_x, result.point)
    assert abs(weights.sum() / toy.w.sum() - 1) > 0.01  # With b fixed, the scale is not free.
    projection = result.projection("x", 8, range=(0, 1))
    assert_allclose(projection.model, histogram(toy.mc_x, projection.edges, weights), rtol=1e-10)

    other = np.linspace(0, 1, 999)
    projection = result.projection("x", 8, range=(0, 1), over=client.upload({"x": other}))
    shape = histogram(other, projection.edges, intensity(other, result.point))
    assert_allclose(projection.model, shape / shape.sum() * weights.sum(), rtol=1e-10)


def test_component_of_a_mixture_keeps_the_whole_normalisation(client, toy):
    share = gw.parameter("share", 0.9, fixed=True)
    flat = (1 - share) / toy.mc.weight_sum
    mixture = share * MODEL / gw.integral(MODEL, toy.mc) + flat.tagged("flat")
    result = gw.fit(client.likelihood(mixture, toy.data))
    with pytest.raises(gw.InvalidArgumentError, match="no mc, so a projection needs over="):
        result.projection("x")
    projection = result.projection("x", 4, range=(0, 1), over=toy.mc)
    whole = toy.mc_w @ intensity(toy.mc_x, result.point)
    part = 0.9 * toy.w.sum() * toy.mc_w * intensity(toy.mc_x, result.point, s=0) / whole
    assert_allclose(projection.components["P"], histogram(toy.mc_x, projection.edges, part), 1e-10)
    assert_allclose(projection.components["flat"].sum(), 0.1 * toy.w.sum(), rtol=1e-10)


def test_sample_picks_one_of_several_likelihoods(client, toy):
    halves = (X <= 0.5, X > 0.5)
    result = gw.fit(
        sum(client.likelihood(MODEL, toy.data.where(c), toy.mc.where(c)) for c in halves)
    )
    upper = toy.w[toy.x > 0.5].sum()
    projection = result.projection("x", [0, 0.5, 1], sample=1)
    assert_allclose([projection.data, projection.model], [[0, upper]] * 2)
    assert np.isnan(projection.pulls[0])
    assert_allclose(result.projection("x", [0, 1]).data, toy.w.sum() - upper)


def test_bin_with_no_data_takes_the_expected_error(client, toy):
    x = toy.x[:40][toy.x[:40] > 0.1]
    data = client.upload({"x": x}, weights=np.full(x.size, 2.0))
    projection = gw.fit(client.likelihood(MODEL, data, toy.mc), errors="sandwich").projection(
        "x", [0, 0.1, 1]
    )
    expected, spread = projection.model[0], projection.model_errors[0]
    # Poisson's variance for expected / 2 events of weight 2.
    assert_allclose(projection.pulls[0], -expected / np.sqrt(expected / 2 * 4 + spread**2))


def test_nan_is_an_error_with_its_row_unless_it_has_no_weight(client, toy):
    y, w = toy.x.copy(), toy.w.copy()
    y[[5, 6, 3000]], w[5] = [np.nan, np.inf, np.nan], 0
    data = client.upload({"x": toy.x, "y": y}, weights=w)
    mc = client.upload({"x": toy.mc_x, "y": toy.mc_x})
    result = gw.fit(client.likelihood(MODEL, data.where(gw.row() > 2), mc))
    with pytest.raises(gw.InvalidArgumentError, match=r"is NaN in the data, at row 3000\b"):
        result.projection("y")
    projection = gw.fit(client.likelihood(MODEL, data.where(gw.row() < 99), mc)).projection("y")
    assert (projection.outside_count, projection.data_outside) == (1, (0, w[6]))

    spoilt = client.upload({"x": [0.1, 0.2, np.inf]})
    with pytest.raises(gw.InvalidArgumentError, match=r"not finite in the simulation, at row 2\b"):
        toy.result.projection("x", over=spoilt)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"expression": "y"}, "no data column 'y'; the nearest are 'x'"),
        ({"expression": 1j * X}, "must be real but is complex"),
        ({"expression": X * gw.parameter("c", 1)}, "no fitted parameter 'c'"),
        ({"bins": 0}, "bins must be from 1"),
        ({"bins": 2.5}, "a whole number or at least two edges"),
        ({"bins": [0, 1, 1]}, "each above the one before"),
        ({"bins": [0, np.inf]}, "must be finite"),
        ({"bins": [0, 1], "range": (0, 1)}, "not both"),
        ({"range": (1, 0)}, "the lower first"),
        ({"range": (0, np.nan)}, "two finite numbers"),
        ({"sample": 1}, "sample is 1"),
        ({"components": ["D"]}, "no tag 'D'"),
        ({"over": [1.0]}, "expected a dataset"),
    ],
)
def test_mistake_is_named(toy, arguments, message):
    with pytest.raises(gw.InvalidArgumentError, match=message):
        toy.result.projection(**{"expression": "x", **arguments})


def test_memory_does_not_grow_with_the_simulation(client, toy):
    large = client.upload({"x": np.linspace(0, 1, 2_000_000)})
    tracemalloc.start()
    try:
        projection = toy.result.projection("x", range=(0, 1), over=large, components=())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * large.row_count / 2
    assert_allclose(projection.model.sum(), toy.w.sum())


def test_projection_outlives_a_restart(start_server, toy):
    server = start_server()
    with gw.connect(server.address) as client:
        data, mc = client.upload({"x": toy.x}), client.upload({"x": toy.mc_x})
        result = gw.fit(client.likelihood(MODEL, data, mc))
        server.restart()
        assert_array_equal(result.projection("x").data, np.histogram(toy.x, 50)[0])


@pytest.fixture(scope="module")
def projection(toy):
    return toy.result.projection("x", 10, range=(0.2, 1))


def test_plot_draws_the_arrays_into_a_users_figure(projection):
    left, right = Figure().subfigures(1, 2)
    main, pulls = projection.plot(right, log=True)
    assert (left.axes, right.axes) == ([], [main, pulls])
    steps = [patch.get_data().values.tolist() for patch in main.patches]
    for curve in projection.model, *projection.components.values():
        assert curve.tolist() in steps
    assert_array_equal(main.containers[0].lines[0].get_ydata(), projection.data)
    assert_array_equal(pulls.patches[-1].get_data().values, projection.pulls)
    assert main.get_yscale() == "log"
    assert main.get_title("right").startswith(
        f"Outside the range: data {projection.data_outside[0]:.0f},"
    )
    with pytest.raises(gw.InvalidArgumentError, match="needs a Figure or a SubFigure"):
        projection.plot(main)


def test_users_text_stays_text(projection, tmp_path):
    names = ["_hidden", r"$\nonsense{$", "a$b$c", "bell\a"]
    odd = replace(projection, label="$5 to $6", components=dict.fromkeys(names, projection.model))
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        odd.save(tmp_path / "plot.svg", title="$x^$")
    texts = {"".join(node.itertext()) for node in ElementTree.parse(tmp_path / "plot.svg").iter()}
    assert {*names[:3], r"bell\x07", "$5 to $6", "$x^$"} <= texts


def test_save_names_what_stops_it(projection, tmp_path, monkeypatch):
    with pytest.raises(gw.InvalidArgumentError, match="must end in a picture format"):
        projection.save(tmp_path / "plot")
    with pytest.raises(gw.InvalidArgumentError, match=r"cannot write .*No such file"):
        projection.save(tmp_path / "missing" / "plot.svg")
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(gw.Error, match=r"pip install matplotlib, or 'gradwire\[plot\]'"):
        projection.save(tmp_path / "plot.png")
    assert not list(tmp_path.iterdir())

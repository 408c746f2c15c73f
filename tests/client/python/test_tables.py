"""Tables of parameters, splines and histograms."""

import hist
import numpy as np
import pytest
import uproot
from one_column import par, x
from pytest import approx
from scipy.interpolate import CubicSpline

import gradwire as gw

RNG = np.random.default_rng(4)
y, k = gw.column("y"), gw.column("k", "int")


def test_a_template_of_free_bins_fits_their_counts(client):
    bins = RNG.integers(0, 60, 6000)
    heights = [par(f"h{n}", 90.0, bounds=(0, None)) for n in range(60)]
    data, each = client.upload({"k": bins}), client.upload({"k": np.arange(60)}, exact=True)
    result = gw.fit(client.likelihood(gw.lookup(heights, k), data, each, extended=True))
    assert result.valid and list(result.values.values()) == approx(np.bincount(bins), abs=0.2)
    assert list(result.errors.values()) == approx(np.bincount(bins) ** 0.5, rel=2e-3)


def test_a_table_has_the_same_bits_on_any_number_of_threads():
    model = gw.lookup([gw.exp(par(f"h{n}", n / 50)) for n in range(50)], k) * x
    events, gradients = {"k": RNG.integers(0, 50, 300_000), "x": RNG.normal(size=300_000)}, []
    for threads in 1, 2:
        with gw.local(threads=threads) as own:
            gradients.append(own.compile(model).sum(own.upload(events), gradient=True).gradient)
    assert gradients[0].tobytes() == gradients[1].tobytes()
    np.testing.assert_allclose(
        gradients[0], np.bincount(*events.values()) * np.exp(np.arange(50) / 50)
    )


@pytest.mark.parametrize("kind", ["linear", "cubic"])
@pytest.mark.parametrize("count", [2, 3, 9])
def test_a_spline_is_scipys(client, kind, count):
    knots, values = np.sort(RNG.random(count)), RNG.normal(size=count)
    places = np.append(knots, RNG.uniform(knots[0], knots[-1], 50))

    def right(heights):
        if kind == "linear":
            return np.interp(places, knots, heights)
        return CubicSpline(knots, heights, bc_type="natural")(places)

    curve = gw.spline(x, knots, [par(f"v{n}", v) for n, v in enumerate(values)], kind=kind)
    kernel = client.compile(curve, gradient=True)
    found = kernel.evaluate({"x": places}, gradient=True)
    assert kernel.parameter_names == tuple(f"v{n}" for n in range(count))
    np.testing.assert_allclose(found.values, right(values), atol=1e-12)
    np.testing.assert_allclose(
        found.gradients.T, [right(unit) for unit in np.eye(count)], atol=1e-12
    )
    fixed = client.compile(gw.spline(x, knots, values * (1 + 2j), kind=kind))
    np.testing.assert_allclose(
        fixed.evaluate({"x": places}).values, right(values) * (1 + 2j), atol=1e-12
    )
    beyond = [np.nextafter(knots[0], -1), np.nextafter(knots[-1], 2), np.nan]
    assert np.isnan(kernel.evaluate({"x": beyond}).values).all()


@pytest.mark.parametrize("count", [1, 2, 7, 8, 30])
def test_an_event_on_an_edge_is_in_the_bin_that_numpy_gives_it(client, count):
    edges = np.linspace(0.1, 0.7, count + 1)
    places = np.concatenate(
        [edges, np.nextafter(edges, -1), np.nextafter(edges, 1), [np.inf, np.nan]]
    )
    found = client.compile(gw.histogram(np.arange(count), x, edges=edges)).evaluate({"x": places})
    filled = [np.histogram([place], edges)[0] for place in places]
    np.testing.assert_array_equal(found.values, [f.argmax() if f.any() else np.nan for f in filled])


@pytest.mark.parametrize("source", ["histogram2d", "histogramdd", "hist", "root", "array"])
def test_histograms_come_from_anywhere(client, tmp_path, source):
    edges = [np.array([0, 0.2, 0.7, 1]), np.linspace(0, 1, 5)]
    xs, ys = RNG.random((2, 300))
    counts = np.histogram2d(xs, ys, edges)[0]
    filled = hist.Hist(*(hist.axis.Variable(e) for e in edges)).fill([*xs, 2], [*ys, -1])
    with uproot.recreate(tmp_path / "h.root") as file:
        file["h"] = filled
    with uproot.open(tmp_path / "h.root") as file:
        table = {
            "histogram2d": np.histogram2d(xs, ys, edges),
            "histogramdd": np.histogramdd((xs, ys), edges),
            "hist": filled,
            "root": file["h"],
            "array": counts.tolist(),
        }[source]
        model = gw.histogram(table, x, y, edges=edges if source == "array" else None)
    found = client.compile(model).evaluate({"x": [0.1, 0.8, 0.1], "y": [0.9, 0.3, 1.1]}).values
    np.testing.assert_array_equal(found, [counts[0, 3], counts[2, 1], np.nan])


def test_a_histogram_of_three_axes_is_a_density(client):
    axes = [gw.observable(name, 0, 1) for name in "xyz"]
    counts, edges = np.histogramdd(RNG.random((500, 3)), ([0, 0.3, 1], 3, 4), [(0, 1)] * 3)
    found = client.compile(gw.pdf.histogram((counts, edges), *axes))
    assert found.evaluate({"x": [0.5], "y": [0.1], "z": [0.6]}).values == approx(
        [counts[1, 0, 2] / 500 / (0.7 / 12)]
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gw.lookup([par("a", 1) * x], k), "an entry reads column 'x'"),
        (lambda: gw.histogram([1, 2], x), "needs edges="),
        (lambda: gw.histogram([1, 2], x, edges=[0, 1]), "edges are those of shape"),
        (lambda: gw.histogram([1, 2], x, y, edges=[0, 1, 2]), "1 axes, but is given 2"),
        (
            lambda: gw.histogram(
                hist.new.Reg(2, 0, 1, name="x").Reg(2, 0, 1, name="y").Double(), y, x
            ),
            "has the axes",
        ),
        (lambda: gw.histogram(hist.new.StrCat(["a"]).Double(), x), "categories"),
        (lambda: gw.spline(x, [0, 2, 1], [1, 2, 3]), "each above the one before"),
        (lambda: gw.spline(x, [0, 1, 2], [1, 2]), "list of 3 values"),
    ],
)
def test_a_misused_table_is_refused(make, message):
    with pytest.raises(gw.InvalidArgumentError, match=message):
        make()

"""Imported models against laddu itself."""

import json
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradwire as gw

ld = pytest.importorskip("laddu")
from laddu_models import (  # noqa: E402
    coupling,
    four_vector_events,
    k_matrix,
    scalar_events,
    two_kaons,
)

EXECUTION = ld.Execution("jit", precision="f64", threads=1)
s, x = ld.scalar("s"), ld.scalar("x")
a, b = ld.parameter("a", initial=0.7), ld.parameter("b", initial=-1.2)
z = coupling("z", 0.8, -0.5)


def assert_agree(ours, theirs):
    """To 1e-9 of each entry, or of a thousandth of the largest where terms cancel."""
    assert np.isfinite(theirs).all()
    assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12 * np.abs(theirs).max(initial=0))


def check_events(client, expression, events=scalar_events):
    columns, dataset = events(200, 0)
    model = ld.Model(expression)
    kernel = client.compile(gw.from_laddu(model))
    assert list(kernel.parameter_names) == model.parameter_names
    ours = kernel.evaluate(columns, gradient=True)
    values, gradients = model.value_and_gradient(dataset, execution=EXECUTION)
    assert_agree(ours.values, values)
    assert_agree(ours.gradients, gradients)


def check_likelihood(client, expression, events, extended):
    (data, their_data), (mc, their_mc) = events(150, 1), events(300, 2)
    model = ld.Model(expression)
    term = (ld.ExtendedNLL if extended else ld.NLL)(model, data=their_data, accepted_mc=their_mc)
    theirs = ld.Likelihood([term], execution=EXECUTION)
    uploaded = [client.upload(columns, weights=columns.pop("weight")) for columns in (data, mc)]
    ours = client.likelihood(gw.from_laddu(model), *uploaded, extended=extended)
    assert list(ours.parameter_names) == theirs.parameter_names
    point = np.array(model.default_parameters) * 1.03
    value, gradient = ours.value_and_gradient(point)
    twice_value, twice_gradient = theirs.value_and_gradient(point)  # laddu gives -2 ln L.
    assert_agree(2 * value, twice_value)
    assert_agree(2 * gradient, twice_gradient)


def test_every_scalar_operation(client):
    w = z * ld.complex(x, s)
    check_events(
        client,
        ld.atan2(b * x, s - a) * (-w).exp()
        + w.sqrt() / w.log()
        + w.sin().conj() * w.cos().imag()
        - w.real() ** 3 * w**-2
        + (a * x).acos() * (b * s).exp().log()
        + (x * x + a**2).sqrt() * (2 - 1j),
    )


def test_gradient_of_a_square_with_a_complex_factor_is_the_slope_of_laddus_values(client):
    """laddu's own gradient of this is not."""
    columns, dataset = scalar_events(20, 0)
    model = ld.Model((z * ld.complex(x, s)).norm_sqr() * (2 - 1j))
    point = np.array(model.default_parameters)
    up, down = (
        [model.evaluate(dataset, parameters=point + h) for h in k * np.eye(2)] for k in (1, -1)
    )
    ours = client.compile(gw.from_laddu(model)).evaluate(columns, gradient=True)
    assert_agree(ours.gradients.T, np.subtract(up, down) / 2)  # Exact for a quadratic.


def test_every_tensor_operation(client):
    m = ld.matrix([[2 + a, x * z], [s, 3j]])
    tall = ld.matrix([[1, b], [x, z], [s, 2]])
    v = ld.solve(m, ld.vector([b, z * s]) * x)
    check_events(client, ld.dot(tall @ v, ld.vector([1, 2j, a])) + (tall @ (m / s)).at(2, 1) * v[0])


@pytest.mark.parametrize("spin", [0, 1, 2])
def test_k_matrix_below_and_above_its_thresholds(client, spin):
    check_events(client, k_matrix(s, spin))


@pytest.mark.parametrize("spin", [0, 1, 2])
def test_breit_wigner_below_and_above_its_threshold(client, spin):
    shape = ld.relativistic_breit_wigner(s, mass=1.2, width=0.1, mass1=0.5, mass2=0.3, l=spin)
    check_events(client, z * shape)


def test_waves_from_four_vectors(client):
    check_events(client, two_kaons(), four_vector_events)
    check_likelihood(client, two_kaons(), four_vector_events, extended=False)


@pytest.mark.parametrize("extended", [False, True])
def test_likelihood_of_a_k_matrix(client, extended):
    check_likelihood(client, k_matrix(s, 0).norm_sqr(), scalar_events, extended)


@pytest.mark.parametrize("extended", [False, True])
def test_likelihood_takes_the_real_part_of_a_complex_intensity(client, extended):
    check_likelihood(
        client, (4 + z * ld.complex(x, s) + a * s).tagged("all"), scalar_events, extended
    )


def test_only_the_import_itself_stands_for_its_real_part(client, tmp_path):
    gw.from_laddu(z * s).save(tmp_path / "model")
    imported = gw.load(tmp_path / "model").fix("z re").tagged("wave")
    assert imported.kind == "complex"
    outputs = {"cut": imported > 1, "size": gw.norm_sqr(imported)}
    values = client.compile(outputs).evaluate({"s": np.array([1.0, 2.0])}).values
    assert values["cut"].tolist() == [False, True]
    assert_allclose(values["size"], [0.89, 3.56])
    with pytest.raises(gw.InvalidArgumentError, match="must be real but is complex"):
        gw.atan(imported * 2)


def test_roots_and_logarithms_of_negative_reals_are_complex(client):
    """laddu itself stores such values as reals, and so loses their imaginary parts."""
    columns, _ = scalar_events(50, 0)
    outputs = {
        "sqrt": gw.from_laddu(x.sqrt()),
        "zero": gw.from_laddu(ld.complex(x, 0.0).sqrt()),
        "log": gw.from_laddu(x.log()),
    }
    values = client.compile(outputs).evaluate(columns).values
    assert_agree(values["sqrt"], np.emath.sqrt(columns["x"]))
    assert_agree(values["zero"], np.emath.sqrt(columns["x"]))
    assert_agree(values["log"], np.emath.log(columns["x"]))


@pytest.mark.parametrize(
    "shape",
    [
        lambda s: ld.chew_mandelstam(s, mass1=0.9, mass2=0.3) * z,
        lambda s: ld.relativistic_breit_wigner(s, mass=2 * a, width=0.1, mass1=0.5, mass2=0.5, l=1),
        lambda s: k_matrix(s, 0, pole=1.5 * a),
    ],
)
def test_what_laddu_would_store_as_real_agrees_with_laddu_at_a_constant(client, shape):
    """With a number for s laddu stores nothing, and keeps the imaginary parts."""
    points = np.array([0.1, 0.95, 3.0])
    ours = client.compile(gw.from_laddu(shape(s))).evaluate({"s": points}).values
    assert_agree(ours, [ld.Model(shape(point)).evaluate(execution=EXECUTION) for point in points])


@pytest.mark.parametrize(
    "operand", [-s, 1 / x, x**-3, x / (x - 2) - 3, 1 - 1 / s], ids=lambda e: e.equation()
)
def test_side_of_the_cut_is_laddus(client, operand):
    check_events(client, z * (1j * operand.sqrt() + 2j * operand.log()))


@pytest.mark.parametrize(
    ("operand", "kind"),
    [
        (ld.Vec3.event("p").mag2(), "real"),
        (x**2 / 4 + z.norm_sqr() * x.exp(), "real"),
        (x * s, "complex"),
        (x**3, "complex"),
        (x**2 - 1, "complex"),
        (-2 * x**2, "complex"),
        (x.tagged("t") * x, "complex"),
        (x.sqrt() ** 2, "complex"),
        (ld.parameter("positive", initial=1.0, bounds=(0, 2)), "complex"),
    ],
)
def test_a_root_stays_real_only_if_its_operand_cannot_be_negative(operand, kind):
    assert gw.from_laddu(operand.sqrt()).kind == kind


def test_parameters_keep_their_order_and_settings():
    model = ld.Model(
        ld.parameter("range", initial=(1.0, 2.0), bounds=(0.0, None), scale=2.0, unit="GeV")
        * ld.parameter("phase", initial=0.5, bounds=(-3.0, 3.0), periodic=True)
        + ld.parameter("fixed", fixed=4.0, bounds=(4.0, 4.0)) * ld.parameter("default")
        + ld.parameter("point", initial=(2.0, 2.0))
    )
    open_ = (-math.inf, math.inf)
    imported = gw.from_laddu(model).parameters
    assert imported == (
        gw.Parameter("range", 1.5, (0, math.inf), False, False, (1, 2)),
        gw.Parameter("phase", 0.5, (-3, 3), False, True, None),
        gw.Parameter("fixed", 4, open_, True, False, None),
        gw.Parameter("default", 0, open_, False, False, None),
        gw.Parameter("point", 2, open_, False, False, None),
    )
    free = {p.name: p.value for p in imported if not p.fixed}
    assert list(free.items()) == list(
        zip(model.parameter_names, model.default_parameters, strict=True)
    )


@pytest.mark.parametrize(
    "tags", [[], ["inner"], ["outer"], ["one"], ["two", "outer"], ["inner", "two"]]
)
def test_projection_is_laddus(client, tags):
    nested = ((a * x).tagged("inner") + z).tagged("outer")
    model = ld.Model(
        (nested + (b * s).tagged("one").tagged("two") + a.tagged("inner") + s).norm_sqr()
    )
    imported = gw.from_laddu(model)
    assert imported.tags == ("inner", "outer", "one", "two")
    columns, dataset = scalar_events(20, 0)
    kernel, theirs = client.compile(imported.project(tags)), model.projection(tags)
    assert list(kernel.parameter_names) == theirs.parameter_names
    assert_agree(kernel.evaluate(columns).values, theirs.evaluate(dataset))


def test_every_form_of_source_gives_the_model(client, tmp_path):
    model = ld.Model(a * x + 1)
    text, path = model.to_json(), tmp_path / "model.json"
    path.write_text(text, encoding="utf-16")
    sources = [model, a * x + 1, text, "\ufeff\n" + text, json.loads(text), path, str(path)]
    for imported in [*map(gw.from_laddu, sources), gw.load(path)]:
        assert_allclose(client.compile(imported).evaluate({"x": [2.0]}).values, [2.4])


def graph(*nodes):
    return {"root": len(nodes) - 1, "nodes": [*nodes], "metadata": [{"tags": []}] * len(nodes)}


ONE, A, B = {"RealConst": 1.0}, *(json.loads(p.to_json())["nodes"][0] for p in (a, b))


def test_sums_and_products_of_any_length(client):
    nodes = [A, B, {"NaryMul": {"factors": [0, 1, 1]}}, {"NaryMul": {"factors": []}}]
    model = graph(*nodes, {"NaryAdd": {"terms": []}}, {"NaryAdd": {"terms": [2, 3, 4]}})
    values = client.compile(gw.from_laddu(model) * gw.column("x")).evaluate({"x": [1.0]}).values
    assert_allclose(values, [0.7 * 1.44 + 1])


def test_deep_and_widely_shared_graph():
    steps = [{"Binary": {"op": "Add", "lhs": k, "rhs": k}} for k in range(3000)]
    assert [p.name for p in gw.from_laddu(graph(A, *steps)).parameters] == ["a"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (graph(ONE, {"Spline": {"input": 0}}), "node 1: laddu's node 'Spline' is not known"),
        (graph(ONE, {"Unary": {"op": "Erf", "input": 0}}), "unary operation 'Erf' is not known"),
        (graph(ONE, {"Binary": {"op": "Pow", "lhs": 0, "rhs": 0}}), "operation 'Pow' is not known"),
        (graph(ONE, {"Unary": {"op": "Neg", "input": 1}}), "must be an index below 1 but is 1"),
        (graph(ONE, {"Unary": {"op": "Neg", "input": -1}}), "must be an index below 1 but is -1"),
        (graph(ONE, {"Unary": {"op": "Neg"}}), "Unary lacks the field 'input'"),
        (graph(ONE, {"Dot": {"lhs": 0, "rhs": 0, "conjugate": True}}), "field 'conjugate'"),
        (graph(ONE, {"Dot": {"lhs": 0, "rhs": 0}}), "must be vector but is real"),
        (graph(ONE, {"Matrix": {"rows": 2, "cols": 2, "elements": [0]}}), "2 by 2 cannot have 1"),
        (graph({"EventP4Component": {"name": "p", "component": "Pt"}}), "cannot hold .*'Pt'"),
        (graph({"ScalarParam": A["ScalarParam"] | {"state": "Tied"}}), "'a': .* state 'Tied'"),
        (graph(A, B, {"Binary": {"op": "Sub", "lhs": 1, "rhs": 0}}), "order of first appearance"),
        (graph({"RealConst": "1.0"}), "expected a finite number"),
        (graph(), "the root must be an index"),
        (a * math.inf, "a number is null"),
        (a + ld.parameter("a", initial=1.0), "declared in two ways"),
        (ld.Vec4.event("p"), "not a laddu model"),
        ('{"root": 0, "nodes": [', "nor JSON: .* line 1"),
        ("no such file.json", "No such file"),
        (3, "takes a laddu Model"),
    ],
)
def test_what_cannot_be_imported_is_refused_with_the_cause(source, message):
    with pytest.raises(gw.InvalidArgumentError, match=message):
        gw.from_laddu(source)

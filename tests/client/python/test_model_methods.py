"""Fixing, freeing, renaming, tagging and projecting. Expected values are worked out by hand."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradwire as gw
from gradwire._model.lowering import lower
from gradwire._model.tags import switched

x = gw.column("x")
a = gw.parameter("a", 2.0, bounds=(0, 5), start_range=(1, 3))
b, odd = gw.parameter("b", 3.0), gw.parameter("K* mass", 5.0)
MODEL = b * x + a * odd + gw.parameter("b", 3.0)
X = {"x": np.array([1.0, 10.0])}


def test_parameters_and_columns_are_in_the_kernels_order(client):
    model = gw.column("y") * gw.weight() + MODEL * gw.row() + x
    assert tuple(p.name for p in model.parameters) == ("b", "a", "K* mass")
    assert list(client.compile(MODEL).parameter_names) == ["b", "a", "K* mass"]
    assert model.column_names == ("y", "x")


def test_fix_holds_parameters_and_leaves_the_original_alone(client):
    fixed = MODEL.fix("b", {"K* mass": 7}).fix(a=4)
    assert client.compile(fixed).evaluate(X).values.tolist() == [34, 61]
    assert all(p.fixed for p in fixed.parameters)
    assert not any(p.fixed for p in MODEL.parameters)


def test_free_starts_where_it_was_fixed_and_keeps_the_other_settings(client):
    model = MODEL.fix("b", a=4).free("a")
    assert model.parameters[1] == replace(a.parameters[0], value=4)
    assert client.compile(model).evaluate(X, gradient=True).gradients.tolist() == [[5, 4]] * 2


def test_rename_acts_all_at_once():
    swapped = MODEL.rename({"K* mass": "self"}, a="b", b="a").fix(self=1)
    assert [(p.name, p.value) for p in swapped.parameters] == [("a", 3), ("b", 2), ("self", 1)]


def test_renaming_onto_a_name_ties_two_parameters(client):
    tied = (b * x + gw.parameter("c", 3.0)).rename(c="b")
    assert client.compile(tied).evaluate(X, gradient=True).gradients.tolist() == [[2], [11]]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: MODEL.fix("K mass"), "no parameter 'K mass'; the nearest are 'K\\* mass'"),
        (lambda: MODEL.free("c"), "no parameter 'c'"),
        (lambda: MODEL.rename(x="y"), "no parameter 'x'"),
        (lambda: MODEL.fix(a=6), "'a': the value must be finite and within"),
        (lambda: MODEL.fix(a="1"), "expected a real number"),
        (lambda: MODEL.fix(["a"]), "name must be non-empty Unicode text"),
        (lambda: MODEL.fix({"a": 1}, a=2), "'a' is given twice"),
        (lambda: MODEL.rename(a="b"), "'b' is declared in two ways"),
        (lambda: MODEL.rename(a=""), "name must be non-empty"),
        (lambda: MODEL.rename("a"), "takes a dict"),
        (lambda: MODEL.tagged(), "at least one tag"),
        (lambda: MODEL.tagged(["s"]), "tag's name must be"),
        (lambda: MODEL.tagged("signal").project(["singal"]), "the nearest are 'signal'"),
        (lambda: MODEL.tagged("signal").project(None), "a list of tags"),
    ],
)
def test_mistake_is_refused(mistake, message):
    with pytest.raises(gw.InvalidArgumentError, match=message):
        mistake()


@pytest.mark.parametrize(
    ("tags", "expected"),
    [([], 1), ("outer", 31), (["inner"], 1001), (["one"], 101), (("two", "outer"), 131)],
)
def test_outermost_tags_decide_and_untagged_parts_stay(client, tags, expected):
    nested = ((10 * x).tagged("inner") + 20).tagged("outer")
    model = x + nested + (100 * x).tagged("one").tagged("two") + (1000 * x).tagged("inner")
    assert model.tags == ("inner", "outer", "one", "two")
    assert client.compile(model.project(tags)).evaluate(X).values[0] == expected


def test_a_tag_marks_one_use_of_a_value(client):
    assert client.compile((x.tagged("t") + x).project([])).evaluate(X).values.tolist() == [1, 10]


def test_switches_give_each_projection_from_one_kernel(client):
    wave = gw.vector([a * x, b]).tagged("u") @ (
        gw.matrix([[1, 1j]] * 2).tagged("u", "v") @ gw.vector([x, 2])
    )
    whole = (x > 2).tagged("v") + gw.to_int(x).tagged("w")
    model = gw.norm_sqr(wave + (gw.complex(a, b).tagged("u") * x).tagged("w") + 1) + b * whole + a
    keep = {tag: gw.parameter(tag, 1.0, fixed=True) for tag in model.tags}
    kernel = client.compile(switched(model, keep))
    for ons in itertools.product((0, 1), repeat=3):
        point = dict(zip(model.tags, ons, strict=True))
        ours = kernel.evaluate(X, point, gradient=True)
        projected = client.compile(0 * (a + b) + model.project(t for t in point if point[t]))
        expected = projected.evaluate(X, gradient=True)
        assert_allclose(ours.values, expected.values, rtol=1e-14)
        assert_allclose(ours.gradients, expected.gradients, rtol=1e-14)


def test_deep_and_widely_shared_model_is_edited_and_saved(tmp_path):
    model = a.tagged("t")
    for _ in range(3000):
        model = model + model
    model.fix("a").rename(a="c").save(tmp_path / "deep")
    loaded = gw.load(tmp_path / "deep")
    assert [p.name for p in loaded.parameters] == ["c"]
    assert loaded.project([]).parameters == ()


def test_a_model_with_an_integral_is_edited_but_not_saved_or_lowered(client, tmp_path):
    model = (a * x / gw.integral(a * x, client.upload(X))).fix("a")
    assert [p.fixed for p in model.parameters] == [True]
    with pytest.raises(gw.InvalidArgumentError, match="holds a dataset"):
        model.save(tmp_path / "model")
    with pytest.raises(gw.InvalidArgumentError, match="holds a dataset"):
        lower(model)
    assert not list(tmp_path.iterdir())

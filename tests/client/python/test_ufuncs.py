"""NumPy's functions of expressions."""

import operator
import pickle

import numpy as np
import pytest
from scipy import special

import gradwire as gw
from gradwire._model.ufuncs import _MEANINGS

x, y, n, z = gw.column("x"), gw.column("y"), gw.column("n", "int"), gw.column("z", "complex")
EVENTS = {
    "x": np.array([0.1, 0.5, 0.9]),
    "y": np.array([0.7, 0.5, 0.2]),
    "n": np.array([1, 2, 5]),
    "z": np.array([1 + 2j, -3j, 0.5]),
}


def test_each_function_gives_what_it_does_for_arrays(client):
    def results(x, y, n, z):
        found = {"real": np.real(z), "imag": np.imag(z), "conj": np.conj(z), "abs": np.abs(z)}
        for name in _MEANINGS.keys() - {"matmul"}:
            function = getattr(np, name, None) or getattr(special, name)
            inputs = (x, y)
            if name.startswith("logical"):
                inputs = (x > 0.3, y > 0.3)
            elif "bitwise" in name or "shift" in name or name == "invert":
                inputs = (n, 3)
            found[name] = function(*inputs[: function.nin])
        return found

    got = client.upload(EVENTS).evaluate(results(x, y, n, z))
    for name, expected in results(**EVENTS).items():
        np.testing.assert_allclose(got[name], expected, rtol=1e-13, err_msg=name)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow", "lt", "ge", "eq", "ne"])
@pytest.mark.parametrize("number", [np.float64(2), np.float32(2), np.int8(2), np.array(2.0)])
def test_a_numpy_number_on_the_left_is_a_plain_number(name, number):
    apply = getattr(operator, name)
    for right in x, n:
        assert pickle.dumps(apply(number, right)) == pickle.dumps(apply(number.item(), right))


def test_arrays_of_expressions_work_element_by_element():
    a, b = np.array([2.0, 3.0]) * np.array([x, y], object)
    assert (a.column_names, b.column_names) == (("x",), ("y",))
    assert np.sum([a, b]).column_names == ("x", "y")


@pytest.mark.parametrize("array", [np.ones(3), np.array([x, y], object)])
def test_an_array_is_not_taken_for_events(array):
    for attempt in (lambda: array * x), (lambda: x * array), (lambda: np.arctan2(array, x)):
        with pytest.raises(gw.InvalidArgumentError, match=r"use gw\.column"):
            attempt()


def test_what_has_no_meaning_is_refused_by_name():
    with pytest.raises(TypeError, match="cbrt takes no expression"):
        np.cbrt(x)
    with pytest.raises(TypeError, match="only in a plain call"):
        np.exp(x, out=np.zeros(1))
    with pytest.raises(gw.InvalidArgumentError, match="long double"):
        np.longdouble(1) * x

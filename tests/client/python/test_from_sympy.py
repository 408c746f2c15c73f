"""gw.from_sympy against SymPy's own exact evaluation."""

from operator import methodcaller

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from sympy.physics.quantum.cg import CG
from sympy.physics.quantum.spin import Rotation

import gradwire as gw

x, y, a, b = sp.symbols("x y a b", real=True)
c, d = sp.symbols("c d")
k, n = sp.symbols("k n", integer=True)
HALF = sp.Rational(1, 2)
XS = np.array([-3.5, -1.25, -0.5, 0.25, 0.75, 2.0, 4.5])


def translated(client, expressions, xs=XS, **options):
    models = {f"v{i}": gw.from_sympy(e, **options) for i, e in enumerate(expressions)}
    values = client.compile(models).evaluate({"x": np.asarray(xs, float)}).values
    return np.array([values[name] for name in models])


def exact(expressions, xs=XS, values=()):
    def at(expression, point):
        return complex(expression.subs({x: sp.Rational(point), **dict(values)}).evalf(25))

    return np.array(
        [[at(e, point) for point in xs] for e in map(methodcaller("doit"), expressions)]
    )


def test_functions_agree_with_sympy(client):
    z = x + sp.I / 3
    of_any = [sp.exp, sp.log, sp.sqrt, sp.sin, sp.cos, sp.tan, sp.cot, sp.sec, sp.csc, sp.sinh]
    of_any += [sp.cosh, sp.tanh, sp.Abs, sp.re, sp.im, sp.arg, sp.sign, sp.conjugate]
    of_reals = [sp.atan, sp.asinh, sp.erf, sp.erfc, sp.gamma, sp.factorial, sp.floor, sp.ceiling]
    expressions = [f(argument, evaluate=False) for f in of_any for argument in (x, z)]
    expressions += [f(x) for f in of_reals]
    expressions += [f(x / 5) for f in (sp.asin, sp.acos, sp.atanh)]
    expressions += [sp.acosh(x + 5), sp.loggamma(x + 4), sp.atan2(x, 1 - x)]
    expressions += [sp.Min(x, 1, x**2), sp.Max(x, 1, -x), sp.Heaviside(x - 2, HALF / 2)]
    expressions += [sp.log(x, 3, evaluate=False), sp.besselj(0, 1) * sp.pi * sp.UnevaluatedExpr(x)]
    expressions += [sp.Sum(x**k / (k + n), (k, 0, n), (n, 1, 3)), sp.Product(x - k, (k, 5, 7))]
    expressions += [Rotation.D(HALF, HALF, -HALF, x, 2 * x, 1), Rotation.d(1, 1, 0, x)]
    expressions += [x * CG(1, 1, HALF, -HALF, HALF, HALF)]
    assert_allclose(translated(client, expressions), exact(expressions), rtol=1e-12, atol=1e-14)


def test_spherical_harmonic_agrees_with_sympy(client):
    harmonic = sp.Ynm(2, 1, x, 2 * x)
    assert_allclose(translated(client, [harmonic]), exact([harmonic.expand(func=True)]))


def test_negative_numbers_lie_on_the_upper_side_of_each_cut(client):
    # Each of the last three is negative and real for some x, with an imaginary part of -0.
    root = sp.sqrt(x)
    arguments = [x, -root, sp.conjugate(root, evaluate=False) - 3, 1 / (root - 3)]
    exponents = [HALF, -3 * HALF, sp.Rational(1, 3), 0.5, x, sp.I]
    expressions = [sp.Pow(z, p, evaluate=False) for z in arguments for p in exponents]
    expressions += [f(z, evaluate=False) for z in arguments for f in (sp.log, sp.arg)]
    expected = exact(expressions)
    assert_allclose(translated(client, expressions), expected, rtol=1e-13, atol=1e-15)

    # A scalar kernel is simplified in ways that a cache kernel is not.
    total = gw.from_sympy(sp.Add(*expressions, sp.atan2(-sp.Max(x, 0), -1), evaluate=False))
    found = client.compile(total).evaluate({"x": XS}).values
    assert_allclose(found, expected.sum(axis=0) + np.arctan2(0 - np.maximum(XS, 0), -1))


def test_powers_of_zero(client):
    assert_allclose(translated(client, [sp.sqrt(x), sp.cbrt(x), x ** (x + 1.3)], xs=[0]), 0)


def test_root_is_real_only_if_its_argument_cannot_be_negative():
    p = sp.Symbol("p", positive=True)
    safe = [p, x**2 + p / 3, sp.exp(x) * sp.Abs(c), 2 * sp.log(2) * p, sp.Max(x, 0), p**x + 1]
    risky = [x, p - 1, x**3, sp.log(p), sp.Min(x, p), sp.sin(p), sp.sqrt(x) + 1]
    assert {gw.from_sympy(sp.sqrt(e) + sp.log(e)).kind for e in safe} == {"real"}
    assert {gw.from_sympy(sp.sqrt(e)).kind for e in risky} == {"complex"}


def test_real_roots_are_those_of_numpy(client):
    found = translated(client, [sp.sqrt(x), sp.log(x), x**0.3], real_roots=True)
    assert found.dtype == float
    with np.errstate(invalid="ignore"):
        assert_allclose(found, [np.sqrt(XS), np.log(XS), XS**0.3])


def test_conditions_agree_with_sympy(client):
    conditions = [x < 2, x <= 2, x > 2, x >= 2, sp.Eq(x, 2), sp.Ne(x, 2), (x > 0) & (x < 1)]
    conditions += [(x < -1) | (x > 1), ~((x > 0) & (x < 1)), sp.Xor(x > 0, x > 1, x > 3)]
    conditions += [sp.ITE(x > 0, x > 1, x < -1)]
    expressions = [sp.Piecewise((x, test), (sp.I, x < -3), (7, True)) for test in conditions]
    assert_allclose(translated(client, expressions), exact(expressions))
    assert translated(client, [x >= 2]).tolist() == [(XS >= 2).tolist()]


def test_what_has_no_value_is_nan(client):
    root = sp.sqrt(x)
    cases = {
        sp.Piecewise((1, x > 0)): [np.nan, 1, np.nan],
        sp.Piecewise((1, root < 1), (2, True)): [np.nan, 1, np.nan],
        sp.Piecewise((1, (x > 0) & (root < 1)), (2, True)): [2, 1, np.nan],
        sp.Piecewise((1, sp.Eq(x, -4)), (2, True)): [1, 2, np.nan],
        sp.erf(root): [np.nan, float(sp.erf(0.5)), np.nan],
        sp.asin(x): [np.nan, np.arcsin(0.25), np.nan],
    }
    assert_allclose(translated(client, cases, xs=[-4, 0.25, np.nan]), list(cases.values()))


def test_branch_not_taken_adds_nothing_to_the_gradient(client):
    model = gw.from_sympy(sp.Piecewise((sp.sqrt(a * x), x > 0), (a, True)), {a: 4}, real_roots=True)
    result = client.compile(model).evaluate({"x": np.array([-1.0, 9.0])}, gradient=True)
    assert_allclose(result.gradients, [[1], [0.75]])


AMPLITUDE = c / (2 - x - sp.I / 2) + d * sp.exp(sp.I * x) * sp.sqrt(x)
START = {c: 1 + 2j, d: 0.5 - 1j}


@pytest.mark.parametrize(
    "intensity",
    [
        sp.Abs(AMPLITUDE) ** 2,
        AMPLITUDE * sp.conjugate(AMPLITUDE),
        AMPLITUDE / 3 * sp.conjugate(AMPLITUDE),
        sp.expand_mul(AMPLITUDE * sp.conjugate(AMPLITUDE)),
        sp.Piecewise((sp.Abs(AMPLITUDE) ** 2, x > 0), (sp.Abs(c) ** 2, x < 0), (sp.nan, True)),
    ],
    ids=["abs", "conjugate", "scaled", "multiplied out", "piecewise"],
)
def test_an_intensity_is_real_and_factorises_however_it_is_written(start_server, intensity):
    model = gw.from_sympy(intensity, START)
    assert model.kind == "real"
    xs = np.tile(XS, 2000)
    with gw.connect(start_server("--backend=cpu").address) as client:
        kernel, events = client.compile(model), client.upload({"x": xs})
        total = kernel.sum(events, gradient=True).value
        assert client.status().memory.stored_column_bytes < xs.nbytes / 10
    assert total == pytest.approx(2000 * exact([intensity], values=START).real.sum(), rel=1e-12)


def test_square_that_sympy_multiplies_out_by_itself_is_real(client):
    intensity = sp.Abs(1 / (2 - x - sp.I / 3) + x * sp.exp(sp.I * x) + sp.cos(x + sp.I)) ** 2
    assert not intensity.has(sp.Abs)
    found = translated(client, [intensity])
    assert found.dtype == float
    assert_allclose(found, exact([intensity]).real)


def test_what_only_looks_like_an_intensity_stays_complex(client):
    bar = sp.conjugate
    expressions = [c * bar(d), c * bar(d) - d * bar(c), c * c * bar(c), sp.I * c * bar(c)]
    expressions += [c * bar(d) + 2 * d * bar(c), sp.sqrt(x + c + bar(c)), sp.log(x * c * bar(c))]
    expressions += [sp.sqrt(c + x - 2 * sp.I) + sp.sqrt(bar(c) + x + 2 * sp.I)]
    expressions += [sp.exp(c) + sp.exp(-bar(c)), sp.exp(sp.I * x), sp.sin(c) - sp.sin(bar(c))]
    expected = exact([e * x for e in expressions], values={c: 1 + 2 * sp.I, d: HALF - sp.I})
    assert_allclose(translated(client, [e * x for e in expressions], parameters=START), expected)


def test_complex_parameter_is_two_real_ones(client):
    kernel = client.compile(gw.from_sympy(sp.Abs(c * x + a) ** 2, {c: 1 + 2j, "a": 3}))
    result = kernel.evaluate({"x": XS}, gradient=True)
    found = dict(zip(kernel.parameter_names, result.gradients.T, strict=True))
    assert found.keys() == {"a", "c_re", "c_im"}
    assert_allclose(found["c_re"], 2 * (XS + 3) * XS)
    assert_allclose(found["c_im"], 4 * XS**2)


def test_parameters_can_be_fixed_bounded_and_tied():
    width = gw.parameter("width", 2.0, bounds=(0, 5))
    given = {a: width, b: 2 * width, c: 1j, d: sp.Rational(3, 2), sp.Symbol("unused"): 1}
    model = gw.from_sympy(a * x + b * y + c + d, given, free=[d])
    settings = {p.name: (p.value, p.fixed, p.bounds[1]) for p in model.parameters}
    assert settings == {
        "width": (2, False, 5),
        "c_re": (0, True, np.inf),
        "c_im": (1, True, np.inf),
        "d": (1.5, False, np.inf),
    }
    assert sorted(model.column_names) == ["x", "y"]


def test_variables_and_kinds_of_column(client):
    z, flag, v = sp.Symbol("z", complex=True), sp.Symbol("flag"), sp.IndexedBase("v")
    variables = {y: a + 1, a: v[2] ** 2, "b": 10, flag: gw.column("on", "bool")}
    model = gw.from_sympy(sp.Piecewise((y * z, flag), (b, True)), variables=variables)
    events = {"v[2]": np.array([3.0, 4]), "z": np.array([1j, 2]), "on": np.array([True, False])}
    assert_allclose(client.compile(model).evaluate(events).values, [10j, 10])


def test_deep_and_shared_expression_takes_no_recursion(client):
    """It has 2**3000 paths, so anything that follows each of them never ends."""
    node, expected = x, XS
    for _ in range(3000):
        parts = [sp.Basic.__new__(function, node) for function in (sp.sin, sp.cos)]
        node = sp.Basic.__new__(sp.Add, *parts)
        expected = np.sin(expected) + np.cos(expected)
    model = gw.from_sympy(node)
    with gw.local(backend="reference") as interpreter:
        assert_allclose(interpreter.compile(model).evaluate({"x": XS}).values, expected)


POSITIVE = sp.Symbol("p", positive=True)


@pytest.mark.parametrize(
    ("expression", "options", "message"),
    [
        (1 + sp.besselj(0, x), {}, "^besselj: from_sympy cannot translate"),
        (sp.Function("sin")(x), {}, "^sin: from_sympy cannot translate"),
        (x * sp.Function("f")(1), {}, "^f: from_sympy cannot translate"),
        (sp.Integral(x * y, (y, 0, 1)), {}, "^Integral: from_sympy cannot translate"),
        (sp.ImmutableMatrix([x]), {}, "^ImmutableDenseMatrix: from_sympy cannot translate"),
        (sp.Sum(x**k, (k, 0, n)), {}, "limit of a Sum must be a whole number"),
        (sp.Sum(x**k, (k, 3, 0)), {}, "runs from 3 back to 0"),
        (Rotation.d(k, 0, 0, x), {}, "WignerD: a spin"),
        (sp.IndexedBase("v")[k], {}, "indices of v must be numbers"),
        ("x + 1", {}, "not a str"),
        (x + sp.Symbol("x"), {}, "two different symbols are named 'x'"),
        (a * x, {"parameters": [a]}, "parameters must be a dict"),
        (a * x, {"parameters": {"aa": 1}}, "no symbol 'aa'; the nearest are 'a'"),
        (a * x, {"parameters": {a: 1}, "free": [b]}, "no parameter 'b'"),
        (a * x, {"parameters": {a: 1j}}, "'a' is declared real"),
        (a * x, {"parameters": {a: b}}, "'a': expected a number"),
        (POSITIVE, {"parameters": {POSITIVE: -1}}, "declared with a sign"),
        (c + sp.Symbol("c_re"), {"parameters": {c: 1j, "c_re": 0}}, "needs the name 'c_re'"),
        (a, {"parameters": {a: 1}, "variables": {a: x}}, "both a parameter and a variable"),
        (a, {"variables": {a: b + 1, b: 2 * a}}, "'b' is defined in terms of itself"),
    ],
)
def test_mistakes_are_named(expression, options, message):
    with pytest.raises(gw.InvalidArgumentError, match=message):
        gw.from_sympy(expression, **options)

"""Sums of likelihoods, constraints and integrals, against NumPy and complex steps."""

import math
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradwire as gw

x, a, b, f = gw.column("x"), gw.parameter("a", 1.1), gw.parameter("b", 0.3), gw.parameter("f", 0.4)
rng = np.random.default_rng(11)
XS, WS, MC, VS = rng.uniform(0, 2, 300), rng.uniform(0.5, 1, 300), *rng.uniform(0, 2, (2, 900))


def gradient_of(function, point):
    return np.array([function(point + 1e-20j * e).imag * 1e20 for e in np.eye(len(point))])


def check(nll, formula):
    """`formula` takes the parameters by name, and must be analytic in them."""
    point = nll.start

    def value(p):
        return formula(**dict(zip(nll.parameter_names, p, strict=True)))

    steps = 1e-6 * np.eye(len(point))
    hessian = [
        (gradient_of(value, point + h) - gradient_of(value, point - h)) / 2e-6 for h in steps
    ]
    assert nll() == pytest.approx(value(point), rel=1e-13)
    assert_allclose(nll.grad(), gradient_of(value, point), rtol=1e-10)
    assert_allclose(nll.hessian(), hessian, rtol=1e-6, atol=1e-6)
    values, gradients = nll.value_and_gradient([1.1 * point, point])
    assert (values[1], gradients[1].tolist()) == (nll.value_and_gradient()[0], nll.grad().tolist())


def check_one_round_trip(nll, wire):
    wire.take_names()
    for step in nll, nll.value_and_gradient, nll.hessian:
        step()
        assert wire.take_names() == ["EvaluateLikelihood"]


def peak(x, a, b):
    return 1 / ((x - a) ** 2 + b**2)


def test_likelihoods_and_constraints_add_by_name_in_one_request(watched, wire):
    data, mc = watched.upload({"x": XS}, weights=WS), watched.upload({"x": MC}, weights=VS)
    first = watched.likelihood(peak(x, a, b), data=data, mc=mc)
    second = watched.likelihood(f + b * x, data=data, mc=mc, extended=True)
    nll = (a - 1) ** 4 + sum([first, second]) + gw.constraint(f * b, 0.1, 0.02)

    def formula(a, b, f):
        one = WS.sum() * np.log(VS @ peak(MC, a, b)) - WS @ np.log(peak(XS, a, b))
        two = VS @ (f + b * MC) - WS @ np.log(f + b * XS)
        return one + two + (a - 1) ** 4 + 0.5 * ((f * b - 0.1) / 0.02) ** 2

    assert nll.parameter_names == ("a", "b", "f")
    assert [sample.extended for sample in nll.samples] == [False, True]
    check(nll, formula)
    check_one_round_trip(nll, wire)


def unlike_parts(client, shards=None):
    """Each has other parameters, or the same in another order. One has no free ones."""
    c, d = gw.parameter("c", 2.0, fixed=True), gw.parameter("d", 0.5, fixed=True)
    data = client.upload({"x": XS}, weights=WS, shards=shards)
    mc = client.upload({"x": MC}, weights=VS)
    return (
        client.likelihood(peak(x, a, b) + c * x, data=data, mc=mc)
        + client.likelihood(gw.exp(b * x * d) + a * c, data=mc, mc=data, extended=True)
        + gw.constraint(f * d, 0.1, 0.02)
        + client.likelihood(d + x, data=data)
        + client.likelihood(f + x, data=data)
        + 3.5
    )


def exact_unlike_parts(a, b, f, c=2.0, d=0.5):
    one = WS.sum() * np.log(VS @ (peak(MC, a, b) + c * MC)) - WS @ np.log(peak(XS, a, b) + c * XS)
    two = WS @ (np.exp(b * XS * d) + a * c) - VS @ np.log(np.exp(b * MC * d) + a * c)
    return one + two + 0.5 * ((f * d - 0.1) / 0.02) ** 2 - WS @ np.log((d + XS) * (f + XS)) + 3.5


@pytest.mark.parametrize(
    ("servers", "flags", "shards"),
    [(1, [], None), (1, [], 3), (1, ["--max_terms=2"], None), (2, [], 3)],
    ids=["one request", "shards", "several requests", "replicas"],
)
def test_each_part_gets_its_own_free_and_fixed_values(
    start_server, shared_server, servers, flags, shards
):
    started = [start_server(f"--cache_dir={shared_server.cache}", *flags) for _ in range(servers)]
    addresses = [server.address for server in started]
    with gw.connect(addresses if servers > 1 else addresses[0]) as client:
        nll = unlike_parts(client, shards)
        check(nll, exact_unlike_parts)
        for fixed in {"c": 3.0}, {"d": 0.25}, {}:
            assert nll(fixed) == pytest.approx(exact_unlike_parts(1.1, 0.3, 0.4, **fixed), 1e-13)


def test_any_invalid_part_makes_the_whole_infinite(client):
    data, small = client.upload({"x": XS}), client.upload({"x": [0.01]})
    g, h = gw.parameter("g", 1.0), gw.parameter("h", 1e-308)
    nll = (
        client.likelihood(a + x, data=data)
        + client.likelihood(b + x, data=client.upload({"x": [5.0]}), mc=small)
        + gw.log(g)
        + 1e308 * h
        + f
    )
    assert math.isfinite(nll())
    for point in {"a": -1.0}, {"b": -1.0}, {"g": -1.0}, {"h": 1.0, "f": 1e308}:
        value, gradient = nll.value_and_gradient(point)
        assert nll(point) == value == math.inf
        assert np.isnan(gradient).tolist() == [True] * 5
        assert nll.why_invalid(point)


def test_many_samples_survive_a_restart(start_server):
    server = start_server()
    with gw.connect(server.address) as client:
        nll = sum(client.likelihood(a + x, client.upload({"x": XS + k})) for k in range(70))
        before = nll()
        assert before == pytest.approx(-np.log(1.1 + np.add.outer(XS, range(70))).sum(), 1e-13)
        server.restart()
        assert nll() == before


def test_correlated_constraint_is_its_quadratic_form(client):
    covariance = np.array([[0.04, 0.01], [0.01, 0.09]])
    flat = client.likelihood(1 + 0 * x, data=client.upload({"x": XS}))
    nll = flat + gw.constraint([a, b], [1, 0], covariance=covariance)
    check(nll, lambda a, b: 0.5 * np.array([a - 1, b]) @ np.linalg.solve(covariance, [a - 1, b]))


def mixture(mc):
    signal, background = peak(x, a, b), 1 + b * x
    return f * signal / gw.integral(signal, mc) + (1 - f) * background / gw.integral(background, mc)


def exact_mixture(xs, a, b, f):
    signal = peak(xs, a, b) / (VS @ peak(MC, a, b))
    return f * signal + (1 - f) * (1 + b * xs) / (VS @ (1 + b * MC))


def test_mixture_has_exact_derivatives_in_one_round_trip(watched, wire):
    model = mixture(watched.upload({"x": MC}, weights=VS))
    nll = watched.likelihood(model, data=watched.upload({"x": XS}, weights=WS))
    assert nll.parameter_names == ("f", "a", "b")
    check_one_round_trip(nll, wire)
    check(nll, lambda **p: -WS @ np.log(exact_mixture(XS, **p)))
    assert "@integral1 stands for" in str(nll.explain())


def test_integrals_nest_and_keep_fixed_values(client):
    mc, c = client.upload({"x": MC}), gw.parameter("c", 2.0, fixed=True)
    mean = gw.integral(x * peak(x, a, b), mc) / gw.integral(peak(x, a, b), mc)
    nll = client.likelihood(c + x * gw.integral((c * x - mean) ** 2, mc), client.upload({"x": XS}))

    def formula(a, b, c=2.0):
        mean = MC @ peak(MC, a, b) / peak(MC, a, b).sum()
        return -np.log(c + XS * ((c * MC - mean) ** 2).sum()).sum()

    check(nll, formula)
    assert nll({"c": 3.0}) == pytest.approx(formula(1.1, 0.3, 3.0), rel=1e-13)


def test_parts_with_integrals_of_any_depth_add_up(watched, wire):
    mc, data = watched.upload({"x": MC}, weights=VS), watched.upload({"x": XS})
    mean = gw.integral(x * gw.exp(-b * x), mc) / gw.integral(x, data)
    nll = (
        watched.likelihood(f + x, data)
        + watched.likelihood(mixture(mc), data, mc, extended=True)
        + gw.constraint(gw.integral(gw.sin(a * mean * x), data), 3.0, 2.0)
    )

    def formula(a, b, f):
        mean = VS @ (MC * np.exp(-b * MC)) / XS.sum()
        mixed = VS @ exact_mixture(MC, a, b, f) - np.log(exact_mixture(XS, a, b, f)).sum()
        return mixed - np.log(f + XS).sum() + 0.5 * ((np.sin(a * mean * XS).sum() - 3) / 2) ** 2

    check(nll, formula)
    check_one_round_trip(nll, wire)


def test_steps_keep_no_matrix_of_the_parameters(client):
    data = client.upload({"x": XS})
    scale = sum(gw.parameter(f"p{k}", 1.0) for k in range(700))
    nll = client.likelihood(x + scale * gw.integral(a * x, data), data)
    tracemalloc.start()
    try:
        assert math.isfinite(nll.value_and_gradient()[0])
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 8 * 700**2 / 2


def test_integral_that_overflows_is_never_hidden(client):
    huge = gw.integral(a * x, client.upload({"x": [1e308] * 2}, shards=2))
    nll = client.likelihood(1 + x / huge, data=client.upload({"x": XS}))
    assert math.isfinite(nll([0.1]))
    assert nll([1.0]) == nll([[1.0]])[0] == math.inf


def test_integral_works_in_any_kernel(client):
    mc, data = client.upload({"x": MC}, weights=VS), client.upload({"x": XS}, weights=WS)
    kernel, point = client.compile(mixture(mc)), np.array([0.4, 1.1, 0.3])
    values = exact_mixture(XS, 1.1, 0.3, 0.4)
    slopes = gradient_of(lambda p: exact_mixture(XS, p[1], p[2], p[0]), point).T
    for events in ({"x": XS}, data):
        found = kernel.evaluate(events, [point, point], gradient=True)
        assert_allclose(found.values[1], values, rtol=1e-13)
        assert_allclose(found.gradients[1], slopes, rtol=1e-9, atol=1e-17)
    total = kernel.sum(data, moments=True)
    assert_allclose(total.gradient, WS @ slopes, rtol=1e-10)
    assert_allclose(total.moments.outer, (WS**2 * slopes.T) @ slopes, rtol=1e-10)
    assert data.reweight(mixture(mc)).weight_sum == pytest.approx(WS @ values, rel=1e-13)
    phased = client.compile(x * gw.integral(gw.exp(1j * a * x), mc)).sum(data, gradient=True)
    assert phased.gradient[0] == pytest.approx(WS @ XS * (VS @ (1j * MC * np.exp(1.1j * MC))))


def test_invalid_integral_is_never_hidden(client):
    mc, data = client.upload({"x": [1.0, 0.0]}), client.upload({"x": XS})
    model = 1 + x / gw.integral(a / x, mc)  # An infinite integral would leave a finite 1.
    nll = client.likelihood(model, data=data)
    assert nll() == nll([nll.start])[0] == math.inf
    assert "1 rows of an integral" in nll.why_invalid()
    assert "row 1" in nll.why_invalid()
    with pytest.raises(gw.Error, match="rows of an integral"):
        client.compile(model).sum(data)


@pytest.mark.parametrize("constraint", [False, True])
def test_invalid_slope_by_an_integral_of_nothing_free_is_not_hidden(client, constraint):
    data = client.upload({"x": XS})
    root = gw.sqrt(gw.integral(gw.parameter("zero", 0.0, fixed=True) * x, data))
    other = root if constraint else client.likelihood(1 + root * x, data=data)
    nll = client.likelihood(1 + a * x, data=data) + other
    assert nll.why_invalid() is not None
    assert nll.value_and_gradient()[0] == nll.value_and_gradient([nll.start])[0][0] == math.inf


def test_mixture_survives_a_restart(start_server):
    server = start_server()
    with gw.connect(server.address) as client:
        model = mixture(client.upload({"x": MC}))
        nll = client.likelihood(model, client.upload({"x": XS})) + gw.constraint(a, 1, 0.1)
        before = nll()
        server.restart()
        assert nll() == before


def test_mistakes_in_combining_are_refused(client, shared_server):
    data = client.upload({"x": XS})
    nll = client.likelihood(a + x, data=data)
    with pytest.raises(gw.Error, match="'a' is declared in two ways"):
        nll + client.likelihood(gw.parameter("a", 1.1, fixed=True) + x, data=data)
    with pytest.raises(gw.Error, match="parameters alone, but it reads column 'x'"):
        nll + a * x
    with pytest.raises(gw.Error, match="sigma must be positive"):
        gw.constraint(a, 1, 0)
    with pytest.raises(gw.Error, match="positive definite"):
        gw.constraint([a, b], [0, 0], covariance=[[1, 2], [2, 1]])
    with pytest.raises(gw.Error, match="integral: there is no column 'y'"):
        client.compile(gw.integral(gw.column("y"), data))
    with gw.connect(shared_server.address) as other:
        with pytest.raises(gw.Error, match="different clients"):
            nll + other.likelihood(a + x, data=other.upload({"x": XS}))
        with pytest.raises(gw.Error, match="another client"):
            other.compile(gw.integral(x, data))

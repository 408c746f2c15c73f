"""Hessians and moments against closed forms."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradwire as gw
from gradwire._calls import sum_calls

x, a, b = gw.column("x"), gw.parameter("a", 0.5), gw.parameter("b", 2.0)
rng = np.random.default_rng(9)
XS, WS, SIMULATED, VS = rng.random(50), rng.normal(1, 1, 50), rng.random(80), rng.random(80)
MODEL = gw.exp(a * b * x) + b**3
POINTS = np.array([[0.5, 2.0], [-1.5, 0.25], [0.1, 1.0]])


def per_event(xs, a, b, log):
    """MODEL or its logarithm, with its gradient and Hessian. Events are the last axis."""
    e = np.exp(a * b * xs)
    f, g = e + b**3, np.array([b * xs * e, a * xs * e + 3 * b**2])
    mixed = xs * e * (1 + a * b * xs)
    h = np.array([[(b * xs) ** 2 * e, mixed], [mixed, (a * xs) ** 2 * e + 6 * b]])
    return (np.log(f), g / f, h / f - g[:, None] * g / f**2) if log else (f, g, h)


@pytest.fixture(params=[None, 100, 1], ids=["whole", "few points a call", "a row a call"])
def any_pieces(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(sum_calls, "_MATRIX_BYTES", request.param)


@pytest.mark.usefixtures("any_pieces")
@pytest.mark.parametrize("log", [False, True])
def test_sum_has_the_hessian_and_moments_of_its_formula(client, log):
    kernel, data = client.compile(MODEL), client.upload({"x": XS}, weights=WS)
    many = kernel.sum(data, POINTS, hessian=True, moments=True, log=log)
    for k, point in enumerate(POINTS):
        f, g, h = per_event(XS, *point, log)
        assert many.value[k] == pytest.approx(f @ WS, rel=1e-13)
        assert_allclose(many.gradient[k], g @ WS, rtol=1e-12)
        assert_allclose(many.hessian[k], h @ WS, rtol=1e-12)
        assert many.moments.weight_squares[k] == pytest.approx(WS @ WS, rel=1e-14)
        assert_allclose(many.moments.gradient[k], g @ WS**2, rtol=1e-12)
        assert_allclose(many.moments.outer[k], (g * WS**2) @ g.T, rtol=1e-12)
    assert_array_equal(many.hessian, many.hessian.transpose(0, 2, 1))

    one = kernel.sum(data, POINTS[1], hessian=True, moments=True, log=log)
    assert_array_equal(one.hessian, many.hessian[1], strict=True)
    assert_array_equal(one.moments.outer, many.moments.outer[1], strict=True)
    assert isinstance(one.moments.weight_squares, float)


def test_each_matrix_comes_only_if_asked_for_and_implies_the_gradient(client):
    kernel, data = client.compile(a**2 * x), client.upload({"x": [1.0, 2.0]})
    hessian, moments = kernel.sum(data, hessian=True), kernel.sum(data, moments=True)
    assert hessian.gradient.tolist() == moments.gradient.tolist() == [3]
    assert (hessian.hessian.tolist(), hessian.moments) == ([[6]], None)
    assert (moments.hessian, moments.moments.outer.tolist()) == (None, [[5]])


@pytest.mark.usefixtures("any_pieces")
def test_complex_root_has_a_complex_hessian_and_no_moments(client):
    kernel, data = client.compile(a**2 * x + 1j * a * b), client.upload({"x": [1.0, 2.0]})
    assert_array_equal(kernel.sum(data, hessian=True).hessian, [[6, 2j], [2j, 0]])
    with pytest.raises(gw.InvalidArgumentError, match="real"):
        kernel.sum(data, moments=True)


def test_kernel_with_no_free_parameters_has_empty_matrices(client):
    data = client.upload({"x": [1.0, 2.0]}, weights=[2.0, 3.0])
    s = client.compile(2 * x).sum(data, hessian=True, moments=True)
    assert (s.value, s.moments.weight_squares) == (16, 13)
    assert s.hessian.shape == s.moments.outer.shape == (0, 0)
    assert client.likelihood(2 * x, data=data, mc=data).hessian().shape == (0, 0)


def test_hessian_of_two_thousand_parameters_comes_in_pieces(client, monkeypatch):
    factors = np.arange(1.0, 2001)
    u = gw.add(*(c * gw.parameter(f"p{c}", float(c == 1)) for c in factors))
    call, sizes = client._cluster.servers[0].sum, []

    def measured(request):
        response = call(request)
        sizes.append(response.ByteSize())
        return response

    monkeypatch.setattr(client._cluster.servers[0], "sum", measured)
    s = client.compile(u * u * x).sum(client.upload({"x": [1.0, 2.0]}), hessian=True, moments=True)
    assert_array_equal(s.hessian, 6 * np.outer(factors, factors))
    assert_array_equal(s.moments.outer, 20 * np.outer(factors, factors))
    assert max(sizes) < 20e6


@pytest.mark.usefixtures("any_pieces")
@pytest.mark.parametrize("form", ["plain", "normalised", "extended"])
def test_likelihood_has_the_hessian_of_its_formula(client, form):
    def exact(point):
        total, slope, curve = (part @ VS for part in per_event(SIMULATED, *point, log=False))
        normalised = WS.sum() * (curve / total - np.outer(slope, slope) / total**2)
        of_data = per_event(XS, *point, log=True)[2] @ WS
        return {"plain": 0, "normalised": normalised, "extended": curve}[form] - of_data

    mc = None if form == "plain" else client.upload({"x": SIMULATED}, weights=VS)
    data = client.upload({"x": XS}, weights=WS)
    nll = client.likelihood(MODEL, data=data, mc=mc, extended=form == "extended")
    assert_allclose(nll.hessian(), exact(POINTS[0]), rtol=1e-10, strict=True)

    hessians = nll.hessian(np.insert(POINTS, 1, [0.0, -2.0], axis=0))  # There, I = -7.
    assert np.isnan(hessians[1]).all()
    assert_allclose(hessians[[0, 2, 3]], [exact(point) for point in POINTS], rtol=1e-10)
    assert_array_equal(hessians, hessians.transpose(0, 2, 1))


@pytest.mark.parametrize("simulated", [[1, math.nan], [1, -1], [-1], [1e308] * 4])
def test_hessian_is_nan_where_the_normalisation_is_invalid(client, simulated):
    data, mc = client.upload({"x": [1.0]}), client.upload({"x": simulated})
    assert_array_equal(client.likelihood(a * x, data=data, mc=mc).hessian(), [[math.nan]])


@pytest.mark.usefixtures("any_pieces")
def test_event_with_an_infinite_second_derivative_is_reported(client):
    # At x = b, the value and the gradient are finite.
    model, data = a + (b - x) ** 1.5, client.upload({"x": [1.0, 2.0, 0.0, 2.0]})
    s = client.compile(model).sum(data, hessian=True)
    assert (s.invalid_count, s.first_invalid_row) == (2, 1)
    nll = client.likelihood(model, data=data)
    assert np.isfinite(nll.grad()).all()
    assert np.isnan(nll.hessian()).all()


def test_gradient_kernel_has_moments_but_no_hessian(client):
    model, data = gw.gradient_kernel(a * x, [3 * x]), client.upload({"x": [1.0, 2.0]})
    kernel = client.compile(model)
    assert kernel.sum(data, moments=True).moments.outer.tolist() == [[45]]
    for ask in (
        lambda: kernel.sum(data, hessian=True),
        lambda: kernel.explain(summand="log", hessian=True),
        lambda: client.compile(model, summand="log", hessian=True),
        client.likelihood(model, data=data).hessian,
    ):
        with pytest.raises(gw.InvalidArgumentError, match="a gradient kernel has no Hessian"):
            ask()


def test_only_a_sum_has_a_hessian(client):
    with pytest.raises(gw.InvalidArgumentError, match="only a sum has a Hessian"):
        client.compile(MODEL, hessian=True)
    with pytest.raises(gw.InvalidArgumentError, match="only a sum has a Hessian"):
        client.compile(MODEL).explain(hessian=True)


def test_compile_makes_the_code_for_a_hessian_now(start_server):
    with gw.connect(start_server("--backend=cpu").address) as client:
        kernel = client.compile(MODEL, summand="log", hessian=True)
        compiles = client.status().cache.compiles
        kernel.sum(client.upload({"x": XS}), hessian=True, log=True)
        assert client.status().cache.compiles == compiles > 0
        first, second = (kernel.explain(summand="log", gradient=True, hessian=h) for h in (0, 1))
        assert first.source != second.source

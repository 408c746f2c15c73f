"""Least squares, bare expressions, and likelihoods that are scaled or have parameters fixed."""

import gc
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradwire as gw
from processes import ends_soon

x, y, error = gw.column("x"), gw.column("y"), gw.column("error")
a, b = gw.parameter("a", 0.5), gw.parameter("b", 2.0)
sigma = gw.parameter("sigma", 1.0, bounds=(0.1, None))
GAUSS = gw.exp(-0.5 * ((x - a) / sigma) ** 2) / sigma
BOWL = 0.5 * ((a - 1) / 0.2) ** 2 + 0.5 * ((b + 3) / 4) ** 2
rng = np.random.default_rng(41)
NORMAL, WEIGHTS = rng.normal(1, 2, 500), rng.uniform(0.2, 2, 500)
XS, ERRORS = np.linspace(0, 5, 500), rng.uniform(0.1, 0.5, 500)
POINTS = {"x": XS, "y": 1.5 * XS - 2 + ERRORS * rng.normal(size=500), "error": ERRORS}
PULL = (y - a * x - b) / error


def test_least_squares_is_half_the_weighted_sum_of_squares(client):
    nll = client.least_squares(y - b * gw.exp(a * x), data=client.upload(POINTS, weights=WEIGHTS))
    curve = np.exp(0.5 * XS)
    residuals, jacobian = POINTS["y"] - 2 * curve, -np.array([curve, 2 * XS * curve])
    second = -np.array([[0 * XS, XS * curve], [XS * curve, 2 * XS**2 * curve]])
    assert nll.parameter_names == ("b", "a")
    assert nll() == pytest.approx(WEIGHTS @ residuals**2 / 2, rel=1e-13)
    assert_allclose(nll.grad(), jacobian @ (WEIGHTS * residuals), rtol=1e-12)
    expected = (WEIGHTS * jacobian) @ jacobian.T + second @ (WEIGHTS * residuals)
    assert_allclose(nll.hessian(), expected, rtol=1e-12)
    assert "a sum of w r^2 / 2" in str(nll.explain())


def test_least_squares_fits_a_line_as_numpy_does(client):
    result = gw.fit(client.least_squares(PULL, data=client.upload(POINTS)))
    line, covariance = np.polyfit(XS, POINTS["y"], 1, w=1 / ERRORS, cov="unscaled")
    assert (result.status, result.error_method) == ("minimum", "hessian")
    assert_allclose(list(result.values.values()), line, rtol=1e-6)
    assert_allclose(result.covariance, covariance, rtol=1e-9)
    with pytest.raises(gw.InvalidArgumentError, match="no intensity to project"):
        result.projection("x")


def test_least_squares_names_its_mistakes(client):
    data = client.upload({"x": [1.0, 0.0], "y": [1.0, 1.0]})
    with pytest.raises(gw.InvalidArgumentError, match="a residual must be real but is complex"):
        client.least_squares(1j * a * x, data=data)
    with pytest.raises(gw.InvalidArgumentError, match="data: there is no column 'error'"):
        client.least_squares(PULL, data=data)
    with pytest.raises(gw.InvalidArgumentError, match=r"residual that is not finite.* row 1$"):
        gw.fit(client.least_squares(y - a / x, data=data))


def test_expression_is_fitted_with_no_data_and_no_machine_code(watched, wire):
    compiles = watched.status().cache.compiles
    result = gw.fit(BOWL, client=watched)
    assert wire.take_names() == ["Compile", "Fit"]
    assert watched.status().cache.compiles == compiles
    assert result.valid
    assert result.values == pytest.approx({"a": 1, "b": -3}, abs=1e-6)
    assert result.errors == pytest.approx({"a": 0.2, "b": 4}, rel=1e-9)
    assert result.propagate(5 * a + b / 4) == pytest.approx((4.25, math.sqrt(2)), rel=1e-6)
    assert result.profile("a", 7).interval() == pytest.approx((0.8, 1.2), abs=1e-4)


def test_expression_goes_to_the_server_of_its_integrals(client):
    data = client.upload({"x": NORMAL})
    result = gw.fit(gw.integral(0.5 * ((x - a) / 2) ** 2, data))
    assert result.values["a"] == pytest.approx(NORMAL.mean(), abs=1e-6)
    assert result.errors["a"] == pytest.approx(2 / math.sqrt(500), rel=1e-9)


def test_expression_with_no_client_has_a_private_server_while_a_result_needs_it():
    results = [gw.fit(BOWL), gw.fit_many(BOWL + 1, starts=3, seed=1).best]
    assert [result.objective for result in results] == pytest.approx([0, 1], abs=1e-9)
    (pid,) = {result.likelihood._cluster.servers[0]._server._process.pid for result in results}
    results.clear()
    gc.collect()
    assert ends_soon(pid)


def test_what_cannot_be_fitted_is_refused(client, watched):
    data = client.upload({"x": NORMAL})
    for given, options, message in [
        (GAUSS, {"client": client}, "parameters alone, but it reads column 'x'"),
        (1j * a, {"client": client}, "complex"),
        (BOWL.fix("a", "b"), {}, "no free parameters"),
        (None, {}, "takes a likelihood, or an expression of parameters, but got NoneType"),
        (BOWL, {"client": "localhost:50051"}, r"client must be from gw\.connect"),
        (gw.integral(a * x, data), {"client": watched}, "of one client"),
        (client.likelihood(GAUSS, data), {"client": watched}, "of one client"),
        (gw.log(-a), {"client": client}, "invalid point"),
    ]:
        with pytest.raises(gw.InvalidArgumentError, match=message):
            gw.fit(given, **options)


def test_scale_multiplies_the_parts_that_it_is_applied_to(client):
    one = client.likelihood(GAUSS, client.upload({"x": NORMAL}))
    other = client.least_squares(PULL, client.upload(POINTS)) + gw.constraint(b, 1, 0.5)
    pulls = (POINTS["y"] - 0.5 * XS - 2) / ERRORS
    first, second = ((NORMAL - 0.5) ** 2).sum() / 2, pulls @ pulls / 2 + 2
    nll = (np.float64(3) * one + other / 4 + a**2) * 2
    assert nll() == pytest.approx(6 * first + second / 2 + 0.5, rel=1e-13)
    assert_allclose((2.5 * other).grad(), 2.5 * other.grad(), rtol=1e-14)
    assert_allclose((2.5 * other).hessian(), 2.5 * other.hessian(), rtol=1e-14)


@pytest.mark.parametrize(("weights", "ratio"), [(None, 0.5), (WEIGHTS, 1)])
def test_scale_counts_events_again_but_is_only_a_unit_for_weights(client, weights, ratio):
    nll = client.likelihood(GAUSS, client.upload({"x": NORMAL}, weights=weights))
    plain, scaled = gw.fit(nll), gw.fit(4 * nll)
    assert scaled.values == pytest.approx(plain.values, abs=0.01 * plain.errors["sigma"])
    assert scaled.errors["a"] == pytest.approx(ratio * plain.errors["a"], rel=1e-3)


@pytest.mark.parametrize("scale", [0, -1, math.inf, math.nan, 1j, a, np.ones(2)])
def test_scale_must_be_a_positive_number(client, scale):
    nll = client.likelihood(GAUSS, client.upload({"x": NORMAL}))
    for scaled in lambda: nll * scale, lambda: scale * nll, lambda: nll / scale:
        with pytest.raises(gw.InvalidArgumentError, match="a likelihood's scale must be"):
            scaled()


def test_fix_holds_a_parameter_in_every_part(client):
    data, mc = client.upload({"x": NORMAL}), client.upload({"x": np.linspace(-19, 21, 4001)})
    model = GAUSS / gw.integral(GAUSS, mc)
    nll = 2 * client.likelihood(model, data) + gw.constraint(sigma, 1.5, 0.25)
    held = nll.fix(sigma=2.0)
    assert (nll.parameter_names, held.parameter_names) == (("a", "sigma"), ("a",))
    assert held([0.7]) == pytest.approx(nll([0.7, 2.0]), rel=1e-13)
    assert nll.fix("a")([2.0]) == pytest.approx(nll([0.5, 2.0]), rel=1e-13)
    result = gw.fit(held)
    assert result.fixed == {"sigma": 2.0}
    assert result.values["a"] == pytest.approx(NORMAL.mean(), abs=1e-4)
    assert result.errors["a"] == pytest.approx(2 / math.sqrt(1000), rel=1e-9)
    with pytest.raises(gw.InvalidArgumentError, match="no parameter 'sigam'"):
        nll.fix("sigam")


def test_fix_at_another_value_costs_no_call(watched, wire):
    nll = watched.likelihood(GAUSS, watched.upload({"x": NORMAL})) + gw.constraint(sigma, 1, 1)
    nll.fix(sigma=2.0)()
    wire.take_names()
    expected = (((NORMAL - 0.5) / 3) ** 2).sum() / 2 + 500 * math.log(3) + 2
    assert nll.fix({"sigma": 3.0})() == pytest.approx(expected, rel=1e-13)
    assert wire.take_names() == ["EvaluateLikelihood"]


def test_fix_keeps_the_other_derivatives_of_a_gradient_kernel(client):
    given = gw.gradient_kernel(b + a * x, [gw.constant(1.0), x])
    nll = client.likelihood(given, client.upload({"x": XS})).fix(b=3.0)
    assert_allclose(nll.grad(), [-(XS / (3 + 0.5 * XS)).sum()], rtol=1e-13)

"""An answer that does not cover what was asked is an error, never a result."""

import numpy as np
import pytest

import gradwire as gw
from gradwire._handles.evaluate_call import EvaluateCall

MODEL = gw.parameter("a", 2.0) * gw.column("x")


def cut_short(response):
    response.outputs[0] = response.outputs[0][:-8]
    return response


def displace(response):
    response.first_row += 1
    return response


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda response: None, "answered 0 rows of the 3"),
        (cut_short, "not of the size"),
        (displace, "out of turn"),
    ],
)
def test_evaluate_checks_the_rows_answered(client, monkeypatch, damage, message):
    receive = EvaluateCall.receive
    monkeypatch.setattr(EvaluateCall, "receive", lambda call: damage(receive(call)))
    with pytest.raises(gw.Error, match=message):
        client.compile(MODEL).evaluate({"x": np.ones(3)})


def test_sum_checks_the_rows_covered(client, monkeypatch):
    call = client._cluster.servers[0].sum

    def partial_sum(request):
        response = call(request)
        response.terms[0].row_count -= 1
        return response

    monkeypatch.setattr(client._cluster.servers[0], "sum", partial_sum)
    with pytest.raises(gw.Error, match=r"\(0, 2, 1\)\] in place of \[\(0, 3, 1\)"):
        client.compile(MODEL).sum(client.upload({"x": np.ones(3)}))


def spoil_sums(client, monkeypatch, damage):
    call = client._cluster.servers[0].sum

    def spoiled(request):
        response = call(request)
        damage(response.terms[-1].points[-1])
        return response

    monkeypatch.setattr(client._cluster.servers[0], "sum", spoiled)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda s: s.gradient.append(1), "2 numbers as the gradient in place of 1"),
        (lambda s: s.hessian.pop(), "0 numbers as the hessian in place of 1"),
        (lambda s: s.moments.gradient.pop(), "as the moments.gradient"),
        (lambda s: s.moments.outer.append(1), "as the moments.outer"),
        (lambda s: s.ClearField("moments"), "left out the moments"),
    ],
)
def test_sum_checks_the_sizes_of_derivatives(client, monkeypatch, damage, message):
    spoil_sums(client, monkeypatch, damage)
    with pytest.raises(gw.Error, match=message):
        client.compile(MODEL).sum(client.upload({"x": np.ones(3)}), hessian=True, moments=True)


@pytest.mark.parametrize("point", [[1.0], [[1.0], [2.0]]])
@pytest.mark.parametrize("normalised", [False, True])
def test_likelihood_checks_the_size_of_a_gradient(client, monkeypatch, point, normalised):
    data = client.upload({"x": np.ones(3)})
    nll = client.likelihood(MODEL, data=data, mc=data if normalised else None)
    spoil_sums(client, monkeypatch, lambda s: s.gradient.pop())
    with pytest.raises(gw.Error, match="0 numbers as the gradient"):
        nll.grad(point)

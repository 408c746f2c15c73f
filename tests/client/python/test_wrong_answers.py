"""An answer that does not cover what was asked is an error, never a result."""

import numpy as np
import pytest

import gradwire as gw
from gradwire._calls.evaluate_call import EvaluateCall

MODEL = gw.parameter("a", 2.0) * gw.column("x")
BOWL = gw.parameter("a", 2.0) ** 2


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


def spoil(client, monkeypatch, method, damage):
    server = client._cluster.servers[0]
    call = getattr(server, method)

    def spoiled(request):
        response = call(request)
        damage(response)
        return response

    monkeypatch.setattr(server, method, spoiled)


def test_sum_checks_the_rows_covered(client, monkeypatch):
    spoil(client, monkeypatch, "sum", lambda r: setattr(r.terms[0], "row_count", 2))
    with pytest.raises(gw.Error, match=r"\(0, 2, 1\)\] in place of \[\(0, 3, 1\)"):
        client.compile(MODEL).sum(client.upload({"x": np.ones(3)}))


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
    spoil(client, monkeypatch, "sum", lambda r: damage(r.terms[-1].points[-1]))
    with pytest.raises(gw.Error, match=message):
        client.compile(MODEL).sum(client.upload({"x": np.ones(3)}), hessian=True, moments=True)


@pytest.mark.parametrize("point", [[1.0], [[1.0], [2.0]]])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda r: r.answers[0].gradients.pop(), "numbers as the gradients"),
        (lambda r: r.answers[0].values.append(1), "numbers as the values"),
        (lambda r: r.answers.pop(), "answered 0 of 1 likelihoods"),
    ],
)
def test_likelihood_checks_the_size_of_its_answer(client, monkeypatch, point, damage, message):
    nll = client.likelihood(MODEL, data=client.upload({"x": np.ones(3)}))
    spoil(client, monkeypatch, "evaluate_likelihood", damage)
    with pytest.raises(gw.Error, match=message):
        nll.grad(point)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda r: r.outcomes.pop(), "one fit with 0 outcomes"),
        (lambda r: r.outcomes[0].values.pop(), "0 numbers as the values"),
        (lambda r: r.outcomes[0].errors.covariance.pop(), "0 numbers as the covariance"),
        (lambda r: r.outcomes[0].ClearField("status"), "unknown status 0"),
    ],
)
def test_fit_checks_its_outcome(client, monkeypatch, damage, message):
    spoil(client, monkeypatch, "fit_once", damage)
    with pytest.raises(gw.Error, match=message):
        gw.fit(BOWL, client=client)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda r: r.ClearField("outcomes"), "with 3 fits unanswered"),
        (lambda r: r.outcomes.extend(r.outcomes[:]), "out of turn"),
    ],
)
def test_many_fits_check_that_each_has_one_outcome(watched, wire, damage, message):
    wire.on_fit_response = lambda call, response: damage(response)
    with pytest.raises(gw.Error, match=message):
        gw.fit_many(BOWL, starts=3, client=watched)

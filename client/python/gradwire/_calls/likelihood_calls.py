"""Asks for the values and derivatives of likelihoods, at any number of points, in few requests."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import Error
from gradwire._calls.likelihoods import Inputs, SentLikelihood
from gradwire._calls.sum_calls import POINT_FRAMING, Load, how_many_fit, room_on
from gradwire._calls.sums import wrong_size
from gradwire._model.points import Points
from gradwire.v1 import fit_pb2, service_pb2


class Query(NamedTuple):
    """What is wanted of one likelihood."""

    likelihood: SentLikelihood
    points: Points
    derivatives: service_pb2.Derivatives
    find_faults: bool = False
    noise: bool = False


class Values(NamedTuple):
    """A query's answer. The arrays have a leading axis for the points."""

    values: Array  # +inf at an invalid point, where the derivatives are NaN.
    gradients: Array | None
    hessians: Array | None
    faults: dict[int, str]  # By point, if they were asked for.
    noise: Array | None


class StepCall:
    """Asks at one point after another, as a user's minimiser does. Thread-safe.

    The server waits while this runs, so the request is built once and only its point is changed.
    """

    def __init__(self, likelihood: SentLikelihood, gradient: bool) -> None:
        self._likelihood, self._gradient = likelihood, gradient
        # Each belongs to the thread that has taken it out, and is kept with its point.
        self._idle: list[tuple[service_pb2.EvaluateLikelihoodRequest, service_pb2.Points]] = []

    def __call__(self, point: Points) -> tuple[float, Array | None]:
        try:
            request, place = self._idle.pop()
        except IndexError:
            request, place = self._new_request()
        place.free_values[:] = point.free[0].tolist()
        if point.fixed:
            place.fixed_values[:] = point.fixed
        (answer,) = _ask(self._likelihood.inputs, request)
        self._idle.append((request, place))
        (value,) = _sized(answer.values, "values", 1)
        if not self._gradient:
            return value, None
        return value, np.array(_sized(answer.gradients, "gradients", self._likelihood.side))

    def _new_request(self) -> tuple[service_pb2.EvaluateLikelihoodRequest, service_pb2.Points]:
        request = service_pb2.EvaluateLikelihoodRequest()
        query = request.queries.add(
            likelihood=self._likelihood.message,
            points=service_pb2.Points(count=1),
            derivatives=service_pb2.DERIVATIVES_GRADIENT if self._gradient else None,
        )
        # A step needs no names or settings, and a thousand of them would take longer than its sums.
        for parameter in query.likelihood.parameters:
            parameter.CopyFrom(fit_pb2.LikelihoodParameter(fixed=parameter.fixed))
        return request, query.points


class _Piece(NamedTuple):
    """Consecutive points of a query."""

    query: Query
    points: service_pb2.Points
    load: Load
    answers: list[service_pb2.LikelihoodValues]  # The query's, in order.


def evaluate(queries: Sequence[Query]) -> list[Values]:
    """Answers them in order. All are of one client."""
    room = room_on(queries[0].likelihood.inputs.cluster)
    answers: list[list[service_pb2.LikelihoodValues]] = [[] for _ in queries]
    pieces = [
        piece
        for query, own in zip(queries, answers, strict=True)
        for piece in _pieces(query, own, room)
    ]
    while pieces:
        count = how_many_fit(pieces, room)
        sent, pieces = pieces[:count], pieces[count:]
        request = service_pb2.EvaluateLikelihoodRequest()
        for query, points, *_ in sent:
            request.queries.add(
                likelihood=query.likelihood.message,
                points=points,
                derivatives=query.derivatives,
                find_faults=query.find_faults,
                noise=query.noise,
            )
        inputs = Inputs.of([piece.query.likelihood for piece in sent])
        for piece, answer in zip(sent, _ask(inputs, request), strict=True):
            piece.answers.append(answer)
    return [_joined(query, own) for query, own in zip(queries, answers, strict=True)]


def _pieces(
    query: Query, answers: list[service_pb2.LikelihoodValues], room: Load
) -> Iterator[_Piece]:
    """Each point is reckoned as all of its sums, which the server must find room for."""
    side, terms = query.likelihood.side, max(1, query.likelihood.terms)
    hessian = query.derivatives == service_pb2.DERIVATIVES_HESSIAN
    matrix, other = terms * hessian * 8 * side**2, terms * (POINT_FRAMING + 16 * side)
    most = min(room.matrix_bytes // max(1, matrix), room.other_bytes // other, room.points // terms)
    description = query.likelihood.message.ByteSize()
    for points in query.points.messages(most):
        count = points.count
        load = Load(count * matrix, description + count * other, count * terms, terms)
        yield _Piece(query, points, load, answers)


def _ask(
    inputs: Inputs, request: service_pb2.EvaluateLikelihoodRequest
) -> Sequence[service_pb2.LikelihoodValues]:
    """One answer for each query. The request is left as it is."""
    response = inputs.ask_home(lambda server: server.evaluate_likelihood(request))
    if response is None:
        relayed = service_pb2.EvaluateLikelihoodRequest(queries=request.queries, relayed=True)
        while True:
            response = inputs.cluster.call(
                lambda server: server.evaluate_likelihood(relayed), inputs.kernels
            )
            if not response.wanted:
                break
            relayed.relayed_sums.extend(inputs.relay(response.wanted))
    answers: Sequence[service_pb2.LikelihoodValues] = response.answers[:]
    if len(answers) != len(request.queries):
        raise Error(f"the server answered {len(answers)} of {len(request.queries)} likelihoods")
    return answers


def _sized(numbers: Sequence[float], field: str, size: int) -> Sequence[float]:
    if len(numbers) != size:
        raise wrong_size(field, len(numbers), size)
    return numbers[:]


def _joined(query: Query, answers: Sequence[service_pb2.LikelihoodValues]) -> Values:
    count, side = query.points.free.shape

    def read(field: str, *shape: int) -> Array:
        numbers = np.concatenate([np.array(getattr(each, field), np.float64) for each in answers])
        if numbers.size != np.prod(shape):
            raise wrong_size(field, numbers.size, int(np.prod(shape)))
        return numbers.reshape(shape)

    faults: dict[int, str] = {}
    first = 0
    for answer in answers:
        faults |= {first + fault.point: fault.message for fault in answer.faults}
        first += len(answer.values)
    hessian = query.derivatives == service_pb2.DERIVATIVES_HESSIAN
    return Values(
        read("values", count),
        read("gradients", count, side) if query.derivatives else None,
        read("hessians", count, side, side) if hessian else None,
        faults,
        read("noise", count, side, side) if query.noise else None,
    )

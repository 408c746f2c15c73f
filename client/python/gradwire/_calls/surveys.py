"""Asks what a dataset's events look like: see Survey in fit.proto."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gradwire._calls.shards import Shard
from gradwire._calls.sum_calls import ShardSum, send_terms
from gradwire._transport.cluster import Cluster
from gradwire.v1 import fit_pb2, service_pb2


def are_even(cluster: Cluster, shards: Sequence[Shard], columns: Iterable[str]) -> bool:
    """Whether these columns are those of a grid or a quadrature rule."""
    request = fit_pb2.SurveyRequest(columns=sorted(set(columns)), spacing=True)
    return all(survey.even for survey in _surveys(cluster, shards, request))


def weight_squares(cluster: Cluster, shards: Sequence[Shard]) -> float:
    return sum(s.weight_squares for s in _surveys(cluster, shards, fit_pb2.SurveyRequest()))


def _surveys(
    cluster: Cluster, shards: Sequence[Shard], request: fit_pb2.SurveyRequest
) -> list[fit_pb2.Survey]:
    terms = [
        ShardSum(
            None, s, service_pb2.Term(dataset=s.reference, first_row=s.first_row, survey=request)
        )
        for s in shards
    ]
    return [result.survey for result in send_terms(cluster, terms)]

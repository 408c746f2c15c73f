"""Turns what a user gives to be fitted into likelihoods of one client."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from gradwire._base.errors import InvalidArgumentError
from gradwire._likelihood.likelihood import Likelihood
from gradwire._likelihood.parts import TermPart
from gradwire._model.expression import Expression
from gradwire._model.graph import walk
from gradwire._transport.cluster import Cluster, private_cluster

if TYPE_CHECKING:
    from gradwire._client import Client

Objective: TypeAlias = Likelihood | Expression

# The server that fits expressions which come with no client, for as long as a result refers to it.
_spare: weakref.WeakSet[Cluster] = weakref.WeakSet()


def as_likelihoods(given: Sequence[object], client: Client | None, caller: str) -> list[Likelihood]:
    """The client is that of the likelihoods and the integrals, or `client`, or a private one."""
    objectives: list[Objective] = []
    clusters: set[Cluster] = set()
    for each in given:
        if isinstance(each, Likelihood):
            clusters.add(each._cluster)
            free = bool(each._space.names)
        elif isinstance(each, Expression):
            clusters.update(n._attribute._cluster for n in walk(each) if n._operation == "integral")
            free = any(not parameter.fixed for parameter in each.parameters)
        else:
            raise InvalidArgumentError(
                f"{caller} takes a likelihood, or an expression of parameters, but got "
                f"{type(each).__name__}"
            )
        if not free:
            raise InvalidArgumentError("the model has no free parameters to fit")
        objectives.append(each)
    if client is not None:
        if not isinstance(named := getattr(client, "_cluster", None), Cluster):
            raise InvalidArgumentError(
                f"client must be from gw.connect or gw.local, but is {type(client).__name__}"
            )
        clusters.add(named)
    if len(clusters) > 1:
        raise InvalidArgumentError("the likelihoods and integrals must all be of one client")
    if not objectives:
        return []
    cluster = clusters.pop() if clusters else _spare_cluster()
    cluster.check_open()
    role = "an expression to fit"
    return [
        each
        if isinstance(each, Likelihood)
        else Likelihood(cluster, [TermPart.of(cluster, each, role)])
        for each in objectives
    ]


def _spare_cluster() -> Cluster:
    for cluster in list(_spare):
        if not cluster.servers[0].has_ended:
            return cluster
    # It only interprets expressions, so it leaves any GPU alone.
    _spare.add(cluster := private_cluster(["--backend=cpu"]))
    return cluster

"""A likelihood as it travels, and the way to the servers that hold its parts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import grpc

from gradwire._base.errors import Error
from gradwire._calls.kernels import SentKernel
from gradwire._calls.shards import Shard
from gradwire._calls.sum_calls import ShardSum, send_terms
from gradwire._transport.cluster import Cluster
from gradwire._transport.connection import Connection
from gradwire._transport.recovery import Recovery
from gradwire.v1 import fit_pb2, service_pb2


@dataclass(frozen=True, eq=False)
class Inputs:
    """The kernels and shards that one or more likelihoods name."""

    cluster: Cluster
    kernels: Sequence[SentKernel]
    shards: Sequence[Shard]

    @staticmethod
    def of(likelihoods: Sequence[SentLikelihood]) -> Inputs:
        return Inputs(
            likelihoods[0].inputs.cluster,
            list({k.id: k for each in likelihoods for k in each.inputs.kernels}.values()),
            list(dict.fromkeys(shard for each in likelihoods for shard in each.inputs.shards)),
        )

    def ask_home(self, attempt: Callable[[Connection], Any]) -> Any:
        """Runs `attempt` until it succeeds, on the server that has every shard.

        Returns its response, or None if no one server has them all.
        """
        recovery = None
        while True:
            homes = {shard.home() for shard in self.shards} or {self.cluster.view().up[0]}
            server = homes.pop()
            if homes:
                return None
            server.check_open()
            try:
                response = attempt(server)
            except grpc.RpcError as caught:
                failure = caught
            else:
                server.heard_from(response.server_instance)
                return response
            recovery = recovery or Recovery()
            recovery.prepare_retry(server, failure, (*self.kernels, *self.shards))

    def relay(self, wanted: Iterable[service_pb2.Term]) -> list[service_pb2.TermResult]:
        """Has the terms that one server wants summed where their shards are."""
        kernels = {kernel.id: kernel for kernel in self.kernels}
        shards = {(shard.id, shard.first_row): shard for shard in self.shards}
        terms = []
        for message in wanted:
            kernel = kernels.get(message.kernel_id)
            shard = shards.get((message.dataset.id, message.first_row))
            if shard is None or (kernel is None and message.kernel_id):
                raise Error(
                    f"the server wants a sum of kernel {message.kernel_id[:12]} over dataset "
                    f"{message.dataset.id[:12]}, which is no part of the likelihood"
                )
            message.dataset.CopyFrom(shard.reference)  # Equal shards have holds of their own.
            terms.append(ShardSum(kernel, shard, message))
        return send_terms(self.cluster, terms)


@dataclass(frozen=True, eq=False)
class SentLikelihood:
    """A likelihood whose kernels and datasets have been sent. Its message is never changed."""

    message: fit_pb2.Likelihood
    inputs: Inputs  # Its shards are in the message's order.
    side: int  # How many free parameters it has.
    terms: int  # How many sums over a shard it takes at a point.
    # The model that its toys come from, if not itself. Its inputs follow the likelihood's own.
    truth: fit_pb2.Likelihood | None = None

    @property
    def messages(self) -> list[fit_pb2.Likelihood]:
        return [self.message] if self.truth is None else [self.message, self.truth]

    def with_truth(self, truth: SentLikelihood) -> SentLikelihood:
        own, other = self.inputs, truth.inputs
        inputs = Inputs(own.cluster, [*own.kernels, *other.kernels], [*own.shards, *other.shards])
        return replace(self, inputs=inputs, truth=truth.message)

    def changed(self, fixed: Sequence[float], errors: fit_pb2.ErrorMethod) -> SentLikelihood:
        """The same, with this method for its errors, and these values if any for those fixed."""
        if not fixed and not errors:
            return self
        message = fit_pb2.Likelihood()
        message.CopyFrom(self.message)
        message.errors = errors
        for parameter, value in zip(
            (p for p in message.parameters if p.fixed), fixed, strict=False
        ):
            parameter.value = value
        return replace(self, message=message)

    def list_entries(self) -> int:
        """How many its messages have, which a server limits for a whole request."""
        return len(self.inputs.shards) + sum(
            1
            + len(message.parameters)
            + len(message.integrals)
            + sum(1 + len(part.observables) for part in message.parts)
            + sum(1 + len(dataset.recounts) for dataset in message.datasets)
            for message in self.messages
        )


def most_list_entries(cluster: Cluster) -> int:
    """A little less than a server takes in one request: see docs/internals/protocol.md."""
    return sum(map(cluster.limit, ("values", "parameters", "terms")))

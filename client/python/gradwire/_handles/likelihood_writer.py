"""Writes the lists of a likelihood's message: see fit.proto."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from gradwire._calls.kernels import SentKernel
from gradwire._calls.likelihoods import Inputs, SentLikelihood
from gradwire._calls.shards import Shard
from gradwire._handles.dataset import Dataset, Nature
from gradwire._handles.kernel import Kernel
from gradwire._model.leaves import Parameter
from gradwire._model.observables import Observable
from gradwire._transport.cluster import Cluster
from gradwire.v1 import fit_pb2


class LikelihoodWriter:
    """Lists each dataset and integral once, by first appearance."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self.message = fit_pb2.Likelihood()
        self.kernels: dict[str, SentKernel] = {}
        self.shards: list[Shard] = []
        self.handles: dict[Dataset, int] = {}  # With their places in the message.
        self.terms = 0
        self._parameters = {parameter.name: k for k, parameter in enumerate(parameters)}
        self._datasets: dict[tuple[str, int, Nature], int] = {}
        self._integrals: dict[tuple[bytes, int], int] = {}
        for parameter in parameters:
            self._add_parameter(parameter)

    def add_part(
        self,
        form: fit_pb2.PartForm,
        scale: float,
        kernel: Kernel,
        data: Dataset | None = None,
        mc: Dataset | None = None,
        observables: Iterable[Observable] = (),
    ) -> fit_pb2.LikelihoodPart:
        part = self.message.parts.add(form=form, scale=None if scale == 1 else scale)
        if data is not None:
            part.data = self._dataset(data)
            self.terms += data.shard_count
        if mc is not None:
            part.simulation = self._dataset(mc)
            self.terms += mc.shard_count
        part.kernel.CopyFrom(self._bound(kernel))
        for x in observables:
            part.observables.add(column=x.name, ends=[end for ends in x.ranges for end in ends])
        return part

    def add_recount(self, dataset: Dataset, column: str, mean: Kernel) -> None:
        recounts = self.message.datasets[self._dataset(dataset)].recounts
        recounts.add(column=column, mean=self._bound(mean))

    def sent(self, cluster: Cluster) -> SentLikelihood:
        inputs = Inputs(cluster, list(self.kernels.values()), self.shards)
        side = sum(not parameter.fixed for parameter in self.message.parameters)
        return SentLikelihood(self.message, inputs, side, self.terms)

    def _add_parameter(self, parameter: Parameter) -> None:
        added = self.message.parameters.add(
            name=parameter.name, value=parameter.value, fixed=parameter.fixed
        )
        if parameter.fixed:  # A point may hold it anywhere, so its other settings do not travel.
            return
        added.periodic = parameter.periodic
        if parameter.bounds != (-math.inf, math.inf):
            added.bounds.low, added.bounds.high = parameter.bounds
        if parameter.start_range is not None:
            added.start_range.low, added.start_range.high = parameter.start_range

    def _dataset(self, dataset: Dataset) -> int:
        key = dataset.id, dataset.shard_count, dataset._nature
        if key not in self._datasets:
            self._datasets[key] = len(self._datasets)
            origin = int(dataset._origin.id[:16], 16)
            added = self.message.datasets.add(
                weighted=dataset.weighted, origin=origin, **dataset._nature._asdict()
            )
            for shard in dataset._shards:
                added.shards.add(dataset=shard.reference, first_row=shard.first_row)
            self.shards += dataset._shards
        return self.handles.setdefault(dataset, self._datasets[key])

    def _bound(self, kernel: Kernel) -> fit_pb2.BoundKernel:
        self.kernels.setdefault(kernel.id, kernel._sent)
        integrals = kernel._integrals
        return fit_pb2.BoundKernel(
            kernel_id=kernel.id,
            free_arguments=[
                self._integral(*integrals[name]) if name in integrals else self._parameters[name]
                for name in kernel._arguments.names
            ],
            fixed_arguments=[self._parameters[name] for name in kernel._arguments.fixed_names],
        )

    def _integral(self, kernel: Kernel, dataset: Dataset) -> int:
        """Its position as an argument."""
        bound, place = self._bound(kernel), self._dataset(dataset)
        key = bound.SerializeToString(), place
        if key not in self._integrals:
            self._integrals[key] = len(self._parameters) + len(self._integrals)
            self.message.integrals.add(kernel=bound, dataset=place)
            self.terms += dataset.shard_count
        return self._integrals[key]

"""Writes a likelihood's message: see fit.proto.

The order of its lists fixes the bits of every result, and the C++ client follows the same rules.
The samples come first, as they were added, and then any yields of theirs. Then, for each distinct
scale, one part holds the sum of all the known constraints and another that of all the other terms.
Datasets and integrals are listed once each by first appearance in these parts, and an integral
after those that it reads.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gradwire._calls.kernels import SentKernel
from gradwire._calls.likelihoods import Inputs, SentLikelihood
from gradwire._calls.shards import Shard
from gradwire._handles.dataset import Dataset, Nature
from gradwire._handles.kernel import Kernel
from gradwire._likelihood.parts import Part, SamplePart, TermPart
from gradwire._model import functions as f
from gradwire._model.expression import Expression
from gradwire._model.leaves import Parameter
from gradwire._transport.cluster import Cluster
from gradwire.v1 import fit_pb2


class Description(NamedTuple):
    sent: SentLikelihood
    datasets: Sequence[Dataset]  # Every handle that it reads, though equal ones are listed once.


def describe(
    cluster: Cluster, parts: Sequence[Part], parameters: Sequence[Parameter]
) -> Description:
    """Sends the kernels of the terms. Those of the samples are there already."""
    writer = _Writer(parameters)
    for part in parts:
        if isinstance(part, SamplePart):
            data, mc = part.sample.data, part.sample.mc
            added = writer.add_part(part.form, part.scale, part.kernel, data, mc)
            for x in part.observables if part.form == fit_pb2.PART_FORM_DENSITY else ():
                added.observables.add(column=x.name, ends=[end for r in x.ranges for end in r])
    for place, part in enumerate(p for p in parts if isinstance(p, SamplePart)):
        if part.expected is not None:
            writer.add_part(fit_pb2.PART_FORM_YIELD, part.scale, part.expected).density = place
    for form, scale, expression in _merged([p for p in parts if isinstance(p, TermPart)]):
        writer.add_part(form, scale, Kernel(cluster, expression, None))
    inputs = Inputs(cluster, list(writer.kernels.values()), writer.shards)
    side = sum(not parameter.fixed for parameter in parameters)
    sent = SentLikelihood(writer.message, inputs, side, writer.terms)
    return Description(sent, list(writer.handles))


def _merged(terms: Sequence[TermPart]) -> Iterator[tuple[fit_pb2.PartForm, float, Expression]]:
    for scale in dict.fromkeys(term.scale for term in terms):
        for form in fit_pb2.PART_FORM_CONSTRAINT, fit_pb2.PART_FORM_EXPRESSION:
            if alike := [t.expression for t in terms if t.scale == scale and t.form == form]:
                yield form, scale, alike[0] if len(alike) == 1 else f.add(*alike)


class _Writer:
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
    ) -> fit_pb2.LikelihoodPart:
        part = self.message.parts.add(form=form, scale=None if scale == 1 else scale)
        if data is not None:
            part.data = self._dataset(data)
            self.terms += data.shard_count
        if mc is not None:
            part.simulation = self._dataset(mc)
            self.terms += mc.shard_count
        part.kernel.CopyFrom(self._bound(kernel))
        return part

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

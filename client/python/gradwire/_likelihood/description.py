"""Writes a likelihood's message: see fit.proto.

The order of its lists fixes the bits of every result, and the C++ client follows the same rules.
The samples come first, as they were added, and then any yields of theirs. Then, for each distinct
scale, one part holds the sum of all the known constraints and another that of all the other terms.
Datasets and integrals are listed once each by first appearance in these parts, and an integral
after those that it reads.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gradwire._calls.likelihoods import SentLikelihood
from gradwire._handles.dataset import Dataset
from gradwire._handles.kernel import Kernel
from gradwire._handles.likelihood_writer import LikelihoodWriter
from gradwire._likelihood.parts import Part, SamplePart, TemplatePart, TermPart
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
    writer = LikelihoodWriter(parameters)
    for part in parts:
        if isinstance(part, SamplePart):
            data, mc = part.sample.data, part.sample.mc
            xs = part.observables if part.form == fit_pb2.PART_FORM_DENSITY else ()
            writer.add_part(part.form, part.scale, part.kernel, data, mc, xs)
    for place, part in enumerate(p for p in parts if isinstance(p, SamplePart)):
        if part.expected is not None:
            writer.add_part(fit_pb2.PART_FORM_YIELD, part.scale, part.expected).density = place
    for form, scale, expression in _merged([p for p in parts if isinstance(p, TermPart)]):
        writer.add_part(form, scale, Kernel(cluster, expression, None))
    for part in parts:
        if isinstance(part, TemplatePart):
            for column, mean in part.recounts.items():
                writer.add_recount(part.rows, column, Kernel(cluster, mean, None))
    return Description(writer.sent(cluster), list(writer.handles))


def _merged(terms: Sequence[TermPart]) -> Iterator[tuple[fit_pb2.PartForm, float, Expression]]:
    for scale in dict.fromkeys(term.scale for term in terms):
        for form in fit_pb2.PART_FORM_CONSTRAINT, fit_pb2.PART_FORM_EXPRESSION:
            if alike := [t.expression for t in terms if t.scale == scale and t.form == form]:
                yield form, scale, alike[0] if len(alike) == 1 else f.add(*alike)

"""What a fit expects in the bins of one observable, from integrals and with no simulation."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gradwire._base.arrays import Array
from gradwire._calls.likelihood_calls import Query
from gradwire._fitting.quantities import evaluate_located
from gradwire._handles.integrals import integral
from gradwire._handles.rules import with_rules
from gradwire._likelihood.likelihood import Likelihood
from gradwire._likelihood.parts import SamplePart, TermPart
from gradwire._model import functions as f
from gradwire._model.expression import Expression
from gradwire._model.integration import integrate, total
from gradwire._model.leaves import parameter
from gradwire._model.observables import Observable
from gradwire._model.points import Points
from gradwire._model.quadrature import Limits, columns_read
from gradwire.v1.service_pb2 import DERIVATIVES_NONE

_CURVE_POINTS = 600
_LOW, _HIGH = "@from", "@to"


class Curves(NamedTuple):
    """Each array of a prediction has a row for the whole model, and then one for each component."""

    sums: Array  # With a bin below the edges first, and one above them last.
    places: Array  # Along the axis.
    heights: Array  # At those places, in events for each bin. NaN outside the range.


class Predictor:
    """For one sample, at the fitted point."""

    def __init__(self, part: SamplePart, x: Observable, point: Mapping[str, float]) -> None:
        model = part.sample.model
        assert isinstance(model, Expression)
        self._part, self._model, self._x, self._point = part, model, x, point

    def curves(self, edges: Array, components: Mapping[str, set[str]]) -> Curves:
        """Each bin is cut into slices, whose integrals give both its sum and a smooth curve."""
        bin_count = len(edges) - 1
        slices = np.linspace(edges[:-1], edges[1:], -(-_CURVE_POINTS // bin_count), False, axis=1)
        ends = [end for each in self._x.ranges for end in each if edges[0] < end < edges[-1]]
        cuts = np.unique([*slices.ravel(), edges[-1], *ends])
        spans = [(-np.inf, cuts[0]), *itertools.pairwise(cuts.tolist()), (cuts[-1], np.inf)]
        pieces = [(k, own) for k, span in enumerate(spans) for own in self._x.within(*span)]
        owners, limits = np.array([k for k, _ in pieces]), np.array([own for _, own in pieces])

        models = [self._model, *(self._model.project(tags) for tags in components.values())]
        masses = np.array(
            [np.bincount(owners, self._events(m, limits), len(spans)) for m in models]
        )
        places, widths = (cuts[1:] + cuts[:-1]) / 2, np.diff(cuts)
        bins = np.searchsorted(edges, cuts[:-1], side="right")
        sums = np.array([np.bincount([0, *bins, bin_count + 1], row) for row in masses])
        heights = masses[:, 1:-1] / widths * np.diff(edges)[bins - 1]
        heights[:, np.bincount(owners, minlength=len(spans))[1:-1] == 0] = np.nan
        return Curves(sums, places, heights)

    def parameter_count(self) -> int:
        """Of the free parameters that the histogram of this observable depends on."""
        return sum(
            not p.fixed and p.name not in (_LOW, _HIGH) for p in self._mass(self._model).parameters
        )

    def _mass(self, model: Expression) -> Expression:
        """Its integral between two parameters, and over all that was fitted of the other axes."""
        choices: dict[Observable, list[Limits]] = {x: [None] for x in self._part.observables}
        if (bins := self._part.sample._bins) is not None:
            for x, own in zip(bins.axes, bins.seen.edges or (), strict=True):
                if tuple(inside := x.within(float(own[0]), float(own[-1]))) != x.ranges:
                    choices[x] = list(inside)
        choices[self._x] = [(parameter(_LOW, self._x.low), parameter(_HIGH, self._x.high))]
        boxes = itertools.product(*choices.values())
        return f.add(*(integrate(model, dict(zip(choices, box, strict=True))) for box in boxes))

    def _events(self, model: Expression, limits: Array) -> Array:
        data, cluster = self._part.sample.data, self._part.kernel._cluster
        events = self._mass(model)
        # With conditional columns, each event of the data adds its own normalised shape.
        if columns_read(events) or not self._part.sample.extended:
            whole = total(self._model)
            events = events / whole
            events = integral(events, data) if columns_read(events) else events * data.weight_sum
            if self._part.sample.extended:
                events = events * whole / data.weight_sum
        events = with_rules(events, cluster, self._part.refinement)
        term = Likelihood(cluster, [TermPart.of(cluster, events, "a projection")])
        space = term._space
        point = space.resolve({p.name: self._point.get(p.name, p.value) for p in space.parameters})
        free = np.repeat(point.free, len(limits), axis=0)
        for name, values in zip((_LOW, _HIGH), limits.T, strict=True):
            if name in space.place:
                free[:, space.place[name]] = values
        query = Query(term._sent(), Points(free, point.fixed, True), DERIVATIVES_NONE)
        return evaluate_located([query], term._datasets)[0].values

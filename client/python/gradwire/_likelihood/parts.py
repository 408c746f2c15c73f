"""The parts that a likelihood adds up: samples of events, and terms of parameters alone."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import InvalidArgumentError
from gradwire._calls.shards import upload_shards
from gradwire._calls.sums import Moments, Sum
from gradwire._calls.upload_planning import plan_upload
from gradwire._handles.chain import Fault, Request, arguments, faults_in, hides_slopes, summed
from gradwire._handles.dataset import Dataset, Family, check_usable
from gradwire._handles.kernel import Kernel, use_message
from gradwire._handles.tasks import Task, together
from gradwire._likelihood.spikes import spike_directions
from gradwire._likelihood.step_call import StepSum
from gradwire._model.constraints import is_measurement
from gradwire._model.expression import REAL, Expression, Operand, as_intensity, describe, floating
from gradwire._model.lowering import GradientKernel
from gradwire._model.points import Points
from gradwire._transport.cluster import Cluster
from gradwire.v1.service_pb2 import SUMMAND_LOG, SUMMAND_VALUE

_BAD_DATA = "data rows have an intensity that is not positive, or not finite with its derivatives"
_BAD_MC = "mc rows have an intensity that is not finite with its derivatives"


@dataclass(frozen=True, eq=False)
class Sample:
    """What one call of `Client.likelihood` was given."""

    model: Expression | GradientKernel
    data: Dataset
    mc: Dataset | None
    extended: bool


class Spike(NamedTuple):
    """A sample whose negative weights make a minimum, and a small step of its kernel out of it."""

    part: SamplePart
    at: Points  # Two points of the kernel that the server holds.


@dataclass
class Jet:
    """A negative log-likelihood and its derivatives. Arrays have a leading axis for the points."""

    value: Array
    gradient: Array | None = None
    hessian: Array | None = None
    faults: dict[int, Fault] = field(default_factory=dict)
    # The rest comes only with a Hessian for a fit.
    variance: Array | None = None  # Of the gradient, between repetitions of the experiment.
    constrained: Array | None = None  # The constraints' share of that.
    unit: Array | None = None  # The change in value that counts as 1 would with no weights.
    events: Array | float = 0.0  # The effective size of the data.
    spikes: dict[int, Spike] = field(default_factory=dict)


# The events of negative weight in each weighted sample, if it has any and they could be selected.
Negatives = dict["SamplePart", Dataset]


class SamplePart:
    def __init__(
        self,
        cluster: Cluster,
        model: Operand | GradientKernel,
        data: Dataset,
        mc: Dataset | None,
        extended: bool,
    ) -> None:
        if not isinstance(model, GradientKernel):
            model = as_intensity(model)
        intensity = model.root if isinstance(model, GradientKernel) else model
        if intensity.kind != "real":
            raise InvalidArgumentError(
                f"an intensity must be real but is {describe(intensity)}; "
                "gw.norm_sqr or gw.real makes a complex one real"
            )
        if isinstance(model, GradientKernel) and model.component != "real":
            raise InvalidArgumentError("a likelihood needs derivatives of the real component")
        if extended and mc is None:
            raise InvalidArgumentError("an extended likelihood needs mc, to predict the yield")

        self.sample = Sample(model, data, mc, bool(extended))
        self.terms = [(data, SUMMAND_LOG)]
        uses = [use_message("log", gradient=True)]
        if mc is not None:
            self.terms.append((mc, SUMMAND_VALUE))
            uses.append(use_message("value", gradient=True))
        for dataset, _ in self.terms:
            check_usable(dataset, cluster)
        self.kernel = Kernel(cluster, model, uses)
        for role, (dataset, _) in zip(("data", "mc"), self.terms, strict=False):
            self.kernel._check_columns(dataset, role)

    def jet(self, points: Points, request: Request, negatives: Negatives | None) -> Task[Jet]:
        """With `negatives`, it also has what a fit needs to judge a minimum."""
        kernel, data, mc = self.kernel, self.sample.data, self.sample.mc
        weighted = negatives is not None and data.weighted
        chain = yield from arguments(kernel, points, request)
        searches = request.explains or hides_slopes(kernel)
        over = partial(summed, kernel, chain=chain, request=request, searches=searches)
        tasks = [over(data, SUMMAND_LOG, moments=weighted)]
        if mc is not None:
            tasks.append(over(mc, SUMMAND_VALUE))
        subset = (negatives or {}).get(self)
        if subset is not None:
            tasks.append(over(subset, SUMMAND_LOG, moments=True, resample_as=data))
        answers = yield from together(tasks)

        logs, weight_sums = answers[0]
        jet = Jet(-logs.value, faults=faults_in(logs, data, _BAD_DATA))
        centre = None
        with np.errstate(all="ignore"):
            if request.order:
                jet.gradient = -logs.gradient
            if request.order == 2:
                jet.hessian = -logs.hessian
            if mc is not None:
                jet.faults = faults_in(answers[1].sum, mc, _BAD_MC) | jet.faults
                centre = self._normalise(jet, answers[1].sum, weight_sums)
            if subset is not None:
                assert jet.hessian is not None
                for k, step in spike_directions(logs, answers[-1].sum, jet.hessian).items():
                    at = chain.points.free[k]
                    jet.spikes[k] = Spike(
                        self, Points(np.array([at, at + step]), chain.points.fixed, True)
                    )
            if jet.gradient is not None:
                if jet.hessian is not None:
                    jet.hessian = chain.hessians(jet.hessian, jet.gradient)
                jet.gradient = chain.vectors(jet.gradient)
            if weighted:
                assert logs.moments is not None
                jet.variance = chain.outer(_score_variance(logs.moments, centre))
                jet.unit = logs.moments.weight_squares / np.abs(weight_sums)
                jet.events = np.nan_to_num(np.abs(weight_sums) / jet.unit)
            else:
                jet.events = data.row_count
        jet.faults |= chain.faults
        return jet

    def step(self, sums: Iterator[StepSum]) -> StepSum:
        """What `jet` gives, by the server's arguments. It takes one of `sums` for each term."""
        data = next(sums)
        if self.sample.mc is None:
            return StepSum(-data.value, [-slope for slope in data.gradient], data.valid)
        mc = next(sums)
        if not (data.valid and mc.valid and mc.value > 0):
            return StepSum(math.inf, [], False)
        if self.sample.extended:
            normalisation, total, weight = mc.value, 1.0, 1.0
        else:
            total, weight = mc.value, self.sample.data.weight_sum
            normalisation = weight * math.log(total)
        pairs = zip(data.gradient, mc.gradient, strict=True)
        slopes = [-slope + pull / total * weight for slope, pull in pairs]
        return StepSum(-data.value + normalisation, slopes, True)

    def _normalise(self, jet: Jet, mc: Sum, weight_sums: Array) -> Array | None:
        """Adds the term of S. Returns S' / S if that is taken from each event's score."""
        totals = mc.value
        for k in np.flatnonzero(~(totals > 0)):
            fault = Fault(f"the sum over mc must be positive but is {totals[k]}")
            jet.faults.setdefault(int(k), fault)
        if self.sample.extended:
            jet.value += totals
            if jet.gradient is not None:
                jet.gradient += mc.gradient
            if jet.hessian is not None:
                jet.hessian += mc.hessian
            return None
        # Not NumPy's logarithm, whose last bit can depend on the length of the array.
        jet.value += weight_sums * [math.log(s) if s > 0 else math.nan for s in totals.tolist()]
        if jet.gradient is None:
            return None
        scores: Array = mc.gradient / totals[:, None]  # S first: W over a tiny S could overflow.
        jet.gradient += scores * weight_sums[:, None]
        if jet.hessian is not None:
            # Of W ln S, it is W (S'' / S - outer(S' / S, S' / S)).
            curvature = mc.hessian / totals[:, None, None] - scores[:, :, None] * scores[:, None, :]
            jet.hessian += curvature * weight_sums[:, None, None]
        return scores


def _score_variance(moments: Moments, centre: Array | None) -> Array:
    """The sum of w^2 outer(g - c, g - c), where g - c is an event's score."""
    variance: Array = moments.outer
    if centre is not None:
        pull = moments.gradient - 0.5 * moments.weight_squares[:, None] * centre
        cross = pull[:, :, None] * centre[:, None, :]
        variance = variance - (cross + cross.transpose(0, 2, 1))
    return variance


class TermPart:
    """An expression of parameters, which the server takes as a sum over one event."""

    def __init__(self, cluster: Cluster, term: Operand, role: str = "a constraint") -> None:
        expression = floating(role, term, REAL)
        self.known_measurement = is_measurement(expression)
        self.kernel = Kernel(cluster, expression, [use_message("value", gradient=True)])
        if self.kernel.column_names:
            raise InvalidArgumentError(
                f"{role} must depend on parameters alone, but it reads column "
                f"{self.kernel.column_names[0]!r}; gw.integral sums over events"
            )
        self._one_event = _one_event(cluster)
        self.terms = [(self._one_event, SUMMAND_VALUE)]

    def jet(self, points: Points, request: Request, negatives: Negatives | None) -> Task[Jet]:
        chain = yield from arguments(self.kernel, points, request)
        answer = yield from summed(self.kernel, self._one_event, SUMMAND_VALUE, chain, request)
        total = chain.apply(answer.sum)
        fault = Fault("a constraint is not finite with its derivatives")
        faults = dict.fromkeys(map(int, np.flatnonzero(total.invalid_count)), fault) | chain.faults
        return Jet(total.value, total.gradient, total.hessian, faults, constrained=total.hessian)

    def step(self, sums: Iterator[StepSum]) -> StepSum:
        return next(sums)


def _one_event(cluster: Cluster) -> Dataset:
    origin = plan_upload({"one": np.ones(1)}, None, None, None, None, None)
    return Dataset(cluster, upload_shards(cluster, origin, None), origin, origin.id, Family())

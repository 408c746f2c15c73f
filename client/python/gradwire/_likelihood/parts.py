"""The parts that a likelihood adds up: samples of events, and terms of parameters alone."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, TypeAlias

from gradwire._base.arrays import Array
from gradwire._base.errors import InvalidArgumentError
from gradwire._calls.sums import derivatives_field
from gradwire._handles.dataset import Dataset, check_columns, check_usable
from gradwire._handles.integrals import check_names
from gradwire._handles.kernel import Kernel, use_message
from gradwire._handles.rules import Refinement, ruled_observables, with_rules
from gradwire._likelihood.ranges import check_within
from gradwire._likelihood.reactions import Reaction
from gradwire._model import settings
from gradwire._model.constraints import is_measurement
from gradwire._model.expression import REAL, Expression, Operand, as_intensity, describe, floating
from gradwire._model.graph import walk
from gradwire._model.histograms import Histogram
from gradwire._model.integration import integrate, is_one
from gradwire._model.leaves import HIGH_OF, LOW_OF, Parameter, column
from gradwire._model.lowering import GradientKernel
from gradwire._model.observables import Observable, observables_of
from gradwire._model.quadrature import columns_read
from gradwire._transport.cluster import Cluster
from gradwire.v1 import fit_pb2, service_pb2

# In a binned likelihood: what turns a bin's sum of weights into a count.
SCALE_COLUMN = "@scale"


class Bins(NamedTuple):
    """The histogram of a binned likelihood."""

    axes: tuple[Observable, ...]
    seen: Histogram
    fitted: Array  # Whether each bin lies in the ranges.


@dataclass(frozen=True, eq=False)
class Sample:
    """The model and the events of one of the likelihoods that were added together.

    In a binned likelihood, both datasets have a row for each bin.

    Attributes:
        model: The intensity, or the residual of a sum of squares.
        data: The events, with any background as negative weights.
        mc: The simulation, if there is one.
        extended: Whether the yield is fitted too.
        reaction: What an AmpTools configuration says of it, if it came from one.

    Examples:
        >>> result.fractions(nll.samples[0].model, over=nll.samples[0].mc)
    """

    model: Expression | GradientKernel
    data: Dataset
    mc: Dataset | None
    extended: bool
    _bins: Bins | None = None
    reaction: Reaction | None = None


@dataclass(frozen=True, eq=False)
class SamplePart:
    """A sum over events."""

    sample: Sample
    form: fit_pb2.PartForm
    kernel: Kernel
    scale: float = 1.0
    observables: tuple[Observable, ...] = ()
    expected: Kernel | None = None  # The yield, if it is extended and has no simulation.
    ruled: tuple[str, ...] = ()  # The observables that it takes quadratures over.
    refinement: Refinement = field(default_factory=Refinement)
    # Those that were made of it to check it. They keep their rules on the server.
    _probes: dict[str, SamplePart] = field(default_factory=dict, init=False)

    @staticmethod
    def of_intensity(
        cluster: Cluster,
        model: Operand | GradientKernel,
        data: Dataset,
        mc: Dataset | None,
        extended: bool,
        reaction: Reaction | None = None,
    ) -> SamplePart:
        sample = Sample(_real("an intensity", model), data, mc, bool(extended), None, reaction)
        part = SamplePart.of_sample(cluster, sample)
        for role, dataset in {"data": data, "mc": mc}.items():
            if dataset is not None:
                check_within(dataset, part.observables, role)
        return part

    @staticmethod
    def of_sample(cluster: Cluster, sample: Sample) -> SamplePart:
        with_mc = fit_pb2.PART_FORM_EXTENDED if sample.extended else fit_pb2.PART_FORM_NORMALISED
        form = fit_pb2.PART_FORM_DENSITY if sample.mc is None else with_mc
        return _compiled(cluster, sample, form, Refinement())

    @staticmethod
    def of_residual(
        cluster: Cluster, residual: Operand | GradientKernel, data: Dataset
    ) -> SamplePart:
        sample = Sample(_real("a residual", residual), data, None, False)
        return _compiled(cluster, sample, fit_pb2.PART_FORM_LEAST_SQUARES, Refinement())

    def refined(self, refinement: Refinement) -> SamplePart:
        """The same, with other rules for its quadratures."""
        if (known := self._probes.get(repr(refinement))) is not None:
            return known
        part = _compiled(self.kernel._cluster, self.sample, self.form, refinement)
        part = replace(part, scale=self.scale)
        return self._probes.setdefault(repr(refinement), part) if refinement.is_probe else part

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.kernel.parameters

    def with_leaves(self, leaves: Mapping[str, Expression]) -> SamplePart:
        """The same, with these expressions in place of the parameters of their names."""
        if leaves.keys().isdisjoint(self.kernel._space.place):
            return self
        model = self.sample.model
        if isinstance(model, GradientKernel):
            named = zip(model.names or self.kernel.parameter_names, model.derivatives, strict=True)
            kept = {name: derivative for name, derivative in named if name not in leaves}
            root, *derivatives = settings.with_leaves([model.root, *kept.values()], leaves)
            model = GradientKernel(root, tuple(derivatives), tuple(kept), model.component)
        else:
            (model,) = settings.with_leaves([model], leaves)
        sample = replace(self.sample, model=model)
        fixed = _compiled(self.kernel._cluster, sample, self.form, self.refinement)
        return replace(fixed, scale=self.scale)


def data_use(form: fit_pb2.PartForm, gradient: bool, hessian: bool = False) -> service_pb2.Use:
    """How the server runs a sample's kernel over its data."""
    squares = form == fit_pb2.PART_FORM_LEAST_SQUARES
    summand = service_pb2.SUMMAND_HALF_SQUARE if squares else service_pb2.SUMMAND_LOG
    return service_pb2.Use(summand=summand, derivatives=derivatives_field(gradient, hessian))


def _real(role: str, model: Operand | GradientKernel) -> Expression | GradientKernel:
    if not isinstance(model, GradientKernel):
        model = as_intensity(model)
    root = model.root if isinstance(model, GradientKernel) else model
    if root.kind != "real":
        raise InvalidArgumentError(
            f"{role} must be real but is {describe(root)}; "
            "gw.norm_sqr or gw.real makes a complex one real"
        )
    if isinstance(model, GradientKernel) and model.component != "real":
        raise InvalidArgumentError("a likelihood needs derivatives of the real component")
    return model


def _formulas(
    sample: Sample, observables: Collection[Observable]
) -> tuple[Expression, Expression | None]:
    """The intensity of a row of the data and, if no simulation gives it, the expected yield."""
    model = sample.model
    if isinstance(model, GradientKernel):
        raise InvalidArgumentError(
            "a gradient kernel cannot be normalised over ranges, so it needs mc"
        )
    if sample._bins is not None:
        limits = {x: (column(LOW_OF + x.name), column(HIGH_OF + x.name)) for x in sample._bins.axes}
        return integrate(model, limits) * column(SCALE_COLUMN), None
    whole = integrate(model, dict.fromkeys(observables))
    if not sample.extended:
        return model if is_one(whole) else model / whole, None
    if conditional := columns_read(whole):
        raise InvalidArgumentError(
            f"the model's yield depends on column {min(conditional)!r}, so it cannot be extended; "
            "multiply each yield by a shape of gw.pdf, or by gw.normalised(...)"
        )
    return model, whole


def _compiled(
    cluster: Cluster, sample: Sample, form: fit_pb2.PartForm, refinement: Refinement
) -> SamplePart:
    require_likelihoods(cluster)
    datasets, uses = {"data": sample.data}, [data_use(form, gradient=True)]
    if sample.mc is not None:
        datasets["mc"] = sample.mc
        uses.append(use_message("value", gradient=True))
    for dataset in datasets.values():
        check_usable(dataset, cluster)
    model, expected, ruled = sample.model, None, tuple[str, ...]()
    root = model.root if isinstance(model, GradientKernel) else model
    observables = tuple(observables_of(root).values())
    if observables and (form == fit_pb2.PART_FORM_DENSITY or sample._bins is not None):
        model, expected = _formulas(sample, observables)
    elif sample.extended and sample.mc is None:
        raise InvalidArgumentError(
            "an extended likelihood needs mc, or a model of gw.observable, to predict the yield"
        )
    if observables and isinstance(model, Expression):
        ruled = ruled_observables(model if expected is None else model + expected)
        model = with_rules(model, cluster, refinement)
    kernel = Kernel(cluster, model, uses)
    for role, dataset in datasets.items():
        check_columns(dataset, kernel.column_names, role)
    yields = (
        None
        if expected is None
        else Kernel(cluster, with_rules(expected, cluster, refinement), None)
    )
    return SamplePart(sample, form, kernel, 1.0, observables, yields, ruled, refinement)


def require_likelihoods(cluster: Cluster) -> None:
    cluster.require("fit", "this server is too old to compute likelihoods and fits; upgrade it")


@dataclass(frozen=True, eq=False)
class TermPart:
    """An expression of parameters and integrals. It is sent, with others, when it is first used."""

    expression: Expression
    form: fit_pb2.PartForm
    parameters: tuple[Parameter, ...]
    scale: float = 1.0

    @staticmethod
    def of(cluster: Cluster, term: Operand, role: str) -> TermPart:
        """Refuses now, with no round trip, what could not be sent later."""
        require_likelihoods(cluster)
        expression = floating(role, term, REAL)
        if columns := _columns_read(expression):
            raise InvalidArgumentError(
                f"{role} must depend on parameters alone, but it reads column {columns[0]!r}; "
                "gw.integral sums over events"
            )
        parameters = settings.parameters(expression)
        for node in walk(expression):
            if node._operation == "integral":
                check_names(parameters)
                check_usable(node._attribute, cluster)
                check_columns(node._attribute, sorted(columns_read(node._operands[0])), "integral")
        known = is_measurement(expression)
        form = fit_pb2.PART_FORM_CONSTRAINT if known else fit_pb2.PART_FORM_EXPRESSION
        return TermPart(expression, form, tuple(parameters.values()))

    def with_leaves(self, leaves: Mapping[str, Expression]) -> TermPart:
        """The same, with these parameters in place of those of their names."""
        (expression,) = settings.with_leaves([self.expression], leaves)
        parameters = tuple(settings.parameters(expression).values())
        return replace(self, expression=expression, parameters=parameters)


@dataclass(frozen=True, eq=False, kw_only=True)
class TemplatePart(TermPart):
    """A fit of templates to a histogram, with what a projection needs."""

    FORM: ClassVar = fit_pb2.PART_FORM_CONSTRAINT  # It is -ln L of a measurement of its own.

    seen: Histogram
    components: Mapping[str, tuple[Expression, Histogram]]  # Each one's yield, and its template.
    rows: Dataset  # One for each bin.
    recounts: Mapping[str, Expression]  # What a toy expects in each of their columns of counts.

    def with_leaves(self, leaves: Mapping[str, Expression]) -> TermPart:
        means = settings.with_leaves(list(self.recounts.values()), leaves)
        part = replace(self, recounts=dict(zip(self.recounts, means, strict=True)))
        return TermPart.with_leaves(part, leaves)


def _columns_read(expression: Expression) -> list[str]:
    """Those outside any integral."""
    nodes = walk(expression, stop_at={"integral"})
    return [node._attribute.name for node in nodes if node._operation == "input"]


Part: TypeAlias = SamplePart | TermPart

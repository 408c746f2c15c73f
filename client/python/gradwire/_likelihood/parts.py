"""The parts that a likelihood adds up: samples of events, and terms of parameters alone."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

from gradwire._base.errors import InvalidArgumentError
from gradwire._calls.sums import derivatives_field
from gradwire._handles.dataset import Dataset, check_columns, check_usable
from gradwire._handles.integrals import check_names
from gradwire._handles.kernel import Kernel, use_message
from gradwire._model import settings
from gradwire._model.constraints import is_measurement
from gradwire._model.expression import REAL, Expression, Operand, as_intensity, describe, floating
from gradwire._model.graph import walk
from gradwire._model.leaves import Parameter
from gradwire._model.lowering import GradientKernel
from gradwire._transport.cluster import Cluster
from gradwire.v1 import fit_pb2, service_pb2


@dataclass(frozen=True, eq=False)
class Sample:
    """What one call of `Client.likelihood` or `Client.least_squares` was given."""

    model: Expression | GradientKernel
    data: Dataset
    mc: Dataset | None
    extended: bool


@dataclass(frozen=True, eq=False)
class SamplePart:
    """A sum over events."""

    sample: Sample
    form: fit_pb2.PartForm
    kernel: Kernel
    scale: float = 1.0

    @staticmethod
    def of_intensity(
        cluster: Cluster,
        model: Operand | GradientKernel,
        data: Dataset,
        mc: Dataset | None,
        extended: bool,
    ) -> SamplePart:
        model = _real("an intensity", model)
        if extended and mc is None:
            raise InvalidArgumentError("an extended likelihood needs mc, to predict the yield")
        with_mc = fit_pb2.PART_FORM_EXTENDED if extended else fit_pb2.PART_FORM_NORMALISED
        form = fit_pb2.PART_FORM_DENSITY if mc is None else with_mc
        return _compiled(cluster, Sample(model, data, mc, bool(extended)), form)

    @staticmethod
    def of_residual(
        cluster: Cluster, residual: Operand | GradientKernel, data: Dataset
    ) -> SamplePart:
        sample = Sample(_real("a residual", residual), data, None, False)
        return _compiled(cluster, sample, fit_pb2.PART_FORM_LEAST_SQUARES)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.kernel.parameters

    def with_leaves(self, leaves: Mapping[str, Expression]) -> SamplePart:
        """The same, with these fixed parameters in place of those of their names."""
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
        fixed = _compiled(self.kernel._cluster, replace(self.sample, model=model), self.form)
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


def _compiled(cluster: Cluster, sample: Sample, form: fit_pb2.PartForm) -> SamplePart:
    require_likelihoods(cluster)
    datasets, uses = {"data": sample.data}, [data_use(form, gradient=True)]
    if sample.mc is not None:
        datasets["mc"] = sample.mc
        uses.append(use_message("value", gradient=True))
    for dataset in datasets.values():
        check_usable(dataset, cluster)
    kernel = Kernel(cluster, sample.model, uses)
    for role, dataset in datasets.items():
        check_columns(dataset, kernel.column_names, role)
    return SamplePart(sample, form, kernel)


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
                check_columns(node._attribute, _columns_read(node._operands[0]), "integral")
        known = is_measurement(expression)
        form = fit_pb2.PART_FORM_CONSTRAINT if known else fit_pb2.PART_FORM_EXPRESSION
        return TermPart(expression, form, tuple(parameters.values()))

    def with_leaves(self, leaves: Mapping[str, Expression]) -> TermPart:
        """The same, with these parameters in place of those of their names."""
        (expression,) = settings.with_leaves([self.expression], leaves)
        parameters = tuple(settings.parameters(expression).values())
        return replace(self, expression=expression, parameters=parameters)


def _columns_read(expression: Expression) -> list[str]:
    """Those outside any integral."""
    nodes = walk(expression, stop_at={"integral"})
    return [node._attribute.name for node in nodes if node._operation == "input"]


Part: TypeAlias = SamplePart | TermPart

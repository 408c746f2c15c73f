"""Sums over a dataset that stand inside a model.

Each becomes a parameter of the kernel that the server holds. A likelihood tells the server which
sum that parameter stands for. For a kernel on its own, chain.py asks for the sum first.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gradwire._base.errors import InvalidArgumentError
from gradwire._handles.dataset import Dataset, check_usable
from gradwire._handles.rules import with_rules
from gradwire._model import functions as f
from gradwire._model.expression import NUMBER, Expression, Operand, as_expression, floating
from gradwire._model.graph import rewrite, walk
from gradwire._model.leaves import Parameter, parameter
from gradwire._model.lowering import GradientKernel, Model
from gradwire._model.points import merge_parameters
from gradwire._transport.cluster import Cluster

_PREFIX = "@integral"


def integral(expression: Operand, dataset: Dataset) -> Expression:
    """The weighted sum of `expression` over `dataset`, as a value that reads only parameters.

    It can stand in a model, as to normalise one component, or in a quantity to propagate.

    Examples:
        >>> density = peak / gw.integral(peak, mc)
    """
    check_usable(dataset, getattr(dataset, "_cluster", None))  # type: ignore[arg-type]
    integrand = floating("integral", expression, NUMBER)
    if integrand.kind == "complex":
        return f.complex(integral(f.real(integrand), dataset), integral(f.imag(integrand), dataset))
    return Expression("integral", (integrand,), "real", attribute=dataset)


class Lifted(NamedTuple):
    """A model with its outermost integrals taken out."""

    model: Model
    integrals: dict[str, tuple[Expression, Dataset]]  # By the parameter that stands for each.
    parameters: dict[str, Parameter]  # The user's, by first appearance, integrands included.


def check_names(names: Iterable[str]) -> None:
    """Refuses a parameter, in a model with integrals, that could be taken for one of them."""
    for name in names:
        if name.startswith(_PREFIX):
            raise InvalidArgumentError(f"the name {name!r} is kept for gw.integral")


def lift_integrals(model: Model, cluster: Cluster) -> Lifted | None:
    """None if the model has no integral, and no quadrature."""
    if isinstance(model, GradientKernel):
        if any(node._operation == "integral" for node in walk(model.root, *model.derivatives)):
            raise InvalidArgumentError("a gradient kernel cannot hold gw.integral")
        return None
    roots = [as_expression(v) for v in (model.values() if isinstance(model, Mapping) else [model])]
    nodes = list(walk(*roots))
    operations = {node._operation for node in nodes}
    if "quadrature" in operations:
        roots = [with_rules(root, cluster, None) for root in roots]
    elif "integral" not in operations:
        return None

    parameters = merge_parameters(n._attribute for n in nodes if n._operation == "parameter")
    check_names(parameters)
    integrals: dict[str, tuple[Expression, Dataset]] = {}
    stand_ins: dict[tuple[int, str], Expression] = {}

    def change(node: Expression) -> Expression:
        if node._operation != "integral":
            return node
        key = id(node._operands[0]), node._attribute.id
        if key not in stand_ins:
            name = f"{_PREFIX}{len(integrals)}"
            integrals[name] = node._operands[0], node._attribute
            stand_ins[key] = parameter(name, 1.0)
        return stand_ins[key]

    lifted = rewrite(roots, change, stop_at={"integral"})
    if isinstance(model, Mapping):
        return Lifted(dict(zip(model, lifted, strict=True)), integrals, parameters)
    return Lifted(lifted[0], integrals, parameters)

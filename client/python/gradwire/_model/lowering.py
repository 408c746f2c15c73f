"""Turns expressions into the kernel IR, with no recursion and in linear time."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from gradwire._base.errors import InvalidArgumentError, check_name, unknown_name
from gradwire._model.expression import (
    REAL,
    Expression,
    Kind,
    Operand,
    Shape,
    as_expression,
    floating,
)
from gradwire._model.leaves import Input, Parameter, check_same
from gradwire.v1 import kernel_pb2

_COMPONENTS = {"real": kernel_pb2.COMPONENT_REAL, "imaginary": kernel_pb2.COMPONENT_IMAGINARY}


@dataclass(frozen=True, eq=False)
class GradientKernel:
    """A model that carries its own derivatives. `gw.gradient_kernel` makes one.

    Attributes:
        root: The model's value.
        derivatives: One for each free parameter.
        names: The parameter of each derivative, if they were given by name.
        component: The part of the root that they differentiate: "real" or "imaginary".

    Examples:
        >>> client.compile(gw.gradient_kernel(mean * m, [m]))
    """

    root: Expression
    derivatives: tuple[Expression, ...]
    names: tuple[str, ...] | None
    component: str


Model: TypeAlias = "Operand | Mapping[str, Operand] | GradientKernel"


def gradient_kernel(
    root: Operand,
    derivatives: Iterable[Operand] | Mapping[str, Operand],
    *,
    component: Literal["real", "imaginary"] = "real",
) -> GradientKernel:
    """A model with derivatives of your own, which the server runs as they are given.

    Args:
        root: The model's value.
        derivatives: A real expression for each free parameter, as a dict by name, or as a list in
            order of first appearance.
        component: The part of `root` that they differentiate.

    Examples:
        >>> gw.gradient_kernel(gw.exp(mean * m), {"mean": m * gw.exp(mean * m)})
    """
    if component not in _COMPONENTS:
        raise InvalidArgumentError(f"component must be 'real' or 'imaginary' but is {component!r}")
    if isinstance(derivatives, Expression) or not isinstance(derivatives, Iterable):
        raise InvalidArgumentError("the derivatives must be a list or a dict")
    names = tuple(derivatives) if isinstance(derivatives, Mapping) else None
    given = derivatives.values() if isinstance(derivatives, Mapping) else derivatives
    reals = tuple(floating("gradient_kernel", value, REAL) for value in given)
    return GradientKernel(as_expression(root), reals, names, component)


def lower(model: Model) -> tuple[kernel_pb2.Kernel, tuple[Parameter, ...]]:
    """Returns the kernel, and the settings of its parameters in the kernel's order."""
    lowering = _Lowering()
    kernel = lowering.kernel
    if isinstance(model, GradientKernel):
        kernel.gradient.root = lowering.add(model.root)
        outputs = [lowering.add(derivative) for derivative in model.derivatives]
        if model.names is not None:
            free = [p.name for p in kernel.parameters if not p.fixed]
            outputs = _in_order(free, dict(zip(model.names, outputs, strict=True)))
        kernel.gradient.outputs.extend(outputs)
        kernel.gradient.component = _COMPONENTS[model.component]
    elif isinstance(model, Mapping):
        kernel.cache.SetInParent()
        for name, value in model.items():
            index = lowering.add(as_expression(value))
            kernel.cache.outputs.add(name=check_name("column", name), value=index)
    else:
        kernel.scalar.root = lowering.add(as_expression(model))
    return kernel, tuple(settings for _, settings in lowering.parameters.values())


def _in_order(free: list[str], outputs: dict[str, int]) -> list[int]:
    if extra := outputs.keys() - free:
        raise unknown_name("free parameter", extra.pop(), free)
    if missing := [name for name in free if name not in outputs]:
        raise InvalidArgumentError(f"no derivative is given for parameter {missing[0]!r}")
    return [outputs[name] for name in free]


class _Lowering:
    def __init__(self) -> None:
        self.kernel = kernel_pb2.Kernel(version=1)
        self.parameters: dict[str, tuple[int, Parameter]] = {}
        self._inputs: dict[str, tuple[int, Input]] = {}
        self._by_identity: dict[int, int] = {}
        self._by_structure: dict[Hashable, int] = {}
        self._roots: list[Expression] = []  # Kept alive, so that no id() is reused.

    def add(self, root: Expression) -> int:
        """Appends what `root` needs, operands first and from the left, and returns its index."""
        self._roots.append(root)
        done = self._by_identity
        stack = [(root, False)]
        while stack:
            node, operands_done = stack.pop()
            if operands_done:
                done[id(node)] = self._append(node)
            elif id(node) not in done:
                stack.append((node, True))
                # A density's second operand is only for the client's algebra.
                read = node._operands[:1] if node._operation == "density" else node._operands
                stack.extend((operand, False) for operand in reversed(read))
        return done[id(root)]

    def _append(self, node: Expression) -> int:
        if node._operation in ("tagged", "intensity", "density"):
            return self._by_identity[id(node._operands[0])]
        operands = tuple(self._by_identity[id(operand)] for operand in node._operands)
        attribute = node._attribute
        if node._operation == "integral":
            raise InvalidArgumentError("gw.integral holds a dataset, so it cannot be used here")
        if node._operation == "quadrature":
            raise InvalidArgumentError("a shape that needs a quadrature cannot be used here")
        if isinstance(attribute, Input | Parameter):
            attribute = self._declare(attribute)
        # Floats are compared by their bits, since -0.0 == 0.0.
        inexact = isinstance(attribute, float | complex)
        bits = struct.pack("dd", attribute.real, attribute.imag) if inexact else attribute
        count = len(self._by_structure)
        index = self._by_structure.setdefault((node._operation, operands, bits), count)
        if index == count:
            self.kernel.values.add(
                operation=f"OPERATION_{node._operation.upper()}",
                operands=operands,
                **attribute_field(node._operation, attribute),
            )
        return index

    def _declare(self, leaf: Input | Parameter) -> int:
        declared: dict[str, Any] = self._inputs if isinstance(leaf, Input) else self.parameters
        if leaf.name not in declared:
            declared[leaf.name] = len(declared), leaf
            if isinstance(leaf, Input):
                self.kernel.inputs.add(name=leaf.name, kind=kind_message(leaf.kind, leaf.shape))
            else:
                self.kernel.parameters.add(name=leaf.name, fixed=leaf.fixed)
        index, first = declared[leaf.name]
        check_same(first, leaf)
        return int(index)


def kind_message(kind: Kind, shape: Shape) -> kernel_pb2.Kind:
    rows, columns = (*shape, 0, 0)[:2]
    return kernel_pb2.Kind(base=f"BASE_KIND_{kind.upper()}", rows=rows, columns=columns)


def attribute_field(operation: str, attribute: Any) -> dict[str, Any]:
    match operation:
        case "input" | "parameter" | "component" | "solve_row_adjoint":
            return {"index": attribute}
        case "real_constant" | "int_constant" | "bool_constant":
            return {operation: attribute}
        case "complex_constant":
            return {operation: kernel_pb2.Complex(real=attribute.real, imag=attribute.imag)}
        case "integer_power":
            return {"exponent": attribute}
        case "matrix":
            return {"shape": kernel_pb2.Shape(rows=attribute[0], columns=attribute[1])}
        case "element":
            return {"cell": kernel_pb2.Cell(row=attribute[0], column=attribute[1])}
        case "lookup":
            return {"table": kernel_pb2.Table(entries=array("d", attribute))}
    return {}

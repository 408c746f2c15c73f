"""Turns an expression into the columns, parameters and steps of a model file, and back."""

import contextlib
import math
from typing import Any

from gradwire._base.errors import InvalidArgumentError
from gradwire._formats.model_sources import in_rows, within
from gradwire._model import functions, linear_algebra
from gradwire._model.expression import Expression, constant, describe, expect
from gradwire._model.graph import walk
from gradwire._model.integration import density, total
from gradwire._model.leaves import Input, Parameter, check_same, column, parameter
from gradwire._model.lowering import attribute_field, kind_message
from gradwire._model.observables import observable, observables_of
from gradwire._model.quadrature import MOST_AXES, Axis
from gradwire.v1 import kernel_pb2, model_pb2

_OPERATIONS = {
    number: name.removeprefix("OPERATION_").lower()
    for name, number in kernel_pb2.Operation.items()
    if number
}
_ATTRIBUTES = {
    **dict.fromkeys(("input", "parameter", "component", "solve_row_adjoint"), "index"),
    **{name: name for name in _OPERATIONS.values() if name.endswith("_constant")},
    "integer_power": "exponent",
    "matrix": "shape",
    "element": "cell",
    "lookup": "table",
}


def write_steps(model: Expression, file: model_pb2.ModelFile) -> None:
    indices: dict[int, int] = {}
    written: dict[bytes, int] = {}  # Equal steps are written once.
    declared: dict[str, dict[str, tuple[int, Any]]] = {"input": {}, "parameter": {}}
    observables = observables_of(model)
    whole = None
    if observables and model.kind == "real":
        with contextlib.suppress(InvalidArgumentError):  # It can still be normalised by simulation.
            whole = total(model)
    for node in walk(model, *([] if whole is None else [whole])):
        operation, attribute = node._operation, node._attribute
        operands = [indices[id(operand)] for operand in node._operands]
        step = model_pb2.Step()
        if operation == "integral":
            raise InvalidArgumentError(
                "gw.integral holds a dataset, which a saved model cannot; save the model without it"
            )
        if operation == "tagged":
            step.tagged.CopyFrom(model_pb2.Tagged(operand=operands[0], tags=attribute))
        elif operation == "intensity":
            step.intensity = operands[0]
        elif operation == "density":
            integral = operands[1] if len(operands) > 1 else None
            step.density.CopyFrom(
                model_pb2.Density(operand=operands[0], observables=attribute, integral=integral)
            )
        elif operation == "quadrature":
            axes = [model_pb2.QuadratureAxis(observable=a.name, pieces=a.pieces) for a in attribute]
            step.quadrature.CopyFrom(model_pb2.Quadrature(operand=operands[0], axes=axes))
        else:
            if (leaves := declared.get(operation)) is not None:
                attribute, first = leaves.setdefault(attribute.name, (len(leaves), attribute))
                check_same(first, node._attribute)
            fields = attribute_field(operation, attribute)
            name = f"OPERATION_{operation.upper()}"
            step.value.CopyFrom(kernel_pb2.Value(operation=name, operands=operands, **fields))
        indices[id(node)] = written.setdefault(step.SerializeToString(), len(written))
        if len(written) > len(file.steps):
            file.steps.append(step)
    file.root = indices[id(model)]
    if whole is not None:
        file.total = indices[id(whole)]
    for name, x in observables.items():
        ends = [end for each in x.ranges for end in each]
        file.observables.add(column=declared["input"][name][0], ends=ends)
    file.columns.extend(_write_column(leaf) for _, leaf in declared["input"].values())
    file.parameters.extend(_write_parameter(leaf) for _, leaf in declared["parameter"].values())


def _write_column(leaf: Input) -> kernel_pb2.Input:
    return kernel_pb2.Input(name=leaf.name, kind=kind_message(leaf.kind, leaf.shape))


def _write_parameter(settings: Parameter) -> model_pb2.SavedParameter:
    lower, upper = (end if math.isfinite(end) else None for end in settings.bounds)
    starts = settings.start_range
    return model_pb2.SavedParameter(
        name=settings.name,
        value=settings.value,
        lower=lower,
        upper=upper,
        fixed=settings.fixed,
        periodic=settings.periodic,
        start_range=starts and model_pb2.StartRange(lower=starts[0], upper=starts[1]),
    )


def read_steps(file: model_pb2.ModelFile) -> Expression:
    """Rebuilds the model with the functions that a user would call, which check each step."""
    leaves = {
        "input": [_read_column(saved) for saved in file.columns],
        "parameter": [_read_parameter(saved) for saved in file.parameters],
    }
    if len({saved.name for saved in file.columns}) < len(file.columns):
        raise InvalidArgumentError("it lists a column twice")
    for ranged in file.observables:
        plain, ends = _at(leaves["input"], ranged.column, "column"), list(ranged.ends)
        if plain.kind != "real" or not ends or len(ends) % 2:
            raise InvalidArgumentError(
                "an observable must be a real column, with two ends for each range"
            )
        leaves["input"][ranged.column] = observable(
            plain._attribute.name, in_rows(ends, len(ends) // 2, 2)
        )
    steps: list[Expression] = []
    for index, step in enumerate(file.steps):
        with within(f"step {index}"):
            steps.append(_read_step(step, steps, leaves))
    if not file.HasField("root") or file.root >= len(steps):
        raise InvalidArgumentError(f"its root must be the index of one of its {len(steps)} steps")
    root = steps[file.root]
    used = [settings.name for settings in root.parameters]
    if used != [saved.name for saved in file.parameters]:
        raise InvalidArgumentError(
            "it must list just the parameters that it uses, in order of first appearance: "
            f"{', '.join(used):.300}"
        )
    return root


def _read_column(saved: kernel_pb2.Input) -> Expression:
    base = saved.kind.base
    name = kernel_pb2.BaseKind.Name(base) if base in kernel_pb2.BaseKind.values() else str(base)
    kind: Any = name.removeprefix("BASE_KIND_").lower()
    rows, columns = saved.kind.rows, saved.kind.columns
    return column(saved.name, kind, shape=(rows, columns) if columns else (rows,) if rows else ())


def _read_parameter(saved: model_pb2.SavedParameter) -> Expression:
    def ends(interval: Any) -> Any:
        return [getattr(interval, e) if interval.HasField(e) else None for e in ("lower", "upper")]

    if not saved.HasField("value"):
        raise InvalidArgumentError(f"parameter {saved.name!r} has no value")
    return parameter(
        saved.name,
        saved.value,
        bounds=ends(saved),
        fixed=saved.fixed,
        periodic=saved.periodic,
        start_range=ends(saved.start_range) if saved.HasField("start_range") else None,
    )


def _at(items: list[Expression], index: int, what: str) -> Expression:
    if index >= len(items):
        raise InvalidArgumentError(f"there is no {what} {index}")
    return items[index]


def _read_step(
    step: model_pb2.Step, steps: list[Expression], leaves: dict[str, list[Expression]]
) -> Expression:
    if step.HasField("intensity"):
        marked = expect("intensity", _at(steps, step.intensity, "earlier step"), ("complex",))
        return Expression("intensity", (marked,), "complex")
    if step.tagged.HasField("operand"):
        return _at(steps, step.tagged.operand, "earlier step").tagged(*step.tagged.tags)
    if step.density.HasField("operand") or step.quadrature.HasField("operand"):
        return _read_integral(step, steps)
    if not step.HasField("value"):
        raise InvalidArgumentError("it has neither an operation nor an operand")

    value = step.value
    if (operation := _OPERATIONS.get(value.operation)) is None:
        raise InvalidArgumentError(f"operation {value.operation} is not known")
    if value.HasField("kind") or value.value_class:
        raise InvalidArgumentError("a saved step declares no kind or value_class")
    wanted, given = _ATTRIBUTES.get(operation, "none"), value.WhichOneof("attribute") or "none"
    if wanted != given:
        raise InvalidArgumentError(f"{operation}: its attribute must be {wanted} but is {given}")
    operands = [_at(steps, index, "earlier step") for index in value.operands]
    try:
        if operation in leaves:
            node = _at(leaves[operation], value.index, operation)
        else:
            node = _apply(operation, value, operands)
    except TypeError:
        raise InvalidArgumentError(f"{operation} cannot take {len(operands)} operands") from None
    # The functions convert ints and bools, which a file must do in steps of their own.
    if node._operation != operation or list(map(id, node._operands)) != list(map(id, operands)):
        kinds = ", ".join(map(describe, operands[:10]))
        raise InvalidArgumentError(f"{operation} cannot take these operands: {kinds}")
    return node


def _read_integral(step: model_pb2.Step, steps: list[Expression]) -> Expression:
    def real(index: int) -> Expression:
        return expect("an integral", _at(steps, index, "earlier step"), ("real",))

    if step.HasField("density"):
        marked, names = step.density, list(step.density.observables)
        value = real(marked.operand)
        if not names or not observables_of(value).keys() >= set(names):
            raise InvalidArgumentError("a density must name observables that it reads")
        return density(value, names, real(marked.integral) if marked.HasField("integral") else None)
    axes = tuple(Axis(axis.observable, axis.pieces) for axis in step.quadrature.axes)
    if not 0 < len(axes) <= MOST_AXES or not all(axis.pieces for axis in axes):
        raise InvalidArgumentError(f"a quadrature needs 1 to {MOST_AXES} axes, each with a piece")
    return Expression("quadrature", (real(step.quadrature.operand),), "real", attribute=axes)


def _apply(operation: str, value: kernel_pb2.Value, operands: list[Expression]) -> Expression:
    function: Any = getattr(functions, operation, getattr(linear_algebra, operation, constant))
    arguments: list[Any]
    match operation:
        case "complex_constant":
            arguments = [complex(value.complex_constant.real, value.complex_constant.imag)]
        case "real_constant" | "int_constant" | "bool_constant":
            arguments = [getattr(value, operation)]
        case "integer_power" | "component":
            arguments = [*operands, getattr(value, _ATTRIBUTES[operation])]
        case "element":
            arguments = [*operands, value.cell.row, value.cell.column]
        case "lookup":
            arguments = [list(value.table.entries), *operands]
        case "vector":
            arguments = [operands]
        case "matrix":
            arguments = [in_rows(operands, value.shape.rows, value.shape.columns)]
        case "solve_row":
            arguments = [*operands[:1], operands[1:]]
        case "solve_row_adjoint":
            arguments = [*operands[:1], value.index, *operands[1:]]
        case _:
            arguments = operands
    result: Expression = function(*arguments)
    return result

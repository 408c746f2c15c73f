"""Imports a model from the JSON that laddu writes: its source graph, operands first."""

import math
import os
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Protocol

from gradwire._base.errors import InvalidArgumentError
from gradwire._formats import laddu_arithmetic as arithmetic
from gradwire._formats.laddu_arithmetic import Value, both, fresh, real_part
from gradwire._formats.model_sources import as_path, in_rows, parse_json, within
from gradwire._model import functions as f
from gradwire._model import linear_algebra as algebra
from gradwire._model.expression import Expression, constant
from gradwire._model.leaves import column, parameter

# The fields of each node: those that hold operands, and the rest.
_NODES: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "ScalarParam": ((), ("name", "state", "initial", "bounds", "periodic")),
    "EventP4Component": ((), ("name", "component")),
    "Unary": (("input",), ("op",)),
    "Binary": (("lhs", "rhs"), ("op",)),
    "NaryAdd": (("terms",), ()),
    "NaryMul": (("factors",), ()),
    "Complex": (("re", "im"), ()),
    "Vector": (("elements",), ()),
    "Matrix": (("elements",), ("rows", "cols")),
    "Component": (("input",), ("index",)),
    "MatrixElement": (("input",), ("row", "col")),
    "MatMul": (("lhs", "rhs"), ()),
    "MatVec": (("matrix", "vector"), ()),
    "Dot": (("lhs", "rhs"), ()),
    "Solve": (("matrix", "rhs"), ()),
}
_LISTS = ("terms", "factors", "elements")
_LITERALS = ("RealConst", "ComplexConst", "EventScalar")
_LABELS = {"scale", "unit", "latex", "description"}  # Of a parameter. They change no value.


class _WritesJson(Protocol):
    def to_json(self) -> str: ...


def from_laddu(model: _WritesJson | Mapping[str, Any] | str | os.PathLike[str]) -> Expression:
    """Imports a `model` from laddu: a `laddu.Model` or `laddu.Expr`, or its JSON as text, a dict or
    a file's path.

    A complex result stays complex, and stands for its real part wherever a real is needed, such
    as in a likelihood. The four-vector NAME is the columns NAME_e, NAME_px, NAME_py and NAME_pz.

    Examples:
        >>> nll = client.likelihood(gw.from_laddu(model), data, mc)
    """
    source: object = model.to_json() if hasattr(model, "to_json") else model
    if isinstance(source, str) and source.lstrip("\ufeff \t\r\n").startswith(("{", "[")):
        with within("from_laddu"):
            return read_graph(parse_json(source.lstrip("\ufeff")))
    if isinstance(source, Mapping):
        with within("from_laddu"):
            return read_graph(source)
    if not isinstance(source, str | os.PathLike):
        raise InvalidArgumentError(
            f"from_laddu takes a laddu Model or Expr, its JSON, or a path, but got {model!r:.80}"
        )
    path = as_path(source)
    with within(f"cannot load {path!s:.300}"):
        return read_graph(parse_json(path.read_bytes()))


def read_graph(graph: Mapping[str, Any]) -> Expression:
    if not all(key in graph for key in ("root", "nodes", "metadata")):
        raise InvalidArgumentError("it is not a laddu model, which has root, nodes and metadata")
    _, nodes, metadata = _fields("the model", graph, "root", "nodes", "metadata")
    if not (isinstance(nodes, list) and isinstance(metadata, list) and len(nodes) == len(metadata)):
        raise InvalidArgumentError("nodes and metadata must be lists of one length")
    root = _index(graph["root"], len(nodes), "the root")

    values: list[Value] = []
    distinct: dict[Hashable, Value] = {}  # laddu repeats nodes, which would hide squares.
    for index, (node, notes) in enumerate(zip(nodes, metadata, strict=True)):
        with within(f"node {index}"):
            name, operands, attributes = _read_node(node, values)
            tags = notes.get("tags") if isinstance(notes, Mapping) else None
            if not isinstance(tags, list):
                raise InvalidArgumentError("its metadata must have a list of tags")
            key = name, tuple(operands), repr(attributes), repr(tags), index == root
            if key not in distinct:
                value = _build(name, operands, attributes)
                if index == root and value.plain.kind == "complex":
                    value = fresh(Expression("intensity", (value.plain,), "complex"))
                distinct[key] = value.tagged(tags) if tags else value
            values.append(distinct[key])

    result = values[root].plain
    theirs = dict.fromkeys(node["ScalarParam"]["name"] for node in nodes if "ScalarParam" in node)
    if [settings.name for settings in result.parameters] != list(theirs):
        raise InvalidArgumentError(
            "its parameters are not all used, or not in order of first appearance, as laddu writes "
            "them; pass it through laddu.Expr.from_json first"
        )
    return result


def _fields(what: str, body: Any, *names: str) -> list[Any]:
    """Refuses a field that we do not know, since it may change the meaning of the others."""
    if not isinstance(body, Mapping):
        raise InvalidArgumentError(f"{what} must be an object but is {body!r:.80}")
    if missing := [name for name in names if name not in body]:
        raise InvalidArgumentError(f"{what} lacks the field {missing[0]!r}")
    if unknown := [name for name in body if name not in names]:
        raise InvalidArgumentError(f"{what} has the field {unknown[0]!r}, which is not known")
    return [body[name] for name in names]


def _variant(choice: Any) -> tuple[str, Any]:
    """Splits a Rust enum's value, written "Name" or {"Name": contents}."""
    if isinstance(choice, str):
        return choice, None
    if isinstance(choice, Mapping) and len(choice) == 1:
        ((name, contents),) = choice.items()
        return name, contents
    raise InvalidArgumentError(f"expected a name or an object with one key but got {choice!r:.80}")


def _unknown(what: str, name: object) -> InvalidArgumentError:
    return InvalidArgumentError(f"laddu's {what} {name!r:.80} is not known to this gradwire")


def _index(index: Any, limit: float, what: str) -> int:
    if type(index) is not int or not 0 <= index < limit:
        below = f" below {limit}" if limit < math.inf else ""
        raise InvalidArgumentError(f"{what} must be an index{below} but is {index!r:.80}")
    return index


def _number(number: Any) -> float:
    if number is None:
        raise InvalidArgumentError("a number is null: laddu writes that for NaN and infinities")
    if isinstance(number, bool) or not isinstance(number, int | float) or abs(number) >= 2**1024:
        raise InvalidArgumentError(f"expected a finite number but got {number!r:.80}")
    return float(number)


def _read_node(node: Any, earlier: list[Value]) -> tuple[str, list[Value], list[Any]]:
    name, body = _variant(node)
    if name in _LITERALS:
        return name, [], [body]
    if name not in _NODES:
        raise _unknown("node", name)
    if name == "ScalarParam" and isinstance(body, Mapping):
        body = {"periodic": False} | {k: v for k, v in body.items() if k not in _LABELS}
    linked, others = _NODES[name]
    fields = _fields(name, body, *linked, *others)
    indices = fields[: len(linked)]
    if linked and linked[0] in _LISTS:
        (indices,) = indices
    if not isinstance(indices, list):
        raise InvalidArgumentError(f"{name}: {linked[0]} must be a list")
    operands = [earlier[_index(k, len(earlier), f"an operand of {name}")] for k in indices]
    return name, operands, fields[len(linked) :]


def _build(name: str, operands: list[Value], attributes: list[Any]) -> Value:
    match name, attributes:
        case "RealConst", [number]:
            return fresh(constant(_number(number)), number >= 0)
        case "ComplexConst", [[re, im]]:
            z = complex(_number(re), _number(im))
            real = z.imag == 0
            return Value(constant(z.real if real else z), constant(z), real and z.real >= 0)
        case "ScalarParam", _:
            return fresh(_parameter(*attributes))
        case "EventScalar", [scalar]:
            return fresh(column(scalar))
        case "EventP4Component", [str(vector), "E" | "Px" | "Py" | "Pz" as component]:
            return fresh(column(f"{vector}_{component.lower()}"))
        case "Unary", [{"PowI": int(exponent)}]:
            return arithmetic.power(operands[0], exponent)
        case "Unary" | "Binary", [operation]:
            table: Mapping[str, Callable[..., Value]]
            table = arithmetic.UNARY if name == "Unary" else arithmetic.BINARY
            if not isinstance(operation, str) or operation not in table:
                raise _unknown(f"{name.lower()} operation", operation)
            return table[operation](*operands)
        case "NaryAdd", _:
            return arithmetic.add(*operands or [fresh(constant(0.0), True)])
        case "NaryMul", _:
            return arithmetic.multiply(*operands or [fresh(constant(1.0), True)])
        case "Complex", _:
            return fresh(f.complex(*map(real_part, operands)))
        case "Vector", _:
            return both(lambda *elements: algebra.vector(elements), operands)
        case "Matrix", _:
            rows, columns = (_index(size, math.inf, "a size") for size in attributes)
            return both(lambda *cells: algebra.matrix(in_rows([*cells], rows, columns)), operands)
        case "Component" | "MatrixElement", _:
            pick: Any = algebra.component if name == "Component" else algebra.element
            place = [_index(k, math.inf, "a place") for k in attributes]
            return both(lambda tensor: pick(tensor, *place), operands)
        case "MatMul" | "MatVec" | "Dot" | "Solve", _:
            return both(getattr(algebra, name.lower()), operands)
    raise InvalidArgumentError(f"{name} cannot hold {attributes!r:.80}")


def _parameter(name: Any, state: Any, initial: Any, bounds: Any, periodic: Any) -> Expression:
    with within(f"parameter {name!r:.80}"):
        ends = _fields("bounds", bounds, "min", "max")
        low, high = (None if end is None else _number(end) for end in ends)
        start_range = None
        match _variant(initial):
            case "Default", None:
                value = 0.0
            case "Value", number:
                value = _number(number)
            case "Uniform", interval:
                first, last = map(_number, _fields("Uniform", interval, "min", "max"))
                value = 0.5 * (first + last)
                start_range = None if first == last else (first, last)
            case other, _:
                raise _unknown("kind of initial value", other)
        match _variant(state):
            case "Free", None:
                fixed = False
            case "Fixed", number:
                fixed, value = True, _number(number)
            case other, _:
                raise _unknown("parameter state", other)
    if fixed and low == high == value:  # Our bounds must be apart.
        low = high = None
    return parameter(
        name, value, bounds=(low, high), fixed=fixed, periodic=periodic, start_range=start_range
    )

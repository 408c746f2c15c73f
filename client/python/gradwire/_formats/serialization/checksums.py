"""Compares a model with the values that its file gives for it, with no server."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np

from gradwire._formats.serialization.chains import states_of
from gradwire._formats.serialization.fields import field, number, real
from gradwire._formats.serialization.functions import Functions
from gradwire._model.expression import Expression, constant
from gradwire._model.graph import walk

_TOLERANCE = 1e-8
# The operations that such a model can have, where NumPy has no function of the same name.
_RULES: dict[str, Callable[..., Any]] = {
    "add": lambda *terms: sum(terms),
    "mul": lambda *factors: reduce(operator.mul, factors),
    "sub": operator.sub,
    "div": operator.truediv,
    "neg": operator.neg,
    "pow": np.power,
    "complex": lambda x, y: np.complex128(complex(x, y)),
    "norm_sqr": lambda z: abs(z) ** 2,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "where": lambda condition, a, b: a if condition else b,
    "tagged": lambda value: value,
}


def _value(model: Expression, columns: Mapping[str, float]) -> complex:
    done: dict[int, Any] = {}
    for node in walk(model):
        name, operands = node._operation, [done[id(each)] for each in node._operands]
        if name in ("input", "parameter"):
            value = columns[node._attribute.name] if name == "input" else node._attribute.value
        elif not operands:
            value = node._attribute
        else:
            with np.errstate(all="ignore"):
                if name == "integer_power":
                    value = operands[0] ** node._attribute
                else:
                    value = (_RULES.get(name) or getattr(np, name))(*operands)
        done[id(node)] = np.asarray(value, complex if node.kind == "complex" else None)[()]
    return complex(done[id(model)])


def _invariants(distribution: Any, point: Mapping[str, float]) -> dict[str, float]:
    """From the mass of a pair and the cosine of its helicity angle."""
    squares = [real(state, "mass") ** 2 for state in states_of(distribution)]
    pair = next(v for v in distribution["variables"] if all(type(n) is int for n in v["node"]))
    (i, j), (mass, _, cosine) = pair["node"], pair["mass_phi_costheta"]
    k, s = 6 - i - j, point[mass] ** 2
    of_i, of_k = s + squares[i] - squares[j], squares[0] - s - squares[k]
    momenta = math.sqrt((of_i**2 - 4 * s * squares[i]) * (of_k**2 - 4 * s * squares[k]))
    t = squares[i] + squares[k] + (of_i * of_k + momenta * point[cosine]) / (2 * s)
    return {f"sigma{k}": s, f"sigma{j}": t, f"sigma{i}": sum(squares) - s - t}


def _differences(
    file: Any, distribution: Any, model: Expression, functions: Functions
) -> Iterator[float]:
    points = {
        field(point, "name", str): {own["name"]: real(own, "value") for own in point["parameters"]}
        for point in file["parameter_points"]
    }
    for check in file["misc"]["amplitude_model_checksums"]:
        name, point = check["distribution"], points[check["point"]]
        if name == distribution["name"]:
            found = _value(model, _invariants(distribution, point))
        elif name in functions and len(point) == 1:
            found = _value(functions.line_shape(name, constant(*point.values())), {})
        else:
            continue
        yield abs(found / number(check, "value") - 1)


def agreements(file: Any, distribution: Any, model: Expression, functions: Functions) -> int:
    """How many of the file's checksums hold. Those that are missing or malformed do not."""
    try:
        return sum(d < _TOLERANCE for d in _differences(file, distribution, model, functions))
    except (LookupError, TypeError, ValueError, ArithmeticError, StopIteration, RuntimeError):
        return 0

"""Reads what storage.py writes."""

from __future__ import annotations

import json
import math
import os
from pathlib import Path
from typing import Any, get_args

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import InvalidArgumentError
from gradwire._fitting import toy_study
from gradwire._fitting.fit_set import FitSet
from gradwire._fitting.result import Errors, FitResult, Simulation, Spread, Status
from gradwire._fitting.storage import RESULT_FORMAT, SET_FORMAT, VERSION


def load_result(path: str | os.PathLike[str]) -> Any:
    """Reads the `FitResult`, `FitSet` or `ToyStudy` that was saved at `path`.

    It has no likelihood, and so no profiles or projections.

    Examples:
        >>> gw.load_result("fits.json").best.values
    """
    try:
        whole = json.loads(Path(path).read_bytes())
        if isinstance(whole, dict) and whole.get("format") == toy_study.FORMAT:
            return toy_study.from_fields(whole)
        if not isinstance(whole, dict) or whole.get("format") not in (RESULT_FORMAT, SET_FORMAT):
            raise ValueError("it is not a saved fit")
        if whole["version"] not in (1, VERSION):
            raise ValueError(
                f"its format has version {whole['version']!r:.20}, and only those up to {VERSION} "
                "are known"
            )
        if whole["version"] == 1:
            _migrate(whole)
        return _result(whole) if whole["format"] == RESULT_FORMAT else _fit_set(whole)
    except OSError as error:
        cause = error.strerror or str(error)
    except KeyError as error:
        cause = f"it lacks the field {error}"
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        cause = str(error)
    raise InvalidArgumentError(f"cannot load {os.fspath(path)!r}: {cause}")


def _migrate(whole: dict[str, Any]) -> None:
    """Version 1 had the data's errors alone. Only the best fit showed that it had a simulation."""
    results = [whole]
    if whole["format"] == SET_FORMAT:
        results = [r for key in ("results", "replicas") for r in _typed(whole[key], list, key)]
    simulated = any(_typed(r, dict, "results")["effective_mc_size"] is not None for r in results)
    for fields in results:
        left_out = simulated and fields["spread"] is not None
        fields |= {
            "simulation": "left out" if left_out else None,
            "simulation_ids": [],
            "unit": 1.0,
        }


def _fit_set(fields: dict[str, Any]) -> FitSet:
    results, samples = (
        tuple(_result(_typed(item, dict, key)) for item in _typed(fields[key], list, key))
        for key in ("results", "replicas")
    )
    periods = _numbers(fields, "periods")
    if len({result.parameter_names for result in results + samples}) != 1 or not results:
        raise ValueError("it needs results, all with the same parameters")
    if not periods.keys() <= results[0].values.keys():
        raise ValueError("'periods' names a parameter that the results lack")
    resampled = _one_of(fields, "resampled", (None, "data", "mc", "both"))
    seed = fields["seed"]
    if type(seed) is float and seed.is_integer() and seed < 2**53:  # A tool may write 1 as 1.0.
        seed = int(seed)
    return FitSet(results, samples, resampled, _typed(seed, int, "seed"), periods)


def _result(fields: dict[str, Any]) -> FitResult:
    names, values = _texts(fields, "parameter_names"), _numbers(fields, "values")
    if sorted(names) != sorted(values):
        raise ValueError("'values' does not match 'parameter_names'")
    side = len(names)
    errors = None
    if fields["spread"] is not None:
        stored = _typed(fields["spread"], dict, "spread")
        covariance = _matrix(fields["covariance"], side, side, "covariance")
        spread = Spread(
            _matrix(stored["covariance"], side, side, "spread"),
            _matrix(stored["flat"], None, side, "flat"),
            _matrix([stored["hessian_variances"]], 1, side, "hessian_variances")[0],
            _matrix(stored.get("held", []), None, side, "held"),
        )
        errors = Errors(covariance, spread, unit=_number(fields["unit"], "unit"))
        if not errors.unit > 0:
            raise ValueError("'unit' must be positive")
        if fields["simulation"] in ("random", "mixed"):
            own = _numbers(fields, "data_errors")
            errors = errors._replace(data_variances=np.array([own[name] for name in names]) ** 2)
    size = fields["effective_mc_size"]
    return FitResult(
        status=_one_of(fields, "status", get_args(Status)),
        objective=_number(fields["objective"], "objective"),
        values={name: values[name] for name in names},  # A tool may have sorted the keys.
        fixed=_numbers(fields, "fixed"),
        error_method=_one_of(fields, "error_method", ("hessian", "sandwich", "none")),
        undetermined=_texts(fields, "undetermined"),
        effective_mc_size=None if size is None else _number(size, "effective_mc_size"),
        notes=_texts(fields, "notes"),
        simulation=_one_of(fields, "simulation", (None, *get_args(Simulation))),
        _errors=errors,
        _origins=_texts(fields, "simulation_ids"),
    )


def _typed(value: Any, kind: type, key: str) -> Any:
    if type(value) is not kind:
        raise ValueError(f"{key!r} holds {value!r:.40} in place of a {kind.__name__}")
    return value


def _one_of(fields: dict[str, Any], key: str, allowed: tuple[Any, ...]) -> Any:
    if fields[key] not in allowed:
        raise ValueError(f"{key!r} is {fields[key]!r:.40}, but must be one of {allowed}")
    return fields[key]


def _number(value: Any, key: str) -> float:
    if value is None:
        return math.nan
    if type(value) not in (int, float) and value not in ("inf", "-inf"):
        raise ValueError(f"{key!r} holds {value!r:.40} in place of a number")
    return float(value)


def _numbers(fields: dict[str, Any], key: str) -> dict[str, float]:
    return {name: _number(value, key) for name, value in _typed(fields[key], dict, key).items()}


def _texts(fields: dict[str, Any], key: str) -> tuple[str, ...]:
    return tuple(_typed(text, str, key) for text in _typed(fields[key], list, key))


def _matrix(rows: Any, height: int | None, width: int, key: str) -> Array:
    cells = [[_number(v, key) for v in _typed(row, list, key)] for row in _typed(rows, list, key)]
    if height not in (None, len(cells)) or any(len(row) != width for row in cells):
        raise ValueError(f"{key!r} is not of the size that {width} parameters need")
    return np.array(cells).reshape(len(cells), width)

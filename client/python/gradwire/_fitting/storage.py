"""Results as versioned JSON. docs/reference/fits.md describes the format."""

from __future__ import annotations

import json
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gradwire._base.atomic import write_whole
from gradwire._fitting.amptools_fit import fit_file, has_reactions

if TYPE_CHECKING:
    from gradwire._fitting.fit_set import FitSet
    from gradwire._fitting.result import FitResult

VERSION = 2
RESULT_FORMAT, SET_FORMAT = "gradwire.fit_result", "gradwire.fit_set"


def plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so these become null, "inf" and "-inf"."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [
            plain(item) for item in (value.tolist() if isinstance(value, np.ndarray) else value)
        ]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def to_json(found: FitResult | FitSet) -> str:
    from gradwire._fitting.result import FitResult  # It imports this file.

    if isinstance(found, FitResult):
        whole = {"format": RESULT_FORMAT, "version": VERSION, **_fields(found)}
    else:
        whole = {
            "format": SET_FORMAT,
            "version": VERSION,
            "best": next((k for k, r in enumerate(found.results) if r is found.best), None),
            "bootstrap_errors": found.bootstrap_errors if found.replicas else None,
            "resampled": found.resampled,
            "seed": found.seed,
            "periods": found._periods,
            "results": list(map(_fields, found.results)),
            "replicas": list(map(_fields, found.replicas)),
        }
    lines = (f" {json.dumps(k)}: {json.dumps(v, allow_nan=False)}" for k, v in plain(whole).items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def save(found: FitResult | FitSet, path: str | os.PathLike[str]) -> None:
    wanted = Path(path).suffix.lower() == ".fit" and has_reactions(found)
    write_whole(Path(path), (fit_file(found) if wanted else to_json(found)).encode())


def _fields(result: FitResult) -> dict[str, Any]:
    known = result._spread is not None
    return {
        "status": result.status,
        "valid": result.valid,
        "objective": result.objective,
        "parameter_names": result.parameter_names,
        "values": result.values,
        "errors": result.errors,
        "data_errors": result.data_errors,
        "simulation": result.simulation,
        "fixed": result.fixed,
        "error_method": result.error_method,
        "covariance": result.covariance if known else None,
        "undetermined": result.undetermined,
        "effective_mc_size": result.effective_mc_size,
        "notes": result.notes,
        "simulation_ids": result._origins,
        "unit": result._unit,
        "spread": result._spread and result._spread._asdict(),
    }

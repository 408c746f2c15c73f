"""Imports a three-body model from a file in the amplitude-serialization format."""

from __future__ import annotations

import os
from typing import Any

from gradwire._base.errors import InvalidArgumentError, unknown_name
from gradwire._formats.model_sources import as_path, parse_json, within
from gradwire._formats.serialization.chains import intensity
from gradwire._formats.serialization.checksums import agreements
from gradwire._formats.serialization.fields import field
from gradwire._formats.serialization.functions import Functions
from gradwire._model.expression import Expression


def from_amplitude_json(
    path: str | os.PathLike[str], distribution: str | None = None
) -> Expression:
    """The intensity that the file at `path` describes, as a model of `sigma1` and `sigma2`.

    Those are the squared masses of the pairs (23) and (31). `distribution` names one, if the
    file has several. Each chain is tagged by its name, and has a free complex coupling. Masses and
    widths are fixed parameters, which `free` can release.

    Examples:
        >>> model = gw.from_amplitude_json("lc2ppik.json").free("L1520_BW_mass")
    """
    with within(f"cannot read {path}"):
        file = parse_json(as_path(path).read_bytes())
        chosen = _chosen(field(file, "distributions", list), distribution)
        definitions = field(file, "functions", list)
        functions = Functions(definitions, gsq_times_mass=True)
        model = intensity(chosen, functions)
        if all(each.get("type") != "MultichannelBreitWigner" for each in definitions):
            return model
        # The published files have the first convention. Only its checksums show that one has not.
        other_functions = Functions(definitions, gsq_times_mass=False)
        other = intensity(chosen, other_functions)
        votes = agreements(file, chosen, other, other_functions)
        return other if votes and votes > agreements(file, chosen, model, functions) else model


def _chosen(distributions: list[Any], name: str | None) -> Any:
    names = [field(each, "name", str) for each in distributions]
    if name is None and len(names) != 1:
        raise InvalidArgumentError(
            f"it has {len(names)} distributions; choose with distribution= among {names!r:.400}"
        )
    if name is not None and name not in names:
        raise unknown_name("distribution", name, names)
    if name is not None and names.count(name) > 1:
        raise InvalidArgumentError(f"two distributions are named {name!r}")
    return distributions[0 if name is None else names.index(name)]

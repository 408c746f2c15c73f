"""Makes a likelihood of a HistFactory workspace in pyhf's JSON."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gradwire._formats.histfactory import read_workspace
from gradwire._formats.model_sources import as_path, parse_json, within
from gradwire._likelihood.likelihood import Likelihood
from gradwire._likelihood.parts import TermPart
from gradwire._model.points import merge_parameters
from gradwire.v1 import fit_pb2

if TYPE_CHECKING:
    from gradwire._client import Client


def from_pyhf(
    client: Client,
    workspace: Mapping[str, Any] | str | os.PathLike[str],
    *,
    measurement: str | None = None,
) -> Likelihood:
    """The likelihood of a HistFactory `workspace`, to be fitted on the server of `client`.

    The workspace is a `pyhf.Workspace`, its dict, or the path of its JSON. `measurement` names the
    one to use, by default the first. The parameters have pyhf's names, and the value is minus its
    `logpdf`.

    Examples:
        >>> result = gw.fit(gw.from_pyhf(client, "workspace.json"))
    """
    is_parsed = isinstance(workspace, Mapping)
    with within("cannot read the workspace" if is_parsed else f"cannot read {workspace}"):
        fields = (
            workspace
            if isinstance(workspace, Mapping)
            else parse_json(as_path(workspace).read_bytes())
        )
        objective, parameters = read_workspace(fields, measurement)
    # Every term is -ln L of a measurement of its own, and none needs compiling.
    part = TermPart(objective, fit_pb2.PART_FORM_CONSTRAINT, tuple(parameters))
    return Likelihood(client._cluster, [part], merge_parameters(parameters))

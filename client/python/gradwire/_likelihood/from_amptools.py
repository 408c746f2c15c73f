"""Makes a likelihood of an AmpTools configuration and the files that it names."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from gradwire._base.errors import InvalidArgumentError
from gradwire._formats.amptools.configuration import Configuration
from gradwire._formats.amptools.gluex import FACTORS, Factor
from gradwire._formats.amptools.waves import intensity, tree_particles, waves_of
from gradwire._formats.model_sources import as_path
from gradwire._handles.background import subtracted
from gradwire._likelihood.likelihood import Likelihood
from gradwire._likelihood.parts import SamplePart
from gradwire._likelihood.reactions import Reaction, SampleFile
from gradwire._model.constraints import constraint

if TYPE_CHECKING:
    from gradwire._client import Client


def from_amptools(
    client: Client, path: str | os.PathLike[str], *, amplitudes: Mapping[str, Factor] | None = None
) -> Likelihood:
    """The extended likelihood of the AmpTools configuration at `path`, on the server of `client`.

    It has a sample for each reaction, and AmpTools' names for the parameters. `amplitudes` adds
    classes to GlueX's, or replaces them. Each is a function of the reaction's four-vectors and of
    `gw.AmplitudeArguments`, and returns an expression.

    Examples:
        >>> result = gw.fit(gw.from_amptools(client, "etapi.cfg"))
        >>> result.save("etapi.fit")
    """
    return Analysis(as_path(path), amplitudes).likelihood(client)


class Analysis:
    """A configuration that has been checked, as far as that can be without reading events."""

    def __init__(self, path: os.PathLike[str], amplitudes: Mapping[str, Factor] | None) -> None:
        own = {} if amplitudes is None else amplitudes
        if not isinstance(own, Mapping) or not all(map(callable, own.values())):
            raise InvalidArgumentError("amplitudes must be a dict from names to functions")
        self.source = source = Configuration(as_path(path))
        self._reactions = []
        for name, channel in source.channels.items():
            lacking = [role for role in ("data", "accmc", "genmc") if role not in channel.samples]
            if lacking := lacking + ["amplitude"] * (not channel.amplitudes):
                with channel.line.named():
                    raise InvalidArgumentError(f"reaction {name!r} has no {lacking[0]} line")
            particles = tree_particles(len(channel.particles))
            waves = waves_of(source, channel, particles, {**FACTORS, **own})
            files = {r: SampleFile(source, line, particles) for r, line in channel.samples.items()}
            self._reactions.append((name, particles, waves, files))

    def likelihood(self, client: Client) -> Likelihood:
        source, parts = self.source, []
        for name, particles, waves, files in self._reactions:
            count = files["genmc"].size or files["genmc"].upload(client).row_count
            terms = (
                (
                    own,
                    (source.value(own.scale) * own.coefficient.expression() * wave).tagged(
                        own.name
                    ),
                )
                for own, wave in waves.items()
            )
            model = intensity(terms) / count
            data, *background = seen = [
                files[r].upload(client) for r in ("data", "bkgnd") if r in files
            ]
            sizes = [(each.row_count, each.weight_sum) for each in seen if each.row_count]
            reaction = Reaction(
                name, particles, count, client, source, waves, files["genmc"], sizes
            )
            if len(sizes) > 1:
                with source.channels[name].samples["bkgnd"].named():
                    data = subtracted(client._cluster, data, background[0], model)
            mc = files["accmc"].upload(client, count)
            parts.append(SamplePart.of_intensity(client._cluster, model, data, mc, True, reaction))
        likelihood = Likelihood(client._cluster, parts)
        for name, (mean, error) in source.measurements.items():
            if name in likelihood.parameter_names:
                likelihood += constraint(source.parameters[name], mean, error)
        return likelihood

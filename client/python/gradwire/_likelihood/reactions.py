"""A reaction of an AmpTools configuration, and its files of events."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import TYPE_CHECKING

from gradwire._base.errors import InvalidArgumentError, unknown_name
from gradwire._formats.amptools.configuration import Amplitude, Configuration
from gradwire._formats.amptools.lines import Line, find_file, number
from gradwire._handles.dataset import Dataset
from gradwire._model import settings
from gradwire._model.expression import Expression
from gradwire._model.leaves import column, row
from gradwire._readers.opening import open_sources
from gradwire.physics import FourVector

if TYPE_CHECKING:
    from gradwire._client import Client

_WORDS = {"ROOTDataReader": 1, "ROOTDataReaderTEM": 7}  # Before the optional name of the tree.
_PROTON = FourVector(0.938272, 0, 0, 0)


class SampleFile:
    """What one line of data, bkgnd, accmc or genmc reads. Only `upload` reads its events."""

    def __init__(self, source: Configuration, line: Line, particles: Sequence[FourVector]) -> None:
        self._line, self._particles = line, particles
        reader, *words = line.arguments[1:]
        with line.named():
            if reader not in _WORDS:
                raise unknown_name("data reader", reader, _WORDS)
            if len(words) - (count := _WORDS[reader]) not in (0, 1):
                raise InvalidArgumentError(f"{reader} takes {count} words, and a tree's name")
            self._path, self._tree = find_file(words[0], source.folder), [*words, "kin"][count]
            self._limits = list(map(number, words[1:count]))
            (opened,) = open_sources(self._path, self._tree)
        source.files.append(self._path)
        self._weights = "Weight" if "Weight" in opened.fields else None
        # How many events the reader gives, if that is known without them.
        self.size = None if self._limits else opened.rows

    def upload(self, client: Client, generated: int | None = None) -> Dataset:
        parts = (part for p in self._particles for part in (p.e, p.px, p.py, p.pz))
        columns = [*settings.column_names(*parts), "NumFinalState"]
        with self._line.named():
            known = generated is not None and self.size is not None and generated >= self.size
            events = client.upload(
                self._path,
                tree=self._tree,
                columns=columns,
                weights=self._weights,
                generated=generated if known else None,
            )
            if self._limits:
                events = events.where(self._cuts(events))
            if not events.row_count and self._line.keyword != "bkgnd":
                raise InvalidArgumentError(f"{self._path} gives no events")
        return events

    def _cuts(self, events: Dataset) -> Expression:
        """Those on t, the beam's energy and the mass. A sixth final particle joins the recoil."""
        beam, *final = self._particles
        with events.where(column("NumFinalState", "int") != len(final)) as others:
            if others.row_count:
                place = events.locate(others.evaluate(row())[0])
                raise InvalidArgumentError(f"{place} does not have {len(final)} final particles")
        recoil = reduce(add, [final[0], *final[5:6]])
        values = abs((_PROTON - recoil).mass_squared), beam.e, reduce(add, final[1:5]).mass
        t, energy, mass = (
            ~((value < low) | (value >= high))
            for value, low, high in zip(values, self._limits[::2], self._limits[1::2], strict=True)
        )
        return t & energy & mass


@dataclass(frozen=True, eq=False, repr=False)
class Reaction:
    """A reaction of an AmpTools configuration. Each sample of `gw.from_amptools` has its own.

    beam, proton, eta, pion = nll.samples[0].reaction.particles

    Attributes:
        name: As in the configuration.
        particles: Their four-vectors, in the order of the `reaction` line.
        generated_count: How many events were generated. The sample's model is AmpTools' intensity
            over this number, so that its sums are yields.

    Examples:

    """

    name: str
    particles: tuple[FourVector, ...]
    generated_count: int
    _client: Client
    _source: Configuration
    _waves: Mapping[Amplitude, Expression]
    _generated: SampleFile
    _sizes: Sequence[tuple[int, float]]  # Events and weights of the data, and of any background.

    def generated(self) -> Dataset:
        """Uploads the generated simulation, over which sums are corrected for the acceptance.

        Examples:
            >>> result.fractions(sample.model, over=sample.reaction.generated())
        """
        return self._generated.upload(self._client)

    def __repr__(self) -> str:
        return f"<gradwire.Reaction {self.name!r} of {len(self.particles)} particles>"

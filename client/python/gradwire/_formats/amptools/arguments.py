"""The words that follow an amplitude's class in a configuration."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add
from pathlib import Path

from gradwire._base.errors import InvalidArgumentError
from gradwire._formats.amptools import lines
from gradwire._formats.amptools.configuration import Configuration
from gradwire._model.expression import Expression
from gradwire.physics import FourVector


class AmplitudeArguments:
    """What a line of an AmpTools configuration gives an amplitude. As a list, it has the words.

    Examples:
        >>> def slope(particles, arguments):
        ...     return gw.exp(-arguments.value(0) * arguments.momentum(1).mass_squared)
    """

    def __init__(
        self, words: Sequence[str], particles: Sequence[FourVector], source: Configuration
    ) -> None:
        self._words, self._particles, self._source = tuple(words), particles, source

    def __len__(self) -> int:
        """The number of words."""
        return len(self._words)

    def __iter__(self) -> Iterator[str]:
        """The words, in order."""
        return iter(self._words)

    def __getitem__(self, place: int) -> str:
        """A word, counted from 0."""
        if not -len(self) <= place < len(self):
            raise InvalidArgumentError(f"it needs over {place} arguments, but has {len(self)}")
        return self._words[place]

    def value(self, place: int) -> Expression:
        """The number at `place`, or the parameter that is named there in square brackets.

        Examples:
            >>> mass = arguments.value(0)
        """
        return self._source.value(self[place])

    def number(self, place: int) -> float:
        """The number at `place`, which cannot be a parameter.

        Examples:
            >>> degrees = arguments.number(4)
        """
        return lines.number(self[place])

    def whole(self, place: int) -> int:
        """The whole number at `place`.

        Examples:
            >>> ell = arguments.whole(2)
        """
        return lines.whole(self[place])

    def momentum(self, place: int) -> FourVector:
        """The sum of the particles whose digits are at `place`, as "23" is for particles 2 and 3.

        Examples:
            >>> mass = arguments.momentum(3).mass
        """
        word, count = self[place], len(self._particles)
        if not (word.isascii() and word.isdigit() and int(max(word)) < count):
            raise InvalidArgumentError(
                f"expected digits of particles, from 0 to {count - 1}, but got {word!r:.80}"
            )
        return reduce(add, (self._particles[int(digit)] for digit in word))

    def _file(self, word: str) -> Path:
        self._source.files.append(path := lines.find_file(word, self._source.folder))
        return path

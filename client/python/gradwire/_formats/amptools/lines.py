"""The lines of a configuration, after its includes, defines and loops have been expanded."""

from __future__ import annotations

import itertools
import math
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from gradwire._base.errors import InvalidArgumentError
from gradwire._formats.model_sources import within

# Defines and loops can multiply a few lines without end.
_MOST_WORDS = 2_000_000
_MOST_FILE_BYTES = 16 << 20
_MOST_INCLUDE_DEPTH = 32


@dataclass(frozen=True)
class Line:
    path: Path
    number: int
    keyword: str
    arguments: tuple[str, ...]

    def named(self) -> AbstractContextManager[None]:
        """Puts the line's place in front of any error."""
        return within(f"{self.path}, line {self.number}")

    def with_words(self, meanings: dict[str, tuple[str, ...]]) -> Line:
        words = (new for old in self.arguments for new in meanings.get(old, (old,)))
        return replace(self, arguments=tuple(itertools.islice(words, _MOST_WORDS + 1)))

    def __str__(self) -> str:
        return " ".join((self.keyword, *self.arguments))


def number(word: str) -> float:
    try:
        if "_" not in word and math.isfinite(value := float(word)):
            return value
    except ValueError:
        pass
    raise InvalidArgumentError(f"expected a number but got {word!r:.80}")


def whole(word: str) -> int:
    if not (value := number(word)).is_integer():
        raise InvalidArgumentError(f"expected a whole number but got {word!r:.80}")
    return int(value)


def find_file(word: str, folder: Path) -> Path:
    """AmpTools looks from the working directory. We also look from the configuration's `folder`."""
    if "\0" in word:
        raise InvalidArgumentError(f"{word!r:.80} is no file's name")
    name = Path(os.path.expanduser(os.path.expandvars(word)))
    found = {os.path.realpath(path): path for path in (name, folder / name) if os.path.isfile(path)}
    if len(found) > 1:
        raise InvalidArgumentError(
            f"there is one file {word!r} in the working directory and another in {folder}; give "
            "the whole path of the one that is meant"
        )
    if not found:
        places = "" if name.is_absolute() else f" in the working directory or in {folder}"
        raise InvalidArgumentError(f"there is no file {word!r}{places}")
    return next(iter(found.values())).absolute()


class Expander:
    """It expands in AmpTools' order: all includes, each define in turn, and then the loops."""

    def __init__(self, path: Path) -> None:
        self.files: list[Path] = []  # All that were read.
        self._folder, self._words = path.absolute().parent, 0
        self.lines = list(self._looped(self._defined(list(self._read(path, ())))))

    def _counted(self, line: Line) -> Line:
        self._words += 1 + len(line.arguments)
        if self._words > _MOST_WORDS:
            with line.named():
                raise InvalidArgumentError(f"the configuration grows past {_MOST_WORDS:,} words")
        return line

    def _read(self, path: Path, including: tuple[Path, ...]) -> Iterator[Line]:
        self.files.append(path)
        with within(f"cannot read {path}"):
            if path.stat().st_size > _MOST_FILE_BYTES:
                raise InvalidArgumentError("it is too large to be a configuration")
            # A comment may be in any encoding.
            text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
            if "\0" in text:
                raise InvalidArgumentError("it is not text in UTF-8")
        for place, content in enumerate(text.split("\n"), 1):
            words = content.replace("::", " ").split()
            if not (words := list(itertools.takewhile(lambda w: not w.startswith("#"), words))):
                continue
            line = self._counted(Line(path, place, words[0], tuple(words[1:])))
            if line.keyword != "include":
                yield line
                continue
            with line.named():
                if len(line.arguments) != 1:
                    raise InvalidArgumentError("include takes one file")
                other = find_file(line.arguments[0], self._folder)
                if len(including) == _MOST_INCLUDE_DEPTH or any(map(other.samefile, including)):
                    raise InvalidArgumentError(f"{other} includes itself")
            yield from self._read(other, (*including, path))

    def _defined(self, lines: list[Line]) -> list[Line]:
        users = defaultdict(set)  # The lines that have each word.
        for place, line in enumerate(lines):
            for word in line.arguments:
                users[word].add(place)
        for own in range(len(lines)):
            if (line := lines[own]).keyword != "define":
                continue
            if not line.arguments:
                with line.named():
                    raise InvalidArgumentError("define needs a name")
            name, *meaning = line.arguments
            for place in users.pop(name, set()):
                if (lines[place].keyword, *lines[place].arguments[:1]) != ("define", name):
                    lines[place] = self._counted(lines[place].with_words({name: tuple(meaning)}))
                    for word in meaning:
                        users[word].add(place)
        return [line for line in lines if line.keyword != "define"]

    def _looped(self, lines: list[Line]) -> Iterator[Line]:
        loops = {}
        for line in (line for line in lines if line.keyword == "loop"):
            if len(line.arguments) < 2:
                with line.named():
                    raise InvalidArgumentError("loop needs a name and its values")
            loops[line.arguments[0]] = line.arguments[1:]
        # The loops of one line advance together. A value may name another loop.
        waiting = [line for line in reversed(lines) if line.keyword != "loop"]
        while waiting:
            line = waiting.pop()
            names = [word for word in line.arguments if word in loops and len(line.arguments) > 1]
            if not names:
                yield line
                continue
            if len(lengths := {len(loops[name]) for name in names}) > 1:
                with line.named():
                    raise InvalidArgumentError(f"the loops {sorted(set(names))} differ in length")
            for k in reversed(range(lengths.pop())):
                waiting.append(self._counted(line.with_words({n: (loops[n][k],) for n in names})))

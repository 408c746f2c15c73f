"""What the lines of a configuration declare: reactions, amplitudes, parameters and files."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from gradwire._base.errors import InvalidArgumentError, check_name, unknown_name
from gradwire._formats.amptools.lines import Expander, Line, number, whole
from gradwire._model import functions as fn
from gradwire._model.constraints import constraint
from gradwire._model.expression import Expression, constant
from gradwire._model.leaves import parameter

ROLES = "data", "bkgnd", "accmc", "genmc"
_UNSUPPORTED = "pdf", "pdfinitialize", "pdfconstrain", "pdfscale", "neg2LnLikContrib"


@dataclass(eq=False)
class Coefficient:
    """The production coefficient of amplitudes that are constrained to each other."""

    name: str
    start: complex = 0j
    real: bool = False
    fixed: bool = False

    def expression(self) -> Expression:
        re = parameter(f"{self.name}_re", self.start.real, fixed=self.fixed)
        if self.real:
            return re
        return fn.complex(re, parameter(f"{self.name}_im", self.start.imag, fixed=self.fixed))


@dataclass(eq=False)
class Amplitude:
    reaction: str
    sum: str
    name: str
    coefficient: Coefficient
    factors: list[Line] = field(default_factory=list)
    orders: list[tuple[int, ...]] = field(default_factory=list)  # Those of `permute`.
    scale: str = "1"

    @property
    def full_name(self) -> str:
        return f"{self.reaction}::{self.sum}::{self.name}"


@dataclass(eq=False)
class Channel:
    """A reaction, as it is declared."""

    line: Line
    particles: tuple[str, ...]
    sums: set[str] = field(default_factory=set)
    samples: dict[str, Line] = field(default_factory=dict)  # By role.
    amplitudes: list[Amplitude] = field(default_factory=list)


class Configuration:
    def __init__(self, path: Path) -> None:
        expander = Expander(path)
        self.files, self.lines, self.folder = expander.files, expander.lines, path.absolute().parent
        self.name = path.stem
        self.channels: dict[str, Channel] = {}
        self.amplitudes: dict[tuple[str, ...], Amplitude] = {}
        self.parameters: dict[str, Expression] = {}
        self.measurements: dict[str, tuple[float, float]] = {}  # Means and errors, by parameter.
        self._own_keywords: dict[str, tuple[int, float]] = {}

        # A line may use what a later one declares, so the keywords take turns.
        readers: list[dict[str, tuple[int, float, Callable[[Line], None]]]] = [
            {"fit": (1, 1, self._fit), "keyword": (3, 3, self._keyword)},
            {"reaction": (3, math.inf, self._reaction), "parameter": (2, 5, self._parameter)},
            {
                "sum": (2, math.inf, self._sum),
                "normintfile": (2, 3, self._integrals),
                "gpudevice": (2, 2, lambda _: None),
                **dict.fromkeys(ROLES, (2, math.inf, self._sample)),
            },
            {"amplitude": (4, math.inf, self._amplitude)},
            {
                "constrain": (6, math.inf, self._constrain),
                "permute": (5, math.inf, self._permute),
                "scale": (4, 4, self._scale),
            },
            {"initialize": (6, 8, self._initialize)},
        ]
        known = {keyword for turn in readers for keyword in turn}
        for turn in readers:
            for line in self.lines:
                with line.named():
                    if line.keyword in turn:
                        least, most, read = turn[line.keyword]
                        _check_count(line, least, most)
                        read(line)
                    elif line.keyword not in known and turn is readers[2]:
                        self._other(line, known)
        if not self.channels:
            raise InvalidArgumentError(f"{path} declares no reaction")

    def value(self, word: str) -> Expression:
        """A number, or a parameter's name in square brackets."""
        if not (word.startswith("[") and word.endswith("]")):
            return constant(number(word))
        if word[1:-1] not in self.parameters:
            raise unknown_name("parameter", word[1:-1], self.parameters)
        return self.parameters[word[1:-1]]

    def _channel(self, name: str) -> Channel:
        if name not in self.channels:
            raise unknown_name("reaction", name, self.channels)
        return self.channels[name]

    def _known(self, words: Sequence[str]) -> Amplitude:
        if (key := tuple(words[:3])) not in self.amplitudes:
            raise unknown_name("amplitude", "::".join(key), map("::".join, self.amplitudes))
        return self.amplitudes[key]

    def _fit(self, line: Line) -> None:
        (self.name,) = line.arguments

    def _keyword(self, line: Line) -> None:
        name, least, most = line.arguments
        self._own_keywords[name] = whole(least), whole(most)

    def _other(self, line: Line, known: set[str]) -> None:
        """A keyword that the file declares is for other programs. We use GlueX's parRange."""
        if line.keyword in _UNSUPPORTED:
            raise InvalidArgumentError(f"{line.keyword} is not supported")
        if line.keyword not in self._own_keywords:
            raise unknown_name("keyword", line.keyword, known | {"include", "define", "loop"})
        _check_count(line, *self._own_keywords[line.keyword])
        if line.keyword == "parRange" and len(line.arguments) == 3:
            name, low, high = line.arguments
            settings = self.value(f"[{name}]")._attribute
            span = max(number(low), settings.bounds[0]), min(number(high), settings.bounds[1])
            if span[0] < span[1]:
                ranged = replace(settings, start_range=span)
                self.parameters[name] = parameter(**asdict(ranged))

    def _reaction(self, line: Line) -> None:
        name, *particles = line.arguments
        self.channels[check_name("reaction", name)] = Channel(line, tuple(particles))

    def _parameter(self, line: Line) -> None:
        name, start, kind, *more = (*line.arguments, "floating")[: max(len(line.arguments), 3)]
        counts = {"floating": 0, "fixed": 0, "bounded": 2, "gaussian": 2}
        if kind not in counts:
            raise unknown_name("kind of parameter", kind, counts)
        if len(more) < counts[kind]:
            raise InvalidArgumentError(f"a {kind} parameter needs two more numbers")
        low, high = map(number, more) if counts[kind] else (0.0, 0.0)
        bounds = (low, high) if kind == "bounded" else None
        self.parameters[name] = parameter(name, number(start), bounds=bounds, fixed=kind == "fixed")
        self.measurements.pop(name, None)
        if kind == "gaussian":
            constraint(self.parameters[name], low, high)  # It checks them.
            self.measurements[name] = low, high

    def _sum(self, line: Line) -> None:
        self._channel(line.arguments[0]).sums.update(line.arguments[1:])

    def _sample(self, line: Line) -> None:
        self._channel(line.arguments[0]).samples[line.keyword] = line

    def _integrals(self, line: Line) -> None:
        self._channel(line.arguments[0])
        if line.arguments[2:] == ("input",):
            raise InvalidArgumentError(
                "a normintfile is not supported as input, since the errors need the simulated "
                "events; remove the word input, and give accmc and genmc"
            )

    def _amplitude(self, line: Line) -> None:
        reaction, coherent_sum, name = key = line.arguments[:3]
        channel = self._channel(reaction)
        if coherent_sum not in channel.sums:
            raise unknown_name("sum", coherent_sum, channel.sums)
        if key not in self.amplitudes:
            coefficient = Coefficient(check_name("amplitude", "::".join(key)))
            self.amplitudes[key] = Amplitude(reaction, coherent_sum, name, coefficient)
            channel.amplitudes.append(self.amplitudes[key])
        self.amplitudes[key].factors.append(line)

    def _constrain(self, line: Line) -> None:
        words = line.arguments
        if len(words) % 3:
            raise InvalidArgumentError("constrain takes amplitudes, each as reaction::sum::name")
        joined = {self._known(words[k:]).coefficient for k in range(0, len(words), 3)}
        members = [each for each in self.amplitudes.values() if each.coefficient in joined]
        for amplitude in members:
            amplitude.coefficient = members[0].coefficient

    def _permute(self, line: Line) -> None:
        amplitude, order = self._known(line.arguments), tuple(map(whole, line.arguments[3:]))
        count = len(self.channels[amplitude.reaction].particles)
        if sorted(order) != list(range(count)):
            raise InvalidArgumentError(f"permute needs each of the numbers 0 to {count - 1} once")
        amplitude.orders.append(order)

    def _scale(self, line: Line) -> None:
        self.value(line.arguments[3])
        self._known(line.arguments).scale = line.arguments[3]

    def _initialize(self, line: Line) -> None:
        coefficient = self._known(line.arguments).coefficient
        form, first, second, *flags = line.arguments[3:]
        forms: dict[str, Callable[[float, float], complex]] = {
            "cartesian": complex,
            "polar": cmath.rect,
        }
        if form not in forms:
            raise unknown_name("form of start", form, forms)
        coefficient.start = forms[form](number(first), number(second))
        for flag in flags:
            if flag not in ("floating", "fixed", "real"):
                raise unknown_name("option", flag, ("floating", "fixed", "real"))
        if "real" in flags and number(second):
            raise InvalidArgumentError("a real amplitude must start with no imaginary part")
        # An option stays for all the constrained amplitudes, unless a second one is "floating".
        kept = flags[1:] != ["floating"]
        coefficient.real = kept and (coefficient.real or "real" in flags)
        coefficient.fixed = kept and (coefficient.fixed or "fixed" in flags)


def _check_count(line: Line, least: int, most: float) -> None:
    if not least <= len(line.arguments) <= most:
        wanted = f"at least {least}" if most == math.inf else f"{least} to {most}"
        raise InvalidArgumentError(
            f"{line.keyword} takes {least if least == most else wanted} words, but has "
            f"{len(line.arguments)}: {str(line)!r:.200}"
        )

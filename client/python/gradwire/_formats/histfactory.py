"""Turns a HistFactory workspace in pyhf's JSON into its negative log-likelihood.

A sample's rate in a bin is its nominal one, plus what each histosys adds, times every other
modifier. The interpolations are pyhf's defaults: code4 for normsys, and code4p for histosys.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gradwire._base.arrays import Array, real_array
from gradwire._base.errors import InvalidArgumentError, check_name, unknown_name
from gradwire._formats.model_sources import within
from gradwire._model import functions as f
from gradwire._model.expression import Expression, as_expression
from gradwire._model.leaves import Parameter, parameter

_VERSION = "1.0.0"
# The kind of parameter that each type of modifier has. Two of one kind may share a name.
_KINDS = {"histosys": "pull", "normsys": "pull"} | {
    name: name for name in ("lumi", "normfactor", "shapefactor", "shapesys", "staterror")
}
_ONE_FOR_EACH_BIN = {"shapefactor", "shapesys", "staterror"}
_BOUNDS = {"pull": (-5, 5), "normfactor": (0, 10), "shapefactor": (0, 10)}
_BOUNDS |= dict.fromkeys(("shapesys", "staterror"), (1e-10, 10))  # type: ignore[arg-type]
# What a measurement may set of each kind, beside inits, bounds and fixed.
_CONSTRAINT_KEYS = {
    "pull": {"auxdata", "sigmas"},
    "lumi": {"auxdata", "sigmas"},
    "staterror": {"auxdata", "sigmas"},
    "shapesys": {"auxdata", "factors"},
}
# Takes the values and two derivatives of a polynomial at 1 and -1 to its powers from 1 to 6.
_MATCHING = np.linalg.inv(
    [
        [math.perm(n, order) * end ** (n - order) for n in range(1, 7)]
        for order in range(3)
        for end in (1.0, -1.0)
    ]
)


def read_workspace(
    fields: Mapping[str, Any], measurement: str | None
) -> tuple[Expression, list[Parameter]]:
    """Returns -ln L, and its parameters."""
    _expect_keys(fields, {"channels", "observations", "measurements", "version"})
    if fields["version"] != _VERSION:
        raise InvalidArgumentError(f"its version is {fields['version']!r:.40}, and not {_VERSION}")
    channels = _by_name("channel", fields["channels"], {"samples"})
    observed = _by_name("observation", fields["observations"], {"data"})
    measurements = _by_name("measurement", fields["measurements"], {"config"})
    if measurement is not None and measurement not in measurements:
        raise unknown_name("measurement", measurement, measurements)
    config = measurements[measurement or next(iter(measurements))]["config"]
    _expect_keys(config, {"poi", "parameters"})

    sets: dict[str, _Set] = {}
    read = {}
    # A staterror that spans channels numbers their bins in this order.
    for name in sorted(channels):
        with within(f"channel {name!r}"):
            if name not in observed:
                raise InvalidArgumentError("it has no observation")
            counts = _numbers("its observation", observed[name]["data"])
            if (counts < 0).any():
                raise InvalidArgumentError("its observation has a negative count")
            samples = _by_name("sample", channels[name]["samples"], {"data", "modifiers"})
            read[name] = (
                counts,
                [_Sample(name, each, len(counts), sets) for each in samples.values()],
            )
    optional = {"inits", "bounds", "fixed"}.union(*_CONSTRAINT_KEYS.values())
    settings = _by_name("parameter", config["parameters"], set(), optional, may_be_empty=True)
    terms = []
    for name, each in sorted(sets.items()):
        with within(f"parameter {name!r}"):
            terms += each.declare(name, settings.get(name, {}))
    for counts, own in read.values():
        rates = zip(*(sample.rates() for sample in own), strict=True)
        terms += [
            _poisson(n, f.add(*parts)) for n, parts in zip(counts.tolist(), rates, strict=True)
        ]
    leaves = [leaf for _, each in sorted(sets.items()) for leaf in each.leaves]
    return f.add(*terms), [leaf._attribute for leaf in leaves]


def _expect_keys(given: object, required: set[str], optional: set[str] | None = None) -> None:
    if not isinstance(given, Mapping):
        raise InvalidArgumentError(
            f"expected an object with {sorted(required)} but got {given!r:.60}"
        )
    if missing := required - given.keys():
        raise InvalidArgumentError(f"{min(missing)!r} is missing")
    if unknown := given.keys() - required - (optional or set()):
        raise InvalidArgumentError(
            f"{min(map(str, unknown))!r:.80} is no key of a HistFactory workspace"
        )


def _by_name(
    role: str,
    listed: Any,
    keys: set[str],
    optional: set[str] | None = None,
    *,
    may_be_empty: bool = False,
) -> dict[str, Any]:
    if not isinstance(listed, list | tuple) or not (listed or may_be_empty):
        raise InvalidArgumentError(f"it needs a list of {role}s")
    found: dict[str, Any] = {}
    for k, each in enumerate(listed):
        with within(f"{role} {k}"):
            _expect_keys(each, {"name", *keys}, optional)
        if found.setdefault(check_name(role, each["name"]), each) is not each:
            raise InvalidArgumentError(f"there are two {role}s named {each['name']!r}")
    return found


def _numbers(place: str, given: Any, size: int | None = None) -> Array:
    values = real_array(place, given).astype(np.float64)
    if (
        values.ndim != 1
        or len(values) != (size or len(values) or 1)
        or not np.isfinite(values).all()
    ):
        raise InvalidArgumentError(f"{place} must be a list of {size or 'some'} finite numbers")
    return values


def _poisson(count: float, mean: Expression) -> Expression:
    if count == 0:
        # The logarithm adds nothing, but shows a toy that there is a count to draw.
        return f.where(mean < 0, math.nan, mean) - 0.0 * f.log(mean)
    # Apart from their constant, the terms are near 0, so that their sum keeps its digits.
    least = count - count * math.log(count) + math.lgamma(count + 1)
    return (mean - count) - count * f.log(mean / count) + least


@dataclass
class _Set:
    """The parameters of one name."""

    kind: str
    size: int = 0
    firsts: dict[str, int] = field(default_factory=dict)  # The first of each channel's bins.
    # For each bin: the sum of the nominal rates that it scales, and of their squared errors.
    rates: list[float] = field(default_factory=list)
    variances: list[float] = field(default_factory=list)
    leaves: list[Expression] = field(default_factory=list)
    _curve: Expression | None = None
    _powers: list[Expression] = field(default_factory=list)

    def add_errors(self, channel: str, nominal: Array, errors: Array) -> None:
        if self.kind == "shapesys" and self.firsts:
            raise InvalidArgumentError("a shapesys cannot be shared")
        if (first := self.firsts.setdefault(channel, self.size)) == self.size:
            self.size += len(nominal)
            self.rates += [0.0] * len(nominal)
            self.variances += [0.0] * len(nominal)
        for k, (rate, error) in enumerate(zip(nominal.tolist(), errors.tolist(), strict=True)):
            self.rates[first + k] += rate
            self.variances[first + k] += error**2 if error > 0 or self.kind == "staterror" else 0

    def declare(self, name: str, given: Mapping[str, Any]) -> list[Expression]:
        """Makes the parameters, and returns their constraints."""
        own_keys = {"name", "inits", "bounds", "fixed", *_CONSTRAINT_KEYS.get(self.kind, ())}
        if unused := given.keys() - own_keys:
            raise InvalidArgumentError(f"it has no use for {min(unused)!r}")
        if self.kind == "lumi" and (
            missing := {"auxdata", "sigmas", "inits", "bounds"} - given.keys()
        ):
            raise InvalidArgumentError(f"the measurement must give its {min(missing)!r}")
        pairs = zip(self.rates, self.variances, strict=True)
        # The square of a bin's relative error. Where it has none, its parameter is fixed.
        squares = np.array([v / r**2 if r > 0 else 0 for r, v in pairs] or [1.0] * self.size)
        fixed, squares = squares == 0, np.where(squares == 0, 1, squares)

        def setting(key: str, default: Any) -> list[float]:
            values = given[key] if key in given else np.broadcast_to(default, self.size)
            listed: list[float] = _numbers(repr(key), values, self.size).tolist()
            return listed

        centre = 0.0 if self.kind == "pull" else 1.0
        bounds = given.get("bounds", [_BOUNDS.get(self.kind)] * self.size)
        if not isinstance(bounds, Sequence) or len(bounds) != self.size:
            raise InvalidArgumentError(f"'bounds' must be a list of {self.size} pairs")
        for k, start in enumerate(setting("inits", centre)):
            label = f"{name}[{k}]" if self.kind in _ONE_FOR_EACH_BIN else name
            self.leaves.append(
                parameter(label, start, bounds=bounds[k], fixed=given.get("fixed", fixed[k]))
            )
        if self.kind not in _CONSTRAINT_KEYS:
            return []
        is_poisson = self.kind == "shapesys"
        scales = (
            setting("factors", 1 / squares) if is_poisson else setting("sigmas", np.sqrt(squares))
        )
        seen = setting("auxdata", 1 / squares if is_poisson else centre)
        if min(scales) <= 0 or (is_poisson and min(seen) < 0):
            raise InvalidArgumentError("its constraint needs positive sigmas, factors and counts")
        return [
            _poisson(mean, scale * leaf)
            if is_poisson
            else 0.5 * ((leaf - mean) / scale) ** 2 + math.log(scale * math.sqrt(math.tau))
            for leaf, mean, scale in zip(self.leaves, seen, scales, strict=True)
        ]

    @property
    def curve(self) -> Expression:
        """The magnitude of a pull, with its kink smoothed away between -1 and 1."""
        if self._curve is None:
            (pull,) = self.leaves
            square = pull**2
            inner = square * (15 + square * (3 * square - 10)) / 8
            self._curve = f.where(abs(pull) > 1, abs(pull), inner)
        return self._curve

    def factor(self, high: float, low: float) -> Expression:
        """high**pull above 1 and low**-pull below -1, joined by a polynomial."""
        (pull,) = self.leaves
        self._powers = self._powers or [pull, *(pull**n for n in range(2, 7))]
        up, down = math.log(high), -math.log(low)
        ends = [high - 1, low - 1, high * up, low * down, high * up**2, low * down**2]
        inner = f.add(1.0, *map(f.mul, (_MATCHING @ ends).tolist(), self._powers))
        return f.where(abs(pull) < 1, inner, f.exp(pull * f.where(pull > 0, up, down)))


class _Sample:
    def __init__(
        self, channel: str, given: Mapping[str, Any], size: int, sets: dict[str, _Set]
    ) -> None:
        self._channel = channel
        self._modifiers: dict[tuple[str, str], tuple[_Set, Any]] = {}  # By type and name.
        with within(f"sample {given['name']!r}"):
            self._nominal = _numbers("its data", given["data"], size)
            if not isinstance(given["modifiers"], list | tuple):
                raise InvalidArgumentError("it needs a list of modifiers")
            for modifier in given["modifiers"]:
                _expect_keys(modifier, {"name", "type", "data"})
                with within(f"modifier {check_name('modifier', modifier['name'])!r}"):
                    self._add(modifier["type"], modifier["name"], modifier["data"], sets)

    def _add(self, kind: Any, name: str, data: Any, sets: dict[str, _Set]) -> None:
        if not isinstance(kind, str) or kind not in _KINDS:
            raise unknown_name("type of modifier", kind, _KINDS)
        if (kind, name) in self._modifiers:
            raise InvalidArgumentError(f"the sample has this {kind} twice")
        if (own := sets.setdefault(name, _Set(_KINDS[kind]))).kind != _KINDS[kind]:
            raise InvalidArgumentError(
                f"a {kind} cannot share its name with another type of modifier"
            )
        bins = len(self._nominal)
        if kind in ("shapesys", "staterror"):
            own.add_errors(self._channel, self._nominal, _numbers("its data", data, bins))
        elif own.size not in (0, size := bins if kind == "shapefactor" else 1):
            raise InvalidArgumentError(f"it has {own.size} bins elsewhere, but {size} here")
        else:
            own.size = size
        if kind == "histosys":
            _expect_keys(data, {"hi_data", "lo_data"})
            data = [_numbers(repr(key), data[key], bins) for key in ("hi_data", "lo_data")]
        elif kind == "normsys":
            _expect_keys(data, {"hi", "lo"})
            data = _numbers("its hi and lo", [data["hi"], data["lo"]], 2).tolist()
            if min(data) <= 0:
                raise InvalidArgumentError("its hi and lo must be positive")
        elif kind not in ("shapesys", "staterror") and data is not None:
            raise InvalidArgumentError(f"a {kind} takes no data")
        self._modifiers[kind, name] = own, data

    def rates(self) -> Iterator[Expression]:
        """For each bin. The parameters must have been declared."""
        terms = [[as_expression(rate)] for rate in self._nominal.tolist()]
        factors: list[list[Expression]] = [[] for _ in terms]
        common = [as_expression(1.0)]
        for (kind, _), (own, data) in self._modifiers.items():
            if kind == "histosys":
                high, low = data
                for basis, sizes in (
                    (own.leaves[0], (high - low) / 2),
                    (own.curve, (high + low) / 2 - self._nominal),
                ):
                    for added, size in zip(terms, sizes.tolist(), strict=True):
                        added += [_times(basis, size)] if size else []
            elif kind in _ONE_FOR_EACH_BIN:
                for k, multiplied in enumerate(factors, own.firsts.get(self._channel, 0)):
                    multiplied.append(own.leaves[k])
            else:
                common.append(own.factor(*data) if kind == "normsys" else own.leaves[0])
        scale = f.mul(*common)
        for added, multiplied in zip(terms, factors, strict=True):
            yield f.mul(Expression("add", tuple(added), "real"), scale, *multiplied)


def _times(value: Expression, number: float) -> Expression:
    """Made directly, since a large workspace has a hundred thousand of these."""
    return Expression(
        "mul", (value, Expression("real_constant", (), "real", attribute=number)), "real"
    )

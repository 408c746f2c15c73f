"""Fit fractions and interference terms.

One kernel has a switch s for each tagged part, and is summed with the switches set in many ways.
With S(a) the sum with the parts of component a on, S() that with all off and S that with all on,

    fraction of a = (S(a) - S()) / S
    interference of a and b = (S(a, b) - S(a) - S(b) + S()) / S.

S() is what has no tag. If that is an amplitude, S(a) - S() includes its interference with a. That
is odd in the switches of a's amplitudes, and the fraction is even, so the sum with those at -1
parts them. A part that adds outside the square is odd too, and must stay at 1.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import InvalidArgumentError
from gradwire._fitting.quantities import Basis, Estimate
from gradwire._fitting.storage import plain
from gradwire._fitting.tables import table
from gradwire._handles.chain import integrate
from gradwire._handles.dataset import Dataset, check_usable
from gradwire._handles.kernel import Kernel, use_message
from gradwire._model.expression import REAL, Expression, floating
from gradwire._model.graph import rewrite
from gradwire._model.leaves import parameter
from gradwire._model.points import Points
from gradwire._model.tags import Components, component_tags, switched
from gradwire.v1.service_pb2 import DERIVATIVES_GRADIENT

UNTAGGED = "(untagged)"
_ROUNDING = 1e-10  # Of a fraction.


@dataclass(frozen=True, eq=False, repr=False)
class Fractions:
    """`fractions["a"]` is a component's Estimate, and `fractions["a", "b"]` their interference.

    If the components share no part and cover them all, everything here adds up to 1.
    """

    components: dict[str, Estimate]
    interference: dict[tuple[str, str], Estimate]  # Each pair once, unless they share a part.
    total: Estimate  # The model's sum over the dataset.

    def __getitem__(self, key: str | tuple[str, str]) -> Estimate:
        if isinstance(key, str):
            return self.components[key]
        for pair in key, (key[1], key[0]):
            if pair in self.interference:
                return self.interference[pair]
        if all(name in self.components and name != UNTAGGED for name in key):
            raise KeyError(f"{key[0]!r} and {key[1]!r} share a part, so they have no interference")
        raise KeyError(key)

    def to_dict(self) -> dict[str, Any]:
        """For JSON."""
        pairs = [{"between": pair, **e._asdict()} for pair, e in self.interference.items()]
        singles = {name: estimate._asdict() for name, estimate in self.components.items()}
        found: dict[str, Any] = plain(
            {"components": singles, "interference": pairs, "total": self.total._asdict()}
        )
        return found

    def __repr__(self) -> str:
        pairs = {
            " with ".join(p): e for p, e in self.interference.items() if abs(e.value) > _ROUNDING
        }
        named = [*self.components.items(), *pairs.items()]
        rows = [[name, f"{e.value:.5f}", f"{e.error:.5f}"] for name, e in named]
        return table([], ["component", "fraction", "error"], rows)


class _Sums:
    """A model's sum over a dataset, with each of its outermost tagged parts times a switch."""

    def __init__(self, model: Expression, over: Dataset, basis: Basis) -> None:
        self.tags: list[tuple[str, ...]] = []  # Of each part.
        names: list[str] = []

        def number(node: Expression) -> Expression:
            if node._operation != "tagged":
                return node
            self.tags.append(node._attribute)
            names.append(f"@part {len(names)}")
            return Expression("tagged", node._operands, node.kind, node.shape, (names[-1],))

        (numbered,) = rewrite([model], number, stop_at={"tagged", "integral"})
        intensity = basis.bound(switched(numbered, {n: parameter(n, 1.0) for n in names}), names)
        self._kernel = Kernel(over._cluster, intensity, [use_message("value", gradient=True)])
        self._kernel._check_columns(over)
        self._places = [self._kernel._space.place[name] for name in names]
        self._over, self._basis = over, basis

    def switches(self, on: Iterable[int]) -> Array:
        return np.isin(np.arange(len(self.tags)), list(on)).astype(np.float64)

    def at(self, settings: Sequence[Array], *, whole_first: bool = False) -> Array:
        """Indexed by setting, point, and value and then gradient, so that adding adds both."""
        space = self._kernel._space
        base = self._basis.at(space)
        free = np.repeat(base.free[None], len(settings), axis=0)
        free[:, :, self._places] = np.array(settings)[:, None]
        everywhere = Points(free.reshape(-1, free.shape[-1]), base.fixed, True)
        ((sums, faults),) = integrate(
            [(self._kernel, self._over, everywhere)], DERIVATIVES_GRADIENT
        )
        if whole_first and (0 in faults or not sums.value[0] > 0):
            cause = faults.get(0) or f"its sum is {sums.value[0]}"
            raise InvalidArgumentError(f"the model has no fractions over this dataset: {cause}")
        jets = np.column_stack([sums.value, self._basis.widened(sums.gradient, space)])
        return jets.reshape(len(settings), len(base.free), -1)


def fractions(model: Expression, over: Dataset, components: Components, basis: Basis) -> Fractions:
    model = floating("fractions", model, REAL)
    cluster = getattr(over, "_cluster", None)
    check_usable(over, cluster)  # type: ignore[arg-type]
    groups = component_tags(model, components)
    if not groups:
        raise InvalidArgumentError("fractions need components: mark them with .tagged(name)")
    sums = _Sums(model, over, basis)
    parts = {
        name: {k for k, own in enumerate(sums.tags) if tags.intersection(own)}
        for name, tags in groups.items()
    }
    pairs = [(a, b) for a, b in combinations(parts, 2) if not parts[a] & parts[b]]
    every = range(len(sums.tags))
    chosen = [every, (), *parts.values(), *(parts[a] | parts[b] for a, b in pairs)]
    whole, rest, *others = sums.at([sums.switches(on) for on in chosen], whole_first=True)
    s = dict(zip([*parts, *pairs], others, strict=True))
    shares: dict[Any, Any] = {name: s[name] - rest for name in parts}
    shares |= {(a, b): s[a, b] - s[a] - s[b] + rest for a, b in pairs}
    if abs(rest[0, 0]) > _ROUNDING * whole[0, 0]:
        shares[UNTAGGED] = rest
        alone = sums.at([sign * sums.switches([k]) for k in every for sign in (1, -1)])
        even = alone[:, 0, 0].reshape(-1, 2).mean(axis=1) - rest[0, 0]
        signs = np.where(np.abs(even) > _ROUNDING * whole[0, 0], -1, 1)
        flipped = sums.at([signs * sums.switches(on) for on in parts.values()])
        for (name, on), other in zip(parts.items(), flipped, strict=True):
            if any(signs[k] < 0 for k in on):
                shares[name, UNTAGGED] = (s[name] - other) / 2
                shares[name] = shares[name] - shares[name, UNTAGGED]

    stacked = np.stack(list(shares.values()), axis=1) / whole[:, None, :1]
    stacked[..., 1:] -= stacked[..., :1] * (whole[:, None, 1:] / whole[:, None, :1])
    stacked = np.concatenate([stacked, whole[:, None]], axis=1)
    *found, grand = basis.estimates(stacked[..., 0], stacked[0, :, 1:])
    by_key = dict(zip(shares, found, strict=True))
    return Fractions(
        {key: e for key, e in by_key.items() if isinstance(key, str)},
        {key: e for key, e in by_key.items() if isinstance(key, tuple)},
        grand,
    )

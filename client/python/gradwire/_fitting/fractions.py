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

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import InvalidArgumentError
from gradwire._calls.likelihood_calls import Query
from gradwire._fitting.noise import weighted_sum
from gradwire._fitting.quantities import Basis, Estimate, evaluate_located, frozen
from gradwire._fitting.storage import plain
from gradwire._fitting.tables import Table, Tabular
from gradwire._handles.dataset import Dataset, check_usable, with_rows_located
from gradwire._handles.integrals import integral
from gradwire._likelihood.likelihood import Likelihood
from gradwire._likelihood.parts import TermPart
from gradwire._model import functions as f
from gradwire._model.expression import REAL, Expression, floating
from gradwire._model.graph import rewrite, walk
from gradwire._model.leaves import parameter
from gradwire._model.points import Points
from gradwire._model.tags import Components, component_tags, scaled_parts, switched
from gradwire.v1.service_pb2 import DERIVATIVES_GRADIENT

UNTAGGED = "(untagged)"
_ROUNDING = 1e-10  # Of a fraction.
# A longer list is printed from the largest down, and one of interference terms is cut off there,
# since 88 waves have 3,828.
_SHORT_LIST = 20
_SHARES_A_PASS = 200  # For their noise, whose cost grows as the square of this.

Setting: TypeAlias = tuple[int, ...]  # Of the switches.
Share: TypeAlias = list[tuple[float, Setting]]  # Sums to add, each with its factor.


@dataclass(frozen=True, eq=False, repr=False)
class Fractions(Tabular):
    """Fit fractions and interference terms. They show as a table.

    They add up to 1 if the components share no part and cover the whole model.

    Attributes:
        components: The `Estimate` of each component's fraction, by name.
        interference: That of each pair's interference, once. Two that share a part have none.
        total: That of the model's sum over the dataset.

    Examples:
        >>> fractions = result.fractions(model, over=generated)
        >>> print(fractions["signal"], fractions["signal", "background"])
    """

    components: dict[str, Estimate]
    interference: dict[tuple[str, str], Estimate]
    total: Estimate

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
        """Every fraction and interference term as plain dicts and lists, for JSON.

        Examples:
            >>> json.dumps(fractions.to_dict())
        """
        pairs = [{"between": pair, **e._asdict()} for pair, e in self.interference.items()]
        singles = {name: estimate._asdict() for name, estimate in self.components.items()}
        found: dict[str, Any] = plain(
            {"components": singles, "interference": pairs, "total": self.total._asdict()}
        )
        return found

    def _contents(self) -> Iterator[str | Table]:
        singles = _in_order(list(self.components.items()))
        pairs = [(" with ".join(pair), e) for pair, e in self.interference.items()]
        pairs = _in_order([(name, e) for name, e in pairs if not abs(e.value) <= _ROUNDING])
        shown = singles + pairs[:_SHORT_LIST]
        rows = [[name, f"{e.value:.5f}", f"{e.error:.5f}"] for name, e in shown]
        yield Table(["component", "fraction", "error"], rows)
        if rest := [estimate.value for _, estimate in pairs[_SHORT_LIST:]]:
            yield (
                f"the other {len(rest):,} interference terms are each within {abs(rest[0]):.5f} of "
                f"0, and add up to {sum(rest):.5f}; see .interference"
            )
            yield f"the {len(singles)} fractions add up to {sum(e.value for _, e in singles):.5f}"


def _in_order(rows: list[tuple[str, Estimate]]) -> list[tuple[str, Estimate]]:
    if len(rows) <= _SHORT_LIST:
        return rows
    return sorted(rows, key=lambda row: -abs(row[1].value))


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
        # As a likelihood, it has the server's care for integrals that leave the range of a double.
        total = TermPart.of(over._cluster, integral(intensity, over), "a fraction")
        self._total = Likelihood(over._cluster, [total])
        self._places = [self._total._space.place[name] for name in names]
        self._over, self._basis, self._names = over, basis, names
        self._frozen = frozen(numbered, basis.points[0], "@at ")
        self._taken: dict[Setting, Array] = {}  # Indexed by point, and value and then gradient.

    def setting(self, on: Collection[int], signs: Sequence[int] | None = None) -> Setting:
        return tuple((signs[k] if signs else 1) * (k in on) for k in range(len(self.tags)))

    def take(self, settings: Sequence[Setting], *, whole_first: bool = False) -> None:
        space = self._total._space
        base = self._basis.at(space)
        free = np.repeat(base.free[None], len(settings), axis=0)
        free[:, :, self._places] = np.array(settings)[:, None]
        everywhere = Points(free.reshape(-1, free.shape[-1]), base.fixed, True)
        query = Query(self._total._sent(), everywhere, DERIVATIVES_GRADIENT, find_faults=True)
        (sums,) = evaluate_located([query], self._total._datasets)
        if whole_first and (0 in sums.faults or not sums.values[0] > 0):
            fault = with_rows_located(sums.faults.get(0, ""), self._total._datasets)
            cause = fault or f"its sum is {sums.values[0]}"
            raise InvalidArgumentError(f"the model has no fractions over this dataset: {cause}")
        assert sums.gradients is not None
        values = np.where(np.isfinite(sums.values), sums.values, np.nan)
        totals = np.column_stack([values, self._basis.widened(sums.gradients, space)])
        self._taken.update(
            zip(settings, totals.reshape(len(settings), len(base.free), -1), strict=True)
        )

    def of(self, share: Share) -> Array:
        """Its sums must have been taken."""
        total: Array = np.sum([factor * self._taken[setting] for factor, setting in share], axis=0)
        return total

    def noise(self, shares: Sequence[Share], values: Array, gradients: Array) -> Array:
        """What simulations add to the variance of each share's fraction, and last of the total."""
        noise, over = self._basis.noise, self._over
        has_integrals = any(node._operation == "integral" for node in walk(self._frozen))
        variances = np.zeros(len(values))
        if not (has_integrals or noise.of_parameters) and over._is_exact(self._frozen.column_names):
            return variances

        @cache
        def integrand(setting: Setting) -> Expression:
            return scaled_parts(self._frozen, dict(zip(self._names, setting, strict=True)))

        for first in range(0, len(shares), _SHARES_A_PASS):
            chosen = shares[first : first + _SHARES_A_PASS]
            rows = [*range(first, first + len(chosen)), -1]
            integrands = [
                f.add(*(factor * integrand(s) for factor, s in share)) for share in chosen
            ]
            # A fraction moves with its share, and against the total.
            mixture = np.eye(len(rows)) / values[-1]
            mixture[:, -1] = [*(-values[rows[:-1]] / values[-1]), 1]
            term = integral(weighted_sum([*integrands, self._frozen]), over)
            variances[rows] = noise.variances(over._cluster, term, mixture, gradients[rows])
        return variances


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
    all_on, all_off = sums.setting(every), sums.setting(())
    s = {name: sums.setting(on) for name, on in parts.items()}
    both = {(a, b): sums.setting(parts[a] | parts[b]) for a, b in pairs}
    sums.take([all_on, all_off, *s.values(), *both.values()], whole_first=True)
    whole, rest = sums.of([(1, all_on)]), sums.of([(1, all_off)])
    shares: dict[Any, Share] = {name: [(1, s[name]), (-1, all_off)] for name in parts}
    shares |= {(a, b): [(1, both[a, b]), (-1, s[a]), (-1, s[b]), (1, all_off)] for a, b in pairs}
    if abs(rest[0, 0]) > _ROUNDING * whole[0, 0]:
        shares[UNTAGGED] = [(1, all_off)]
        alone = [(sums.setting([k]), sums.setting([k], [-1] * len(every))) for k in every]
        sums.take([setting for pair in alone for setting in pair])
        even = [sums.of([(0.5, up), (0.5, down), (-1, all_off)])[0, 0] for up, down in alone]
        signs = [-1 if abs(part) > _ROUNDING * whole[0, 0] else 1 for part in even]
        flipped = {name: sums.setting(on, signs) for name, on in parts.items()}
        sums.take(list(flipped.values()))
        for name, other in flipped.items():
            if other != s[name]:
                shares[name, UNTAGGED] = [(0.5, s[name]), (-0.5, other)]
                shares[name] = [(0.5, s[name]), (0.5, other), (-1, all_off)]

    stacked = np.stack([sums.of(share) for share in shares.values()], axis=1) / whole[:, None, :1]
    stacked[..., 1:] -= stacked[..., :1] * (whole[:, None, 1:] / whole[:, None, :1])
    stacked = np.concatenate([stacked, whole[:, None]], axis=1)
    values, gradients = stacked[..., 0], stacked[0, :, 1:]
    noise = sums.noise(list(shares.values()), values[0], gradients)
    *found, grand = basis.estimates(values, gradients, noise)
    by_key = dict(zip(shares, found, strict=True))
    return Fractions(
        {key: e for key, e in by_key.items() if isinstance(key, str)},
        {key: e for key, e in by_key.items() if isinstance(key, tuple)},
        grand,
    )

"""Fit fractions and interference terms.

One kernel has a switch s for each tag, and is summed with the switches set in many ways. With S(a)
the sum with component a on, S() that with all off and S that with all on,

    fraction of a = (S(a) - S()) / S
    interference of a and b = (S(a, b) - S(a) - S(b) + S()) / S.

S() is what has no tag. If that is an amplitude, S(a) - S() includes its interference with a. That
part is odd in s and the fraction is even, so the sum at s = -1 parts them.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from gradwire._chain import Request, total
from gradwire._dataset import Dataset, reference_to
from gradwire._errors import InvalidArgumentError
from gradwire._expression import REAL, Expression, floating
from gradwire._fitting.quantities import Basis, Estimate
from gradwire._fitting.storage import plain
from gradwire._fitting.tables import table
from gradwire._kernel import Kernel, use_message
from gradwire._leaves import parameter
from gradwire._points import Points
from gradwire._tags import Components, component_tags, switched, tags_of
from gradwire._tasks import run

UNTAGGED = "(untagged)"
_ROUNDING = 1e-10  # Of a fraction.


@dataclass(frozen=True, eq=False, repr=False)
class Fractions:
    """`fractions["a"]` is a component's Estimate, and `fractions["a", "b"]` their interference.

    If the components have no tag in common and cover them all, everything here adds up to 1.
    """

    components: dict[str, Estimate]
    interference: dict[tuple[str, str], Estimate]  # Each pair once.
    total: Estimate  # The model's sum over the dataset.

    def __getitem__(self, key: str | tuple[str, str]) -> Estimate:
        if isinstance(key, str):
            return self.components[key]
        return self.interference[key if key in self.interference else (key[1], key[0])]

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


def fractions(model: Expression, over: Dataset, components: Components, basis: Basis) -> Fractions:
    model = floating("fractions", model, REAL)
    connection = getattr(over, "_connection", None)
    reference_to(over, connection)  # type: ignore[arg-type]
    groups = component_tags(model, components)
    if not groups:
        raise InvalidArgumentError("fractions need components: mark them with .tagged(name)")
    switches = {tag: f"@tag {tag}" for tag in tags_of(model, outermost=True)}
    keep = {tag: parameter(name, 1.0) for tag, name in switches.items()}
    intensity = basis.bound(switched(model, keep), switches.values())
    kernel = Kernel(over._connection, intensity, [use_message("value", gradient=True)])
    kernel._check_columns(over)

    names, pairs = list(groups), list(combinations(groups, 2))
    settings: dict[object, tuple[set[str], float]] = {1: (set(switches), 1), 0: (set(), 1)}
    settings |= {(name, sign): (groups[name], sign) for name in names for sign in (1, -1)}
    settings |= {(a, b): (groups[a] | groups[b], 1) for a, b in pairs}
    space, base = kernel._space, basis.at(kernel._space)
    free = np.repeat(base.free[None], len(settings), axis=0)
    for points, (tags, sign) in zip(free, settings.values(), strict=True):
        for tag, switch in switches.items():
            points[:, space.place[switch]] = sign * (tag in tags)
    everywhere = Points(free.reshape(-1, free.shape[-1]), base.fixed, True)
    sums, faults = run(total(kernel, over, everywhere, Request(1)))
    if 0 in faults or not sums.value[0] > 0:
        cause = faults.get(0) or f"its sum is {sums.value[0]}"
        raise InvalidArgumentError(f"the model has no fractions over this dataset: {cause}")

    # Each is [point, value and then gradient], so that adding them adds both.
    jets = np.column_stack([sums.value, basis.widened(sums.gradient, space)])
    s = dict(zip(settings, jets.reshape(len(settings), len(base.free), -1), strict=True))
    whole, rest = s[1], s[0]
    shares: dict[Any, Any] = {name: s[name, 1] - rest for name in names}
    shares |= {(a, b): s[a, b] - s[a, 1] - s[b, 1] + rest for a, b in pairs}
    if abs(rest[0, 0]) > _ROUNDING * whole[0, 0]:
        shares[UNTAGGED] = rest
        for name in names:
            even = (s[name, 1] + s[name, -1]) / 2 - rest
            if abs(even[0, 0]) > _ROUNDING * whole[0, 0]:
                shares[name], shares[name, UNTAGGED] = even, shares[name] - even

    stacked = np.stack(list(shares.values()), axis=1) / whole[:, None, :1]
    stacked[..., 1:] -= stacked[..., :1] * (whole[:, None, 1:] / whole[:, None, :1])
    stacked = np.concatenate([stacked, whole[:, None]], axis=1)
    *found, grand = basis.estimates(stacked[..., 0], stacked[..., 1:])
    by_key = dict(zip(shares, found, strict=True))
    return Fractions(
        {key: e for key, e in by_key.items() if isinstance(key, str)},
        {key: e for key, e in by_key.items() if isinstance(key, tuple)},
        grand,
    )

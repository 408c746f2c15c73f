"""Turns a reaction's amplitudes into expressions of the columns of GlueX's trees."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from gradwire._base.errors import InvalidArgumentError, unknown_name
from gradwire._formats.amptools.arguments import AmplitudeArguments
from gradwire._formats.amptools.configuration import Amplitude, Channel, Configuration
from gradwire._formats.amptools.gluex import Factor
from gradwire._formats.amptools.lines import Line
from gradwire._formats.model_sources import within
from gradwire._model import functions as fn
from gradwire._model.expression import NUMBER, Expression, floating
from gradwire._model.leaves import column
from gradwire.physics import FourVector
from gradwire.physics._symmetry import over_orders

_MOST_ORDERS = 720


def tree_particles(count: int) -> tuple[FourVector, ...]:
    """The beam, and then the final state."""
    suffixes = ["Beam", *(f"FinalState[{k}]" for k in range(count - 1))]
    parts = "E", "Px", "Py", "Pz"
    return tuple(FourVector(*(column(f"{p}_{suffix}") for p in parts)) for suffix in suffixes)


def _exchanges(names: Sequence[str]) -> list[tuple[int, ...]]:
    """AmpTools swaps at most one pair of each kind, so three of a kind need `permute` too."""
    swaps: dict[str, list[tuple[int, int]]] = defaultdict(lambda: [(0, 0)])
    for i, j in itertools.combinations(range(len(names)), 2):
        if names[i] == names[j]:
            swaps[names[i]].append((i, j))
    orders = []
    for chosen in itertools.product(*swaps.values()):
        order = list(range(len(names)))
        for i, j in chosen:
            order[i], order[j] = order[j], order[i]
        orders.append(tuple(order))
        if len(orders) > _MOST_ORDERS:
            raise InvalidArgumentError(f"its identical particles have over {_MOST_ORDERS} orders")
    return orders


def waves_of(
    source: Configuration,
    channel: Channel,
    particles: Sequence[FourVector],
    factors: Mapping[str, Factor],
) -> dict[Amplitude, Expression]:
    """Each is the product of its factors, summed over its orders, without coefficient or scale."""
    with channel.line.named():
        exchanges = _exchanges(channel.particles)
    made: dict[tuple[object, ...], Expression] = {}  # Many amplitudes have a factor in common.

    def factor(line: Line, ordered: tuple[FourVector, ...]) -> Expression:
        name, *words = line.arguments[3:]
        if (key := (name, *words, *ordered)) not in made:
            with line.named():
                if name not in factors:
                    advice = "Give it to from_amptools as a function, in amplitudes="
                    raise InvalidArgumentError(
                        f"{unknown_name('class of amplitude', name, factors)}. {advice}"
                    )
                with within(name):
                    value = factors[name](ordered, AmplitudeArguments(words, ordered, source))
                    made[key] = floating("its value", value, NUMBER)
        return made[key]

    def wave(amplitude: Amplitude) -> Expression:
        def product(*ordered: FourVector) -> Expression:
            return fn.mul(*(factor(line, ordered) for line in amplitude.factors))

        return over_orders(product, particles, list(dict.fromkeys(exchanges + amplitude.orders)))

    return {amplitude: wave(amplitude) for amplitude in channel.amplitudes}


def intensity(terms: Iterable[tuple[Amplitude, Expression]]) -> Expression:
    """The terms of one sum add coherently."""
    sums = defaultdict(list)
    for amplitude, term in terms:
        sums[amplitude.sum].append(term)
    return fn.add(*(fn.norm_sqr(fn.add(*own)) for own in sums.values()))

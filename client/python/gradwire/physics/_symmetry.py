"""Amplitudes that are symmetric in identical bosons."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from gradwire._base.errors import InvalidArgumentError
from gradwire._model import functions as fn
from gradwire._model.expression import Expression, Operand

_T = TypeVar("_T")
_MOST_ORDERS = 720


def symmetrised(
    amplitude: Callable[..., Operand], particles: Sequence[_T], *identical: Sequence[int]
) -> Expression:
    """The sum of `amplitude(*particles)` over all orders of identical bosons, over their root.

    Each of `identical` lists the places in `particles` of one kind, counted from 0. The sum of n
    orders is divided by sqrt(n).

    Examples:
        >>> rho_pi = gw.physics.symmetrised(rho_wave, [pi_plus, pi_minus_a, pi_minus_b], [1, 2])
    """
    places = [place for group in identical for place in group]
    if len(set(places)) < len(places) or not set(places) <= set(range(len(particles))):
        raise InvalidArgumentError(
            f"symmetrised: the places must differ, and be from 0 to {len(particles) - 1}, but are "
            f"{places}"
        )
    if (count := math.prod(math.factorial(len(group)) for group in identical)) > _MOST_ORDERS:
        raise InvalidArgumentError(
            f"symmetrised: {count} orders exceed the limit of {_MOST_ORDERS}"
        )
    orders = []
    for shuffles in itertools.product(*map(itertools.permutations, identical)):
        moved = dict(zip(places, itertools.chain(*shuffles), strict=True))
        orders.append([moved.get(place, place) for place in range(len(particles))])
    return over_orders(amplitude, particles, orders)


def over_orders(
    amplitude: Callable[..., Operand], particles: Sequence[_T], orders: Sequence[Sequence[int]]
) -> Expression:
    """The same, for any list of orders."""
    terms = [amplitude(*(particles[place] for place in order)) for order in orders]
    return fn.add(*terms) * (1 / math.sqrt(len(terms)))

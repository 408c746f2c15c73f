"""Decays to any number of bodies, even in phase space.

A decay is a chain of two-body ones, in which the last daughter leaves all those before it. Each has
a direction, and leaves them a share of the kinetic energy. The density of the shares is the product
of the chain's momenta, and of the energies that are shared.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from gradwire._base.errors import InvalidArgumentError, check_name
from gradwire._handles.dataset import Dataset, Family
from gradwire._handles.generating import draw, new_recipe
from gradwire._model import functions as f
from gradwire._model.expression import Expression, as_expression
from gradwire._model.leaves import real_number
from gradwire._model.observables import observable, observables_of
from gradwire._transport.cluster import Cluster

_MOST_DAUGHTERS = 64
_PARTS = "e", "px", "py", "pz"


def phase_space(
    cluster: Cluster,
    family: Family,
    given: float,
    daughters: Mapping[str, float],
    count: int,
    seed: int | None,
) -> Dataset:
    parent = real_number("the mass", given)
    if not isinstance(daughters, Mapping) or not 2 <= len(daughters) <= _MOST_DAUGHTERS:
        raise InvalidArgumentError(
            f"daughters must be a dict with the masses of from 2 to {_MOST_DAUGHTERS} particles"
        )
    names = [check_name("particle", name) for name in daughters]
    masses = [real_number(f"the mass of {name!r}", daughters[name]) for name in names]
    if not (all(mass >= 0 for mass in masses) and math.fsum(masses) < parent < math.inf):
        raise InvalidArgumentError(
            f"the daughters' masses must not be negative, and must add up to less than {parent}"
        )

    # All is in units of the parent's mass until the end.
    masses = [mass / parent for mass in masses]
    kinetic = as_expression(1 - math.fsum(masses))
    rest = [as_expression(part) for part in (1.0, 0.0, 0.0, 0.0)]
    density, momenta = as_expression(1.0), {}
    for k in range(len(masses) - 1, 0, -1):
        own, inner = masses[k], math.fsum(masses[:k])
        left = kinetic * observable(f"@share {k}", 0, 1) if k > 1 else as_expression(0.0)
        whole, other, freed = inner + own + kinetic, inner + left, kinetic - left
        factors = freed, freed + 2 * own, freed + 2 * other, whole + other + own
        size = f.sqrt(f.mul(*factors)) / (2 * whole)
        density = density * size * kinetic if k > 1 else density * size
        momenta[names[k]] = _boosted(_moving(k, own, size), rest, whole)
        rest = [a - b for a, b in zip(rest, momenta[names[k]], strict=True)]
        kinetic = left
    momenta[names[0]] = rest

    columns = {
        f"{name}_{part}": parent * value
        for name in names
        for part, value in zip(_PARTS, momenta[name], strict=True)
    }
    recipe = new_recipe(count, seed)
    recipe.unnormalised = True
    drawn = observables_of(*columns.values()).values()
    with draw(cluster, family, density, drawn, recipe) as variables:
        return variables.derive(columns)


def _moving(k: int, mass: float, size: Expression) -> list[Expression]:
    """A four-momentum of that size, in any direction."""
    cosine, angle = observable(f"@cosine {k}", -1, 1), observable(f"@angle {k}", -math.pi, math.pi)
    across = size * f.sqrt((1 - cosine) * (1 + cosine))
    return [f.sqrt(mass**2 + size**2), across * f.cos(angle), across * f.sin(angle), size * cosine]


def _boosted(own: list[Expression], frame: list[Expression], mass: Expression) -> list[Expression]:
    """From the rest frame of a system, of that mass, to where it has the four-momentum `frame`."""
    energy = f.add(*map(f.mul, own, frame)) / mass
    factor = (own[0] + energy) / (frame[0] + mass)
    return [energy, *(a + factor * b for a, b in zip(own[1:], frame[1:], strict=True))]

"""Decays to three particles with spin, in the Dalitz-plot decomposition.

The method is that of Mikhasenko et al., Phys. Rev. D 101, 034033 (2020). Every angle lies in the
plane of the decay, so it follows from the squared masses of the pairs.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

from gradwire._base.errors import InvalidArgumentError
from gradwire._model import functions as fn
from gradwire._model.expression import NUMBER, REAL, Expression, Operand, floating
from gradwire._model.leaves import column, real_number
from gradwire.physics._spin import Spin, checked_projection, checked_spin, clebsch_gordan, wigner_d

Couplings: TypeAlias = Mapping[tuple[Spin, Spin], Operand]
# Those of the parent and of particles 1 to 3, doubled.
_Helicities: TypeAlias = tuple[int, ...]

_HIGHEST_SPIN = 12
# How far rounding may carry an event past the edge of the plot. Files often hold float32.
_ROUNDING = 1e-6


def ls_couplings(
    spin: Spin, first: Spin, second: Spin, ell: int, s: Spin
) -> dict[tuple[Spin, Spin], float]:
    """The helicity couplings of a decay in one partial wave.

    A particle of this `spin` decays to two of the spins `first` and `second`, with the orbital
    momentum `ell` and the total spin `s`. The result has a coupling for each pair of helicities.

    Examples:
        >>> d_wave = gw.physics.ls_couplings(1.5, 0.5, 0, ell=2, s=0.5)
    """
    spins = {"spin": spin, "first": first, "second": second, "ell": ell, "s": s}
    doubled = {n: checked_spin("ls_couplings", n, v, _HIGHEST_SPIN) for n, v in spins.items()}
    scale = math.sqrt((2 * ell + 1) / (2 * spin + 1))
    found: dict[tuple[Spin, Spin], float] = {}
    for x, y in itertools.product(_range(doubled["first"]), _range(doubled["second"])):
        a, b = x / 2, y / 2
        to_total = clebsch_gordan(first, a, second, -b, s, a - b)
        if coupling := scale * to_total * clebsch_gordan(ell, 0, s, a - b, spin, a - b):
            found[a, b] = coupling
    if not found:
        raise InvalidArgumentError(
            f"ls_couplings: spin {spin} cannot decay to spins {first} and {second} with "
            f"ell = {ell} and s = {s}"
        )
    return found


def _range(twice: int) -> range:
    return range(-twice, twice + 1, 2)


def _kallen(a: Operand, b: Operand, c: Operand) -> Expression:
    return fn.sub(fn.add(a, b), c) ** 2 - 4 * fn.mul(a, b)


@dataclass(frozen=True, eq=False)
class Chain:
    """The decay through one resonance. `ThreeBodyDecay.chain` makes one.

    Examples:
        >>> chain = decay.chain(1, spin=1, line_shape=rho)
    """

    _decay: ThreeBodyDecay
    _spectator: int
    _amplitudes: Mapping[_Helicities, Expression]  # In the chain's own frames.


class ThreeBodyDecay:
    """The kinematics and spins of a decay 0 -> 1 2 3.

    `masses` and `spins` are those of the parent and the three particles. `sigma1` is the squared
    mass of the pair (23) and `sigma2` that of (31). By default they are the columns of those names.

    Examples:
        >>> decay = gw.physics.ThreeBodyDecay([2.286, 0.938, 0.140, 0.494], [0.5, 0.5, 0, 0])
        >>> model = decay.intensity([decay.chain(1, 0, line_shape, production={(0, 0.5): 1})])
    """

    def __init__(
        self,
        masses: Sequence[float],
        spins: Sequence[Spin] = (0, 0, 0, 0),
        *,
        sigma1: Operand | None = None,
        sigma2: Operand | None = None,
    ) -> None:
        place = "ThreeBodyDecay"
        if len(masses) != 4 or len(spins) != 4:
            raise InvalidArgumentError(
                f"{place}: it needs 4 masses and 4 spins, the parent's first"
            )
        self.masses = tuple(real_number(place, mass) for mass in masses)
        if not (min(self.masses) >= 0 and sum(self.masses[1:]) < self.masses[0] < math.inf):
            raise InvalidArgumentError(
                f"{place}: the parent must outweigh the other three, but the masses are {masses}"
            )
        self._spins = [checked_spin(place, "a spin", spin, _HIGHEST_SPIN) for spin in spins]
        if sum(self._spins) % 2:
            raise InvalidArgumentError(f"{place}: an odd number of the spins are half-integers")
        first, second = (
            column(f"sigma{k}") if given is None else floating(place, given, REAL)
            for k, given in ((1, sigma1), (2, sigma2))
        )
        self._squares = squares = [mass**2 for mass in self.masses]
        self._sigmas = {1: first, 2: second, 3: sum(squares) - first - second}

        reaches = [_kallen(squares[0], squares[k], self._sigmas[k]) for k in (1, 2, 3)]
        kibble, in_range = _kallen(*reaches), self._in_range()
        self._inside = in_range & (kibble <= 0)
        on_edge = fn.where(kibble <= _ROUNDING * fn.add(*reaches) ** 2, 0.0, math.nan)
        # In the rest frame of a mass M, any two of the momenta span an area of this over 4 M.
        area = fn.where(kibble < 0, fn.sqrt(-kibble), on_edge) / (2 * self.masses[0])
        self._area = fn.where(in_range, area, math.nan)
        self._angles: dict[tuple[int, ...], Expression] = {}

    def _in_range(self) -> Expression:
        conditions = []
        for k, sigma in self._sigmas.items():
            low, high = sum(self.masses[1:]) - self.masses[k], self.masses[0] - self.masses[k]
            slack = _ROUNDING * self._squares[0]
            conditions.append((sigma >= low**2 - slack) & (sigma <= high**2 + slack))
        return conditions[0] & conditions[1] & conditions[2]

    @property
    def inside(self) -> Expression:
        """Whether an event lies in the Dalitz plot."""
        return self._inside

    def sigma(self, spectator: int) -> Expression:
        """The squared mass of the two particles that are not the `spectator`.

        Examples:
            >>> mass_23 = gw.sqrt(decay.sigma(1))
        """
        return self._sigmas[self._checked(spectator)]

    def theta(self, spectator: int) -> Expression:
        """The helicity angle of the pair without the `spectator`: (23), (31) or (12).

        With the pair at rest, it lies between its first particle and the pair's line of flight.

        Examples:
            >>> cos_theta_23 = gw.cos(decay.theta(1))
        """
        k = self._checked(spectator)
        if (k,) not in self._angles:
            i, j = _pair(k)
            sigma, squares = self._sigmas[k], self._squares
            with_pair = (sigma + squares[i] - squares[j]) * (squares[0] - sigma - squares[k])
            along = 2 * sigma * self._twice_dot(i, k) - with_pair
            self._angles[(k,)] = fn.atan2(fn.sqrt(sigma) * self._area, along)
        return self._angles[(k,)]

    def wigner_angle(self, particle: int, spectator: int, reference: int) -> Expression:
        """The Wigner rotation of a `particle`, 0 to 3, between two chains.

        It leads from the chain with this `spectator` to the one whose spectator is `reference`.

        Examples:
            >>> zeta = decay.wigner_angle(1, 3, reference=1)
        """
        k, other = self._checked(spectator), self._checked(reference)
        r = particle if particle == 0 else self._checked(particle)
        if k == other or self.masses[r] == 0:
            return fn.add(0.0)
        if (r, k, other) not in self._angles:
            # Each chain's axis is that of one momentum, in the particle's rest frame.
            a, b = (k, other) if r == 0 else (0 if c == r else 6 - r - c for c in (k, other))
            along = self._twice_dot(a, r) * self._twice_dot(b, r)
            along -= 2 * self._squares[r] * self._twice_dot(a, b)
            angle = fn.atan2(self.masses[r] * self._area, along)
            ranks = [(r - c + 1) % 3 for c in (k, other)]
            forward = other == k % 3 + 1 if r == 0 else ranks[0] < ranks[1]
            self._angles[r, k, other] = angle if forward else -angle
        return self._angles[r, k, other]

    def _twice_dot(self, a: int, b: int) -> Expression:
        """Of the four-momenta of two different particles."""
        squares = self._squares[a] + self._squares[b]
        return squares - self._sigmas[a + b] if 0 in (a, b) else self._sigmas[6 - a - b] - squares

    @staticmethod
    def _checked(particle: int) -> int:
        if particle not in (1, 2, 3):
            raise InvalidArgumentError(f"a final particle is 1, 2 or 3, not {particle!r:.80}")
        return int(particle)

    def chain(
        self,
        spectator: int,
        spin: Spin,
        line_shape: Operand,
        *,
        production: Couplings | None = None,
        decay: Couplings | None = None,
    ) -> Chain:
        """The decay to a `spectator` and a resonance of this `spin`, which decays to the others.

        `line_shape` multiplies the whole chain, so it holds any coupling, form factor and tag.
        `production` has a coupling for each pair of helicities of the resonance and the spectator,
        and `decay` for those of the resonance's products, in the order (23), (31) or (12). By
        default both helicities are 0.

        Examples:
            >>> shape = gw.physics.breit_wigner(decay.sigma(1), 0.775, 0.149)
            >>> rho = decay.chain(1, 1, (coupling * shape).tagged("rho"))
        """
        k, twice = self._checked(spectator), checked_spin("chain", "spin", spin, _HIGHEST_SPIN)
        (i, j), spins = _pair(k), self._spins
        if (twice + spins[i] + spins[j]) % 2:
            raise InvalidArgumentError(f"chain: spin {spin} cannot decay to particles {i} and {j}")
        made = _doubled_couplings("production", production, twice, spins[k])
        split = _doubled_couplings("decay", decay, spins[i], spins[j])
        shape, amplitudes = floating("chain", line_shape, NUMBER), {}
        for ((own, of_k), first), ((of_i, of_j), second) in itertools.product(made, split):
            if abs(own - of_k) > spins[0] or abs(of_i - of_j) > twice:
                continue
            sign = (-1) ** ((spins[k] - of_k + spins[j] - of_j) // 2)
            turn = wigner_d(twice / 2, own / 2, (of_i - of_j) / 2, self.theta(k))
            helicities = {0: own - of_k, i: of_i, j: of_j, k: of_k}
            factor = fn.mul(sign * math.sqrt(twice + 1), first, second, turn)
            amplitudes[tuple(helicities[n] for n in range(4))] = shape * factor
        if not amplitudes:
            raise InvalidArgumentError("chain: none of its couplings conserves angular momentum")
        return Chain(self, k, amplitudes)

    def amplitudes(self, chains: Iterable[Chain]) -> dict[tuple[Fraction, ...], Expression]:
        """The sum of the `chains`, for each set of spin projections of the parent and particles.

        The parent's axis is against particle 1, and the others have their helicity in its frame.

        Examples:
            >>> up = decay.amplitudes(chains)[0.5, 0.5, 0, 0]
        """
        by_spectator: dict[int, list[tuple[_Helicities, Expression]]] = defaultdict(list)
        for chain in chains:
            if not isinstance(chain, Chain) or chain._decay is not self:
                raise InvalidArgumentError("each chain must come from this decay's chain()")
            by_spectator[chain._spectator] += chain._amplitudes.items()
        aligned: list[tuple[_Helicities, Expression]] = []
        for k, terms in by_spectator.items():
            own = _added(terms)
            for particle in range(4):
                own = self._rotated(own, particle, k)
            aligned += own.items()
        return {tuple(Fraction(h, 2) for h in key): a for key, a in _added(aligned).items()}

    def intensity(self, chains: Iterable[Chain]) -> Expression:
        """The squared sum of the `chains`, added over all helicities.

        Examples:
            >>> nll = client.likelihood(decay.intensity([rho, f2]), data, mc)
        """
        return fn.add(*map(fn.norm_sqr, self.amplitudes(chains).values()))

    def _rotated(
        self, amplitudes: dict[_Helicities, Expression], particle: int, spectator: int
    ) -> dict[_Helicities, Expression]:
        twice, reference = self._spins[particle], particle or 1
        if twice == 0 or spectator == reference or self.masses[particle] == 0:
            return amplitudes
        angle = self.wigner_angle(particle, spectator, reference)
        pairs = itertools.product(_range(twice), repeat=2)
        turns = {(m, n): wigner_d(twice / 2, m / 2, n / 2, angle) for m, n in pairs}
        terms = []
        for (key, amplitude), new in itertools.product(amplitudes.items(), _range(twice)):
            turn = turns[(new, key[0]) if particle == 0 else (key[particle], new)]
            terms.append(((*key[:particle], new, *key[particle + 1 :]), turn * amplitude))
        return _added(terms)


def _pair(spectator: int) -> tuple[int, int]:
    return spectator % 3 + 1, (spectator + 1) % 3 + 1


def _added(terms: Iterable[tuple[_Helicities, Expression]]) -> dict[_Helicities, Expression]:
    groups = defaultdict(list)
    for key, term in terms:
        groups[key].append(term)
    return {key: fn.add(*group) for key, group in groups.items()}


def _doubled_couplings(
    role: str, couplings: Couplings | None, first: int, second: int
) -> list[tuple[tuple[int, int], Operand]]:
    place = f"chain: {role}"
    if couplings is None and (first % 2 or second % 2):
        raise InvalidArgumentError(f"{place} needs couplings, since a spin is a half-integer")
    couplings = {(0, 0): 1.0} if couplings is None else couplings
    if not isinstance(couplings, Mapping) or any(
        not isinstance(key, tuple) or len(key) != 2 for key in couplings
    ):
        raise InvalidArgumentError(f"{place} must be a dict from pairs of helicities to couplings")

    def doubled(helicity: Spin, twice_spin: int) -> int:
        return checked_projection(place, "a helicity", helicity, twice_spin)

    return [((doubled(a, first), doubled(b, second)), c) for (a, b), c in couplings.items()]

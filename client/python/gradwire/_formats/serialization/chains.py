"""Builds the intensity of one of a file's distributions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from gradwire._base.errors import InvalidArgumentError, unknown_name
from gradwire._formats.model_sources import within
from gradwire._formats.serialization.fields import as_spin, field, number, real, spin
from gradwire._formats.serialization.functions import Functions
from gradwire._model import functions as fn
from gradwire._model.expression import Expression, Operand
from gradwire.physics import Chain, ThreeBodyDecay, complex_parameter, ls_couplings
from gradwire.physics._spin import Spin, orbital

TOPOLOGIES = {1: [[2, 3], 1], 2: [[3, 1], 2], 3: [[1, 2], 3]}  # By spectator.
_MOST_CHAINS = 5_000


class _Entry(NamedTuple):
    """A chain, as the file has it."""

    name: str
    spectator: int
    weight: complex
    propagator: Any
    production: Any
    decay: Any


def states_of(distribution: Any) -> list[Any]:
    """The parent, and particles 1 to 3."""
    kinematics = field(field(distribution, "decay_description", dict), "kinematics", dict)
    final = {real(state, "index"): state for state in field(kinematics, "final_state", list)}
    if sorted(final) != [1, 2, 3] or len(kinematics["final_state"]) != 3:
        raise InvalidArgumentError("only decays to three particles, numbered 1 to 3, can be read")
    return [field(kinematics, "initial_state", dict), final[1], final[2], final[3]]


def intensity(distribution: Any, functions: Functions) -> Expression:
    if (kind := field(distribution, "type", str)) != "HadronicUnpolarizedIntensity":
        raise unknown_name("type of distribution", kind, ["HadronicUnpolarizedIntensity"])
    states = states_of(distribution)
    spins = [spin(state, "spin") for state in states]
    decay = ThreeBodyDecay([real(state, "mass") for state in states], spins)
    listed = field(distribution["decay_description"], "chains", list)
    if not 0 < len(listed) <= _MOST_CHAINS:
        raise InvalidArgumentError(
            f"it must have 1 to {_MOST_CHAINS:,} chains, not {len(listed):,}"
        )
    entries = []
    for k, chain in enumerate(listed, 1):
        with within(f"chain {k}"):
            entries.append(_read(chain))
    chains, shapes = [], dict[tuple[str, int], Expression]()
    for k, (entry, coupling) in enumerate(zip(entries, _couplings(entries, states), strict=True)):
        with within(f"chain {k + 1} ({entry.name!r})"):
            key = field(entry.propagator, "parametrization", str), entry.spectator
            if key not in shapes:
                shapes[key] = functions.line_shape(key[0], decay.sigma(entry.spectator))
            chains.append(_chain(entry, coupling * shapes[key], decay, spins, functions))
    return decay.intensity(chains)


def _read(chain: Any) -> _Entry:
    topology = field(chain, "topology", list)
    if topology not in TOPOLOGIES.values():
        raise InvalidArgumentError(
            f"its topology must be one of {list(TOPOLOGIES.values())} but is {topology!r:.80}"
        )

    def at(node: Any, key: str, count: int) -> Any:
        listed = field(chain, key, list)
        found = [each for each in listed if field(each, "node", list) == node]
        if len(found) != 1 or len(listed) != count:
            raise InvalidArgumentError(f"{key!r} must list {count}, with one at the node {node}")
        return found[0]

    return _Entry(
        field(chain, "name", str),
        int(topology[1]),
        number(chain, "weight"),
        at(topology[0], "propagators", 1),
        at(topology, "vertices", 2),
        at(topology[0], "vertices", 2),
    )


def _couplings(entries: list[_Entry], states: list[Any]) -> list[Expression]:
    """Chains that differ only by an exchange of identical particles share one, up to its sign."""
    firsts: dict[str, list[_Entry]] = {}  # The chains that have each coupling, by what they share.
    keys = []
    for place, entry in enumerate(entries):
        spectator, others = states[entry.spectator], entry[3:]
        alike = [
            {k: v for k, v in own.items() if k not in ("node", "index")}
            for own in (spectator, *others)
        ]
        sizes = max((w.real + 0.0, w.imag + 0.0) for w in (entry.weight, -entry.weight))
        key = repr((entry.name, alike, sizes))
        if any(other.spectator == entry.spectator for other in firsts.get(key, ())):
            key += str(place)
        firsts.setdefault(key, []).append(entry)
        keys.append(key)

    totals, seen = Counter(own[0].name for own in firsts.values()), Counter[str]()
    made: dict[str, Expression] = {}
    taken: set[str] = set()
    for key, (first, *_) in firsts.items():
        seen[first.name] += 1
        name = first.name if totals[first.name] == 1 else f"{first.name}_{seen[first.name]}"
        if name in taken:
            raise InvalidArgumentError(f"two chains would both have the coupling {name!r}")
        taken.add(name)
        made[key] = complex_parameter(name, first.weight)
    pairs = zip(entries, keys, strict=True)
    return [made[k] if entry.weight == firsts[k][0].weight else -made[k] for entry, k in pairs]


def _chain(
    entry: _Entry,
    shape: Expression,
    decay: ThreeBodyDecay,
    spins: list[float],
    functions: Functions,
) -> Chain:
    k, own = entry.spectator, spin(entry.propagator, "spin")
    i, j, masses, sigma = k % 3 + 1, (k + 1) % 3 + 1, decay.masses, decay.sigma(k)
    vertices: list[tuple[Any, Operand, Operand, Operand]] = [
        (entry.production, masses[0] ** 2, fn.sqrt(sigma), masses[k]),
        (entry.decay, sigma, masses[i], masses[j]),
    ]
    for vertex, s, first, second in vertices:
        if vertex.get("formfactor"):
            shape *= functions.form_factor(field(vertex, "formfactor", str), s, first, second)
    return decay.chain(
        k,
        own,
        shape.tagged(entry.name),
        production=_recoupling(entry.production, spins[0], own, spins[k]),
        decay=_recoupling(entry.decay, own, spins[i], spins[j]),
    )


def _recoupling(
    vertex: Any, parent: float, first: float, second: float
) -> Mapping[tuple[Spin, Spin], float]:
    kind = field(vertex, "type", str)
    if kind == "ls":
        ell = orbital("the vertex", spin(vertex, "l"))
        return ls_couplings(parent, first, second, ell, spin(vertex, "s"))
    if kind not in ("helicity", "parity"):
        raise unknown_name("type of vertex", kind, ["helicity", "ls", "parity"])
    if len(helicities := field(vertex, "helicities", list)) != 2:
        raise InvalidArgumentError(f"a vertex has two helicities, not {helicities!r:.80}")
    a, b = (as_spin("helicities", each) for each in helicities)
    if kind == "helicity":
        return {(a, b): 1.0}
    if (factor := field(vertex, "parity_factor", str)) not in ("+", "-"):
        raise unknown_name("parity_factor", factor, ["+", "-"])
    # With both helicities 0 there is one pair, which counts once.
    return {(-a, -b): 1.0 if factor == "+" else -1.0, (a, b): 1.0}

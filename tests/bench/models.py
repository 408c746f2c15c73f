"""The benchmark's fits, each written once, the way a physicist would write it.

A model is `intensity(xp, e, p)`: `xp` is a namespace of functions (the `gradwire` module, or
a peer's `XP`), `e` maps column names to values and `p` maps parameter names to values. No model
caches or factorises anything by hand: finding that structure is the server's job.

The objective is  -sum_i w_i log I(x_i) + (sum_i w_i) log(sum_j I(x_j)),  i over data, j over
simulated events. A fit with no simulated events is normalised analytically and has only the
first term. The events are seeded random numbers, not samples of the models, and the resonance
constants are merely plausible: these are for timing and for checking numbers.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Events: TypeAlias = dict[str, Array]
Named: TypeAlias = Mapping[str, Any]  # Numbers, arrays or expressions.
StepFunction: TypeAlias = Callable[[Array], tuple[Any, Any]]  # A point to its value and gradient.

PION, KAON, ETA, ETA_PRIME, D0 = 0.13957, 0.49761, 0.54786, 0.95778, 1.86484


class Samples(NamedTuple):
    data: Events
    weights: Array  # Of the data. Some are negative.
    mc: Events | None


@dataclass(frozen=True)
class Fit:
    name: str
    intensity: Callable[[Any, Named, Named], Any]
    start: dict[str, float]
    draw: Callable[[np.random.Generator, int], Events]
    data_events: int
    mc_events: int

    def samples(self, scale: float = 1.0, seed: int = 1) -> Samples:
        rng = np.random.default_rng(seed)
        count = math.ceil(self.data_events * scale)
        data = self.draw(rng, count)
        weights = np.where(rng.random(count) < 0.1, -0.25, 1.0)
        mc = self.draw(rng, math.ceil(self.mc_events * scale)) if self.mc_events else None
        return Samples(data, weights, mc)

    def points(self, count: int, seed: int = 2) -> Array:
        """Returns parameter points near the start, one a row, in the order of `start`."""
        start: Array = np.array(list(self.start.values()))
        noise: Array = np.random.default_rng(seed).standard_normal((count, start.size))
        return start * (1 + 0.01 * noise)


def coupling(xp: Any, p: Named, name: str) -> Any:
    return xp.complex(p[f"{name}_re"], p[f"{name}_im"])


def coupling_starts(names: Iterable[str], seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    return {f"{name}_{part}": rng.uniform(0.3, 1.5) for name in names for part in ("re", "im")}


# peak: two Gaussians on an exponential. Dominated by exp and log.

LOW, HIGH = 5.0, 5.6


def peak(xp: Any, e: Named, p: Named) -> Any:
    def gauss(sigma: Any) -> Any:
        width = sigma * math.sqrt(2)
        area = 0.5 * (xp.erf((HIGH - p["mean"]) / width) - xp.erf((LOW - p["mean"]) / width))
        return xp.exp(-(((e["m"] - p["mean"]) / width) ** 2)) / (width * math.sqrt(math.pi) * area)

    signal = p["core"] * gauss(p["sigma1"]) + (1 - p["core"]) * gauss(p["sigma2"])
    falling = xp.exp(-p["slope"] * (e["m"] - LOW))
    background = p["slope"] * falling / (1 - xp.exp(-p["slope"] * (HIGH - LOW)))
    return p["fraction"] * signal + (1 - p["fraction"]) * background


# waves: a partial-wave fit with a polarised beam. Linear in its couplings.


def harmonic(xp: Any, ell: int, m: int, cos_theta: Any, phi: Any) -> Any:
    order = abs(m)
    sin_theta = xp.sqrt(1 - cos_theta**2)
    below, legendre = 0.0, math.prod(range(1, 2 * order, 2)) * (-sin_theta) ** order
    for n in range(order + 1, ell + 1):
        step = ((2 * n - 1) * cos_theta * legendre - (n + order - 1) * below) / (n - order)
        below, legendre = legendre, step
    ratio = math.factorial(ell - order) / math.factorial(ell + order)
    norm = math.sqrt((2 * ell + 1) / (4 * math.pi) * ratio) * (-1) ** (order * (m < 0))
    return norm * legendre * xp.exp(1j * m * phi)


def polarised_harmonics(xp: Any, e: Named, spins: int = 4) -> list[Any]:
    return [
        harmonic(xp, ell, m, e["cos_theta"], e["phi"]) * xp.exp(-1j * e["psi"])
        for ell in range(spins)
        for m in range(-ell, ell + 1)
    ]


def waves(xp: Any, e: Named, p: Named, spins: int = 4) -> Any:
    total = 0.0
    for side, sign in (("pos", 1), ("neg", -1)):
        harmonics = polarised_harmonics(xp, e, spins)
        terms = [(coupling(xp, p, f"{side}{k}"), z) for k, z in enumerate(harmonics)]
        total += (1 + sign * e["pol"]) * xp.norm_sqr(sum(c * xp.real(z) for c, z in terms))
        total += (1 - sign * e["pol"]) * xp.norm_sqr(sum(c * xp.imag(z) for c, z in terms))
    return total


def wave_starts(spins: int) -> dict[str, float]:
    return coupling_starts([f"{side}{k}" for side in ("pos", "neg") for k in range(spins**2)], 3)


def draw_angles(rng: np.random.Generator, n: int) -> Events:
    return {
        "cos_theta": rng.uniform(-1, 1, n),
        "phi": rng.uniform(-np.pi, np.pi, n),
        "psi": rng.uniform(-np.pi, np.pi, n),
        "pol": rng.uniform(0.3, 0.4, n),
    }


# dalitz: D0 -> K pi pi through twelve resonances whose masses and widths all float.

RESONANCES = [  # (pair, spin, mass, width)
    ("s23", 0, 0.55, 0.40), ("s23", 1, 0.775, 0.149), ("s23", 1, 0.783, 0.0085),
    ("s23", 0, 0.98, 0.06), ("s23", 2, 1.275, 0.187), ("s23", 0, 1.35, 0.30),
    ("s12", 1, 0.892, 0.050), ("s12", 0, 1.425, 0.27), ("s12", 2, 1.427, 0.10),
    ("s13", 1, 0.892, 0.050), ("s13", 0, 1.425, 0.27), ("s13", 2, 1.427, 0.10),
]  # fmt: skip
PAIRS = {"s12": (KAON, PION, PION), "s13": (KAON, PION, PION), "s23": (PION, PION, KAON)}


def momentum_squared(s: Any, a: Any, b: float) -> Any:
    return (s - (a + b) ** 2) * (s - (a - b) ** 2) / (4 * s)


def barrier_squared(spin: int, q2: Any) -> Any:
    z = 2.25 * q2
    return (1.0, 1 / (1 + z), 1 / (9 + 3 * z + z**2))[spin]


def dalitz(xp: Any, e: Named, p: Named) -> Any:
    s = {"s12": e["s12"], "s23": e["s23"]}
    s["s13"] = D0**2 + KAON**2 + 2 * PION**2 - s["s12"] - s["s23"]
    others = {"s12": ("s13", "s23"), "s13": ("s12", "s23"), "s23": ("s12", "s13")}
    amplitude = 0.0
    for k, (pair, spin, _, _) in enumerate(RESONANCES):
        a, b, c = PAIRS[pair]
        mass, width, x = p[f"mass{k}"], p[f"width{k}"], s[pair]
        q2, pole_q2 = momentum_squared(x, a, b), momentum_squared(mass**2, a, b)
        form = barrier_squared(spin, q2) / barrier_squared(spin, pole_q2)
        running = width * xp.sqrt(q2 / pole_q2) ** (2 * spin + 1) * mass / xp.sqrt(x) * form
        u = s[others[pair][0]] - s[others[pair][1]] + (D0**2 - c**2) * (b**2 - a**2) / x
        angular = (1.0, u, u**2 - 16 / 3 * q2 * momentum_squared(D0**2, xp.sqrt(x), c) * D0**2 / x)
        lineshape = xp.sqrt(form) / (mass**2 - x - 1j * mass * running)
        amplitude += coupling(xp, p, f"c{k}") * angular[spin] * lineshape
    return xp.norm_sqr(amplitude)


def draw_dalitz(rng: np.random.Generator, n: int) -> Events:
    s12 = rng.uniform((KAON + PION) ** 2, (D0 - PION) ** 2, 3 * n + 100)
    s23 = rng.uniform(4 * PION**2, (D0 - KAON) ** 2, 3 * n + 100)
    e2 = (s12 - KAON**2 + PION**2) / (2 * np.sqrt(s12))
    e3 = (D0**2 - s12 - PION**2) / (2 * np.sqrt(s12))
    reach = 2 * np.sqrt((e2**2 - PION**2) * (e3**2 - PION**2))
    inside = np.abs(s23 - 2 * PION**2 - 2 * e2 * e3) < reach
    return {"s12": s12[inside][:n], "s23": s23[inside][:n]}


# kmatrix: five coupled channels, five poles, one complex 5x5 solve an event.
# kmatrix_free: the same with the pole masses and channel couplings floating too.

CHANNELS = [(PION, PION), (2 * PION, 2 * PION), (KAON, KAON), (ETA, ETA), (ETA, ETA_PRIME)]
_G = np.random.default_rng(7).uniform(-0.6, 0.8, (5, 5))
K_CONSTANTS = {f"pole{a}": m for a, m in enumerate((0.51, 0.91, 1.23, 1.46, 1.70))} | {
    f"g{a}{i}": float(_G[a, i]) for a in range(5) for i in range(5)
}


def kmatrix_amplitude(xp: Any, e: Named, p: Named) -> Any:
    k, s, five = K_CONSTANTS | dict(p), e["s"], range(5)
    pole = [1 / (k[f"pole{a}"] ** 2 - s) for a in five]
    rho = [2 * xp.sqrt(xp.complex(momentum_squared(s, a, b) / s, 0.0)) for a, b in CHANNELS]

    def element(i: int, j: int) -> Any:
        i, j = sorted((i, j))
        return sum(k[f"g{a}{i}"] * k[f"g{a}{j}"] * pole[a] for a in five)

    system = xp.matrix([[float(i == j) - 1j * element(i, j) * rho[j] for j in five] for i in five])
    production = xp.vector(
        [sum(coupling(xp, p, f"beta{a}") * k[f"g{a}{i}"] * pole[a] for a in five) for i in five]
    )
    return xp.solve(system, production)[2]


def kmatrix(xp: Any, e: Named, p: Named) -> Any:
    return xp.norm_sqr(kmatrix_amplitude(xp, e, p))


def kmatrix_poles(xp: Any, e: Named) -> list[Any]:
    """The amplitude for each pole's unit coupling: what a peer that is tuned by hand stores."""
    units = [dict.fromkeys(_BETAS, 0.0) | {f"beta{a}_re": 1.0} for a in range(5)]
    return [kmatrix_amplitude(xp, e, unit) for unit in units]


def draw_s(rng: np.random.Generator, n: int) -> Events:
    """Keeps clear of the bare poles, where this way of writing the K-matrix loses its digits."""
    mass = rng.uniform(1.0, 2.0, 4 * n + 100)
    for a in range(5):
        mass = mass[np.abs(mass / K_CONSTANTS[f"pole{a}"] - 1) > 0.05]
    return {"s": mass[:n] ** 2}


_BETAS = coupling_starts([f"beta{a}" for a in range(5)], 5)
_SHAPES = {f"mass{k}": r[2] for k, r in enumerate(RESONANCES)} | {
    f"width{k}": r[3] for k, r in enumerate(RESONANCES)
}

FITS = {
    fit.name: fit
    for fit in (
        Fit(
            "peak",
            peak,
            dict(mean=5.28, sigma1=0.02, sigma2=0.05, core=0.7, slope=2.0, fraction=0.3),
            lambda rng, n: {"m": rng.uniform(LOW, HIGH, n)},
            1_000_000,
            0,
        ),
        Fit(
            "waves",
            waves,
            wave_starts(4),
            draw_angles,
            200_000,
            1_000_000,
        ),
        Fit(
            "dalitz",
            dalitz,
            coupling_starts([f"c{k}" for k in range(12)], 4) | _SHAPES,
            draw_dalitz,
            100_000,
            400_000,
        ),
        Fit("kmatrix", kmatrix, _BETAS, draw_s, 200_000, 800_000),
        Fit("kmatrix_free", kmatrix, _BETAS | K_CONSTANTS, draw_s, 20_000, 80_000),
    )
}

# Spins 0 to 9 on both sides: 200 waves, and 400 parameters.
WIDE = Fit("waves200", partial(waves, spins=10), wave_starts(10), draw_angles, 20_000, 100_000)


def resonance_ladder(count: int) -> Fit:
    """Breit-Wigner terms whose masses and widths float: its code grows in step with `count`."""

    def intensity(xp: Any, e: Named, p: Named) -> Any:
        amplitude = 0.0
        for k in range(count):
            mass, width = p[f"mass{k}"], p[f"width{k}"]
            running = width * xp.sqrt(e["s"]) / mass
            amplitude += coupling(xp, p, f"c{k}") / (mass**2 - e["s"] - 1j * mass * running)
        return xp.norm_sqr(amplitude)

    start = coupling_starts([f"c{k}" for k in range(count)], 6)
    for k in range(count):
        start |= {f"mass{k}": 1 + (k + 0.5) / count, f"width{k}": 0.1}
    return Fit(f"ladder{count}", intensity, start, draw_s, 100, 100)


def smeared(count: int) -> Fit:
    """A Breit-Wigner of running width, convolved with a Gaussian over `count` quadrature nodes."""
    nodes, weights = np.polynomial.legendre.leggauss(count)

    def intensity(xp: Any, e: Named, p: Named) -> Any:
        total = 0.0
        for pull, weight in zip((4 * nodes).tolist(), weights.tolist(), strict=True):
            mass = e["m"] - p["sigma"] * pull
            shape = 1 / ((p["mass"] ** 2 - mass**2) ** 2 + (mass * p["width"]) ** 2)
            total += weight * math.exp(-(pull**2) / 2) * shape
        return total

    def draw(rng: np.random.Generator, n: int) -> Events:
        return {"m": rng.uniform(LOW, HIGH, n)}

    start = dict(mass=5.28, width=0.05, sigma=0.02)
    return Fit(f"smeared{count}", intensity, start, draw, 50_000, 100_000)

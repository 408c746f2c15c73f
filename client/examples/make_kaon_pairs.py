"""Writes the files that docs/guide/partial-waves.md analyses: toy events of gamma p -> K K p.

Usage: make_kaon_pairs.py [FOLDER]. The pair is a flat S wave and a resonance in the D wave with
m = 2, and the detector loses kaons that go forward. NumPy does it all, so the fit is a real test.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

Array = NDArray[Any]

KAON, PROTON, ENERGY = 0.4976, 0.9383, 4.2  # In GeV. The last is in the centre of mass.
MASS, WIDTH = 1.52, 0.1


def rotate(vectors: Array, angle: Array) -> Array:
    """About y. Each four-vector is a column."""
    e, x, y, z = vectors
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([e, cos * x + sin * z, y, cos * z - sin * x])


def phase_space(rng: np.random.Generator, count: int) -> tuple[dict[str, Array], Array, Array]:
    """The columns, each event's true intensity, and whether the detector sees it."""
    mass, cos, phi = rng.uniform([1.3, -1, -np.pi], [1.75, 1, np.pi], (count, 3)).T
    sin, zero = np.sqrt(1 - cos**2), np.zeros(count)
    energy = (ENERGY**2 + mass**2 - PROTON**2) / (2 * ENERGY)
    momentum, q = np.sqrt(energy**2 - mass**2), np.sqrt(mass**2 / 4 - KAON**2)
    kaon = np.array(
        [
            (energy * mass / 2 + momentum * q * cos) / mass,
            q * sin * np.cos(phi),
            q * sin * np.sin(phi),
            (momentum * mass / 2 + energy * q * cos) / mass,
        ]
    )
    angle, beam = rng.uniform(0.05, 0.3, count), (ENERGY**2 - PROTON**2) / (2 * ENERGY) + zero
    particles = {
        "beam": np.array([beam, zero, zero, beam]),
        "proton": rotate(np.array([ENERGY - energy, zero, zero, -momentum]), angle),
        "k1": rotate(kaon, angle),
        "k2": rotate(np.array([energy, zero, zero, momentum]) - kaon, angle),
    }
    columns = {
        f"{name}_{part}": values
        for name, vectors in particles.items()
        for part, values in zip(("e", "px", "py", "pz"), vectors, strict=True)
    }
    resonance = 1.5 * MASS * WIDTH / (MASS**2 - mass**2 - 1j * MASS * WIDTH)
    intensity = np.abs(1 + resonance * np.sqrt(15 / 8) * sin**2 * np.exp(2j * phi)) ** 2
    return columns, intensity, rng.random(count) > 0.7 * cos**4


def main(folder: Path) -> None:
    def write(name: str, columns: dict[str, Array], rows: Array | slice) -> None:
        pq.write_table(pa.table({k: v[rows] for k, v in columns.items()}), folder / name)

    rng = np.random.default_rng(1)
    columns, intensity, seen = phase_space(rng, 100_000)
    write("data.parquet", columns, seen & (rng.uniform(0, 9.4, len(seen)) < intensity))
    columns, _, seen = phase_space(rng, 400_000)
    write("generated.parquet", columns, slice(None))
    write("accepted.parquet", columns, seen)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))

"""Fits a Breit-Wigner resonance on a falling background, in generated events."""

import argparse
import sys

import numpy as np
from numpy.typing import NDArray

import gradwire as gw

LOW, HIGH = 1.0, 1.6  # The mass window, in GeV.
EVENTS = 100_000
SIMULATED = 2_000_000  # For the plot alone: the model is normalised by formula.
TRUE = {"mass": 1.275, "width": 0.09, "fraction": 0.4, "slope": 2.5}


def generate(rng: np.random.Generator) -> NDArray[np.float64]:
    """Draws masses by inverting each component's cumulative distribution in the window."""
    mass, half, slope = TRUE["mass"], TRUE["width"] / 2, TRUE["slope"]
    angles = rng.uniform(np.arctan((LOW - mass) / half), np.arctan((HIGH - mass) / half), EVENTS)
    signal = mass + half * np.tan(angles)
    background = LOW - np.log1p(rng.random(EVENTS) * np.expm1(-slope * (HIGH - LOW))) / slope
    return np.where(rng.random(EVENTS) < TRUE["fraction"], signal, background)


def density() -> gw.Expression:
    m = gw.column("m")
    mass = gw.parameter("mass", 1.25, bounds=(LOW, HIGH))
    half = gw.parameter("width", 0.15, bounds=(0.001, 1)) / 2
    fraction = gw.parameter("fraction", 0.5, bounds=(0, 1))
    slope = gw.parameter("slope", 1.0, bounds=(0.01, 20))

    amplitude = 1 / (mass - m - 1j * half)
    area = (gw.atan((HIGH - mass) / half) - gw.atan((LOW - mass) / half)) / half
    resonance = gw.norm_sqr(amplitude) / area
    background = slope * gw.exp(-slope * (m - LOW)) / -gw.expm1(-slope * (HIGH - LOW))
    # Each tag gets a curve in the plot.
    resonance, background = resonance.tagged("Resonance"), background.tagged("Background")
    return fraction * resonance + (1 - fraction) * background


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", nargs="?", help="a running server; else a private one starts")
    parser.add_argument("--plot", metavar="FILE", help="draw the fit there, with matplotlib")
    options = parser.parse_args()
    rng = np.random.default_rng(1)

    try:
        with gw.connect(options.address) if options.address else gw.local() as client:
            print(f"Fitting {EVENTS:,} events on the {client.status().backend} backend")
            data = client.upload({"m": generate(rng)})
            result = gw.fit(client.likelihood(density(), data=data))
            if options.plot:
                uniform = client.upload({"m": rng.uniform(LOW, HIGH, SIMULATED)})
                projection = result.projection(
                    "m", 60, range=(LOW, HIGH), over=uniform, label="Mass (GeV)"
                )
                projection.save(options.plot, dpi=120)
    except gw.Error as error:
        print(error, file=sys.stderr)
        return 1

    print(f"{'parameter':10}{'true':>10}{'fitted':>10}{'error':>10}{'pull':>7}")
    for name, true in TRUE.items():
        value, sigma = result.values[name], result.errors[name]
        print(f"{name:10}{true:10.5f}{value:10.5f}{sigma:10.5f}{(value - true) / sigma:7.2f}")
    if options.plot:
        print(f"The plot is {options.plot}")
    if not result.valid:
        print("The fit failed:", "; ".join(result.notes), file=sys.stderr)
    return 0 if result.valid else 1


if __name__ == "__main__":
    sys.exit(main())

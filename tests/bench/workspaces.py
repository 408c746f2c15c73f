"""HistFactory workspaces of any size, with every type of modifier."""

from typing import Any

import numpy as np


def workspace(seed: int, channels: int, bins: int, systematics: int) -> dict[str, Any]:
    """It has about `systematics` + 2 * `channels` * `bins` parameters."""
    rng, place = np.random.default_rng(seed), np.linspace(0, 1, bins)
    signal, falling = 20 * np.exp(-((place - 0.6) ** 2) / 0.03) + 0.5, 200 * np.exp(-2 * place)
    flat = np.full(bins, 40.0)

    def modifier(name: str, kind: str, data: Any = None) -> dict[str, Any]:
        return {"name": name, "type": kind, "data": data}

    def sample(name: str, rates: Any, *modifiers: dict[str, Any]) -> dict[str, Any]:
        more = []
        for n in np.flatnonzero(rng.random(systematics) < 0.4):
            size, tilt = rng.uniform(0.01, 0.1), rng.normal(0, 0.05) * (place - 0.5)
            high, low = (rates * (1 + tilt)).tolist(), (rates * (1 - 0.7 * tilt)).tolist()
            more.append(modifier(f"pull{n}", "normsys", {"hi": 1 + size, "lo": 1 - 0.8 * size}))
            more.append(modifier(f"pull{n}", "histosys", {"hi_data": high, "lo_data": low}))
        return {"name": name, "data": rates.tolist(), "modifiers": [*modifiers, *more]}

    made, observed = [], []
    for c in range(channels):
        own = modifier(f"shape{c}", "shapesys", (0.1 * flat).tolist())
        samples = [
            sample("signal", signal, modifier("mu", "normfactor"), modifier("lumi", "lumi")),
            sample(
                "falling", falling, modifier(f"stat{c}", "staterror", (0.03 * falling).tolist())
            ),
            sample("flat", flat, own if c else modifier("free", "shapefactor")),
        ]
        made.append({"name": f"channel{c}", "samples": samples})
        observed.append(
            {"name": f"channel{c}", "data": rng.poisson(signal + falling + flat).tolist()}
        )
    lumi = {
        "name": "lumi",
        "auxdata": [1.0],
        "sigmas": [0.02],
        "bounds": [[0.5, 1.5]],
        "inits": [1.0],
    }
    measurement = {"name": "first", "config": {"poi": "mu", "parameters": [lumi]}}
    return {
        "channels": made,
        "observations": observed,
        "measurements": [measurement],
        "version": "1.0.0",
    }

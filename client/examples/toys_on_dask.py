"""Farms toy experiments out to Dask workers, which all fit on the same servers."""

import argparse
import contextlib
import sys

import distributed
import numpy as np
from numpy.typing import NDArray

import gradwire as gw

TRUE_SLOPE = 0.6
EVENTS, SIMULATED = 5_000, 1_000_000


def simulation() -> dict[str, NDArray[np.float64]]:
    return {"x": np.random.default_rng(0).uniform(-1, 1, SIMULATED)}


def fit_toy(seed: int, client: gw.Client, model: gw.Expression) -> gw.FitResult:
    """Runs on a worker, with its own copies of the client and the model."""
    rng = np.random.default_rng([1, seed])
    x = rng.uniform(-1, 1, 2 * EVENTS)
    kept = x[rng.uniform(0, 2, x.size) < 1 + TRUE_SLOPE * x]
    # The servers have this simulation already, so only its hash travels.
    with client.upload(simulation()) as mc, client.upload({"x": kept}) as data:
        return gw.fit(client.likelihood(model, data=data, mc=mc))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("addresses", nargs="*", help="running servers; else a private one starts")
    parser.add_argument("--scheduler", help="Dask's address; else a local cluster starts")
    parser.add_argument("--toys", type=int, default=40)
    options = parser.parse_args()
    model = 1 + gw.parameter("slope", 0.1, bounds=(-1, 1)) * gw.column("x")

    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        try:
            client = enter(gw.connect(options.addresses) if options.addresses else gw.local())
            enter(client.upload(simulation()))  # Keeps it there between one toy and the next.
        except gw.Error as error:
            print(f"error: {error}", file=sys.stderr)
            return 1
        scheduler = options.scheduler or enter(
            distributed.LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0")
        )
        farm = enter(distributed.Client(scheduler))
        tasks = [farm.submit(fit_toy, seed, client, model) for seed in range(options.toys)]
        results = [result for result in farm.gather(tasks) if result.valid]

    pulls = np.array([(r.values["slope"] - TRUE_SLOPE) / r.errors["slope"] for r in results])
    print(f"{len(results)} of {options.toys} fits are valid")
    print(f"pulls have mean {pulls.mean():.3f} and width {pulls.std(ddof=1):.3f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())

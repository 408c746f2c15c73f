"""Many clients of several tenants use one server, badly at times, and check every answer.

They connect over TLS on loopback. The server's caches and idle time are small, so that they fill
during the warm-up, which is the first quarter of the run. The rest is cut into five windows, and
the median resident memory of each may be at most 5% above that of the first.
"""

import argparse
import multiprocessing
import secrets
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path

import numpy as np

from gradwire._transport.connection_settings import ConnectionSettings, Tls
from processes import ServerProcess, resident_mib
from soak_client import run_clients

TENANTS = "ada", "bose", "curie", "dirac"
CLIENTS_A_PROCESS = 16
WINDOWS, MOST_GROWTH = 5, 0.05
FLAGS = "--cache_memory_mib=4", "--cache_disk_mib=1", "--stored_column_mib=16", "--idle_seconds=10"


def start_server(folder):
    """Returns it, and each tenant's settings."""
    sys.path.append(str(Path(__file__).parents[1]))
    from certificates import Certificates

    certificates = Certificates(folder)
    tokens = {tenant: secrets.token_hex(16) for tenant in TENANTS}
    (folder / "tokens").write_text("".join(f"{name} {token}\n" for name, token in tokens.items()))
    server = ServerProcess(folder, *certificates.tls_flags, f"--tokens={folder}/tokens", *FLAGS)
    tls = Tls(ca=str(certificates.authority.cert))
    return server, {t: ConnectionSettings(server.address, tokens[t], tls=tls) for t in TENANTS}


def growth(samples):
    """Prints the memory figures, and returns the growth after the warm-up."""
    steady = samples[len(samples) // 4 :]
    medians = [statistics.median(window) for window in np.array_split(steady, WINDOWS)]
    grown = max(medians) / medians[0] - 1
    print(f"server memory: {samples[0]:.1f} MiB at the start, {max(samples):.1f} MiB at most")
    print(f"medians after the warm-up: {', '.join(f'{m:.1f}' for m in medians)} MiB")
    print(f"growth: {grown:.1%}")
    return grown


def soak(server, settings, options):
    """Returns the clients' counts and failures, and samples of the server's memory."""
    plans = []
    for number in range(options.clients):
        tenant = TENANTS[number % len(TENANTS)]
        plans.append((settings[tenant], tenant, (options.seed, number)))
    shares = [plans[k : k + CLIENTS_A_PROCESS] for k in range(0, len(plans), CLIENTS_A_PROCESS)]
    samples, end = [], time.monotonic() + options.seconds
    with ProcessPoolExecutor(len(shares), multiprocessing.get_context("spawn")) as pool:
        runs = [pool.submit(run_clients, share, options.seconds) for share in shares]
        while time.monotonic() < end and server.process.poll() is None:
            samples.append(resident_mib(server.pid))
            if not wait(runs, 0.1).not_done:
                break
        counts, failures = zip(*(run.result() for run in runs), strict=True)
    return sum(counts, Counter()), [each for some in failures for each in some], samples


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=1200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--any-memory", action="store_true", help="for a run too short to warm up")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="gradwire-soak-") as folder:
        server, settings = start_server(Path(folder))
        try:
            counts, failures, samples = soak(server, settings, options)
            if server.process.poll() is not None:
                last_words = server.log.read_text(errors="replace")[-4000:]
                failures.insert(0, f"the server ended with {server.process.poll()}: {last_words}")
        finally:
            server.kill()
    print(f"{options.clients} clients of {len(TENANTS)} tenants for {options.seconds:g} s")
    for name, count in sorted(counts.items()):
        print(f"{count:10,} {name.replace('_', ' ')}")
    if not options.any_memory:
        if len(samples) < 2 * WINDOWS:
            failures.append("the run was too short to judge the server's memory")
        elif growth(samples) > MOST_GROWTH:
            failures.append(f"the server's memory grew by more than {MOST_GROWTH:.0%}")
    print(*failures[:10], f"{len(failures)} failures", sep="\n")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())

"""Times fits through a private server, beside JAX, laddu and this machine's floor.

Exits 1 if a target is missed, and 2 if an answer is wrong. The targets are for a CPU at scale 1,
and for an H100 at scale 50, where growth needs ten times that many events. Linux only.
"""

import argparse
import math
import os
import subprocess
import sys

import floors
import gradwire as gw
from measuring import Report, WrongAnswerError
from models import FITS
from peers import PEERS, PeerError, child_process
from sections import SECTIONS, Run
from served import cold_server


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be positive but is {text}")
    return float(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"fits ({', '.join(FITS)}), sections ({', '.join(SECTIONS)}) and peers "
        f"({', '.join(PEERS)}); of a kind that is not named, all are run",
    )
    parser.add_argument("--scale", type=positive, default=1.0, help="multiplies the event counts")
    parser.add_argument("--backend", choices=["auto", "cuda", "cpu"], default="auto")
    parser.add_argument("--threads", type=int, help="confines everything to this many cores")
    parser.add_argument("--no-peers", action="store_true", help="runs neither JAX nor laddu")
    parser.add_argument(
        "--rates",
        nargs=4,
        type=positive,
        metavar=("GB/S", "GFLOP/S", "EXP_NS", "LOG_NS"),
        help="the floor's rates, in place of measuring them",
    )
    options = parser.parse_intermixed_args()
    for name in options.names:
        if name not in (*FITS, *SECTIONS, *PEERS):
            parser.error(f"{name!r} is no fit, section or peer: see --help")
    cores = len(os.sched_getaffinity(0))
    if options.threads is not None and not 1 <= options.threads <= cores:
        parser.error(f"--threads must be from 1 to {cores} but is {options.threads}")
    return options


def installed_peers(wanted: list[str]) -> list[str]:
    missing = set()
    for module in dict.fromkeys(PEERS[name].module for name in wanted):
        try:
            with child_process() as child:
                print(f"Peer: {child.ask('call', module, 'description')}")
        except PeerError as error:
            print(f"Skipping {module.removeprefix('peer_')}: {error}")
            missing.add(module)
    return [name for name in wanted if PEERS[name].module not in missing]


def measure_rates(backend: str, threads: int) -> floors.Rates | None:
    try:
        return floors.measure_cpu(threads) if backend == "cpu" else floors.gpu_rates()
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"Skipping the floor, whose rates --rates can give: {error}")
        return None


def main() -> int:
    options = parse_options()
    fits, sections, peers = (
        [name for name in kind if name in options.names] or list(kind)
        for kind in (FITS, SECTIONS, PEERS)
    )
    # The server, the peers and the floor all take their threads from this.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])

    with cold_server(options.backend) as client:
        status = client.status()
    device = status.devices[0]
    units = "threads" if status.backend == "cpu" else "multiprocessors"
    print(
        f"gradwire {status.version}, {status.backend} backend, on {device.name} "
        f"({device.target}, {device.compute_units} {units}), at scale {options.scale:g}"
    )
    peers = installed_peers(peers) if "speed" in sections and not options.no_peers else []
    rates = floors.given_rates(*options.rates) if options.rates else None
    if rates is None and {"speed", "points", "wide"} & set(sections):
        rates = measure_rates(status.backend, device.compute_units)
    if rates is not None:
        print(f"Floor: {rates}")

    report = Report()
    run = Run([FITS[name] for name in fits], peers, options.scale, status.backend, rates, report)
    for name in sections:
        print(f"\n{name}: {SECTIONS[name].__doc__}", flush=True)
        try:
            SECTIONS[name](run)
        except WrongAnswerError as error:
            print(f"WRONG ANSWER: {error}")
            return 2
        except gw.ResourceExhaustedError as error:
            print(f"  The server refused the rest of this section: {error}")
            report.missed.append(f"{name}: refused")
    print("\nMissed: " + ("; ".join(report.missed) or "none of the targets measured"))
    return int(bool(report.missed))


if __name__ == "__main__":
    sys.exit(main())

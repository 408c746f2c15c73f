"""A program on the Python client that does as it is told, so that it can run on another host.

Usage: obedient.py PATIENCE REPLICA_TIMEOUT ADDRESS... Several addresses are replicas.
Each line of input is a command and a number, and gets one line of numbers, or of "error" and why.
The model is 1 + a x^2 at a = 0.5, and event k of n has x = k / n.

  upload N      Uploads N events in place of the last, two shards for each address, and gives N.
  sum SECONDS   Sums the logarithm for so long, and gives each distinct value and slope.
  evaluate N    Evaluates N events, and gives the sum of k times the value of event k.

obedient.cc is the same on the C++ client.
"""

import sys
import time

import numpy as np

import gradwire as gw


def obey(client, shards):
    kernel = client.compile(1 + gw.parameter("a", 0.5) * gw.column("x") ** 2)
    print(0, flush=True)
    for command, count in ((line.split()[0], int(line.split()[1])) for line in sys.stdin):
        if command == "upload":
            data = client.upload({"x": np.arange(count) / count}, shards=shards)
            answer = [data.row_count]
        elif command == "sum":
            end, seen = time.monotonic() + count, set()
            while not seen or time.monotonic() < end:
                total = kernel.sum(data, gradient=True, log=True)
                seen.add((total.value, *total.gradient))
            answer = np.ravel(list(seen))
        else:
            rows = np.arange(count)
            answer = [np.sum(rows * kernel.evaluate({"x": rows / count}).values)]
        print(*map(float, answer), flush=True)


if __name__ == "__main__":
    patience, timeout, *addresses = sys.argv[1:]
    waits = {"reconnect_timeout": float(patience), "replica_timeout": float(timeout)}
    try:
        with gw.connect(addresses if addresses[1:] else addresses[0], **waits) as opened:
            obey(opened, 2 * len(addresses))
    except gw.Error as error:
        print("error", error, flush=True)

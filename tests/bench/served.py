"""Puts a fit on a server of its own."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import gradwire as gw
from models import Array, Fit, Samples


@contextlib.contextmanager
def cold_server(backend: Any, threads: int | None = None) -> Iterator[gw.Client]:
    """A new process with an empty kernel cache, so that no figure depends on what ran before."""
    with (
        tempfile.TemporaryDirectory(prefix="gradwire-bench-") as cache,
        # NVRTC keeps a cache of its own.
        mock.patch.dict(os.environ, GRADWIRE_CACHE_DIR=cache, CUDA_CACHE_DISABLE="1"),
        gw.local(backend=backend, threads=threads) as client,
    ):
        yield client


def process_peak_mib(pid: int) -> float:
    """The most host memory that a process has held. NaN if the system does not say."""
    found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else np.nan


def peak_mib(client: gw.Client) -> float:
    """The same for a private server."""
    server = client._cluster.servers[0]._server
    assert server is not None
    return process_peak_mib(server._process.pid)


def expression(fit: Fit, samples: Samples) -> Any:
    columns = {name: gw.column(name) for name in samples.data}
    parameters = {name: gw.parameter(name, value) for name, value in fit.start.items()}
    return fit.intensity(gw, columns, parameters)


class Served:
    """A fit's likelihood. Its parameters are in an order of their own, which `ordered` gives."""

    def __init__(self, client: gw.Client, fit: Fit, samples: Samples) -> None:
        self.fit = fit
        self.model = expression(fit, samples)
        self.data = client.upload(samples.data, weights=samples.weights)
        self.mc = None if samples.mc is None else client.upload(samples.mc)
        self.nll = client.likelihood(self.model, data=self.data, mc=self.mc)
        self._order = [list(fit.start).index(name) for name in self.nll.parameter_names]

    def ordered(self, array: Array) -> Array:
        """Takes points or gradients in the order of `fit.start`."""
        return np.ascontiguousarray(array[..., self._order])

    def points(self, count: int) -> Array:
        return self.ordered(self.fit.points(count))

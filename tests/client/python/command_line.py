"""Runs the `gradwire` command in this process, in a folder with a model and its events."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gradwire._cli import main

MODEL = """\
import gradwire as gw

x = gw.column("x")
mean, sigma = gw.parameter("mean", 0.5), gw.parameter("sigma", 1.5, bounds=(0.01, None))
root_two_pi = gw.parameter("root_two_pi", 2.5066282746310002, fixed=True)
model = gw.exp(-0.5 * ((x - mean) / sigma) ** 2) / (sigma * root_two_pi)
phase = gw.exp(1j * mean * x)
square = x**2
"""
XS = np.random.default_rng(2).normal(0.3, 1.2, 2000)


def write_csv(path, **columns):
    rows = np.column_stack(list(columns.values()))
    np.savetxt(path, rows, fmt="%.17g", delimiter=",", header=",".join(columns), comments="")


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return strict_json(self.out)


class CommandLine:
    def __init__(self, address, folder, monkeypatch, capfd):
        self.address, self._capfd = address, capfd
        monkeypatch.chdir(folder)
        Path("model.py").write_text(MODEL)
        write_csv("data.csv", x=XS)

    def bare(self, line):
        code = main(shlex.split(line))
        run = Run(code, *self._capfd.readouterr())
        assert "Traceback" not in run.err, run.err
        return run

    def __call__(self, line, code=0):
        run = self.bare(f"{line} --server {self.address}")
        assert run.code == code, run.err
        return run

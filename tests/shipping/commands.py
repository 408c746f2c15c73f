"""Runs programs away from the checkout, as someone who has only our packages would."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
VERSION = re.search(r"project\(gradwire VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
SERVER = ROOT / "build/bin/gradwire-server"
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

# The mean's estimate is the sample's, whatever does the fitting.
_FIT = """
import sys
import gradwire as gw
import numpy as np

xs = np.random.default_rng(1).normal(0.3, 1, 5000)
density = gw.exp(-0.5 * (gw.column("x") - gw.parameter("mean", 0)) ** 2)
with gw.connect(sys.argv[1]) if sys.argv[1:] else gw.local() as client:
    result = gw.fit(client.likelihood(density, data=client.upload({"x": xs})))
    print(result.values["mean"] - xs.mean(), client.status().version, gw.__version__)
"""


def attempt(*command, env=None, **options):
    inherited = {k: v for k, v in os.environ.items() if k != "GRADWIRE_SERVER_BINARY"}
    return subprocess.run(
        list(map(str, command)),
        env=inherited | {name: str(value) for name, value in (env or {}).items()},
        capture_output=True,
        text=True,
        **options,
    )


def run(*command, **options):
    done = attempt(*command, **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[-5000:]
    return done.stdout


def attempt_fit(python, *address, **environment):
    return attempt(python, "-I", "-c", _FIT, *address, cwd="/", env=environment)


def check_fit(python, *address, **environment):
    done = attempt_fit(python, *address, **environment)
    assert done.returncode == 0, done.stderr
    miss, *versions = done.stdout.split()
    assert float(miss) == pytest.approx(0, abs=1e-4)
    assert versions == [VERSION, VERSION]


def copy_working_tree(folder):
    """With nothing that git ignores."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


def tools(name, *packages):
    """The folder of programs from conda-forge."""
    run(ROOT / "scripts/install-tools", name, *packages)
    return ROOT / "build/tools" / name / "bin"

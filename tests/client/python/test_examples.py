"""The examples, run as a user would run them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from gradwire._transport.private_server import find_binary

ROOT = Path(__file__).parents[3]


def python(*arguments):
    run = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stdout


@pytest.mark.parametrize("as_in_the_demo", [False, True])
def test_resonance_example_finds_the_true_values(shared_server, tmp_path, as_in_the_demo):
    plot = tmp_path / "demo.png"
    arguments = [shared_server.address, "--plot", plot] if as_in_the_demo else []
    lines = python(ROOT / "client/examples/fit_resonance.py", *arguments).splitlines()
    if as_in_the_demo:
        assert lines.pop() == f"The plot is {plot}"
        assert plot.read_bytes().startswith(b"\x89PNG")
    rows = [line.split() for line in lines[2:]]
    assert [row[0] for row in rows] == ["mass", "width", "fraction", "slope"]
    for true, fitted, error in (map(float, row[1:4]) for row in rows):
        assert abs(fitted - true) < 3 * error < 0.1 * true


def test_the_demos_server_logs_nothing_among_the_results():
    (flags,) = re.findall(
        "exec build/bin/gradwire-server (.*)", (ROOT / "scripts/demo").read_text()
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([find_binary(), *flags.split()], text=True, **pipes) as server:
        address = server.stdout.readline().split()[-1]
        assert "fitted" in python(ROOT / "client/examples/fit_resonance.py", address)
        assert server.communicate() == ("", "")


def test_memory_benchmark_runs():
    output = python(ROOT / "tests/bench/stream_memory.py", 1_000_001)
    assert output.startswith("1,000,001 of 1,000,001 events checked")

"""The code that the docs show, and the examples, run as a user would run them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


def python(*arguments):
    run = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stdout


def code_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def test_python_page_runs():
    output = python("-c", "\n".join(code_blocks("docs/python.md")))
    assert output.startswith("valid minimum")
    assert "there is no parameter 'sigam'; the nearest are 'sigma', 'mean'" in output


def test_fit_in_the_readme_finds_the_true_values():
    output = python("-c", code_blocks("README.md")[0])
    assert output.startswith("valid minimum")
    for name, true in {"mean": 5.28, "sigma": 0.02, "ns": 2000, "slope": -2}.items():
        fitted, error = map(float, re.search(rf"{name} +(\S+) +(\S+)", output).groups())
        assert abs(fitted - true) < 3 * error < 0.15 * abs(true)


def test_toys_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = python("-c", "\n".join(code_blocks("docs/toys.md")))
    assert output.startswith("2,000 toys of seed 1, of which 2,000 are valid")
    assert "by CLs from the asymptotic formulae" in output


def test_shapes_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = python("-c", "\n".join(code_blocks("docs/shapes.md")))
    assert output.startswith("valid minimum") and "chi2 / ndf" in output
    assert (tmp_path / "peak.png").read_bytes().startswith(b"\x89PNG")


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


def test_memory_benchmark_runs():
    output = python(ROOT / "tests/bench/stream_memory.py", 1_000_001)
    assert output.startswith("1,000,001 of 1,000,001 events checked")

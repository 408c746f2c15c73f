"""The pages on fitting, run as a user would run them."""

import json
import math

import numpy as np
import pytest
from test_examples import ROOT, code_blocks, python

_REPORT = """
import json
print(json.dumps([[*estimate] for estimate in yields]))
"""


def test_tutorial_finds_the_resonance_that_was_generated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    python(ROOT / "client/examples/make_kaon_pairs.py")
    output = python("-c", "\n".join([*code_blocks("docs/tutorial.md"), _REPORT]))
    yields, errors = np.array(json.loads(output.splitlines()[-1])).T

    masses = np.linspace(1.3, 1.75, 3001)[1::2].reshape(15, -1)
    shape = np.abs(1.5 * 0.152 / (1.52**2 - masses**2 - 0.152j)) ** 2
    pulls = (yields - shape.mean(axis=1) * 100_000 / 15 / 9.4) / errors
    assert (pulls**2).mean() == pytest.approx(1, abs=3 * math.sqrt(2 / 15))
    assert (tmp_path / "waves.png").read_bytes().startswith(b"\x89PNG")


def test_fitting_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = python("-c", "\n".join(code_blocks("docs/fitting.md")))
    assert output.startswith("valid minimum")
    assert "reached the lowest minimum" in output

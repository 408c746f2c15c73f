"""The code in the manual runs, draws the pictures beside it, and finds what the text says.

With GRADWIRE_DRAW=1, the pictures in docs/ are replaced by those that are drawn here.
"""

import math
import os
import re
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from manual_pages import DOCS, ROOT, follow
from PIL import Image

import gradwire as gw

# AmpForm's model is slow to make, so test_ampform.py follows that page, and shares the model.
GUIDE = [page for page in sorted(DOCS.glob("guide/*.md")) if page.name != "ampform.md"]
# Other pages have fragments too, but one that imports gradwire is a whole script.
REFERENCE = [p for p in sorted(DOCS.glob("reference/*.md")) if "\nimport gradwire" in p.read_text()]
PAGES = {str(page.relative_to(ROOT)): page for page in [ROOT / "README.md", *GUIDE, *REFERENCE]}
CHECKS = {}


@pytest.mark.parametrize("name", PAGES)
def test_page_runs_and_draws_its_pictures(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(matplotlib.rcParams, "backend", "agg")
    page = follow(PAGES[name])
    plt.close("all")
    assert page.output
    for link in re.findall(r"!\[.*?\]\((.*?)\)", PAGES[name].read_text()):
        with Image.open(Path(link).name) as picture:
            if os.environ.get("GRADWIRE_DRAW"):
                small = picture.convert("RGB").quantize(64, Image.Quantize.FASTOCTREE)
                small.save(PAGES[name].parent / link, optimize=True)
    if name in CHECKS:
        CHECKS[name](page)


def check_of(name):
    assert name in PAGES
    return lambda check: CHECKS.setdefault(name, check)


def assert_finds(result, **truth):
    assert result.valid
    for name, true in truth.items():
        assert abs(result.values[name] - true) < 3 * result.errors[name] < 0.15 * abs(true), name


@check_of("README.md")
def readme(page):
    assert page.output.startswith("valid minimum")
    assert_finds(page.result, mean=5.28, sigma=0.02, ns=2000, slope=-2)
    assert Path("peak.png").read_bytes().startswith(b"\x89PNG")


@check_of("docs/guide/install.md")
def install(page):
    assert page.output.split()[-3:] == ["mean", "3", "0.5"]


@check_of("docs/guide/mass-peak.md")
def mass_peak(page):
    for result in page.result, page.other, page.free, page.fixed, page.constrained, page.together:
        assert_finds(result, ns=2000, mean=5.28)
    assert page.together.errors["sigma"] < page.result.errors["sigma"]
    assert "chi2 / ndf" in page.output


@check_of("docs/guide/histograms.md")
def histograms(page):
    assert_finds(page.binned, ns=2000, sigma=0.02)
    assert_finds(page.yields, ns=2000)
    assert page.search.values["mu"] == pytest.approx(1, abs=0.01)


@check_of("docs/guide/events.md")
def events(page):
    assert page.output.splitlines()[:3] == ["200 100.0", "74 60", "7.0"]
    assert "row 81 of 'run1.root'" in page.output


@check_of("docs/guide/simulation.md")
def simulation(page):
    assert_finds(page.result, mean=3, sigma=0.5)
    value, error = page.fractions["peak"]
    assert abs(value - 0.3) < 3 * error < 0.05
    assert "reached the lowest minimum" in page.output


@check_of("docs/guide/partial-waves.md")
def partial_waves(page):
    yields, errors = np.array(page.yields).T
    masses = np.linspace(1.3, 1.75, 3001)[1::2].reshape(15, -1)
    shape = np.abs(1.5 * 0.152 / (1.52**2 - masses**2 - 0.152j)) ** 2
    pulls = (yields - shape.mean(axis=1) * 100_000 / 15 / 9.4) / errors
    assert (pulls**2).mean() == pytest.approx(1, abs=3 * math.sqrt(2 / 15))


@check_of("docs/guide/plots.md")
def plots(page):
    assert page.projection.model.sum() == pytest.approx(page.data.row_count)
    assert abs(page.projection.pulls).max() < 4


@check_of("docs/guide/toys.md")
def toys(page):
    assert page.output.startswith("2,000 toys of seed 1, of which 2,000 are valid")
    assert page.study.summary["ns"].pull_width == pytest.approx(1, abs=3 / math.sqrt(4000))
    assert page.biased.bias < -5 * page.biased.bias_error


@check_of("docs/guide/limits.md")
def limits(page):
    assert page.low < page.result.values["ns"] < page.high < page.limit.observed
    assert (page.limit.method, page.from_toys.method) == ("asymptotic", "toys")
    assert abs(page.from_toys.observed - 3.51) < 3 * page.from_toys.error


@check_of("docs/guide/sweights.md")
def sweights(page):
    assert page.signal_only.weight_sum == pytest.approx(page.mass_fit.values["ns"], abs=0.1)
    assert_finds(page.lifetime, tau=1.5)


@check_of("docs/guide/models.md")
def models(page):
    lines = ["['mass', 'size']", "('peak', 'flat')", "['size']", "('x',)"]
    assert page.output.splitlines() == lines


@check_of("docs/guide/minimisers.md")
def minimisers(page):
    assert [page.minuit.fval, page.best.fun] == pytest.approx([page.line.objective] * 2, abs=0.01)
    assert [page.average.values["gain"], page.average.errors["gain"]] == pytest.approx([2.18, 0.24])


@check_of("docs/guide/command-line.md")
def command_line(page):
    result = gw.load_result("result.json")
    assert abs(result.values["mass"] - 0.775) < 3 * result.errors["mass"] < 0.01
    assert Path("intensities.parquet").exists()


@check_of("docs/guide/laddu.md")
def laddu(page):
    found = [page.result.values[name] for name in ("mass", "width")]
    assert found == pytest.approx([1.5, 0.11], abs=0.004)


@check_of("docs/reference/physics.md")
def physics(page):
    assert page.output == "('S0', 'D2_re', 'D2_im', 'mass')\n"


@check_of("docs/guide/amptools.md")
def amptools(page):
    assert_finds(page.result, mass=1.318)
    assert page.projection.goodness.p_value > 0.001
    assert Path("etapi.fit").exists() and Path("other.fit").exists()


@check_of("docs/guide/published-models.md")
def published_models(page):
    assert_finds(page.result, rho_BW_width=0.149)
    assert page.plot.goodness.p_value > 0.001

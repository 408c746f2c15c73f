"""How results show in a notebook, and how long ones print."""

import itertools
import re
from html.parser import HTMLParser

import numpy as np
import pytest

import gradwire as gw

NAME = "<img src=x onerror=alert(1)> & $a$\x1b"
SHOWN = NAME.replace("\x1b", r"\x1b")
WAVES = 88


class Page(HTMLParser):
    """What a browser would make of a result."""

    def __init__(self, result):
        super().__init__()
        self.tags, self.rows, self.texts = [], [], []
        self.feed(result._repr_html_())

    def handle_starttag(self, tag, _):
        self.tags.append(tag)
        if tag == "tr":
            self.rows.append([])

    def handle_data(self, text):
        self.texts.append(text)
        if self.tags[-1] in ("td", "th"):
            self.rows[-1].append(text)


@pytest.fixture(scope="module")
def results(client):
    m = gw.observable("m", 0, 1)
    model = (gw.parameter(NAME, 100) * gw.pdf.gauss(m, 0.5, 0.05)).tagged(NAME)
    model += (gw.parameter("nb", 1000) * gw.pdf.chebyshev(m, [])).tagged("flat")
    nll = client.likelihood(model, client.generate(model, 1100, seed=1), extended=True)
    result = gw.fit(nll)
    return {
        "fit": result,
        "set": gw.fit_many(nll, starts=2, bootstrap=5, seed=1),
        "study": gw.toys(nll, 10, seed=1),
        "fractions": result.fractions(model, client.upload({"m": np.linspace(0, 1, 500)})),
        "profile": result.profile(NAME, 3),
        "limit": result.upper_limit(NAME),
    }


@pytest.mark.parametrize("kind", ["fit", "set", "study", "fractions", "profile", "limit"])
def test_a_result_is_a_table_of_what_it_prints_and_names_stay_text(results, kind):
    page = Page(results[kind])
    assert set(page.tags) == {"div", "table", "thead", "tbody", "tr", "th", "td"}
    assert any(SHOWN in text for text in page.texts)
    assert " ".join(page.texts).split() == repr(results[kind]).split()


def test_the_cells_of_a_fit_are_its_values_and_errors(results):
    titles, (name, value, error), _ = Page(results["fit"]).rows
    assert titles == ["parameter", "value", "error"] and name == SHOWN
    assert float(value) == pytest.approx(results["fit"].values[NAME], rel=1e-7)
    assert float(error) == pytest.approx(results["fit"].errors[NAME], rel=5e-3)


@pytest.fixture(scope="module")
def many_waves(client):
    """Each part of each coupling is measured as k +- 0.25, but the last three have either sign."""
    names = [f"wave{k}_{part}" for k in range(WAVES) for part in ("re", "im")] + ["mass"]
    p = [gw.parameter(name, k, start_range=(-200, 200)) for k, name in enumerate(names)]
    terms = [(x - k) ** 2 for k, x in enumerate(p[:-3])]
    terms += [((x**2 - k**2) / (2 * k)) ** 2 for k, x in list(enumerate(p))[-3:]]
    return gw.fit_many(8 * gw.add(*terms), starts=8, seed=1, client=client)


def test_a_fit_of_88_waves_has_a_row_for_each_coupling(many_waves):
    rows = [line.split() for line in repr(many_waves.best).splitlines()[1:]]
    assert rows[0] == ["coupling", "re", "error", "im", "error"]
    assert rows[11] == ["wave10", "20", "0.25", "21", "0.25"]
    assert [row[0] for row in rows[WAVES + 1 :]] == ["parameter", "mass"]


def test_rival_solutions_show_the_parameters_that_differ(many_waves):
    rivals, _ = repr(many_waves).split("the lowest:\n")
    assert "AMBIGUOUS" in rivals and len(rivals.splitlines()) < 20
    assert all(f"\n{name} " in rivals for name in ("wave87_re", "wave87_im", "mass"))


def test_fractions_of_88_waves_show_the_largest_interference_and_account_for_the_rest():
    sizes = np.random.default_rng(1).normal(0.3, 1, WAVES)
    shares = np.outer(sizes, sizes) / sizes.sum() ** 2
    pairs = {(i, j): 2 * shares[i, j] for i, j in itertools.combinations(range(WAVES), 2)}
    fractions = gw.Fractions(
        {f"w{k}": gw.Estimate(shares[k, k], 0.001) for k in range(WAVES)},
        {(f"w{i}", f"w{j}"): gw.Estimate(value, 0.001) for (i, j), value in pairs.items()},
        gw.Estimate(1.0, 0.1),
    )
    _, *rows, rest, _ = repr(fractions).splitlines()
    assert len(rows) == WAVES + 20 and rows[0].startswith(f"w{np.abs(sizes).argmax()} ")
    assert rows[WAVES].startswith("w{} with w{} ".format(*max(pairs, key=lambda p: abs(pairs[p]))))
    count, total = re.search(r"other (\S+) interference .* add up to (\S+);", rest).groups()
    assert count == "3,808"
    printed = sum(float(row.split()[-2]) for row in rows) + float(total)
    assert printed == pytest.approx(1, abs=5e-6 * (len(rows) + 1))

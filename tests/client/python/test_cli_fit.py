"""`gradwire fit`, and the manual's session."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from command_line import XS, CommandLine, strict_json, write_csv
from scipy.stats import norm

import gradwire as gw
from gradwire._cli import fit as command
from gradwire._cli import main

GRID = np.linspace(-10, 10, 4001)


@pytest.fixture
def run(shared_server, tmp_path, monkeypatch, capfd):
    line = CommandLine(shared_server.address, tmp_path, monkeypatch, capfd)
    write_csv("mc.csv", x=GRID)
    return line


def assert_at_minimum(result, name, expected):
    assert abs(result["values"][name] - expected) < 0.05 * result["errors"][name]


def test_fit_finds_the_mean_and_saves_a_point_that_eval_can_use(run):
    result = run("fit model.py data.csv --output result.json --json").json["result"]
    assert result == strict_json(Path("result.json").read_text())
    assert_at_minimum(result, "mean", XS.mean())
    assert_at_minimum(result, "sigma", XS.std())
    assert result["errors"]["mean"] == pytest.approx(XS.std() / np.sqrt(XS.size), rel=0.01)
    rows = run("eval model.py data.csv --at result.json --set sigma=2 --json").json["rows"]
    np.testing.assert_allclose(np.ravel(rows), norm.pdf(XS, result["values"]["mean"], 2), 1e-13)
    part = run("eval model.py:phase data.csv --at result.json --json")
    assert part.json["events"] == XS.size  # A part of the model needs only some of the values.
    gw.parameter("other", 1.0).save("other.json")
    assert "no value for 'other'" in run("check other.json --at result.json", code=2).err


def test_weights_of_data_and_simulation_set_an_extended_yield(run):
    w = np.where(XS > 0, 1.5, 0.5)
    write_csv("data.csv", x=XS, weight=w)
    write_csv("mc.csv", x=GRID, step=np.full(GRID.size, 0.005))
    line = "fit model.py data.csv --mc mc.csv --mc-weights step --extended --free root_two_pi=0.002"
    assert "say --weights weight to apply it" in run(line, code=2).err
    weighted = run(f"{line} --weights weight --json").json["result"]
    assert_at_minimum(weighted, "mean", np.average(XS, weights=w))
    assert_at_minimum(weighted, "root_two_pi", np.sqrt(2 * np.pi) / w.sum())
    plain = run(f"{line} --no-weights --fix mean=0 --json").json["result"]
    assert "mean" not in plain["values"]
    assert_at_minimum(plain, "sigma", np.sqrt(np.mean(XS**2)))


def test_a_model_with_observables_needs_no_simulation(run):
    def save(low):
        x, size = gw.observable("x", low, 10), gw.parameter("n", 10.0)
        (size * gw.pdf.gauss(x, gw.parameter("mean", 0.0), 1.0)).tagged("peak").save("peak.json")

    save(-10)
    result = run("fit peak.json data.csv --extended --plot x x.svg --json").json["result"]
    assert_at_minimum(result, "n", XS.size)
    assert_at_minimum(result, "mean", XS.mean())
    assert "<svg" in Path("x.svg").read_text()
    save(0)
    assert "outside its range, 0 to 10" in run("fit peak.json data.csv --extended", code=2).err
    assert "outside its range, 0 to 10" in run("check peak.json data.csv", code=2).out


def test_toys_and_a_limit_are_those_of_the_library(run, client):
    x, size = gw.observable("x", -10, 10), gw.parameter("ns", 5.0)
    model = size * gw.pdf.gauss(x, 0.5, 0.2) + gw.parameter("nb", XS.size) * gw.pdf.gauss(
        x, XS.mean(), XS.std()
    )
    model.save("search.json")
    nll = client.likelihood(model, client.upload({"x": XS}), extended=True)
    line = "search.json data.csv --extended --json --plot"
    found = run(f"toys {line} pulls.png --toys 50 --seed 3 --set ns=20 --output toys.json").json
    study = gw.toys(nll, 50, seed=3, point={"ns": 20})
    assert found["summary"]["ns"] == study.summary["ns"]._asdict()
    assert str(gw.load_result("toys.json")) == str(study) and Path("pulls.png").exists()
    limit = run(f"limit {line} cls.png --parameter ns --level 0.9 --method asymptotic").json[
        "limit"
    ]
    assert limit["observed"] == gw.fit(nll).upper_limit("ns", 0.9, method="asymptotic").observed
    assert "no parameter 'n'" in run(f"limit {line} cls.png --parameter n", code=2).err
    assert "study of toys" in run("check search.json --at toys.json", code=2).err


def test_restarts_and_bootstrap_follow_their_seed(run):
    line = "fit model.py data.csv --starts 3 --bootstrap 4 --json --output many.json --seed"
    other, first, again = (run(f"{line} {seed}").json["result"] for seed in (8, 7, 7))
    assert first == again and first["bootstrap_errors"] != other["bootstrap_errors"]
    assert (len(first["results"]), len(first["replicas"])) == (3, 4)
    mean = run("check model.py --at many.json --json").json["model"]["parameters"][0]
    assert mean["value"] == pytest.approx(XS.mean(), abs=0.002)


def test_fractions_are_over_the_generated_events_if_given(run):
    x = gw.column("x")
    peak = gw.parameter("height", 1.0, bounds=(0, None)) * gw.exp(-(x**2))
    (peak.tagged("peak") + gw.exp(-0.1 * x**2).tagged("wide")).save("two.json")
    write_csv("generated.csv", x=GRID / 5)
    for option, events in ("", GRID), ("--generated generated.csv", GRID / 5):
        document = run(f"fit two.json data.csv --mc mc.csv {option} --json").json
        part = document["result"]["values"]["height"] * np.exp(-(events**2)).sum()
        expected = part / (part + np.exp(-0.1 * events**2).sum())
        assert document["fractions"]["components"]["peak"]["value"] == pytest.approx(
            expected, rel=1e-9
        )
    assert re.search(r"over --mc:\n(.*\n)*wide", run("fit two.json data.csv --mc mc.csv").out)


def test_plots_are_of_columns_or_named_expressions(run, monkeypatch):
    drawn, save = [], gw.Projection.save

    def spy(projection, path, **options):
        drawn.append((projection, options["log"]))
        save(projection, path, **options)

    monkeypatch.setattr(gw.Projection, "save", spy)
    write_csv("data.csv", x=XS, phase=-XS)  # The model's file has this name too.
    write_csv("mc.csv", x=GRID, phase=-GRID)
    plots = "--plot square a.svg --bins 4 --range -1e-9 2 --log --plot phase b.svg"
    done = run(f"fit model.py data.csv --generated mc.csv {plots}")
    assert f"a.svg; events outside its range: {np.count_nonzero(XS**2 > 2)}\n" in done.out
    assert drawn[0][0].data.tolist() == np.histogram(XS**2, 4, (-1e-9, 2))[0].tolist()
    assert drawn[1][0].data.tolist() == np.histogram(-XS, 50)[0].tolist()
    assert [log for _, log in drawn] == [True, False]
    assert all("<svg" in Path(name).read_text() for name in ("a.svg", "b.svg"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--extended", "--extended needs --mc"),
        ("--seed 1", "--seed means nothing"),
        ("--starts 0", "not a whole number from 1 up"),
        ("--fix mean --fix sigma", "no free parameters"),
        ("--output result.root", "must end in .json"),
        ("--output absent/result.json", "cannot write absent/result.json: No such file"),
        ("--output folder.json", "not a regular file"),
        ("--mc link.csv --output mc.json", "would destroy the input link.csv"),
        ("--plot x a.png", "give --mc or"),
        ("--mc mc.csv --bins 5 --plot x a.png", "--bins must follow the --plot"),
        ("--mc mc.csv --plot mean a.png", "no column 'mean'"),
        ("--mc mc.csv --plot y a.png", "no column 'y'"),
        ("--mc mc.csv --plot x data.csv", "must end in a picture format"),
        ("--mc mc.csv --plot phase a.png", "must be real"),
        ("--mc mc.csv --plot x a.png --range 1 0", "the lower first"),
        ("--mc mc.csv --plot x a.png --plot model.py:square ./a.png", "two outputs"),
    ],
)
def test_mistake_is_found_before_the_server_is_reached(run, monkeypatch, options, message):
    monkeypatch.setattr(command, "open_client", lambda _: pytest.fail("it went on"))
    Path("folder.json").mkdir()
    os.link("mc.csv", "mc.json")
    os.symlink("mc.csv", "link.csv")
    assert message in run(f"fit model.py data.csv {options}", code=2).err


def test_invalid_start_names_the_row(run):
    np.savez("far.npz", x=[0, np.inf])
    assert "row 1 of 'far.npz'" in run("fit model.py data.csv far.npz", code=2).err


@pytest.mark.parametrize("options", ["", "--starts 2"])
def test_invalid_fit_has_its_own_code_and_is_still_saved(run, options):
    gw.exp(gw.parameter("a", 0.0) + 0 * gw.column("x")).save("endless.json")
    failed = run(f"fit endless.json data.csv --output result.json --json {options}", code=3)
    assert failed.json["error"]["kind"] == "invalid"
    assert failed.json["result"] == strict_json(Path("result.json").read_text())


def test_failed_plot_loses_neither_the_result_nor_other_plots(run):
    np.savez("data.npz", x=XS, y=np.where(np.arange(XS.size) == 9, np.nan, XS))
    write_csv("mc.csv", x=GRID, y=GRID)
    line = "fit model.py data.npz --mc mc.csv --output r.json --plot y y.svg --plot x x.svg --json"
    failed = run(line, code=2)
    assert re.search("y.svg was not drawn: .* NaN in the data, at row 9 of 'data.npz'", failed.err)
    assert failed.json["result"]["valid"] and Path("r.json").exists()
    assert (Path("x.svg").exists(), Path("y.svg").exists()) == (True, False)


def test_closed_pipe_loses_no_file(run, monkeypatch):
    reading, writing = os.pipe()
    os.close(reading)
    line = (
        f"fit model.py data.csv --mc mc.csv --output r.json --plot x x.svg --server {run.address}"
    )
    with open(writing, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert main(line.split()) == 141
    assert Path("r.json").exists() and Path("x.svg").exists()

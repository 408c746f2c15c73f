"""`gradwire eval`."""

import csv
import io
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import XS, CommandLine, strict_json, write_csv
from numpy.testing import assert_allclose
from scipy.stats import norm

from gradwire._base import progress
from gradwire._cli import evaluate


@pytest.fixture
def run(shared_server, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(evaluate, "_NUMBERS_A_BATCH", 1500)
    return CommandLine(shared_server.address, tmp_path, monkeypatch, capfd)


def frame_of_csv(text):
    names, *rows = csv.reader(text.splitlines())
    return pd.DataFrame([list(map(float, row)) for row in rows], columns=names)


def frame_of_json(document):
    return pd.DataFrame(document["rows"], columns=document["columns"])


@pytest.mark.parametrize(
    ("options", "read"),
    [
        ("", lambda done: frame_of_csv(done.out)),
        ("--json", lambda done: frame_of_json(done.json)),
        ("--output v.csv --json", lambda done: frame_of_csv(Path(done.json["output"]).read_text())),
        ("--output v.json", lambda _: frame_of_json(strict_json(Path("v.json").read_text()))),
        ("--output v.parquet", lambda _: pd.read_parquet("v.parquet")),
    ],
)
def test_values_and_gradients_come_in_order_in_every_format(run, options, read):
    np.savez("more.npz", x=[7, 8])
    frame = read(run(f"eval model.py data.csv more.npz --gradient --set mean=0.25 {options}"))
    x = np.append(XS, [7, 8])
    density, z = norm.pdf(x, 0.25, 1.5), (x - 0.25) / 1.5
    assert list(frame) == ["value", "d/mean", "d/sigma"]
    expected = [density, density * z / 1.5, density * (z**2 - 1) / 1.5]
    assert_allclose(frame.to_numpy().T, expected, rtol=1e-13, atol=1e-15)


def test_complex_model_has_two_columns_for_each_number(run):
    frame = frame_of_json(run("eval model.py:phase data.csv --gradient --json").json)
    value = np.exp(0.5j * XS)
    assert_allclose(frame["value.real"] + 1j * frame["value.imag"], value, rtol=1e-14)
    assert_allclose(frame["d/mean.real"] + 1j * frame["d/mean.imag"], 1j * XS * value, rtol=1e-14)


def test_invalid_events_are_written_and_reported(run):
    np.savez("holes.npz", x=[1, np.nan, 2, np.inf])
    done = run("eval model.py:square data.csv holes.npz", code=3)
    assert done.out.split()[-4:] == ["1.0", "nan", "4.0", "inf"]
    assert "2 of 2,004 events; the first is row 1 of 'holes.npz'" in done.err
    document = run("eval model.py:square holes.npz --json", code=3).json
    assert document["rows"] == [[1], [None], [4], [None]]
    assert (document["invalid_count"], document["error"]["kind"]) == (2, "invalid")


def test_failure_midway_leaves_valid_json_and_the_older_output(run):
    Path("torn.csv").write_text("x,y\n1,1\n,2\n")
    document = run("eval model.py data.csv torn.csv --json", code=2).json
    assert len(document["rows"]) == XS.size and "'torn.csv'" in document["error"]["message"]
    Path("v.csv").write_text("older")
    before = set(Path().iterdir())
    run("eval model.py data.csv torn.csv --output v.csv", code=2)
    assert (Path("v.csv").read_text(), set(Path().iterdir())) == ("older", before)


def test_file_of_no_events_gives_a_header(run):
    np.savez("none.npz", x=np.empty(0))
    assert run("eval model.py none.npz").out == "value\n"
    assert run("eval model.py none.npz --json").json["rows"] == []


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_input_is_never_overwritten(run, link):
    write_csv("a.csv", x=[1])
    if link:
        link("a.csv", "alias.csv")
    refused = run(f"eval model.py 'a.*' --output {'alias.csv' if link else './a.csv'}", code=2)
    assert "would destroy the input a.csv" in refused.err
    assert Path("a.csv").read_text() == "x\n1\n"


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_shows_only_on_a_terminal(run, monkeypatch, terminal):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    run("eval model.py data.csv --output v.csv")
    assert ("rows" in stream.getvalue()) == terminal

"""A file's upload survives restarts and interruptions, and its page and benchmark run."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from test_examples import ROOT

import gradwire as gw
from gradwire._calls import uploads
from gradwire._readers import arrow, source

x = gw.column("x")


@pytest.fixture
def server(start_server, tmp_path, monkeypatch):
    started = start_server("--dataset_memory_mib=8")
    monkeypatch.chdir(tmp_path)
    return started


@pytest.fixture(params=["whole", "streamed"])
def client(server, request, monkeypatch):
    """These files are small, so each would otherwise go as one message."""
    if request.param == "streamed":
        monkeypatch.setattr(uploads, "_SMALL_BYTES", 0)
    with gw.connect(server.address) as opened:
        yield opened


def at_chunk(monkeypatch, moment, action):
    """Writes 40 chunks of one column, and runs `action` as the numbered one is read."""
    pq.write_table(pa.table({"x": np.arange(4000.0)}), "long.parquet")
    monkeypatch.setattr(source, "_CHUNK_BYTES", 100 * 64)
    cells_of, seen = arrow.cells_of, []

    def counted(array, members):
        seen.append(len(array))
        if len(seen) == moment:
            action()
        return cells_of(array, members)

    monkeypatch.setattr(arrow, "cells_of", counted)
    return seen


def test_file_is_read_once(client, monkeypatch):
    seen = at_chunk(monkeypatch, None, None)
    assert client.compile(x).sum(client.upload("long.parquet")).value == 3999 * 2000
    assert seen == [100] * 40


@pytest.mark.parametrize("client", ["streamed"], indirect=True)
def test_upload_that_a_restart_breaks_starts_again(server, client, monkeypatch):
    seen = at_chunk(monkeypatch, 3, server.restart)
    assert client.compile(x).sum(client.upload("long.parquet")).value == 3999 * 2000
    assert len(seen) > 40


def exhaust_memory():
    raise MemoryError


@pytest.mark.parametrize(
    ("action", "failure"),
    [
        (lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt),
        (exhaust_memory, MemoryError),
    ],
)
def test_interruption_reaches_the_caller_and_leaves_nothing(client, monkeypatch, action, failure):
    seen = at_chunk(monkeypatch, 3, action)
    with pytest.raises(failure):
        client.upload("long.parquet")
    assert len(seen) == 3
    assert client.status().memory.dataset_count == 0
    assert client.upload("long.parquet").row_count == 4000


def test_server_that_runs_out_of_room_midway_ends_the_reading(client):
    table = pa.table({"x": np.zeros(8_000_000, np.int8)})
    with pa.ipc.new_stream("big.arrows", table.schema) as writer:  # It gives no row count.
        writer.write_table(table)
    with pytest.raises(gw.ResourceExhaustedError):
        client.upload("big.arrows")


def test_resend_reads_the_same_files_from_any_folder(server, client):
    for k in range(2):
        Path(f"run{k}.csv").write_text(f"x,w\n{k + 1},10\n")
    kernel, data = client.compile(x), client.upload("run*.csv", weights="w")
    Path("run2.csv").write_text("x,w\n5,10\n")
    Path("run0.csv").write_text("# The same events.\nw,x\n10,1\n")
    os.chdir("/")
    server.restart()
    assert kernel.sum(data).value == 30


@pytest.mark.parametrize(
    "changed", ["x\n9\n", "x\n2\n2\n2\n2\n", "x\n", "x\n2.5\n", "y\n2\n", None]
)
def test_changed_file_fails_its_resend_by_name(server, client, changed):
    paths = [Path(f"run{k}.csv") for k in (1, 2, 3)]
    for k, path in enumerate(paths, 1):
        path.write_text(f"x\n{k}\n")
    kernel, data = client.compile(x), client.upload(paths)
    paths[1].unlink()
    if changed is not None:
        paths[1].write_text(changed)
    assert kernel.sum(data).value == 6
    server.restart()
    with pytest.raises(gw.DataChangedError, match=rf"{data.id[:12]} .* 'run2.csv' has changed"):
        kernel.sum(data)
    paths[1].write_text("x\n2\n")
    assert kernel.sum(data).value == 6
    assert data.locate(2) == "row 0 of 'run3.csv' (line 2)"


def test_benchmark_runs():
    command = [sys.executable, ROOT / "tests/bench/upload_file.py", "1000", "--rounds=1"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode in (0, 1), run.stdout  # So small a file need not meet the target.
    assert "1,000 rows" in run.stdout, run.stderr

"""An output takes the place of an old file whole, and with its permissions."""

import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from command_line import CommandLine, strict_json

import gradwire as gw
from gradwire._base.atomic import replacing


@pytest.fixture
def run(shared_server, tmp_path, monkeypatch, capfd):
    return CommandLine(shared_server.address, tmp_path, monkeypatch, capfd)


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def old_file(path, mode):
    Path(path).write_text("old")
    os.chmod(path, mode)
    return Path(path)


@pytest.mark.parametrize("mode", [0o600, 0o666])
@pytest.mark.parametrize(
    "line",
    [
        "fit model.py data.csv --output out.json",
        "eval model.py data.csv --output out.csv",
        "eval model.py data.csv --output out.parquet",
    ],
)
def test_command_keeps_the_mode(run, line, mode):
    output = old_file(line.split()[-1], mode)
    run(line)
    assert (mode_of(output), output.read_bytes() != b"old") == (mode, True)


def test_saving_keeps_the_mode_behind_a_link_and_a_new_file_follows_the_umask(tmp_path):
    (tmp_path / "link.gw").symlink_to(old_file(tmp_path / "model.gw", 0o640))
    (tmp_path / "plain").touch()
    for name in "link.gw", "new.gw":
        gw.column("x").save(tmp_path / name)
    assert (tmp_path / "model.gw").read_bytes() == (tmp_path / "new.gw").read_bytes()
    assert mode_of(tmp_path / "model.gw") == 0o640
    assert mode_of(tmp_path / "new.gw") == mode_of(tmp_path / "plain")


def test_private_file_is_private_while_it_is_written(tmp_path):
    with replacing(old_file(tmp_path / "blinded", 0o600)):
        assert [mode_of(path) for path in tmp_path.iterdir()] == [0o600, 0o600]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to anyone")
def test_owner_and_group_are_kept(tmp_path):
    path = old_file(tmp_path / "model.gw", 0o660)
    os.chown(path, 1234, 5678)
    gw.column("x").save(path)
    assert (path.stat().st_uid, path.stat().st_gid, mode_of(path)) == (1234, 5678, 0o660)


def test_group_that_cannot_be_kept_passes_no_rights_to_ours(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "fchown", refuse)
    gw.column("x").save(path := old_file(tmp_path / "model.gw", 0o664))
    assert mode_of(path) == 0o644


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGHUP])
def test_signal_during_a_save_kills_and_leaves_only_the_old_file(tmp_path, how):
    code = f"""if True:
        import os, signal, sys, gradwire as gw
        signal.signal({how:d}, signal.SIG_DFL)
        os.fsync = lambda _: signal.raise_signal({how:d})
        gw.column("x").save(sys.argv[1])
        """
    path = old_file(tmp_path / "model.gw", 0o644)
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == -how
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_saving_leaves_the_programs_signal_handlers_as_they_were(tmp_path):
    before = signal.signal(signal.SIGHUP, print), signal.getsignal(signal.SIGTERM)
    with replacing(tmp_path / "new"):
        during = signal.getsignal(signal.SIGHUP)
    assert (during, signal.signal(signal.SIGHUP, before[0])) == (print, print)
    assert signal.getsignal(signal.SIGTERM) == before[1]


def test_sigterm_ends_a_command_cleanly_in_the_middle_of_its_output(run, tmp_path):
    np.savez("long.npz", x=np.linspace(0, 1, 5_000_000))
    output, before = old_file("out.csv", 0o644), set(tmp_path.iterdir())
    line = f"-m gradwire eval model.py long.npz --output out.csv --json --server {run.address}"
    with subprocess.Popen([sys.executable, *line.split()], stdout=subprocess.PIPE) as process:
        while not any(path.stat().st_size for path in tmp_path.glob(".gradwire-*")):
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.01)
        process.terminate()
        assert strict_json(process.stdout.read())["error"]["kind"] == "terminated"
    assert (process.returncode, output.read_text(), set(tmp_path.iterdir())) == (143, "old", before)

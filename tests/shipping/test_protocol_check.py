"""scripts/check-protocol, on copies of the contract with one edit each."""

import shutil

import pytest

from commands import ROOT, attempt

FIELD = "bool waiting_may_help = 5;"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "proto", tmp_path / "proto")


def check(folder, *arguments):
    return attempt(ROOT / "scripts/check-protocol", *arguments, env={"GRADWIRE_PROTO_DIR": folder})


def edit(folder, old, new):
    path = folder / "gradwire/v1/error.proto"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_the_contract_keeps_what_was_released():
    done = check(ROOT / "proto")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "new", ["", "bool waiting_may_help = 99;", "string waiting_may_help = 5;", "bool wait = 5;"]
)
def test_a_break_fails_and_cannot_be_recorded(folder, new):
    edit(folder, FIELD, new)
    done = check(folder, "--record")
    assert done.returncode != 0 and "waiting_may_help" in done.stdout
    assert (folder / "released.binpb").read_bytes() == (ROOT / "proto/released.binpb").read_bytes()


def test_an_addition_must_be_recorded_and_is_then_kept(folder):
    edit(folder, FIELD, FIELD + " bool more = 99;")
    assert "--record" in check(folder).stderr
    assert check(folder, "--record").returncode == check(folder).returncode == 0
    edit(folder, " bool more = 99;", "")
    assert '"more"' in check(folder).stdout

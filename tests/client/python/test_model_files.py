"""Saved models: what they keep, and what loading refuses."""

import hashlib
import inspect
import math
import os
from pathlib import Path

import numpy as np
import pytest

import gradwire as gw
from gradwire._model.lowering import lower
from gradwire.v1 import kernel_pb2, model_pb2

# Written once, and never again: every later release must read them. The C++ tests read them too.
SAVED = Path(__file__).parents[1] / "saved_models"
FORMS = ["version1.gw", "version1.json"]

x, z, n = gw.column("x"), gw.column("z", "complex"), gw.column("n", "int")
v, m = gw.column("v", "vector", shape=2), gw.column("m", "matrix", shape=(2, 2))


def every_operation():
    values = [x, z, gw.parameter("a", 1.0), gw.constant(2**63 - 1), gw.constant(False)]
    values += [x**-3, m[1, 0], v[1], gw.lookup([1, 2], n), gw.solve_row(v, [x, 1j])]
    values += [gw.solve_row_adjoint(v, 1, z), (gw.matrix([[x, z]]) @ m @ gw.vector([1, z]))[0]]
    values += [gw.dot(v, gw.solve(m, v)), gw.where(x > 0, x, z), gw.add(x, z), gw.mul(x, z)]
    values += [gw.to_int(x), gw.pow(x, z)]
    covered = {value.operation for value in lower(gw.add(*values))[0].values}
    for name, number in kernel_pb2.Operation.items():
        if number and number not in covered:
            function = getattr(gw, name.removeprefix("OPERATION_").lower())
            for operands in ([x, x + 1], [n, n + 1], [x > 0, x > 1]):
                try:
                    values.append(
                        function(*operands[: len(inspect.signature(function).parameters)])
                    )
                except gw.InvalidArgumentError:
                    continue
    return gw.add(*values)


@pytest.fixture(params=["model.gw", "model.JSON"])
def reloaded(request, tmp_path):
    def save_and_load(model):
        model.save(tmp_path / request.param)
        assert (tmp_path / request.param).read_bytes().startswith(b"{") == ("JSON" in request.param)
        return gw.load(str(tmp_path / request.param))

    return save_and_load


def kernel_bytes(model):
    return lower({"value": model})[0].SerializeToString()


def test_every_operation_survives(reloaded):
    model = every_operation()
    assert (
        len({value.operation for value in lower(model)[0].values})
        == len(kernel_pb2.Operation.keys()) - 1
    )
    assert kernel_bytes(reloaded(model)) == kernel_bytes(model)


def test_constants_keep_their_bits(reloaded):
    reals = [0.0, -0.0, math.nan, math.inf, -math.inf, 5e-324, 0.1 + 0.2, 1.7976931348623157e308]
    model = gw.vector([*reals, *(complex(r, -0.0) for r in reals), gw.lookup(reals, -(2**63))])
    assert kernel_bytes(reloaded(model)) == kernel_bytes(model)


def test_settings_order_and_tags_survive(reloaded):
    phase = gw.parameter('φ "1"', -0.0, bounds=(-0.0, 6), periodic=True, start_range=(0, 1))
    fixed = gw.parameter("a", 0.0, bounds=(None, 0), fixed=True)
    model = ((phase * x).tagged("π", "S") + x.tagged("D") * fixed + x + gw.weight()).tagged("all")
    loaded = reloaded(model)
    assert repr(loaded.parameters) == repr(model.parameters)
    assert loaded.tags == ("π", "S", "D", "all")
    inner = reloaded(x.tagged("D") + x)
    assert kernel_bytes(inner.project([])) == kernel_bytes(0.0 + x)


@pytest.mark.parametrize("name", FORMS)
def test_version_1_files_load(client, name):
    """The model is spelled out in saved_models/README.md."""
    model = gw.load(SAVED / name)
    assert model.parameters == (
        gw.Parameter("slope", 2, (0, math.inf), False, False, (1, 3)),
        gw.Parameter("φ", 0.5, (-4, 4), False, True, None),
        gw.Parameter("floor", 10, (-math.inf, math.inf), True, False, None),
    )
    events = {"x": np.array([1.0, 2.0]), "n": np.array([0, 1])}
    assert client.compile(model).evaluate(events).values.tolist() == [10.75, 13.75]
    assert client.compile(model.project("line")).evaluate(events).values.tolist() == [10.25, 12.75]


def test_every_cut_and_every_changed_byte_of_a_binary_file_is_noticed(tmp_path):
    good, path = (SAVED / "version1.gw").read_bytes(), tmp_path / "model"
    for k in range(len(good)):
        for bad in (good[:k], good[:k] + bytes([good[k] ^ 1]) + good[k + 1 :]):
            path.write_bytes(bad)
            with pytest.raises(gw.InvalidArgumentError, match=r"damaged|neither a binary|empty"):
                gw.load(path)


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        (b"\x10\x03\x70\x01", "version is 3, .* upgrade gradwire"),
        (b"\x70\x01", "a field that version 1 does not have"),
        (b"\x2a\x02\x70\x01", "a field that version 1 does not have"),
        (b"\x2a\x04\x0a\x02\x08\x07", "operation 7 is not known"),
        (b"\x2a\x7f", "damaged"),
    ],
)
def test_binary_file_with_a_good_checksum_is_still_checked(tmp_path, addition, message):
    body = (SAVED / "version1.gw").read_bytes()[:-34] + addition
    ending = model_pb2.ModelFile(sha256=hashlib.sha256(body).digest()).SerializeToString()
    (tmp_path / "model").write_bytes(body + ending)
    with pytest.raises(gw.InvalidArgumentError, match=message):
        gw.load(tmp_path / "model")


@pytest.mark.parametrize("fault", (SAVED / "faults.tsv").read_text().splitlines())
def test_faulty_json_is_refused_with_the_cause(tmp_path, fault):
    old, new, words, _ = fault.split("\t")
    text = (SAVED / "version1.json").read_text(encoding="utf-8")
    (tmp_path / "model").write_text(text.replace(old, new, 1), encoding="utf-8")
    with pytest.raises(gw.InvalidArgumentError, match=f"cannot load .*model: .*{words}"):
        gw.load(tmp_path / "model")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_survives_an_editor_and_a_formatter(tmp_path, encoding):
    text = (SAVED / "version1.json").read_text(encoding="utf-8").replace("-0.0", "-0")
    (tmp_path / "model").write_text(text, encoding=encoding, newline="\r\n")
    assert kernel_bytes(gw.load(tmp_path / "model")) == kernel_bytes(gw.load(SAVED / FORMS[0]))


@pytest.mark.parametrize(
    ("contents", "message"),
    [("[]", "must be an object"), ('{"a": 1, "a": 2}', "key 'a' twice"), ("[" * 10**5, "nor JSON")],
    ids=["list", "repeat", "deep"],
)
def test_other_json_is_refused(tmp_path, contents, message):
    (tmp_path / "model").write_text(contents)
    with pytest.raises(gw.InvalidArgumentError, match=message):
        gw.load(tmp_path / "model")


def test_bad_paths_are_named(tmp_path):
    with pytest.raises(gw.InvalidArgumentError, match=r"cannot load .*absent: No such file"):
        gw.load(tmp_path / "absent")
    with pytest.raises(gw.InvalidArgumentError, match=r"absent/model.: No such file"):
        x.save(tmp_path / "absent/model")
    with pytest.raises(gw.InvalidArgumentError, match="Is a directory"):
        x.save(tmp_path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    x.save(tmp_path / "model")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(gw.InvalidArgumentError, match="No space left"):
        z.save(tmp_path / "model")
    assert os.listdir(tmp_path) == ["model"]
    assert gw.load(tmp_path / "model").column_names == ("x",)

"""The command line: models, check, explain, status, and how it fails."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import uproot
from command_line import MODEL, XS, CommandLine, strict_json, write_csv

import gradwire as gw
from gradwire._cli import status


@pytest.fixture
def run(shared_server, tmp_path, monkeypatch, capfd):
    return CommandLine(shared_server.address, tmp_path, monkeypatch, capfd)


def test_help_lists_commands_examples_and_exit_codes(run):
    overview = run.bare("--help")
    assert overview.code == 0 and "exit codes:" in overview.out
    for name in "check", "explain", "eval", "fit", "status":
        assert f"\n  {name} " in overview.out
        assert f"examples:\n  gradwire {name}" in run(f"{name} --help").out
    assert run.bare("--version").out.strip() == run("status --json").json["version"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "the first word must be a command"),
        ("fitt", "no command 'fitt'; the nearest are 'fit'"),
        ("fit model.py", "needs DATA"),
        ("status --threads 2", "for a private server"),
        ("check absent.py", "cannot read absent.py: No such file"),
        ("check data.csv", "cannot load data.csv"),
        ("check model.py:phaze", "no expression 'phaze'; the nearest are 'phase'"),
        ("check model.py:gw", "'gw' must be a gradwire expression"),
        ("check model.py absent.csv", "there is no file 'absent.csv'"),
        ("check model.py --mc-weights w", "mean nothing without --mc"),
        ("check model.py data.csv --weights w --no-weights", "contradict"),
        ("fit model.py data.csv --weights x --weights y", "--weights is given twice"),
        ("eval model.py a.root --tree a b.root --tree b", "--tree is given twice"),
        ("check model.py data.csv --tree t", "--tree 't' is for ROOT files"),
        ("check model.py --set men=1", "no parameter 'men'; the nearest are 'mean'"),
        ("check model.py --set mean", "expected NAME=VALUE"),
        ("check model.py --set mean=1,5", "expected NAME=VALUE"),
        ("check model.py --set mean=nan", "must be finite"),
        ("check model.py --set sigma=0", "within [0.01, inf]"),
        ("check model.py --set mean=1 --fix mean=2", "two values"),
        ("check model.py --fix mean --free mean", "both --fix and --free"),
        ("check model.py --at data.csv", "cannot load 'data.csv'"),
        ("explain model.py --use events --derivatives hessian", "only a sum has a Hessian"),
    ],
)
def test_mistake_is_named_in_text_and_in_json(run, line, message):
    failed = run(f"{line} --json", code=2)
    assert message in failed.err and message in failed.json["error"]["message"]
    assert failed.json["error"]["kind"] == "mistake"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ny = (", "bad.py, line 2: SyntaxError: '(' was never closed"),
        ("\n\n1 / 0", "bad.py, line 3: ZeroDivisionError: division by zero"),
        ("import gradwire as gw\ngw.erf(1j)", "bad.py, line 2: erf: an operand must be real"),
        ("import json\ndef model():\n  json.loads('')", "bad.py, line 3: JSONDecodeError"),
        ("def model(a): ...", "bad.py: model: TypeError: model() missing 1 required"),
        ("import beside", "beside.py, line 1: NameError"),
        ("import sys\nsys.exit(0)", "bad.py, line 2: the file exits"),
        (
            "import gradwire as gw\nmodel = gw.column('x') > 0",
            "must be real or complex but is bool",
        ),
    ],
)
def test_fault_in_a_python_model_has_its_file_and_line(run, source, message):
    Path("bad.py").write_text(source)
    Path("beside.py").write_text("undefined")
    assert message in run("check bad.py", code=2).err


def test_python_model_cannot_spoil_the_output_or_move_the_folder(run):
    noise = "import os\nprint('banner')\nos.write(1, b'raw')\nos.chdir('..')\n"
    guarded = "if __name__ == '__main__':\n    raise SystemExit\n"
    Path("noisy.py").write_text(noise + MODEL + guarded)
    checked = run("check noisy.py data.csv --json")
    assert checked.json["files"][0]["events"] == XS.size
    assert "banner" in checked.err and "raw" in checked.err


def test_settings_change_a_saved_model(run):
    a, b = gw.parameter("a[m=1]", 1.0), gw.parameter("b", 2.0, fixed=True)
    model = a * gw.column("x") + (b * gw.parameter("c", 3.0, fixed=True)).tagged("flat")
    model.save("model.gw")
    found = run("check model.gw --fix a[m=1] --free b=-1e-3 --set c=4 --json").json["model"]
    settings = [(p["name"], p["value"], p["fixed"]) for p in found["parameters"]]
    assert settings == [("a[m=1]", 1, True), ("b", -0.001, False), ("c", 4, True)]
    assert (found["columns"], found["tags"]) == (["x"], ["flat"])


def test_laddu_model_is_taken_from_python_or_from_json(run):
    laddu = pytest.importorskip("laddu")
    source = "model = ld.Model(ld.parameter('a', initial=2.0) * ld.scalar('x'))"
    Path("theirs.py").write_text(f"import laddu as ld\n{source}")
    exec(source, variables := {"ld": laddu})
    Path("theirs.json").write_text(variables["model"].to_json())
    for name in "theirs.py", "theirs.json":
        assert run(f"eval {name} data.csv --json").json["rows"] == (2 * XS[:, None]).tolist()


def test_complex_intensity_from_laddu_is_checked_and_explained_as_a_fit_takes_it(run):
    laddu = pytest.importorskip("laddu")
    model = 1 - laddu.parameter("a", initial=1.0) * laddu.scalar("x").sqrt()
    Path("theirs.json").write_text(model.to_json())
    write_csv("roots.csv", x=[-4, 0.25, 4])
    (file,) = run("check theirs.json roots.csv --json", code=3).json["files"]
    assert (file["invalid_count"], file["first_invalid"]["value"]) == (1, "-1.0")
    assert list(run("explain theirs.json --json").json) == ["data", "normalisation"]


def test_check_reports_the_faults_of_every_file(run):
    write_csv("far.csv", x=[0, 1, 500, 2, 600])
    write_csv("other.csv", X=[1])
    Path("torn.csv").write_text("x,y\n1,1\n2,2\noops,3\n")
    assert "No fault found" in run("check model.py data.csv --mc far.csv").out
    checked = run("check model.py --no-weights data.csv far.csv", code=3)
    assert re.search(r"5 events; 2 invalid\n.*'far.csv'.*x = 500.0.\n.*not positive", checked.out)

    files = run("check model.py '*.csv' --json", code=2).json["files"]
    assert [file["path"] for file in files] == ["data.csv", "far.csv", "other.csv", "torn.csv"]
    assert [files[0]["invalid_count"], files[1]["first_invalid"]["row"]] == [0, 2]
    assert "no column 'x'; the nearest are 'X'" in files[2]["error"]
    assert re.search(
        r"line 4.*'torn.csv'.*column 'x'|'torn.csv'.*line 4.*column 'x'", files[3]["error"]
    )
    assert "count twice" in run("check model.py data.csv ./data.csv", code=2).err


def test_check_finds_a_bad_gradient_and_a_bad_normalisation(run):
    (1 + gw.sqrt(gw.column("x") - gw.parameter("a", 0.0))).save("root.json")
    write_csv("edge.csv", x=[1, 0], w=[-1, 0.5])
    assert "is 1.0, but its gradient is not finite" in run("check root.json edge.csv", code=3).out
    negative = run("check root.json --set a=-1 --mc edge.csv --mc-weights w", code=3)
    assert f"must be positive and finite but is {1 - (1 + np.sqrt(2)):.9f}"[:-1] in negative.err


def test_advice_names_options_and_not_python_arguments(run):
    with uproot.recreate("two.root") as file:
        file["first"], file["second"] = {"x": XS[:3]}, {"x": XS[:5], "weight": XS[:5]}
    assert "choose with --tree" in run("check model.py two.root", code=2).out
    refused = run("check model.py --mc two.root --mc-tree second", code=2)
    assert "say --mc-weights weight to apply it, or --no-mc-weights" in refused.out
    file = run("check model.py two.root --tree second --weights weight --json").json["files"][0]
    assert file["weight_sum"] == pytest.approx(XS[:5].sum())
    mixed = run("check model.py two.root data.csv --tree first --json").json["files"]
    assert [file["events"] for file in mixed] == [3, XS.size]


def test_terminal_controls_from_files_are_spelt_out(run):
    name = "\x1b[2J\x9b\r\u202e\x7f"
    (gw.parameter(name, 1.0).tagged(name) * gw.column("x")).save("odd.json")
    Path("odd.py").write_text(f"raise ValueError({name!r})")
    runs = [
        run("check odd.json"),
        run("explain odd.json --show listing"),
        run("eval odd.json data.csv --gradient"),
        run("check odd.py", code=2),
        run("check odd.json --json"),
    ]
    for each in runs:
        assert "[2J" in each.out + each.err
        assert (each.out + each.err).replace("\n", "").isprintable()
    assert runs[-1].json["model"]["tags"] == [name]


def test_explain_gives_what_the_library_gives(run, client):
    model = gw.exp(gw.parameter("a", 1.0) * gw.sin(gw.column("x")))
    model.save("wave.json")
    kernel = client.compile(model)
    plans = [kernel.explain(summand=s, gradient=True).plan.rstrip() for s in ("log", "value")]
    assert all(plan in run("explain wave.json").out for plan in plans)
    source = run("explain wave.json --use events --derivatives none --show source").out
    assert source.rstrip() == kernel.explain().source.rstrip()
    assert list(run("explain model.py:phase --json").json) == ["events"]


def test_status_gives_numbers_as_numbers(run, client):
    expected, found = client.status(), run("status --json").json
    assert found["limits"] == dict(expected.limits) and found["cache"]["damaged_entries"] == 0
    assert found["server_instance"] == expected.server_instance
    assert f"{expected.backend} ({expected.backend_reason})" in run("status").out


def test_unreachable_server_has_its_own_code(run, tmp_path, monkeypatch):
    failed = run.bare(f"status --server unix:{tmp_path}/nobody --json")
    assert (failed.code, failed.json["error"]["kind"]) == (4, "unavailable")
    monkeypatch.setenv("GRADWIRE_SERVER_BINARY", str(tmp_path / "nothing"))
    assert run.bare("status").code == 4
    assert run.bare("fit model.py absent.csv").code == 2  # Found before a server is needed.


@pytest.mark.filterwarnings("default:carrying on without")
@pytest.mark.parametrize("absent", ["unix:nobody", "typo.invalid:1"])
def test_status_fails_unless_every_replica_answers(run, absent, monkeypatch):
    monkeypatch.setattr("gradwire._transport.addresses.look_up", lambda _: set())
    failed = run.bare(f"status --json --server {run.address},{absent}")
    assert (failed.code, failed.json["replicas"]) == (4, {run.address: True, absent: False})
    assert absent in failed.json["error"]["message"] and failed.json["version"]
    checked = run.bare(f"check model.py data.csv --server {run.address},{absent}")
    assert checked.code == 0 and "warning: carrying on without" in checked.err


def test_our_own_bug_keeps_its_traceback_and_valid_json(monkeypatch, capsys):
    monkeypatch.setattr(status, "open_client", lambda _: 1 / 0)
    assert gw._cli.main(["status", "--json"]) == 1
    out, err = capsys.readouterr()
    assert "Traceback" in err and strict_json(out)["error"]["kind"] == "failure"


def start(line, **streams):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    return subprocess.Popen([sys.executable, "-m", "gradwire", *line.split()], text=True, **pipes)


def test_closed_pipe_is_quiet_with_a_private_server(run):
    np.savez("long.npz", x=np.zeros(300_000))
    with start("eval model.py long.npz --threads 1") as process:
        assert process.stdout.readline() == "value\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)


def test_ctrl_c_is_quiet(run):
    Path("slow.py").write_text("import time\nprint('asleep', flush=True)\ntime.sleep(600)")
    with start("check slow.py --json") as process:
        assert process.stderr.readline() == "asleep\n"
        os.kill(process.pid, signal.SIGINT)
        out, err = process.communicate()
    assert (process.returncode, err) == (130, "gradwire: interrupted\n")
    assert strict_json(out)["error"]["kind"] == "interrupted"

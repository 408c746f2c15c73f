"""Short, seeded runs of the endurance scripts."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import soak
import soak_client


def run(script, *flags):
    command = [sys.executable, Path(__file__).with_name(script), *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_kill_in_each_phase_leaves_a_fit_its_bits():
    output = run("kill.py", "--kills=4", "--events=400000")
    assert "{'uploading': 1, 'compiling': 1, 'caching': 1, 'summing': 1}" in output


def test_clients_that_misbehave_get_no_wrong_answer():
    output = run("soak.py", "--clients=8", "--seconds=2", "--any-memory")
    for action in "answers checked", "bad request", "cancel sum", "cancel fits", "disconnect":
        assert int(re.search(rf"([\d,]+) {action}", output)[1].replace(",", "")) >= 8


@pytest.mark.parametrize("wrong", [1 + 1e-9, np.nan, np.ones(2)])
def test_soak_notices_a_wrong_answer(wrong):
    with pytest.raises(soak_client.WrongAnswerError):
        soak_client.expect("a sum", wrong, 1.0)


def test_soak_measures_growth_after_the_warm_up():
    assert soak.growth([10] * 25 + [100] * 75) == 0
    assert soak.growth([10] * 25 + [100] * 60 + [106] * 15) == pytest.approx(0.06)

"""The C++ example that fits through Minuit2, against a fit in NumPy."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from gradwire._transport.private_server import find_binary

EXAMPLE = Path(find_binary()).with_name("fit_minuit2")
pytestmark = pytest.mark.skipif(
    not EXAMPLE.exists() and not os.environ.get("GRADWIRE_REQUIRE_MINUIT2"),
    reason="built without Minuit2",
)


def run(*arguments):
    return subprocess.run([EXAMPLE, *arguments], capture_output=True, text=True, timeout=120)


def fit(*arguments):
    """The minimum, the count of invalid points, and the values and errors of a and b."""
    done = run(*arguments)
    assert done.returncode == 0, done.stderr
    form = (
        r"minimum (\S+), after (\d+) invalid points\n +a +(\S+) \+- (\S+)\n +b +(\S+) \+- (\S+)\n"
    )
    minimum, invalid, *rest = map(float, re.fullmatch(form, done.stdout).groups())
    return minimum, invalid, np.array(rest[::2]), np.array(rest[1::2])


def newton_fit(x, point):
    powers = np.stack([x, x * x])
    for _ in range(20):
        shape, area = 1 + point @ powers, 2 + 2 * point[1] / 3
        scores, area_score = powers / shape, np.array([0, 2 / 3 / area])
        hessian = scores @ scores.T - len(x) * np.outer(area_score, area_score)
        point = point + np.linalg.solve(hessian, scores.sum(axis=1) - len(x) * area_score)
    return -np.log(shape / area).sum(), point, np.sqrt(np.diag(np.linalg.inv(hessian)))


def test_fit_survives_invalid_points_and_agrees_with_numpy(shared_server, tmp_path):
    rng, true = np.random.default_rng(1), np.array([0.2, -0.75])
    x = rng.uniform(-1, 1, 50_000)
    x = x[rng.uniform(0, 4, len(x)) < 1 + true @ [x, x * x]]
    np.savetxt(tmp_path / "cosines", x)

    minimum, invalid, values, errors = fit(shared_server.address, tmp_path / "cosines")
    expected_minimum, expected_values, expected_errors = newton_fit(x, true)
    assert 0 < invalid < 50  # With +inf in place of the wall, there are over 150.
    # Migrad stops within 1e-4 of the minimum, which is 0.014 standard deviations.
    assert minimum == pytest.approx(expected_minimum, abs=1e-4)
    assert np.all(np.abs(values - expected_values) < 0.015 * expected_errors)
    assert errors == pytest.approx(expected_errors, rel=2e-3)


def test_generated_events_give_the_true_values(shared_server):
    _, _, values, errors = fit(shared_server.address)
    assert np.all(np.abs(values - [0.4, -0.5]) < 3 * errors)
    assert np.all(errors < 0.03)


def test_replicas_give_the_same_fit(shared_server, start_server):
    one = fit(shared_server.address)
    two = fit(f"{shared_server.address},{start_server().address}")
    assert np.hstack(two) == pytest.approx(np.hstack(one), rel=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.5 -0.1 nan", "not finite at the start, first in row 2 of the data"),
        ("0.5 1.5", "'1.5' is no cosine"),
        ("", "no events could be read"),
        ("0 0 0", "no valid minimum"),
    ],
)
def test_events_that_cannot_be_fitted_are_an_error(shared_server, tmp_path, text, message):
    (tmp_path / "cosines").write_text(text)
    done = run(shared_server.address, tmp_path / "cosines")
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr

"""Resampled sums and the supplied inputs, against NumPy's own Philox generator."""

import math
from fractions import Fraction
from itertools import accumulate
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import gradwire as gw
from gradwire._transport.private_server import find_binary
from raw_service import Service, points, term

EMULATOR = Path(find_binary()).parents[1] / "emulator"

_ONE_OVER_E = sum(Fraction((-1) ** k, math.factorial(k)) for k in range(60))
THRESHOLDS = np.array(
    [int(p * 2**64) for p in accumulate(_ONE_OVER_E / math.factorial(k) for k in range(20))],
    np.uint64,
)

x, a = gw.column("x"), gw.parameter("a", 2.0)
XS = np.linspace(0.5, 3, 1001)
WEIGHTS = np.cos(7 * XS)


def counts(seed, first_row, size):
    skipped = first_row % 4
    words = np.random.Philox(key=seed, counter=first_row // 4).random_raw(skipped + size)
    return np.searchsorted(THRESHOLDS, words[skipped:], side="right")


def resampled(kernel, data, seed, **fields):
    bootstrap = {} if seed is None else {"bootstrap": {"seed": seed}}
    return term(kernel.id, data.id, **bootstrap, **fields)


def drawn(service, client, pairs):
    """The server's count for each (seed, row)."""
    kernel, data = client.compile(a * x), client.upload({"x": [1.0]})
    terms = (resampled(kernel, data, seed, first_row=row) for seed, row in pairs)
    return np.array([result.weight_sum for result in service.sum(*terms)])


def test_counts_match_the_test_vectors_and_numpy(service, client):
    vectors = {
        (0, 0): [0, 0, 0, 1, 1, 0, 3, 4, 0, 0, 1, 0],
        (1, 0): [0, 2, 0, 0, 2, 0, 2, 0, 1, 0, 0, 2],
        (2**64 - 1, 2**40 + 1): [2, 2, 0, 0, 0, 1, 1, 2, 2, 2, 1, 0],
    }
    for (seed, first), expected in vectors.items():
        assert counts(seed, first, 12).tolist() == expected
        assert drawn(service, client, [(seed, first + k) for k in range(12)]).tolist() == expected


def test_rare_large_counts_match_numpy(service, client):
    expected = counts(5, 0, 2_000_000)
    rows = np.flatnonzero(expected >= 6)
    assert expected.max() >= 9
    np.testing.assert_array_equal(drawn(service, client, [(5, k) for k in rows]), expected[rows])


def test_counts_are_poisson_and_independent_for_nearby_seeds_and_rows(service, client):
    side = 150
    grid = drawn(service, client, np.ndindex(side, side)).astype(int).reshape(side, side)
    classes = np.minimum(grid, 3)
    shares = np.append(stats.poisson.pmf(range(3), 1), stats.poisson.sf(2, 1))
    assert stats.chisquare(np.bincount(classes.ravel()), shares * grid.size).pvalue > 1e-3
    neighbours = [
        (classes[::2], classes[1::2]),
        (classes[:, ::2], classes[:, 1::2]),
        (classes[::2, 1:], classes[1::2, :-1]),  # As if seed and row were merely added.
        (classes[np.triu_indices(side, 1)], classes.T[np.triu_indices(side, 1)]),
    ]
    for one, other in neighbours:
        pairs = np.bincount((4 * one + other).ravel())
        assert stats.chisquare(pairs, np.outer(shares, shares).ravel() * one.size).pvalue > 1e-3


@pytest.mark.parametrize("backend", ["cpu", "reference", "cuda"])
def test_no_seed_or_first_row_is_given_what_another_left_in_the_cache(
    start_server, monkeypatch, backend
):
    if backend == "cuda":
        if not (EMULATOR / "libcuda.so.1").exists():
            pytest.skip("built without the CUDA Toolkit")
        monkeypatch.setenv("LD_LIBRARY_PATH", str(EMULATOR), prepend=":")
    address = start_server(f"--backend={backend}").address
    models = [
        (gw.sin(a * gw.exp(x)), lambda w, rows: np.sin(2 * np.exp(XS))),
        (gw.sin(a * gw.exp(gw.weight())), lambda w, rows: np.sin(2 * np.exp(w))),
        (gw.sin(a * gw.log1p(gw.row())), lambda w, rows: np.sin(2 * np.log1p(rows))),
        (a * gw.log1p(gw.row()) * gw.weight(), lambda w, rows: 2 * np.log1p(rows) * w),
        (gw.norm_sqr(a * x + 1j), lambda w, rows: 4 * XS**2 + 1),
    ]
    cases = [(None, 0), (0, 0), (1, 0), (1, 6), (None, 6), (0, 0), (None, 0)]
    with gw.connect(address) as client, Service(address) as service:
        whole = client.upload({"x": XS}, weights=WEIGHTS)
        sets = [
            (whole, WEIGHTS, XS > 0),
            (client.upload({"x": XS}), np.ones_like(XS), XS > 0),
            (whole.where(x > 2), WEIGHTS, XS > 2),
            (whole.where(x > 9), WEIGHTS, XS > 9),
        ]
        for model, expected in models:
            kernel = client.compile(model)
            for data, weights, kept in sets:
                terms = [resampled(kernel, data, seed, first_row=first) for seed, first in cases]
                for (seed, first), result in zip(cases, service.sum(*terms), strict=True):
                    w = weights if seed is None else weights * counts(seed, first, len(XS))
                    each = w * expected(w, first + np.arange(len(XS)))
                    assert result.row_count == kept.sum()
                    assert result.weight_sum == pytest.approx(w[kept].sum(), rel=1e-12)
                    assert result.points[0].value == pytest.approx(each[kept].sum(), rel=1e-11)


def test_derivatives_and_moments_are_resampled(service, client):
    kernel, data = client.compile(a + x), client.upload({"x": XS}, weights=WEIGHTS)
    asked = {"summand": "SUMMAND_LOG", "derivatives": "DERIVATIVES_HESSIAN", "moments": True}
    (found,) = service.sum(resampled(kernel, data, 3, **asked))[0].points
    w, g = WEIGHTS * counts(3, 0, len(XS)), 1 / (2 + XS)
    np.testing.assert_allclose(
        [*found.gradient, *found.hessian, found.moments.weight_squares, *found.moments.outer],
        [w @ g, -w @ g**2, w @ w, w**2 @ g**2],
        rtol=1e-12,
    )


def test_an_event_that_is_not_drawn_is_not_invalid(service, client):
    data = client.upload({"x": XS}).where(x > 1)
    kernel = client.compile(gw.sqrt(a - x))
    for seed in range(6):
        (rows,) = np.nonzero((XS > 2) & (counts(seed, 50, len(XS)) > 0))
        invalid = service.sum(resampled(kernel, data, seed, first_row=50))[0].points[0].invalid
        assert (invalid.count, invalid.first_row) == (len(rows), 50 + rows[0])


def test_seeds_share_stored_columns_and_eviction_changes_no_bit(start_server):
    xs = np.linspace(0, 1, 20_000)
    answers, plane = [], 8 * len(xs)
    for mib in 64, 1:
        address = start_server("--backend=cpu", f"--stored_column_mib={mib}").address
        with gw.connect(address) as client, Service(address) as service:
            data = client.upload({"x": xs})
            kernels = [client.compile(gw.sin(a * gw.exp(x))), client.compile(a * a * x)]
            terms = [resampled(k, data, s, points=points(2, 3)) for k in kernels for s in range(20)]
            answers += [service.sum(*terms)[:], service.sum(*terms)[:]]
            kept = service.status().memory.stored_column_bytes
            assert 21 * plane <= kept < 22 * plane if mib == 64 else kept <= 1 << 20
            data.release()
            assert service.status().memory.stored_column_bytes == 0
    assert answers[1:] == answers[:-1]

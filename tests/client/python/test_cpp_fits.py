"""The C++ client's fits have the bits of Python's, and a plug-in can make them."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gradwire as gw

BUILD = Path(__file__).parents[3] / "build"
_rng = np.random.default_rng(3)
XS = np.append(_rng.normal(5, 0.5, 400), _rng.uniform(0, 10, 1600))
WEIGHTS = _rng.uniform(-0.1, 1, len(XS))

x, mean = gw.column("x"), gw.parameter("mean", 4.5, start_range=(4, 6))
sigma = gw.parameter("sigma", 1, bounds=(0.1, 3))
f, slope = gw.parameter("f", 0.5, bounds=(0, 1)), gw.parameter("slope", 0)
phase = gw.parameter("phase", 1, bounds=(-math.pi, math.pi), periodic=True)
peak, smooth = gw.exp(-0.5 * ((x - mean) / sigma) * ((x - mean) / sigma)), gw.exp(slope * x)


def build(case, client, plain, weighted, mc):
    """As in tests/client/cpp/fit_and_print.cc. Gives the likelihood, and its first sample."""
    if case == "integrals":
        model = f * peak / gw.integral(peak, mc) + (1 - f) * smooth / gw.integral(smooth, mc)
        first = client.likelihood(model, weighted)
        return first + gw.constraint(sigma, 0.5, 0.02), first
    if case == "sum":
        shape = 2 * f * peak + smooth
        first = client.likelihood(shape, weighted, mc=mc)
        nll = 0.7 * (first + 3 * slope * slope + gw.constraint(phase, 3, 0.3))
        nll += client.likelihood(gw.parameter("n", 0.2) * shape, plain, mc=mc, extended=True)
        nll += gw.constraint(mean, 5, 0.1) + gw.constraint(sigma, 0.5, 0.1)
        covariance = [[0.03, 0.001, -0.002], [0.001, 0.0007, 0.0003], [-0.002, 0.0003, 0.011]]
        nll += gw.constraint([f, slope, mean], [0.9, 0, 5], covariance=covariance)
        return nll.fix(sigma=0.55), first.fix(sigma=0.55)
    first = client.least_squares((x - mean) / 3, plain)
    size = gw.norm_sqr(gw.integral(gw.complex(peak, 0.01), mc)) / 1e6
    return first + gw.constraint(size, 0.5, 0.1), first


def numbers(name, values):
    return name, [float(value).hex() for value in np.ravel(values)]


def lines_of(result):
    yield "status", result.status
    yield numbers("objective", result.objective)
    yield numbers("values", list(result.values.values()))
    yield numbers("errors", list(result.errors.values()))
    yield numbers("covariance", [] if result.error_method == "none" else result.covariance)
    if result.effective_mc_size is not None:
        yield numbers("effective_mc_size", result.effective_mc_size)
    yield from (("note", note) for note in result.notes)


def parse(line):
    name, _, rest = line.partition(" ")
    if name in ("kernel", "status", "note"):
        return name, rest
    return numbers(name, [float.fromhex(word) for word in rest.split()])


@pytest.fixture(scope="module")
def addresses(start_module_server, shared_server):
    return [start_module_server(f"--cache_dir={shared_server.cache}").address for _ in range(2)]


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("case", ["integrals", "sum", "least_squares"])
def test_cpp_on_replicas_gets_the_bits_of_python_on_one_server(client, addresses, case, shards):
    nll, first = build(
        case,
        client,
        client.upload({"x": XS}, shards=shards),
        client.upload({"x": 10 - XS}, weights=WEIGHTS, shards=shards),
        client.upload({"x": (np.arange(5000) + 0.5) / 500}, shards=shards),
    )
    result = gw.fit(nll)
    assert result.valid
    scan = result.profile("mean", 7)
    sets = gw.fit_many([nll, nll], starts=3, bootstrap=4, resample="both", seed=7)

    *printed, (_, bootstrap_errors) = map(
        parse,
        subprocess.check_output(
            [BUILD / "bin/fit_and_print", case, str(shards), *addresses],
            input="".join(f"{a!r} {w!r}\n" for a, w in np.column_stack([XS, WEIGHTS]).tolist()),
            text=True,
        ).splitlines(),
    )
    assert printed == [
        ("kernel", first.kernel.id),
        *map(numbers, ("value", "gradient"), nll.value_and_gradient()),
        numbers("hessian", nll.hessian()),
        *lines_of(result),
        numbers("scanned", scan.values),
        numbers("delta", scan.delta),
        numbers("interval", scan.interval()),
        *(line for s in sets for fit in (*s.results, *s.replicas) for line in lines_of(fit)),
    ]
    # Each client takes the samples' spread itself, and NumPy adds in an order of its own.
    np.testing.assert_allclose(
        list(map(float.fromhex, bootstrap_errors)),
        list(sets[-1].bootstrap_errors.values()),
        rtol=1e-13,
    )


def test_cpp_on_replicas_gets_the_toys_and_the_limits_of_python(client, addresses):
    s, b = (gw.parameter(name, 1, bounds=(0, None)) for name in "sb")
    few = gw.fit(s + b - 3 * gw.log(s + b) + gw.constraint(b, 1.2, 0.2), client=client).likelihood
    data, mc = (client.upload({"x": xs}) for xs in (XS, (np.arange(5000) + 0.5) / 500))
    expected = []
    for nll in few, client.likelihood(s * gw.exp(-2 * (x - 5) * (x - 5)) + 1, data, mc):
        limit = (result := gw.fit(nll)).upper_limit("s", 0.8, seed=7)
        assert limit.method == ("toys" if nll is few else "asymptotic")
        figures = limit.observed, limit.error, limit.toys, result.significance("s", seed=7)
        expected += [gw.toys(nll, 20, seed=7).pulls["s"], figures, limit.expected]
    printed = subprocess.check_output(
        [BUILD / "bin/fit_and_print", "toys", "1", *addresses],
        input="".join(f"{value!r} 1\n" for value in XS.tolist()),
        text=True,
    )
    for line, right in zip(printed.splitlines(), expected, strict=True):
        np.testing.assert_allclose(list(map(float.fromhex, line.split()[1:])), right, rtol=1e-9)


def fitted_in_cpp(model, folder, address):
    model.save(folder / "model.json")
    return subprocess.run(
        [BUILD / "bin/fit_and_print", folder / "model.json", "1", address],
        input="".join(f"{value!r} 1\n" for value in XS.tolist()),
        text=True,
        capture_output=True,
        check=False,
    )


m, ns, nb = gw.observable("x", 0, 10), gw.parameter("ns", 300), gw.parameter("nb", 1500)
_far = (m + 0.01 * m**2 - 5.25) / (0.01 * sigma)  # No breakpoint marks this peak.
RANGED = {
    "formulas": ns * gw.pdf.gauss(m, mean, sigma) + nb * gw.pdf.exponential(m, slope),
    "a quadrature": ns * gw.pdf.voigt(m, mean, 0.1, sigma) + nb * gw.normalised(1 + slope * m),
    "a table": ns * gw.pdf.gauss(m, 5, 0.5) + nb * gw.spline(m, [0, 4, 10], [0.1, f / 5, 0.1]),
    "a refined rule": ns * gw.pdf.gauss(m, 5, 0.5) + nb / 10 + 300 * gw.exp(-(_far**2)) / sigma,
}


@pytest.mark.parametrize("name", RANGED)
def test_cpp_fits_a_saved_model_with_observables(client, shared_server, tmp_path, name):
    done = fitted_in_cpp(RANGED[name], tmp_path, shared_server.address)
    assert done.returncode == 0, done.stderr
    printed = [line.partition(" ") for line in done.stdout.splitlines()]
    data = client.upload({"x": XS})
    plain = gw.fit(client.likelihood(RANGED[name], data).fix(nb=1600))
    extended = gw.fit(client.likelihood(RANGED[name], data, extended=True))
    assert plain.valid and extended.valid
    for k, result in enumerate([plain, plain, extended, extended]):
        values, errors = (
            list(map(float.fromhex, [rest for key, _, rest in printed if key == what][k].split()))
            for what in ("values", "errors")
        )
        assert errors == pytest.approx(list(result.errors.values()), rel=1e-3)
        assert (
            np.abs(np.subtract(values, list(result.values.values()))) < 0.01 * np.array(errors)
        ).all()


def test_cpp_refuses_an_event_outside_the_range(shared_server, tmp_path):
    model = nb * gw.pdf.gauss(gw.observable("x", 0, 9), mean, sigma)
    refusal = fitted_in_cpp(model, tmp_path, shared_server.address).stderr
    assert "outside its range, 0 to 9" in refusal
    assert f"first at row {np.argmax(XS > 9)} " in refusal


# The host has nothing of gradwire, and loads two plug-ins that it can tell apart, each twice.
_HOST = """
import _ctypes, ctypes, sys

for path in 2 * sys.argv[2:]:
    plugin, mean, error = ctypes.CDLL(path), ctypes.c_double(), ctypes.c_double()
    xs, results = (ctypes.c_double * 4)(1, 2, 3, 6), map(ctypes.byref, (mean, error))
    assert plugin.fit_mean(sys.argv[1].encode(), xs, ctypes.c_size_t(4), *results) == 0
    print(mean.value, error.value)
    _ctypes.dlclose(plugin._handle)
"""


def test_plugins_share_the_library_and_can_be_unloaded(shared_server, tmp_path):
    plugin, twin = BUILD / "client/examples/libmean_plugin.so", tmp_path / "twin.so"
    twin.write_bytes(plugin.read_bytes())
    command = [sys.executable, "-I", "-c", _HOST, shared_server.address, plugin, twin]
    printed = subprocess.check_output(command, text=True).split()
    assert list(map(float, printed)) == pytest.approx(4 * [3, 0.5])

"""The Python package works on the oldest libraries that it allows, and on the newest protobuf."""

import sys
import zipfile
from email import message_from_bytes

import pytest
from packaging.requirements import Requirement

from commands import SERVER, VERSION, check_fit, run

_EXTRAS = "files", "plot", "scipy", "sympy"

# Each way to the mean of a sample, which is 0.3, uses one library or more.
_USE_EVERY_LIBRARY = """
import gradwire as gw
import numpy as np
import pyarrow.parquet, scipy.optimize, sympy, uproot
from iminuit import Minuit

xs = np.random.default_rng(1).normal(0, 1, 5000)
xs += 0.3 - xs.mean()
pyarrow.parquet.write_table(pyarrow.table({"x": xs}), "events.parquet")
np.savetxt("events.csv", xs, header="x", comments="")
with uproot.recreate("events.root") as file:
    file.mktree("events", {"x": "f8"}).extend({"x": xs})
x, mean = sympy.symbols("x mean", real=True)
density = gw.from_sympy(sympy.exp(-((x - mean) ** 2) / 2), parameters={mean: 0.0})
with gw.local() as client:
    for source in "events.parquet", "events.csv", "events.root":
        nll = client.likelihood(density, client.upload(source, progress=True))
        print(gw.fit(nll, progress=True).values["mean"])
    print(gw.fit_many(nll, starts=2, seed=1).best.values["mean"])
    for minuit in Minuit(nll, nll.start, name=nll.parameter_names), Minuit(nll, mean=0.0):
        minuit.migrad().hesse().minos()
        assert minuit.valid and minuit.ngrad > 0
        assert abs(minuit.errors["mean"] * len(xs) ** 0.5 - 1) < 1e-3
        print(minuit.values["mean"])
    f = nll.for_scipy()
    print(scipy.optimize.minimize(f, f.x0, jac=True, bounds=f.bounds).x[0])
    flat = client.upload({"x": np.linspace(-6, 6, 2001)})
    result = gw.fit(client.likelihood(density, client.upload({"x": xs}), mc=flat))
    result.projection(gw.column("x"), 20).save("x.png")
    print(result.values["mean"])
"""


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, repository)
    return next(folder.iterdir())


def new_python(folder):
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder / "bin/python"


def pip(python, *arguments):
    run(sys.executable, "-m", "pip", "--python", python, *arguments)


def install(python, *wanted):
    pip(python, "install", "--no-compile", "--only-binary=:all:", *wanted)


def protobuf_of(python):
    code = "import google.protobuf as p; print(p.__version__)"
    return tuple(map(int, run(python, "-c", code).split(".")[:2]))


def lowest_versions(wheel):
    """A pin for each library that the wheel or one of a user's extras asks for."""
    with zipfile.ZipFile(wheel) as archive:
        metadata = message_from_bytes(archive.read(f"gradwire-{VERSION}.dist-info/METADATA"))
    for wanted in map(Requirement, metadata.get_all("Requires-Dist")):
        if not wanted.marker or any(wanted.marker.evaluate({"extra": e}) for e in _EXTRAS):
            (lowest,) = (bound.version for bound in wanted.specifier if bound.operator == ">=")
            yield f"{wanted.name}=={lowest}"


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the oldest NumPy is for Python up to 3.11")
def test_lowest_declared_versions_fit(wheel, tmp_path):
    python = new_python(tmp_path / "venv")
    install(python, wheel, *lowest_versions(wheel))
    environment = {"GRADWIRE_SERVER_BINARY": SERVER}
    means = run(python, "-I", "-c", _USE_EVERY_LIBRARY, cwd=tmp_path, env=environment).split()
    assert list(map(float, means)) == pytest.approx(8 * [0.3], abs=1e-3)


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="its oldest generator needs protobuf 6")
def test_wheel_and_git_url_fit_beside_protobuf_5_27_and_the_newest(wheel, repository, tmp_path):
    python = new_python(tmp_path)
    for source in wheel, f"git+file://{repository}":
        install(python, source, "protobuf==5.27.*")
        assert protobuf_of(python) == (5, 27)
        check_fit(python, GRADWIRE_SERVER_BINARY=SERVER)
        install(python, "--upgrade", "protobuf")
        assert protobuf_of(python) >= (7, 0)
        pip(python, "check")
        check_fit(python, GRADWIRE_SERVER_BINARY=SERVER)
        pip(python, "uninstall", "--yes", "gradwire")

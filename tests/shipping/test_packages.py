"""Each package, installed outside the checkout, runs a fit."""

import os
import shutil
import sys
import zipfile

import pytest

from commands import ROOT, SERVER, VERSION, attempt_fit, check_fit, run

BUILD = ROOT / "build"

_LOAD_PLUGIN = """
import sys
from ctypes import CDLL, byref, c_double, c_size_t

xs, mean, error = (c_double * 2)(1, 2), c_double(), c_double()
CDLL(sys.argv[1]).fit_mean(sys.argv[2].encode(), xs, c_size_t(2), byref(mean), byref(error))
print(mean.value)
"""


def test_installed_server_fits_and_find_package_builds_the_examples(tmp_path, shared_server):
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    check_fit(sys.executable, GRADWIRE_SERVER_BINARY=prefix / "bin/gradwire-server")
    assert run(prefix / "bin/gradwire-server", "--version").split()[-1] == VERSION
    assert not [path for path in prefix.rglob("*.cmake") if str(ROOT) in path.read_text()]

    source, built = shutil.copytree(ROOT / "client/examples", tmp_path / "source"), tmp_path / "out"
    run("cmake", "-S", source, "-B", built, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("ninja", "-C", built, "fit_peak", "mean_plugin")
    expected = run(BUILD / "bin/fit_peak", shared_server.address)
    assert run(built / "fit_peak", shared_server.address) == expected != ""

    plugin = built / "libmean_plugin.so"
    assert f"=> {prefix}/lib" in run("ldd", plugin)
    mean = run(sys.executable, "-I", "-c", _LOAD_PLUGIN, plugin, shared_server.address, cwd="/")
    assert float(mean) == pytest.approx(1.5)


@pytest.mark.skipif(
    not shutil.which("dpkg-shlibdeps") or (ROOT / ".conda").exists(),
    reason="a .deb is made from Debian's libraries",
)
def test_deb_names_its_libraries_and_fits(tmp_path):
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path, cwd=BUILD)
    (package,) = tmp_path.glob(f"gradwire_{VERSION}_*.deb")
    needs = run("dpkg-deb", "--field", package, "Depends")
    assert all(name in needs for name in ("libgrpc++", "libsleef", "libprometheus-cpp"))
    # In a root of its own, which lists this machine's packages so that dpkg checks what it needs.
    records = tmp_path / "root/var/lib/dpkg"
    (records / "info").mkdir(parents=True)
    (records / "updates").mkdir()
    for name in ("status", "info/format"):
        shutil.copy(f"/var/lib/dpkg/{name}", records / name)
    dpkg = ["dpkg", f"--root={tmp_path}/root", f"--log={tmp_path}/log", "--force-not-root"]
    # That root has no shell. The package's script runs ldconfig, which must not touch ours.
    (tmp_path / "ldconfig").symlink_to(shutil.which("true"))
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    run(*dpkg, "--force-bad-path", "--force-script-chrootless", "--install", package, env=path)
    assert "install ok installed" in run(*dpkg, "--status", "gradwire")
    check_fit(sys.executable, GRADWIRE_SERVER_BINARY=tmp_path / "root/usr/bin/gradwire-server")


@pytest.fixture(scope="module")
def distributions(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, repository)
    return {path.suffix: path for path in folder.iterdir()}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", folder)
    return folder / "bin/python"


@pytest.mark.parametrize("source", [".whl", ".gz", "git"])
def test_python_package_installs_with_no_compiler_and_fits(
    source, python, distributions, repository
):
    run(python, "-m", "pip", "uninstall", "--yes", "gradwire")
    wanted = f"git+file://{repository}" if source == "git" else distributions[source]
    run(python, "-m", "pip", "install", "--no-compile", wanted, env={"CC": "false", "CXX": "false"})
    check_fit(python, GRADWIRE_SERVER_BINARY=SERVER)
    assert run(python.with_name("gradwire"), "--version").split()[-1] == VERSION
    assert "gradwire[server]" in attempt_fit(python, PATH=python.parent).stderr


def test_wheel_is_pure_and_carries_the_licence(distributions):
    assert distributions[".whl"].name == f"gradwire-{VERSION}-py3-none-any.whl"
    with zipfile.ZipFile(distributions[".whl"]) as wheel:
        assert b"Apache License" in wheel.read(f"gradwire-{VERSION}.dist-info/licenses/LICENSE")


def test_extra_server_asks_for_the_server_of_the_same_version(distributions):
    with zipfile.ZipFile(distributions[".whl"]) as wheel:
        metadata = wheel.read(f"gradwire-{VERSION}.dist-info/METADATA").decode()
    for extra in "server", "cuda":
        assert f"Requires-Dist: gradwire-server=={VERSION}; extra == '{extra}'" in metadata

"""The wheels in dist/, which scripts/wheels writes, in a system that has only Python.

The system has AlmaLinux 8's glibc, the libraries of its GCC 8, zlib and Python, all from
conda-forge. It has no shell, no compiler and no CUDA. bubblewrap runs programs in it.
"""

import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from commands import PIPES, ROOT, VERSION, attempt, check_fit, run, tools

CLIENT_WHEEL = ROOT / f"dist/gradwire-{VERSION}-py3-none-any.whl"
SERVER_WHEEL = ROOT / f"dist/gradwire_server-{VERSION}-py3-none-manylinux_2_28_x86_64.whl"
README = (ROOT / "README.md").read_text()
README_EXTRAS = next(iter(re.findall(r"pip install .*gradwire\[(.+?)\]", README)), "server")

_EXPLAIN_FOR_GPUS = """
import gradwire as gw

with gw.local() as client:
    kernel = client.compile(gw.exp(gw.parameter("a", 1) * gw.column("x")))
    for architecture in 70, 90, 120:  # From the V100 to Blackwell.
        print("registers" in str(kernel.explain(gpu_architecture=architecture)))
"""


@pytest.fixture(scope="module")
def conda_python():
    """The oldest that the wheels allow."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONDA_OVERRIDE_GLIBC", "2.28")
        return tools("bare-python", "python=3.10", "pip") / "python"


@pytest.fixture(scope="module")
def system_libraries(tmp_path_factory):
    packages = "sysroot_linux-64=2.28", "libgcc-ng=8", "libstdcxx-ng=8", "zlib=1.2.11"
    source = tools("bare-libraries", *packages).parent
    folder = tmp_path_factory.mktemp("lib64")
    glibc = source.glob("x86_64-conda-linux-gnu/sysroot/lib64/*.so.[0-9]")
    others = (source / "lib" / name for name in ("libgcc_s.so.1", "libstdc++.so.6", "libz.so.1"))
    for path in *glibc, *others:
        shutil.copy(path, folder)
    return folder


@pytest.fixture(scope="module")
def dependencies(conda_python, tmp_path_factory):
    """A folder of the other wheels that pip would fetch for that system."""
    folder = tmp_path_factory.mktemp("dependencies")
    platforms = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(5, 29))]
    options = ["--only-binary=:all:", *(f"--platform={name}_x86_64" for name in platforms)]
    wanted = f"{CLIENT_WHEEL}[cuda,{README_EXTRAS}]", SERVER_WHEEL
    run(conda_python, "-m", "pip", "download", "--dest", folder, *options, *wanted)
    for ours in CLIENT_WHEEL, SERVER_WHEEL:
        (folder / ours.name).unlink()
    return folder


@pytest.fixture(scope="module")
def install(conda_python, system_libraries, dependencies, tmp_path_factory):
    """Installs extras in /venv of a new system, and returns the command that enters it."""

    def install(extras):
        root = tmp_path_factory.mktemp("root")
        (root / "tmp").mkdir()
        enter = [tools("bubblewrap", "bubblewrap") / "bwrap", "--die-with-parent"]
        enter += ["--bind", root, "/", "--proc", "/proc", "--dev", "/dev", "--chdir", "/tmp"]
        enter += ["--clearenv", "--setenv", "HOME", "/tmp"]
        folders = {
            "/lib64": system_libraries,
            "/python": conda_python.parents[1],
            "/dist": ROOT / "dist",
            "/dependencies": dependencies,
        }
        for inside, outside in folders.items():
            enter += ["--ro-bind", outside, inside]
        run(*enter, "/python/bin/python", "-m", "venv", "/venv")
        sources = "--no-index", "--find-links=/dist", "--find-links=/dependencies"
        run(*enter, "/venv/bin/pip", "install", "--no-compile", *sources, f"gradwire[{extras}]")
        return enter

    return install


@pytest.fixture(scope="module")
def with_server(install):
    return install("server")


def test_system_has_glibc_2_28(with_server):
    code = "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))"
    assert run(*with_server, "/venv/bin/python", "-c", code) == "glibc 2.28\n"


def test_first_fit_of_the_readme_finds_its_peak(install):
    """The environment is not on the PATH, as under a notebook's kernel."""
    code = re.search(r"```python\n(.*?)```", README, re.DOTALL)[1]
    printed = run(*install(README_EXTRAS), "/venv/bin/python", "-c", code)
    mean, error = map(float, re.search(r"^mean +(\S+) +(\S+)", printed, re.MULTILINE).groups())
    # The README draws 2,000 events at 5.28 with a width of 0.02. A background widens the error.
    assert 1 < error / (0.02 / 2000**0.5) < 2
    assert mean == pytest.approx(5.28, abs=4 * error)


def test_command_is_on_the_path_and_serves_a_fit(with_server):
    command = [*with_server, "--setenv", "PATH", "/venv/bin", "gradwire-server"]
    assert run(*command, "--version").split()[-1] == VERSION
    with subprocess.Popen(
        [*command, "--listen=127.0.0.1:0", "--exit_with_stdin"], **PIPES
    ) as server:
        check_fit(sys.executable, server.stdout.readline().split()[-1])
    assert server.returncode == 0


def test_server_has_the_cuda_backend_and_lacks_only_a_driver(with_server):
    done = attempt(*with_server, "/venv/bin/gradwire-server", "--backend=cuda", timeout=60)
    assert done.returncode != 0 and "there is no NVIDIA driver" in done.stderr


def test_server_compiles_for_gpus_only_with_the_extra_cuda(install, with_server):
    explain = "/venv/bin/python", "-c", _EXPLAIN_FOR_GPUS
    assert run(*install("cuda"), *explain).split() == ["True"] * 3
    without = attempt(*with_server, *explain)
    assert without.returncode != 0 and "no NVRTC" in without.stderr


def test_server_wheel_has_a_current_grpc_and_the_licences_of_its_libraries():
    with zipfile.ZipFile(SERVER_WHEEL) as wheel:
        names = "\n".join(wheel.namelist())
    versions = dict(re.findall(r"\.dist-info/licenses/bundled/(\S+)-([\d.]+)/\S", names))
    assert int(versions["libgrpc"].split(".")[1]) >= 70
    assert versions.keys() >= {"eigen", "libstdcxx-devel_linux-64", "llvmdev", "openssl", "sleef"}
    assert f"gradwire_server-{VERSION}.dist-info/licenses/LICENSE" in names

"""Which emulated GPUs a server takes, where it finds NVRTC, and what gw.local() says of that."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import gradwire as gw
from gradwire._transport import private_server

BINARY = Path(private_server.find_binary())
EMULATOR = BINARY.parents[1] / "emulator"
pytestmark = pytest.mark.skipif(
    not (EMULATOR / "libcuda.so.1").exists(), reason="built without the CUDA Toolkit"
)


@pytest.fixture
def emulate(monkeypatch):
    def settle(**settings):
        monkeypatch.setenv("LD_LIBRARY_PATH", str(EMULATOR), prepend=":")
        for name, value in settings.items():
            monkeypatch.setenv(f"GRADWIRE_EMULATED_{name.upper()}", str(value))

    return settle


def chosen(**options):
    """The backend and its devices' names, once it has given a right sum."""
    with gw.local(threads=1, **options) as client:
        kernel = client.compile(gw.exp(gw.parameter("a", 2.0) * gw.column("x")))
        value = kernel.sum(client.upload({"x": np.ones(3)})).value
        assert value == pytest.approx(3 * np.exp(2), rel=1e-15)
        status = client.status()
    return status.backend, [device.name for device in status.devices]


def test_auto_weighs_the_float64_rate_against_the_cores(emulate):
    emulate()
    assert chosen() == ("cuda", ["emulated GPU"])
    emulate(cheap=1)  # 4 lanes at 2 GHz, where a core has 2 or more at 4 GHz.
    with pytest.warns(UserWarning, match=r"GPU 0 \(cheap emulated GPU\): it is slower") as caught:
        assert chosen()[0] == "cpu"
    assert caught[0].filename == __file__
    assert chosen(backend="cuda") == ("cuda", ["cheap emulated GPU"])
    assert chosen(backend="cpu")[0] == "cpu"


def test_fastest_model_is_taken_without_its_busy_gpu(emulate):
    emulate(devices=4, cheap=0b0001, busy=0b0010)
    with pytest.warns(UserWarning, match="GPU 1 .*DEVICE_UNAVAILABLE.*GPU 0 .*one model"):
        assert chosen() == ("cuda", ["emulated GPU"] * 2)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"memory_mib": 100, "taken_mib": 97}, "only 3 of its 100 MiB are free"),
        ({"faulty_launch": 1}, "CUDA_ERROR_ILLEGAL_ADDRESS"),
        ({"version": 11080}, "older than CUDA 12"),
    ],
)
def test_gpu_that_cannot_run_a_kernel_is_left_for_the_cpu(emulate, settings, reason):
    emulate(**settings)
    with pytest.warns(UserWarning, match=reason):
        assert chosen()[0] == "cpu"
    with pytest.raises(gw.UnavailableError, match=reason):
        gw.local(backend="cuda")


def test_budget_is_of_the_memory_that_is_free(emulate):
    emulate(memory_mib=100, taken_mib=60)
    with gw.local(backend="cuda") as client:
        assert client.status().memory.stored_column_capacity_bytes == 30 << 20


@pytest.fixture
def site_packages(tmp_path, monkeypatch):
    """It has NVIDIA's wheel of NVRTC, for a driver that is too old for the toolkit's own."""
    nvrtc = next(EMULATOR.glob("libnvrtc.so.??"))
    if nvrtc.name.endswith(".12"):
        pytest.skip("the toolkit's own NVRTC would be found first")
    wheel = tmp_path / "site-packages/nvidia/cuda_nvrtc/lib"
    wheel.mkdir(parents=True)
    shutil.copy(nvrtc, wheel / "libnvrtc.so.12")
    (tmp_path / "driver").mkdir()
    (tmp_path / "driver/libcuda.so.1").symlink_to(EMULATOR / "libcuda.so.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "driver"), prepend=":")
    monkeypatch.setenv("GRADWIRE_EMULATED_VERSION", "12090")
    monkeypatch.delitem(sys.modules, "nvidia", raising=False)
    return tmp_path / "site-packages"


def test_local_server_finds_the_nvrtc_of_its_python(site_packages, monkeypatch):
    with pytest.warns(UserWarning, match="no NVRTC suits.*pip install nvidia-cuda-nvrtc-cu12"):
        assert chosen()[0] == "cpu"
    monkeypatch.syspath_prepend(site_packages)
    assert chosen()[0] == "cuda"


def test_server_of_a_wheel_is_found_and_finds_nvrtc_by_itself(site_packages, monkeypatch):
    binary = site_packages / "gradwire_server/bin/gradwire-server"
    binary.parent.mkdir(parents=True)
    shutil.copy(BINARY, binary)
    (site_packages / "gradwire_server/__init__.py").touch()
    with monkeypatch.context() as patch:
        patch.delenv("GRADWIRE_SERVER_BINARY", raising=False)
        patch.setenv("PATH", "")
        patch.setattr(private_server, "__file__", str(site_packages / "gradwire/_transport/x.py"))
        patch.setattr(sys, "path", [])
        with pytest.raises(gw.UnavailableError, match=r"pip install 'gradwire\[server\]'"):
            private_server.find_binary()
        patch.syspath_prepend(site_packages)
        assert private_server.find_binary() == str(binary)
    monkeypatch.setenv("GRADWIRE_SERVER_BINARY", str(binary))
    assert chosen()[0] == "cuda"

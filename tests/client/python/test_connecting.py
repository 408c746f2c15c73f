"""gw.connect, and the life of a private server."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import grpc
import pytest

import gradwire as gw
from gradwire._transport.private_server import find_binary
from processes import ends_soon


def process_of(client):
    return client._cluster.servers[0]._server._process


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("variable", ["https_proxy", "http_proxy", "grpc_proxy"])
def test_no_address_goes_through_a_proxy(start, monkeypatch, variable, listed):
    # In this form it could be any machine's.
    address = "dns:///" + start("--listen=127.0.0.1:0").address
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv(variable, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_grpc_proxy", "")
        with gw.connect([address] if listed else address) as client:
            assert client.status().version == gw.__version__
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


@pytest.mark.parametrize("tls", [False, True])
def test_all_calls_of_a_client_share_one_connection(start, certificates, tls):
    """Or a balancer that keeps each connection on one server would scatter them."""

    def connections():
        tables = (path.read_text().splitlines() for path in Path("/proc/net").glob("tcp*"))
        rows = (row.split() for table in tables for row in table)
        return sum(row[2].endswith(f":{port:04X}") and row[3] == "01" for row in rows)

    address = start("--listen=127.0.0.1:0", *(certificates.tls_flags if tls else ())).address
    port, ca = int(address.split(":")[1]), certificates.authority.cert if tls else None
    with gw.connect(address, tls_ca=ca) as client:
        assert list(client.compile(gw.column("x")).evaluate({"x": [3.0]}).values) == [3]
        assert connections() == 1
        with gw.connect(address, tls_ca=ca):
            assert connections() == 2


def test_connecting_to_nothing_names_the_address():
    with tempfile.TemporaryDirectory() as folder:
        address = f"unix:{folder}/nothing"
        with pytest.raises(gw.UnavailableError, match=f"no gradwire server answers at {address}"):
            gw.connect(address)


def test_connect_over_tcp(start_server):
    with gw.connect(start_server("--listen=127.0.0.1:0").address) as client:
        assert client.address.startswith("127.0.0.1:")
        assert client.status().version == version("gradwire")


def test_private_server_is_private_and_ends_with_its_client():
    with gw.local(backend="reference") as client:
        folder = Path(client.address.removeprefix("unix:")).parent
        assert folder.stat().st_mode & 0o777 == 0o700
        assert os.getsid(process_of(client).pid) != os.getsid(0)
        assert client.status().backend == "reference"
    assert process_of(client).returncode == 0
    assert not folder.exists()
    with pytest.raises(gw.Error, match="closed"):
        client.status()


def test_threads_reach_the_server():
    with gw.local(threads=3, backend="cpu") as client:
        assert client.status().devices[0].compute_units == 3


def test_private_server_lives_as_long_as_any_handle():
    client = gw.local()
    process, kernel = process_of(client), client.compile(gw.column("x"))
    del client
    assert kernel.evaluate({"x": [2.0]}).values[0] == 2
    del kernel
    assert process.wait(timeout=60) == 0


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_private_server_dies_with_its_parent(how):
    code = (
        "import gradwire as gw; client = gw.local();"
        "print(client._cluster.servers[0]._server._process.pid, flush=True); input()"
    )
    pipe = subprocess.PIPE
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"TMPDIR": folder}
        with subprocess.Popen(
            [sys.executable, "-c", code], stdin=pipe, stdout=pipe, env=environment
        ) as parent:
            server = int(parent.stdout.readline())
            parent.send_signal(how)
        assert ends_soon(server)
        assert how == signal.SIGKILL or os.listdir(folder) == []


def test_dead_private_server_is_reported_without_waiting():
    with gw.local() as client:
        process_of(client).kill()
        process_of(client).wait()
        with pytest.raises(gw.UnavailableError, match="killed by signal 9"):
            client.status()


def test_server_that_cannot_start_is_reported_with_its_reason(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(gw.Error, match=r"exited with 1: (?s:.*)(?i:cuda)") as caught:
        gw.local(backend="cuda")
    assert caught.value.code == grpc.StatusCode.UNAVAILABLE


def test_missing_binary_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("GRADWIRE_SERVER_BINARY", str(tmp_path / "absent"))
    with pytest.raises(gw.UnavailableError, match=r"cannot run .*absent"):
        gw.local()


def test_server_that_logs_more_than_a_pipe_holds_is_not_blocked(monkeypatch, tmp_path):
    noisy = tmp_path / "noisy"
    noisy.write_text(f'#!/bin/sh\nhead -c 1000000 /dev/zero >&2\nexec "{find_binary()}" "$@"\n')
    noisy.chmod(0o700)
    monkeypatch.setenv("GRADWIRE_SERVER_BINARY", str(noisy))
    with gw.local(backend="reference") as client:
        assert client.status().backend == "reference"


def test_temporary_folder_too_deep_for_a_socket_is_avoided(monkeypatch, tmp_path):
    deep = tmp_path / ("d" * 120)
    deep.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(deep))
    with gw.local(backend="reference") as client:
        assert client.status().backend == "reference"

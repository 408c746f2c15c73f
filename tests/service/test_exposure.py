"""Who can reach a server that was given no protection."""

import os
import re
import socket
import stat
import subprocess
import sys

import pytest

from operated import Operated, failure_to_start

# It imports all that it needs first, since the other user may be unable to read Python's files.
CALL_AS = """
import os, sys, grpc
channel = grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)])
status = channel.unary_unary("/gradwire.v1.EvaluationService/Status")
os.setuid(int(sys.argv[2]))
try:
    status(b"", timeout=30)
    print("served")
except grpc.RpcError as failure:
    print(failure.code().name, failure.details())
"""


def call_as(user, address):
    command = [sys.executable, "-c", CALL_AS, address, str(user)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.7", "localhost", "[::1]"])
def test_a_loopback_port_serves_only_its_own_user(host):
    if host == "[::1]" and not has_ipv6():
        pytest.skip("this machine has no IPv6")
    with Operated(f"--listen={host}:0") as server:
        assert server.caller().is_served()
        if os.geteuid() != 0:
            pytest.skip("only root can call as another user")
        said = call_as(12345, server.address)
        assert said.startswith("UNAUTHENTICATED") and "the caller is user 12345" in said


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can call as another user")
def test_insecure_serves_every_user():
    with Operated("--insecure") as server:
        assert call_as(12345, server.address) == "served"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can call as another user")
def test_a_server_run_as_nobody_does_not_take_unmapped_users_for_itself(shared_server, tmp_path):
    command = ["unshare", "--user", "--map-user=65534", shared_server.command[0]]
    command += ["--listen=127.0.0.1:0", f"--cache_dir={tmp_path}/cache", "--exit_with_stdin"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        said = call_as(12345, server.stdout.readline().split()[-1])
    assert said.startswith("UNAUTHENTICATED") and "may stand for any user" in said


@pytest.mark.parametrize(("flags", "others"), [([], 0), (["--insecure"], 0o77)])
def test_a_unix_socket_is_private_whatever_the_umask(tmp_path_factory, flags, others):
    path, before = tmp_path_factory.mktemp("s") / "s", os.umask(0)
    try:
        with Operated(f"--listen=unix:{path}", *flags):
            assert stat.S_IMODE(path.stat().st_mode) & 0o77 == others
    finally:
        os.umask(before)


@pytest.mark.parametrize("flag", ["--listen", "--health_listen"])
def test_a_grpc_with_known_faults_listens_beyond_loopback_only_if_told_to(flag):
    # The backend is chosen after this check and before any bind, so this server never listens.
    flags = f"{flag}=0.0.0.0:0", "--insecure", "--backend=abacus"
    told = failure_to_start(*flags, "--allow_vulnerable_grpc")
    assert "abacus" in told
    if not (version := re.search(r"gRPC 1\.(\d+)", told)):
        pytest.skip("this build's gRPC is current")
    said = failure_to_start(*flags)
    assert int(version[1]) < 66
    assert "abacus" not in said and "--allow_vulnerable_grpc" in said and "conda" in said


@pytest.mark.parametrize(
    ("allotted", "flags", "threads"), [("1", [], 1), ("1,4", [], 1), ("1", ["--threads=3"], 3)]
)
def test_a_batch_systems_allotment_of_cores_is_honoured(allotted, flags, threads):
    with Operated(*flags, environment={"OMP_NUM_THREADS": allotted}) as server:
        assert server.caller().call("Status", {}).devices[0].compute_units == threads

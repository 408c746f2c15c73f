"""A real Kubernetes API server on loopback. It admits and stores objects, and runs no pod."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import time

from certificates import Authority

from commands import attempt, run


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@contextlib.contextmanager
def _running(log, *command):
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def api_server(programs, folder):
    """Yields an environment in which kubectl and helm reach it, and no other cluster."""
    store, peers, port = _free_ports(3)
    store, peers = f"http://127.0.0.1:{store}", f"http://127.0.0.1:{peers}"
    etcd = [programs / "etcd", f"--data-dir={folder}/etcd", f"--initial-cluster=default={peers}"]
    etcd += [f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    etcd += [f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"]

    authority, token = Authority(folder), secrets.token_hex(16)
    identity = authority.server()
    (folder / "users").write_text(f"{token},admin,1,system:masters\n")
    run("openssl", "genrsa", "-out", folder / "accounts.key", "2048")
    flags = {
        "etcd-servers": store,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": port,
        "endpoint-reconciler-type": "none",
        "service-cluster-ip-range": "10.0.0.0/24",
        "tls-cert-file": identity.cert,
        "tls-private-key-file": identity.key,
        "token-auth-file": folder / "users",
        "service-account-issuer": "test",
        "service-account-key-file": folder / "accounts.key",
        "service-account-signing-key-file": folder / "accounts.key",
    }
    server = [programs / "kube-apiserver", *(f"--{name}={value}" for name, value in flags.items())]
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(authority.cert)}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "config").write_text(json.dumps(config))
    env = {name: "" for name in os.environ if name.startswith("HELM_")}  # They overrule the file.
    env |= {"KUBECONFIG": folder / "config", "HOME": folder}
    env["PATH"] = f"{programs}:{os.environ['PATH']}"

    with _running(folder / "etcd.log", *etcd), _running(folder / "log", *server) as process:
        deadline = time.monotonic() + 180
        while attempt("kubectl", "get", "--raw=/readyz", env=env).returncode != 0:
            alive = process.poll() is None and time.monotonic() < deadline
            assert alive, (folder / "log").read_text()[-3000:]
            time.sleep(0.5)
        yield env

"""Builds the container image with buildah, and fits against it. It needs root, and no engine.

The Dockerfile's two base images are stood in for by debootstrap and this machine's micromamba, so
that no registry is needed.
"""

import json
import re
import shutil
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import gradwire as gw
from commands import PIPES, ROOT, VERSION, attempt, check_fit, run, tools

NOBODY = 65534


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    run(ROOT / "scripts/install-packages", "buildah", "debootstrap")
    folder = tmp_path_factory.mktemp("images")
    yield ["buildah", "--storage-driver=vfs", f"--root={folder}/root", f"--runroot={folder}/run"]
    shutil.rmtree(folder)


def import_image(buildah, name, source, destination):
    container = run(*buildah, "from", "scratch").strip()
    run(*buildah, "copy", container, source, destination)
    run(*buildah, "config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
    run(*buildah, "commit", "--rm", container, name)


@pytest.fixture(scope="module")
def container(buildah, tmp_path_factory):
    base = tmp_path_factory.mktemp("debian")
    run("debootstrap", "--variant=minbase", "bookworm", base)
    # A site's own authorities, where it reaches packages through a proxy.
    trusted = base / "usr/local/share/ca-certificates"
    trusted.mkdir(parents=True, exist_ok=True)
    shutil.copy(ssl.get_default_verify_paths().cafile, trusted / "site.crt")
    import_image(buildah, "base", base, "/")
    shutil.rmtree(base)
    import_image(buildah, "mamba", Path(shutil.which("micromamba")).resolve(), "/bin/micromamba")

    bases = ["--build-arg=BASE=localhost/base", "--build-arg=MICROMAMBA=localhost/mamba"]
    build = ["bud", "--isolation=chroot", "--pull-never", "--file=deploy/Dockerfile"]
    run(*buildah, *build, *bases, "--tag=gradwire", ".", cwd=ROOT)
    return run(*buildah, "from", "--pull-never", "localhost/gradwire").strip()


@pytest.fixture(scope="module")
def config(buildah, container):
    return json.loads(run(*buildah, "inspect", container))["OCIv1"]["config"]


def test_image_refuses_to_serve_a_network_unprotected(buildah, container, config):
    done = attempt(*buildah, "run", "--isolation=chroot", container, *config["Entrypoint"])
    assert done.returncode != 0 and "--insecure" in done.stderr


def test_image_fits_as_a_user_and_writes_only_to_its_volume(buildah, container, config, tmp_path):
    root = Path(run(*buildah, "mount", container).strip())
    volume, start = tmp_path / "volume", tmp_path / "start"
    volume.mkdir()
    shutil.chown(volume, 10001, 10001)
    start.touch()
    command = [*buildah, "run", "--isolation=chroot", f"--volume={volume}:/var/cache/gradwire"]
    command += [container, *config["Entrypoint"], "--listen=127.0.0.1:0", "--exit_with_stdin"]
    command.append("--insecure")  # The server is user 10001, and its client is root.
    with subprocess.Popen(command, **PIPES) as server:
        address = server.stdout.readline().split()[-1]
        check_fit(sys.executable, address)
        with gw.connect(address) as client:
            assert client.status().version == VERSION
            # This runs the image's NVRTC, which needs no GPU.
            kernel = client.compile(gw.exp(gw.parameter("a", 1) * gw.column("x")))
            for architecture in (70, 90, 120):
                assert "registers" in str(kernel.explain(gpu_architecture=architecture))
    assert server.returncode == 0

    assert list(config["Volumes"]) == ["/var/cache/gradwire"]
    assert {path.stat().st_uid for path in volume.rglob("*.code")} == {10001}
    assert run("find", root, "-newer", start, "-uid", "10001") == ""


@pytest.fixture
def home():
    """Nobody's. That user cannot enter pytest's own folders."""
    with tempfile.TemporaryDirectory(prefix="gradwire-home-") as folder:
        shutil.chown(folder, NOBODY, NOBODY)
        yield Path(folder)


def test_image_fits_under_apptainer_with_no_root(buildah, container, home):
    """By the manual's line, but unpacked, since FUSE may be for root alone."""
    run(*buildah, "push", "localhost/gradwire", f"docker-archive:{home}/gradwire.tar:gradwire")
    (line,) = re.findall(
        "^apptainer .*", (ROOT / "docs/operations/deployment.md").read_text(), re.MULTILINE
    )
    command = line.replace(" run ", " run --unsquash ").replace(":50051", ":0 --exit_with_stdin")
    command += " --insecure"  # The server is nobody, and its client is root.
    variables = {"HOME": str(home), "PATH": f"{tools('apptainer', 'apptainer')}:/usr/bin:/bin"}
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "cwd": home, "env": variables}
    with subprocess.Popen(command, shell=True, **user, **PIPES) as server:
        ready = server.stdout.readline()
        assert ready.startswith("listening on ")
        check_fit(sys.executable, ready.split()[-1])
    assert server.returncode == 0


def test_image_has_a_current_grpc_and_its_licence(buildah, container):
    root = Path(run(*buildah, "mount", container).strip())
    (notices,) = root.glob("opt/gradwire/share/doc/gradwire/bundled/libgrpc-*")
    assert int(notices.name.split(".")[1]) >= 70 and any(notices.iterdir())
    assert not list(root.glob("usr/lib/*/libgrpc*"))
    assert list(root.glob("opt/gradwire/share/doc/gradwire/bundled/eigen-*/*"))

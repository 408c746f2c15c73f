"""Real server processes for the Python tests, with kernel caches in temporary folders."""

import secrets
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from certificates import Certificates

import gradwire as gw
from gradwire._transport.private_server import find_binary


class Server:
    """A server that can be killed, and started again on the same socket and cache folder."""

    def __init__(self, folder, flags):
        self.cache = folder / "cache"
        self.command = [
            find_binary(),
            f"--listen=unix:{folder}/socket",
            f"--cache_dir={self.cache}",
            "--exit_with_stdin",
            *flags,
        ]
        self.start()

    def start(self):
        self.process = subprocess.Popen(
            self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        line = self.process.stdout.readline()
        assert line.startswith("listening on "), "the server did not start"
        self.address = line.removeprefix("listening on ").strip()

    def stop(self, how=signal.SIGKILL):
        with self.process:
            self.process.send_signal(how)
        return self.process.returncode

    def restart(self, how=signal.SIGKILL):
        self.stop(how)
        self.start()


class Tokens:
    """A file for --tokens. `of[tenant]` is that tenant's token."""

    def __init__(self, path, *tenants):
        self.path = path
        self.flag = f"--tokens={path}"
        self.of = {tenant: secrets.token_hex(16) for tenant in tenants}
        self.keep(*tenants)

    def keep(self, *tenants):
        """Rewrites the file with these tenants alone. A server takes up to a second to notice."""
        self.write("".join(f"{tenant} {self.of[tenant]}\n" for tenant in tenants))

    def write(self, text):
        draft = self.path.with_suffix(".new")
        draft.write_text(text)
        draft.replace(self.path)


def _servers():
    started = []
    # Not under pytest's own folder, whose paths are too long for a socket.
    with tempfile.TemporaryDirectory(prefix="gradwire-test-") as root:

        def start(*flags):
            started.append(Server(Path(tempfile.mkdtemp(dir=root)), flags))
            return started[-1]

        yield start
        for server in started:
            server.stop()


@pytest.fixture
def start_server():
    """Starts a server with the given flags, for one test."""
    yield from _servers()


@pytest.fixture(scope="module")
def start_module_server():
    """The same, for all the tests of a file."""
    yield from _servers()


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def tokens(tmp_path):
    """For the tenants alice and bob."""
    return Tokens(tmp_path / "tokens", "alice", "bob")


@pytest.fixture(scope="session")
def shared_server():
    for start in _servers():
        yield start()


@pytest.fixture(scope="session")
def client(shared_server):
    with gw.connect(shared_server.address) as opened:
        yield opened


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_interrupts():
    """A shell starts a background job with SIGINT ignored, and its children inherit that."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.fixture(scope="session", autouse=True)
def private_kernel_cache(tmp_path_factory):
    """Keeps gw.local() out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRADWIRE_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture
def start(start_server, shared_server):
    """Starts a server that need not compile what others have."""
    return lambda *flags: start_server(f"--cache_dir={shared_server.cache}", *flags)

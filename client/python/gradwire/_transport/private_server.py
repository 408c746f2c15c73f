"""Runs a server that only this process can reach, and that dies with it."""

import contextlib
import importlib.util
import json
import os
import re
import selectors
import shutil
import subprocess
import tempfile
import threading
import warnings
from pathlib import Path

from gradwire._base.errors import UnavailableError

_START_SECONDS = 120  # A first start on a GPU, from a network file system, is slow.
_STOP_SECONDS = 5

# The server ends once no process has the other end of its standard input, so a forked child must
# let go of its copy. The lock keeps a fork from coming between a pipe and its entry here.
_lifelines: set[int] = set()
_lifelines_lock = threading.RLock()


def _drop_lifelines() -> None:
    while _lifelines:
        os.close(_lifelines.pop())
    _lifelines_lock.release()


os.register_at_fork(
    before=_lifelines_lock.acquire,
    after_in_parent=_lifelines_lock.release,
    after_in_child=_drop_lifelines,
)


def _cut(lifeline: int) -> None:
    with _lifelines_lock:
        _lifelines.remove(lifeline)
        os.close(lifeline)


def _package_folders(name: str) -> list[Path]:
    """Those of an installed package, which is not imported."""
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # Something has put a module with no spec in its place.
        return []
    return [Path(folder) for folder in (spec and spec.submodule_search_locations) or []]


def _environment() -> dict[str, str]:
    """This process's, with the folders of NVIDIA's NVRTC wheels for the server to search."""
    folders = [os.environ.get("GRADWIRE_NVRTC_PATH", "")]
    for nvidia in _package_folders("nvidia"):
        folders += sorted({str(path.parent) for path in nvidia.glob("*/lib/libnvrtc.so.*")})
    return {**os.environ, "GRADWIRE_NVRTC_PATH": ":".join(filter(None, folders))}


def find_binary() -> str:
    if named := os.environ.get("GRADWIRE_SERVER_BINARY"):
        return named
    source = Path(__file__).resolve().parents[2]
    if source.parts[-2:] == ("client", "python"):
        built = source.parents[1] / "build" / "bin" / "gradwire-server"
        if built.exists():
            return str(built)
    for folder in _package_folders("gradwire_server"):
        if (installed := folder / "bin" / "gradwire-server").exists():
            return str(installed)
    if found := shutil.which("gradwire-server"):
        return found
    raise UnavailableError(
        "gradwire-server was not found. Install it with `pip install 'gradwire[server]'`, or set "
        "GRADWIRE_SERVER_BINARY to one that you have built. Or use gw.connect to reach a server "
        "that is running"
    )


class PrivateServer:
    def __init__(self, flags: list[str]) -> None:
        binary = find_binary()
        with contextlib.ExitStack() as cleanup:
            # A socket's path has room for about 100 bytes, and gRPC reads it as a URI.
            usable = re.fullmatch(r"[\w/.-]{1,70}", tempfile.gettempdir(), re.ASCII)
            folder = tempfile.mkdtemp(prefix="gradwire-", dir=None if usable else "/tmp")
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            self.address = f"unix:{folder}/socket"
            self._log = Path(folder, "log")
            fixed = [f"--listen={self.address}", "--exit_with_stdin", "--log_level=warning"]
            with _lifelines_lock:
                servers_end, lifeline = os.pipe()
                _lifelines.add(lifeline)
            cleanup.callback(_cut, lifeline)
            try:
                with self._log.open("wb") as log:  # Unlike a pipe, a file never blocks its writer.
                    self._process = subprocess.Popen(
                        [binary, *fixed, *flags],
                        stdin=servers_end,
                        stdout=subprocess.PIPE,
                        stderr=log,
                        env=_environment(),
                        start_new_session=True,  # Ctrl-C is for the call, not for the server.
                    )
            except OSError as cause:
                raise UnavailableError(f"cannot run {binary!r}: {cause.strerror}") from None
            finally:
                os.close(servers_end)
            cleanup.callback(self._end_process)
            self._await_ready()
            self._warn_of_unused_gpus()
            self._cleanup = cleanup.pop_all()

    def _await_ready(self) -> None:
        output = self._process.stdout
        assert output is not None
        with selectors.DefaultSelector() as selector:
            selector.register(output, selectors.EVENT_READ)
            if selector.select(_START_SECONDS) and output.readline().startswith(b"listening on "):
                return
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_STOP_SECONDS)
        self.check_running()
        raise UnavailableError(f"the private server did not become ready: {self._last_words()}")

    def _warn_of_unused_gpus(self) -> None:
        for line in self._log.read_bytes().splitlines():
            if b'"unused_gpus":' in line:
                warnings.warn(
                    f"a GPU was seen but is not used: {json.loads(line)['unused_gpus']}. To choose "
                    'for yourself, pass backend="cpu" or "cuda", or set CUDA_VISIBLE_DEVICES',
                    stacklevel=5,  # The caller of gw.local.
                )

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def check_running(self) -> None:
        status = self._process.poll()
        if status is not None:
            how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
            raise UnavailableError(f"the private server {how}: {self._last_words()}")

    def _last_words(self) -> str:
        try:
            with self._log.open("rb") as log:
                log.seek(max(0, self._log.stat().st_size - 4096))
                return log.read().decode(errors="replace").strip() or "it logged nothing"
        except OSError:
            return "its log is gone"

    def _end_process(self) -> None:
        with self._process:
            self._process.terminate()
            try:
                self._process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()

    def stop(self) -> None:
        self._cleanup.close()

"""Runs a server that only this process can reach, and that dies with it."""

import contextlib
import os
import re
import selectors
import shutil
import subprocess
import tempfile
import threading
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


def find_binary() -> str:
    if named := os.environ.get("GRADWIRE_SERVER_BINARY"):
        return named
    source = Path(__file__).resolve().parents[2]
    if source.parts[-2:] == ("client", "python"):
        built = source.parents[1] / "build" / "bin" / "gradwire-server"
        if built.exists():
            return str(built)
    if found := shutil.which("gradwire-server"):
        return found
    raise UnavailableError(
        "gradwire-server was not found, and the Python package does not include it. Install "
        "gradwire's .deb, or run `scripts/setup gradwire-server` in a checkout (it needs no root "
        "if you have conda) and set GRADWIRE_SERVER_BINARY to its build/bin/gradwire-server. Or "
        "use gw.connect to reach a server that is running, such as the container image's"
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
                        start_new_session=True,  # Ctrl-C is for the call, not for the server.
                    )
            except OSError as cause:
                raise UnavailableError(f"cannot run {binary!r}: {cause.strerror}") from None
            finally:
                os.close(servers_end)
            cleanup.callback(self._end_process)
            self._await_ready()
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

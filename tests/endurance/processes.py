"""A server process for the endurance runs, and what Linux tells of a process from outside."""

import contextlib
import os
import subprocess
import time
from pathlib import Path

from gradwire._transport.private_server import find_binary


class ServerProcess:
    """Keeps its socket, cache and log in `folder`. Later flags override earlier ones."""

    def __init__(self, folder, *flags):
        self.cache, self.log = folder / "cache", folder / "log"
        self._flags = [f"--listen=unix:{folder}/socket", f"--cache_dir={self.cache}", *flags]
        self.start()

    def start(self):
        command = [find_binary(), "--exit_with_stdin", "--log_level=error", *self._flags]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(command, stdin=-1, stdout=-1, stderr=log, text=True)
        self.pid = self.process.pid
        _, ready, self.address = self.process.stdout.readline().strip().partition("listening on ")
        if not ready:
            raise RuntimeError(f"the server did not start: {self.log.read_text()}")

    def kill(self):
        with self.process:
            self.process.kill()


def cpu_seconds(pid):
    """Of all its threads, and none of its children."""
    return time.clock_gettime(~pid << 3 | 2)  # The clock that clock_getcpuclockid would give.


def resident_mib(pid):
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def private_mib(pid):
    """Without its code, which a compiler shares with its server. 0 if it has gone."""
    with contextlib.suppress(OSError):
        _, resident, shared = map(int, Path(f"/proc/{pid}/statm").read_text().split()[:3])
        return (resident - shared) * os.sysconf("SC_PAGE_SIZE") / 2**20
    return 0


def children(pid):
    """Those that are still running. A server's are its compilers."""
    found = []
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            state, parent = Path(f"/proc/{entry}/stat").read_text().rpartition(")")[2].split()[:2]
            if int(parent) == pid and state != "Z":
                found.append(int(entry))
    return found


def ends_soon(pid):
    """Whether another's child ends within a minute. Nobody need reap it."""
    deadline = time.monotonic() + 60
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        while Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z":
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
    return True

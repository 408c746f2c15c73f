"""Hosts on a private switch, each a network namespace that ends with its processes.

On loopback a peer that dies is answered for by the kernel. Here packets can simply vanish, as when
a node loses power. Nothing is added to this machine's own network, and nothing can leave for it.
"""

import contextlib
import ctypes
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

NUMBERS = range(1, 6)
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


def ip_address(number):
    return f"192.0.2.{number}"


def _mac_address(number):
    return f"02:00:00:00:00:{number:02x}"


class _Namespace:
    def __init__(self):
        self._processes = contextlib.ExitStack()
        holder = self._own(["unshare", "--net", "sh", "-c", "echo made; exec cat"])
        assert holder.stdout.readline() == "made\n", "run these through scripts/endure network"
        self.pid = holder.pid
        self._enter = ["nsenter", f"--target={self.pid}", "--net"]

    def _own(self, command, **options):
        process = self._processes.enter_context(subprocess.Popen(command, **PIPES, **options))
        self._processes.callback(process.kill)
        return process

    def start(self, *command, **options):
        return self._own([*self._enter, *map(str, command)], **options)

    def configure(self, *lines, tool="ip"):
        command = [*self._enter, tool, "-batch", "-"]
        subprocess.run(command, input="\n".join(lines) + "\n", text=True, check=True)

    def call(self, function):
        """Runs it on a thread whose sockets are this host's."""

        def inside():
            with open(f"/proc/{self.pid}/ns/net") as handle:
                if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), 0) != 0:
                    raise OSError(ctypes.get_errno(), "cannot enter a network namespace")
            return function()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(inside).result()

    def end(self):
        self._processes.close()


class Switch(_Namespace):
    def __init__(self):
        super().__init__()
        self.configure("link add name switch up type bridge")


class Host(_Namespace):
    def __init__(self, switch, number):
        super().__init__()
        self._switch, self.number, self._port = switch, number, f"port{self.pid}"
        own = f"name wire address {_mac_address(number)} netns {self.pid}"
        switch.configure(f"link add name {self._port} up master switch type veth peer {own}")
        self.configure(
            "link set lo up",
            "link set wire up",
            f"address add {ip_address(number)}/24 dev wire",
            # Or ARP would report a lost host, which it cannot do for one behind a router.
            *(f"neighbour add {ip_address(k)} lladdr {_mac_address(k)} dev wire" for k in NUMBERS),
        )

    def cut_off(self):
        """Its packets and those for it vanish, and nobody is told."""
        self._switch.configure(f"link set {self._port} nomaster")

    def reconnect(self):
        self._switch.configure(f"link set {self._port} master switch")

    def slow_down(self, megabits):
        """What it sends, with a router's usual queue."""
        rule = f"qdisc replace dev wire root tbf rate {megabits}mbit burst 32kb latency 50ms"
        self.configure(rule, tool="tc")

    def bytes_received(self):
        counts = Path(f"/proc/{self.pid}/net/dev").read_text().partition("wire:")[2]
        return int(counts.split()[0])

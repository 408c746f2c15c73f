"""Servers and clients on hosts of their own, with TLS and a token as on a cluster."""

import http.client
import os

from gradwire._transport.private_server import find_binary
from hosts import NUMBERS, Host, Switch, ip_address
from program import Program, command, eventually


class Node:
    """A host with a server."""

    def __init__(self, switch, number, flags):
        self._switch, self._flags = switch, flags
        self.address = f"{ip_address(number)}:50051"
        self._boot(number)

    def _boot(self, number):
        self.host = Host(self._switch, number)
        flags = [f"--listen={self.address}", "--metrics_listen=127.0.0.1:9090", *self._flags]
        self.server = self.host.start(find_binary(), "--exit_with_stdin", *flags)
        assert self.server.stdout.readline().startswith("listening on ")
        assert self.server.stdout.readline().startswith("metrics on ")

    def reboot(self):
        """It comes back at its address, and knows nothing of its old connections."""
        self.host.cut_off()
        self.host.end()
        self._boot(self.host.number)

    def metric(self, series):
        def scrape():
            connection = http.client.HTTPConnection("127.0.0.1:9090")
            try:
                connection.request("GET", "/metrics")
                return connection.getresponse().read().decode()
            finally:
                connection.close()

        return float(self.host.call(scrape).split(f"\ngradwire_{series} ")[1].split()[0])

    def await_traffic(self, size):
        wanted = self.host.bytes_received() + size
        eventually(lambda: self.host.bytes_received() >= wanted)


def held(nodes):
    return [node.metric("datasets") for node in nodes]


class Lab:
    """`desk` is the clients' host."""

    def __init__(self, language, folder, authority, tokens):
        self._language = language
        identity = authority.server(",".join(f"IP:{ip_address(k)}" for k in NUMBERS))
        self._flags = [f"--tls_cert={identity.cert}", f"--tls_key={identity.key}", tokens.flag]
        self._flags += [f"--cache_dir={folder}/cache", "--backend=cpu", "--log_level=warning"]
        self._flags.append("--allow_vulnerable_grpc")  # This network is closed.
        self._environment = {
            "GRADWIRE_TLS_CA": str(authority.cert),
            "GRADWIRE_TOKEN": tokens.of["alice"],
        }
        self._switch, self._nodes = Switch(), []
        self.desk = Host(self._switch, NUMBERS[-1])

    def node(self, *flags):
        number = NUMBERS[len(self._nodes)]
        self._nodes.append(Node(self._switch, number, [*self._flags, "--threads=1", *flags]))
        return self._nodes[-1]

    def program(self, *nodes, **waits):
        words = command(self._language, [node.address for node in nodes], **waits)
        return Program(self.desk.start(*words, env=os.environ | self._environment))

    def end(self):
        for namespace in self.desk, *(node.host for node in self._nodes), self._switch:
            namespace.end()

"""Turns the addresses that a user gives into those of replicas."""

import ipaddress
import re
import socket
from typing import NamedTuple


class Target(NamedTuple):
    address: str  # What to dial.
    name: str  # What the user gave.


def resolve(name: str) -> list[Target]:
    """Each address that a name has now. What is no host's name stands for itself."""
    found = re.fullmatch(r"([A-Za-z0-9_.-]+):([0-9]{1,5})", name)
    if found is None or found[1] in ("localhost", "unix", "unix-abstract") or _is_ip(found[1]):
        return [Target(name, name)]
    hosts = look_up(found[1])
    # A host with both kinds of address would otherwise count twice.
    hosts = {host for host in hosts if ":" not in host} or {f"[{host}]" for host in hosts}
    return sorted(Target(f"{host}:{found[2]}", name) for host in hosts)


def look_up(host: str) -> set[str]:
    try:
        return {str(info[4][0]) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)}
    except (OSError, UnicodeError):
        return set()


def _is_ip(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True

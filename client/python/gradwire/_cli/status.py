"""Describe a server: its backend, devices, memory, cache and limits."""

import argparse
from typing import Any

from google.protobuf.message import Message

from gradwire._cli.arguments import open_client
from gradwire._cli.console import Console, Exit, counted, table

USAGE = "[--server ADDRESS] [options]"
EXAMPLES = """\
  gradwire status
  gradwire status --server localhost:50051 --json
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has only those that every command has."""


def run(options: argparse.Namespace, console: Console) -> Exit:
    with open_client(options) as client:
        status, replicas = client.status(), client.replicas
    memory, cache = status.memory, status.cache
    rows = [
        ("server", f"{options.server or 'private'}, version {status.version}"),
        *([("tenant", status.tenant)] if status.tenant else []),
        ("backend", f"{status.backend} ({status.backend_reason})"),
    ]
    if len(replicas) > 1:  # All else describes the first that is up.
        rows += (("replica", f"{at} ({'up' if up else 'down'})") for at, up in replicas.items())
    for device in status.devices:
        size = f", {_size(device.memory_bytes)}" if device.memory_bytes else ""
        units = counted(device.compute_units, "multiprocessor" if size else "thread")
        rows.append(("device", f"{device.name} ({device.target}), {units}{size}"))
    held = _use(memory.dataset_bytes, memory.dataset_capacity_bytes)
    hits = f"{cache.memory_hits:,} found in memory, {cache.disk_hits:,} on disk"
    rows += [
        ("datasets", f"{memory.dataset_count:,} held, {held}"),
        ("stored columns", _use(memory.stored_column_bytes, memory.stored_column_capacity_bytes)),
        ("kernels", f"{cache.compiles:,} compiled, {hits}, {cache.damaged_entries:,} damaged"),
        ("cache in memory", _use(cache.memory_bytes, cache.memory_capacity_bytes)),
        ("cache on disk", _use(cache.disk_bytes, cache.disk_capacity_bytes)),
        ("features", ", ".join(status.features) or "none"),
    ]
    limits = table((name, f"{limit:,}") for name, limit in sorted(status.limits.items()))
    console.report(f"{table(rows)}\n\nLimits:\n{limits}", **_fields(status), replicas=replicas)
    if down := [address for address, up in replicas.items() if not up]:
        return console.fail(Exit.UNAVAILABLE, f"not every replica answers: {', '.join(down)}")
    return Exit.OK


def _size(count: float) -> str:
    units = ["B", "KiB", "MiB", "GiB", "TiB"]
    while count >= 1024 and len(units) > 1:
        count, units = count / 1024, units[1:]
    return f"{count:.4g} {units[0]}"


def _use(used: int, capacity: int) -> str:
    return f"{_size(used)} of {_size(capacity)}"


def _fields(message: Message) -> dict[str, Any]:
    """Protobuf's own JSON would leave out zeros, and give 64-bit numbers as strings."""

    def plain(value: Any) -> Any:
        if isinstance(value, Message):
            return _fields(value)
        if isinstance(value, str | int | float):
            return value
        return dict(sorted(value.items())) if hasattr(value, "items") else list(map(plain, value))

    return {field.name: plain(getattr(message, field.name)) for field in message.DESCRIPTOR.fields}

"""The connections of clients that were unpickled.

A Dask worker unpickles a client for each task, and keeps it as long as the task's result. With a
connection each, a few hundred tasks would leave it with as many threads and sockets.
"""

import hashlib
import weakref
from collections.abc import Hashable
from dataclasses import astuple
from pathlib import Path

from gradwire._transport.channel import check_not_forked
from gradwire._transport.cluster import Cluster
from gradwire._transport.connection_settings import ConnectionSettings, Tls
from gradwire._transport.seats import targets_of

_open: weakref.WeakValueDictionary[Hashable, Cluster] = weakref.WeakValueDictionary()


def shared_cluster(settings: ConnectionSettings) -> Cluster:
    """One that is as a new one would be. It is never closed, but ends when nothing refers to it."""
    check_not_forked()
    files = settings.token_file, *astuple(settings.tls or Tls())
    sharded = isinstance(settings.address, tuple) or len(targets_of(settings)) > 1
    key = settings, sharded, *(_digest(path) for path in files if path is not None)
    # With no lock, since connecting may be slow. Threads that race waste a connection.
    return _open.get(key) or _open.setdefault(key, Cluster(settings))


def _digest(path: str) -> bytes | None:
    try:
        return hashlib.sha256(Path(path).read_bytes()).digest()
    except OSError:
        return None  # Connecting will say what is wrong.

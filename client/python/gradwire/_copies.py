"""The connections of clients that were unpickled.

A Dask worker unpickles a client for each task, and keeps it as long as the task's result. With a
connection each, a few hundred tasks would leave it with as many threads and sockets.
"""

import weakref

from gradwire._channel import check_not_forked
from gradwire._cluster import Cluster
from gradwire._connection_settings import ConnectionSettings

_open: weakref.WeakValueDictionary[ConnectionSettings, Cluster] = weakref.WeakValueDictionary()


def shared_cluster(settings: ConnectionSettings) -> Cluster:
    """It is never closed, but ends when nothing refers to it."""
    check_not_forked()
    # With no lock, since connecting may be slow. Threads that race waste a connection.
    return _open.get(settings) or _open.setdefault(settings, Cluster(settings))

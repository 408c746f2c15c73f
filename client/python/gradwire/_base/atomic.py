"""Writes a file whole or not at all."""

import contextlib
import os
import secrets
import signal
import stat
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from gradwire._base.errors import InvalidArgumentError
from gradwire._base.signals import handling

# What a batch system, a closed terminal and a limit on CPU time end a process with.
_FATAL_SIGNALS = signal.SIGTERM, signal.SIGHUP, signal.SIGXCPU


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yields a new file, which takes the place of `path` unless the block raises or is killed.

    It has the old file's permissions before anything is written to it. A link is followed.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".gradwire-{secrets.token_hex(8)}.tmp")

    def die(number: signal.Signals) -> None:
        draft.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    with contextlib.ExitStack() as stack:
        for number in _FATAL_SIGNALS:
            stack.enter_context(handling(number, partial(die, number)))
        stack.callback(draft.unlink, missing_ok=True)
        old = target.stat() if target.exists() else None
        with open(draft, "xb", opener=partial(os.open, mode=0o600 if old else 0o666)) as file:
            if old:
                _take_permissions(file.fileno(), old)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)


def _take_permissions(descriptor: int, old: os.stat_result) -> None:
    """As far as this user may give them, and this file system keeps them."""
    mode = stat.S_IMODE(old.st_mode)
    try:
        os.fchown(descriptor, -1, old.st_gid)
    except OSError:  # The new file's group gets no more than everyone had.
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with contextlib.suppress(OSError):
        os.fchown(descriptor, old.st_uid, -1)
    with contextlib.suppress(OSError):
        os.fchmod(descriptor, mode)


def write_whole(path: Path, content: bytes) -> None:
    """A failure leaves what was there before."""
    try:
        if path.exists() and not path.is_file():  # Such as a pipe, which must not be replaced.
            path.write_bytes(content)
            return
        with replacing(path) as file:
            file.write(content)
    except OSError as error:
        raise InvalidArgumentError(f"cannot write {str(path)!r}: {error.strerror}") from None

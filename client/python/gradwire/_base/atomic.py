"""Writes a file whole or not at all."""

import contextlib
import os
import secrets
from pathlib import Path

from gradwire._base.errors import InvalidArgumentError


def write_whole(path: Path, content: bytes) -> None:
    """A failure leaves what was there before."""
    try:
        if path.exists() and not path.is_file():  # Such as a pipe, which must not be replaced.
            path.write_bytes(content)
            return
        target = path.resolve()
        temporary = target.with_name(f".gradwire-{secrets.token_hex(8)}.tmp")
        try:
            with temporary.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            with contextlib.suppress(FileNotFoundError):
                temporary.unlink()
    except OSError as error:
        raise InvalidArgumentError(f"cannot write {str(path)!r}: {error.strerror}") from None

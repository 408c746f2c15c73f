"""Checks where results will go before the work starts."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from gradwire._base.errors import InvalidArgumentError


def check_suffix(path: Path, suffixes: Sequence[str]) -> None:
    if path.suffix.lower() not in suffixes:
        raise InvalidArgumentError(f"--output {path}: the name must end in {' or '.join(suffixes)}")


def check(outputs: Sequence[Path], inputs: Iterable[str | Path]) -> None:
    """Refuses an output that is an input under any name, that comes twice, or cannot be written."""
    read = {_identity(Path(path)): path for path in inputs}
    written: set[object] = set()
    for path in outputs:
        try:
            identity = _identity(path)
            if identity in read:
                raise InvalidArgumentError(
                    f"writing {path} would destroy the input {read[identity]}"
                )
            if identity in written:
                raise InvalidArgumentError(f"two outputs would both be written to {path}")
            written.add(identity)
            if path.exists():
                if not path.is_file():
                    raise InvalidArgumentError(f"cannot write {path}: it is not a regular file")
                path.open("ab").close()
            tempfile.TemporaryFile(dir=_target(path).parent).close()
        except OSError as cause:
            raise InvalidArgumentError(f"cannot write {path}: {cause.strerror}") from None


def _target(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _identity(path: Path) -> object:
    try:
        status = path.stat()
    except FileNotFoundError:
        return _target(path)
    return status.st_dev, status.st_ino

"""All that the command line prints, and its exit codes."""

import enum
import json
import math
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from gradwire._base.errors import Error, InvalidArgumentError, UnavailableError
from gradwire._base.optional import MissingPackageError
from gradwire._base.printable import printable


class Exit(enum.IntEnum):
    OK = 0
    FAILURE = 1
    MISTAKE = 2
    INVALID = 3
    UNAVAILABLE = 4
    INTERRUPTED = 130  # As a shell reports a death by SIGINT,
    BROKEN_PIPE = 141  # one by SIGPIPE,
    TERMINATED = 143  # and one by SIGTERM.


class Terminated(KeyboardInterrupt):
    """SIGTERM, which ends a command as Ctrl-C does."""


def verdict_on(error: BaseException) -> tuple[Exit, str]:
    """The exit code that an exception stands for, and what to say of it."""
    if isinstance(error, Terminated):
        return Exit.TERMINATED, "terminated"
    if isinstance(error, KeyboardInterrupt):
        return Exit.INTERRUPTED, "interrupted"
    if isinstance(error, UnavailableError):
        return Exit.UNAVAILABLE, str(error)
    if isinstance(error, InvalidArgumentError | MissingPackageError):
        return Exit.MISTAKE, in_shell_terms(str(error))
    if isinstance(error, Error):
        return Exit.FAILURE, str(error)
    if isinstance(error, OSError) and error.strerror:
        return Exit.FAILURE, error.strerror + (f": {error.filename}" if error.filename else "")
    return Exit.FAILURE, f"{type(error).__name__}: {error}".removesuffix(": ")


def in_shell_terms(message: str) -> str:
    """The library's advice names Python's arguments."""
    message = message.replace(", and upload with model= or columns=", "")
    message = message.replace("select those inside with .where", "leave those out of the files")
    message = re.sub(r"(^|with )tree=(?=')", r"\1--tree ", message)
    return message.replace("with tree= ", "with --tree, --mc-tree or --generated-tree ")


def error_field(code: Exit, message: str) -> dict[str, Any]:
    return {"kind": code.name.lower(), "exit_code": int(code), "message": message}


def strict_json(document: Any, indent: int | None = 2) -> str:
    """JSON has no NaN or infinity, so they become null. The text is ASCII, with no controls."""
    return json.dumps(_finite(document), indent=indent, allow_nan=False).replace("\x7f", r"\u007f")


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def table(rows: Iterable[Sequence[str]]) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def write(stream: TextIO, text: str) -> None:
    """Writes text whatever the stream's encoding, and flushes it."""
    if not text.isascii():
        encoding = stream.encoding or "utf-8"
        text = text.encode(encoding, "backslashreplace").decode(encoding)
    stream.write(text)
    stream.flush()


def is_terminal() -> bool:
    return sys.stdout.isatty()


def complain(message: str) -> None:
    write(sys.stderr, f"gradwire: {printable(message, keep=chr(10))}\n")


class Console:
    """Standard output, which under --json gets exactly one document, whatever happens."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        # What `finish` prints. A command fills it as it goes, so a late failure loses nothing.
        # One that streams its own document sets it to None.
        self.document: dict[str, Any] | None = {}

    def report(self, text: str | None, **fields: Any) -> None:
        """Gives one finding, both for people and for programs."""
        if self.document is not None:
            self.document.update(fields)
        if text is not None and not self.as_json:
            write(sys.stdout, printable(text, keep="\n") + "\n")

    def fail(self, code: Exit, message: str) -> Exit:
        complain(message)
        if self.document is not None:
            self.document["error"] = error_field(code, message)
        return code

    def finish(self) -> None:
        if self.as_json and self.document is not None:
            write(sys.stdout, strict_json(self.document) + "\n")

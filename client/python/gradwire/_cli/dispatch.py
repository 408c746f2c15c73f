"""Runs the command that is asked for, and turns what it raises into an exit code."""

import contextlib
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import NoReturn

from gradwire._base.errors import Error
from gradwire._base.signals import handling
from gradwire._cli import arguments, check, evaluate, explain, fit, limit, status, toys
from gradwire._cli.console import Console, Exit, Terminated, complain, verdict_on

_COMMANDS = {
    "check": check,
    "explain": explain,
    "eval": evaluate,
    "fit": fit,
    "toys": toys,
    "limit": limit,
    "status": status,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit code."""
    words = list(sys.argv[1:] if argv is None else argv)
    for name in "stdout", "stderr":
        if getattr(sys, name) is None:  # Closed by the shell, as with 2>&-.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    console = Console(as_json="--json" in words)
    try:
        with handling(signal.SIGTERM, _terminate):
            code = _run(words, console)
        console.finish()
    except BrokenPipeError:
        # Or the interpreter would complain as it flushes standard output on its way out.
        with contextlib.suppress(OSError), open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        code = Exit.BROKEN_PIPE
    except (OSError, KeyboardInterrupt) as error:
        code, message = verdict_on(error)
        complain(message)
    return int(code)


def _terminate() -> NoReturn:
    raise Terminated


def _run(words: list[str], console: Console) -> Exit:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
            command, options = arguments.parse(words, _COMMANDS)
            code: Exit = command.run(options, console)
            return code
    except arguments.Answered:
        console.document = None
        return Exit.OK
    except BrokenPipeError:
        raise
    except (Error, OSError, MemoryError, KeyboardInterrupt) as error:
        return console.fail(*verdict_on(error))
    except Exception as error:
        complain(f"this is a bug in gradwire:\n{traceback.format_exc().rstrip()}")
        return console.fail(*verdict_on(error))

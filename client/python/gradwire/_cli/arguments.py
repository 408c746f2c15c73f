"""Parses the command line, and declares the options that commands share.

A command is a module with `add_arguments(parser)`, `run(options, console)` and `EXAMPLES`, whose
docstring is its help.
"""

import argparse
import re
from collections.abc import Callable, Mapping
from importlib import metadata
from types import ModuleType
from typing import Any, NoReturn

from gradwire._base.errors import InvalidArgumentError, unknown_name
from gradwire._client import Client, connect, local

_OVERVIEW = """\
examples:
  gradwire check model.py data.root
  gradwire fit model.py data.root --mc mc.root --plot mass mass.png
  gradwire fit --help

exit codes:
  0  success
  1  another failure, such as a full disk or a server out of memory
  2  a mistake in the command, the model or a file
  3  the fit found no valid minimum, or check or eval met invalid events
  4  the server cannot be started or reached, or refuses your token; or status finds a replica down
"""


class Answered(Exception):
    """The help or the version has been printed, and there is no more to do."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings
        )
        # Before Python 3.13, argparse takes -1e-3 for an option.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        raise InvalidArgumentError(f"{message}\nSee '{self.prog} --help'.")

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        raise Answered


def parse(
    words: list[str], commands: Mapping[str, ModuleType]
) -> tuple[ModuleType, argparse.Namespace]:
    name = words[0] if words else ""
    if name not in commands:
        _answer_without_command(words, commands)
    command = commands[name]
    parser = _Parser(
        prog=f"gradwire {name}",
        usage=f"%(prog)s {command.USAGE}",
        description=command.__doc__,
        epilog=f"examples:\n{command.EXAMPLES}",
    )
    command.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    server = parser.add_argument_group("server")
    server.add_argument(
        "--server",
        metavar="ADDRESS",
        help="HOST:PORT or unix:PATH, or replicas with commas; by default a private one starts",
    )
    server.add_argument(
        "--backend", choices=("auto", "cuda", "cpu", "reference"), help="of a private server"
    )
    server.add_argument("--threads", type=at_least(1), metavar="N", help="of a private server")
    access = _add_access_options(parser)
    if any(word.partition("=")[0] == "--token" for word in words):  # argparse would repeat it.
        parser.error("other users can read a command line: use --token-file or GRADWIRE_TOKEN")
    options = parser.parse_intermixed_args(words[1:])  # So that files may follow options.
    options.access = {action.dest: getattr(options, action.dest) for action in access}
    for action in access:
        if options.server is None and options.access[action.dest] is not None:
            parser.error(f"{action.option_strings[0]} is for a server named by --server")
    if options.server is not None and (options.backend or options.threads):
        parser.error("--backend and --threads are for a private server, not one named by --server")
    return command, options


def _add_access_options(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    """Each is named as the argument of `connect` that it gives."""
    add = parser.add_argument_group(
        "access to --server",
        "Each has a variable, such as GRADWIRE_TLS_CA. GRADWIRE_TOKEN holds a token itself.",
    ).add_argument
    return [
        add("--token-file", metavar="FILE", help="holds your token"),
        add("--tls", action=argparse.BooleanOptionalAction, help="encrypt the connection"),
        add("--tls-ca", metavar="FILE", help="the authority to check the server by; implies --tls"),
        add("--tls-cert", metavar="FILE", help="your certificate, for mutual TLS"),
        add("--tls-key", metavar="FILE", help="its key"),
        add(
            "--allow-plaintext-token",
            action="store_true",
            default=None,
            help="send the token to another machine without TLS",
        ),
    ]


def _answer_without_command(words: list[str], commands: Mapping[str, ModuleType]) -> NoReturn:
    summaries = (f"  {n:9}{str(c.__doc__).splitlines()[0]}" for n, c in commands.items())
    parser = _Parser(
        prog="gradwire",
        usage="%(prog)s COMMAND [options]",
        description="Fits models to events, on a gradwire server.\n\ncommands:\n"
        + "\n".join(summaries),
        epilog=_OVERVIEW,
    )
    parser.add_argument("--version", action="version", version=metadata.version("gradwire"))
    if words and not words[0].startswith("-"):
        parser.error(str(unknown_name("command", words[0], commands)))
    parser.parse_known_args(words)
    parser.error(f"the first word must be a command: {', '.join(commands)}")


def at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,20}", text) or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} up")
        return int(text)

    return whole_number


def open_client(options: argparse.Namespace) -> Client:
    if options.server is not None:
        addresses = options.server.split(",")
        addresses = [a.strip() for a in addresses if a.strip()] if addresses[1:] else options.server
        return connect(addresses, **options.access)
    return local(threads=options.threads, backend=options.backend or "auto")

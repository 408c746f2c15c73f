"""The files of events that a command names, and the options that say how to read them."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gradwire._base.errors import InvalidArgumentError
from gradwire._client import Client
from gradwire._handles.dataset import Dataset
from gradwire._readers.events import Events
from gradwire._readers.opening import expand_pattern, is_root_file, open_sources
from gradwire._readers.selection import refuse_unmentioned_weights

FILES_HELP = "ROOT, Parquet, Arrow, CSV or NumPy files, or quoted patterns for them"


@dataclass(frozen=True)
class EventFiles:
    """The files of one dataset."""

    role: str  # "data", or the option that names them.
    paths: tuple[str, ...]
    weights: str | None
    ignore_weights: bool
    tree: str | None

    def check(self, columns: Sequence[str]) -> None:
        """Reads only the files' headers, so that a mistake shows before anything slow starts."""
        sources = open_sources(self.paths, self.tree)
        Events(sources, columns, self.weights)
        if self.weights is not None or self.ignore_weights:
            return
        prefix = _prefix(self.role)
        advice = f"--{prefix}weights {{}} to apply it, or --no-{prefix}weights"
        for source in sources:
            refuse_unmentioned_weights(source.label, source.fields, advice)

    def one_by_one(self) -> list["EventFiles"]:
        """Each file as a dataset of its own. Only a ROOT file has a tree."""
        return [
            replace(self, paths=(path,), tree=self.tree if is_root_file(path) else None)
            for path in self.paths
        ]

    def has_column(self, name: str) -> bool:
        return name in open_sources(self.paths, self.tree)[0].fields

    def upload(self, client: Client, columns: Sequence[str]) -> Dataset:
        return client.upload(self.paths, weights=self.weights, columns=columns, tree=self.tree)


class Once(argparse.Action):
    """Two weights may be meant as their product, so the last must not simply win."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest) not in (None, values):
            parser.error(f"{option_string} is given twice, but one applies to all of its files")
        setattr(namespace, self.dest, values)


def add_arguments(parser: argparse.ArgumentParser, data_count: str, **others: str) -> None:
    """`data_count` is argparse's nargs. `others` has the help of each further dataset."""
    parser.add_argument("data", nargs=data_count, metavar="DATA", help=FILES_HELP)
    group = parser.add_argument_group("events")
    for role, purpose in {"data": "", **others}.items():
        _add_dataset(group, role, purpose)


def _add_dataset(group: argparse._ArgumentGroup, role: str, purpose: str) -> None:
    prefix, files = _prefix(role), "the data" if role == "data" else f"--{role}"
    if role != "data":
        group.add_argument(f"--{role}", nargs="+", action="extend", metavar="FILE", help=purpose)
    group.add_argument(
        f"--{prefix}weights", action=Once, metavar="COLUMN", help=f"the weights of {files}"
    )
    group.add_argument(
        f"--no-{prefix}weights", action="store_true", help="ignore a column named 'weight' there"
    )
    group.add_argument(
        f"--{prefix}tree", action=Once, metavar="NAME", help=f"the ROOT tree of {files}"
    )


def from_options(options: argparse.Namespace, role: str) -> EventFiles | None:
    prefix = _prefix(role)
    flags = f"{prefix}weights", f"no-{prefix}weights", f"{prefix}tree"
    weights, ignore, tree = (getattr(options, flag.replace("-", "_")) for flag in flags)
    if weights is not None and ignore:
        raise InvalidArgumentError(f"--{flags[0]} and --{flags[1]} contradict each other")
    if patterns := getattr(options, role):
        return EventFiles(role, expand_all(patterns), weights, ignore, tree)
    if weights is not None or ignore or tree is not None:
        files = "data files" if role == "data" else f"--{role}"
        raise InvalidArgumentError(f"--{', --'.join(flags)} mean nothing without {files}")
    return None


def expand_all(patterns: Sequence[str]) -> tuple[str, ...]:
    return tuple(path for pattern in patterns for path in expand_pattern(pattern))


def _prefix(role: str) -> str:
    return "" if role == "data" else f"{role}-"

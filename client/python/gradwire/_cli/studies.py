"""What the commands `toys` and `limit` share: a likelihood, a seed, and a plot."""

import argparse
import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from gradwire._base.errors import InvalidArgumentError
from gradwire._cli import event_files, models, outputs
from gradwire._cli.arguments import at_least, open_client
from gradwire._fitting.figures import picture_format
from gradwire._likelihood.likelihood import Likelihood


def add_arguments(parser: argparse.ArgumentParser, plotted: str) -> argparse._ArgumentGroup:
    """Returns the group for the command's own options."""
    models.add_arguments(parser)
    event_files.add_arguments(parser, "+", mc="the simulation, after the detector and all cuts")
    group = parser.add_argument_group("the study")
    group.add_argument(
        "--extended", action="store_true", help="the model gives the yield, which then fluctuates"
    )
    group.add_argument(
        "--seed", type=at_least(0), default=0, metavar="N", help="of the toys (default: 0)"
    )
    group.add_argument("--plot", type=Path, metavar="FILE", help=f"draw {plotted}")
    return group


@contextlib.contextmanager
def likelihood(options: argparse.Namespace, saved: Sequence[Path] = ()) -> Iterator[Likelihood]:
    """It first checks that the plot, and any other file that will be `saved`, can be written."""
    model = models.load(options)
    given = {role: event_files.from_options(options, role) for role in ("data", "mc")}
    files = {role: each for role, each in given.items() if each is not None}
    columns = list(model.expression.column_names)
    for each in files.values():
        each.check(columns)
    if options.plot is not None:
        picture_format(options.plot)
        saved = [*saved, options.plot]
    outputs.check(saved, [*model.inputs, *(p for each in files.values() for p in each.paths)])
    with open_client(options) as client:
        datasets = {role: each.upload(client, columns) for role, each in files.items()}
        # An extended model expects some number of events, so none is a result too.
        if not datasets["data"].row_count and not options.extended:
            raise InvalidArgumentError("the data files have no events")
        yield client.likelihood(
            model.expression, datasets["data"], datasets.get("mc"), extended=options.extended
        )

"""Generate and fit toy experiments, and print their biases and pulls.

The truth is the model's start values, which --at and --set change. A toy has as many events as the
data or, with --extended, a Poisson count of the model's yield.
"""

import argparse
from pathlib import Path

from gradwire._cli import outputs, studies
from gradwire._cli.arguments import at_least
from gradwire._cli.console import Console, Exit
from gradwire._fitting.toys import toys

USAGE = "MODEL DATA ... [--mc FILE ...] [options]"
EXAMPLES = """\
  gradwire toys model.py data.root --extended --at result.json --toys 10000 --plot pulls.png
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = studies.add_arguments(parser, "the pulls")
    group.add_argument(
        "--toys", type=at_least(1), default=1000, metavar="N", help="how many (default: 1000)"
    )
    group.add_argument("--output", type=Path, metavar="FILE", help="save every toy's fit, as .json")


def run(options: argparse.Namespace, console: Console) -> Exit:
    saved = [] if options.output is None else [options.output]
    for path in saved:
        outputs.check_suffix(path, [".json"])
    with studies.likelihood(options, saved) as nll:
        study = toys(nll, options.toys, seed=options.seed)
    valid = int(study.valid.sum())
    try:
        for path in saved:
            study.save(path)
    finally:  # A study is dear, so it is printed even if the disk is full.
        summary = {name: each._asdict() for name, each in study.summary.items()}
        console.report(
            repr(study), toys=len(study), valid=valid, truth=study.truth, summary=summary
        )
    if options.plot is not None:
        study.save_plot(options.plot)
    return Exit.OK if valid else console.fail(Exit.INVALID, "no toy has a valid minimum")

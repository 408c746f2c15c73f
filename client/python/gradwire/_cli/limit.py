"""Fit a model, and set an upper limit on one parameter by CLs.

The limit is from the asymptotic formulae or, if there are too few events for those, from toys.
"""

import argparse

from gradwire._cli import studies
from gradwire._cli.arguments import at_least
from gradwire._cli.console import Console, Exit
from gradwire._fitting.single import fit

USAGE = "MODEL DATA ... --parameter NAME [--mc FILE ...] [options]"
EXAMPLES = """\
  gradwire limit model.py data.root --extended --parameter ns --fix mean=5.28 --plot cls.png
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = studies.add_arguments(parser, "CLs with its expected bands")
    group.add_argument(
        "--parameter", required=True, metavar="NAME", help="the one that is 0 for no signal"
    )
    group.add_argument(
        "--level", type=float, default=0.95, help="the confidence level (default: 0.95)"
    )
    group.add_argument(
        "--method", choices=["asymptotic", "toys"], help="default: by the number of events"
    )
    group.add_argument("--toys", type=at_least(1), metavar="N", help="how many at each value")


def run(options: argparse.Namespace, console: Console) -> Exit:
    with studies.likelihood(options) as nll:
        result = fit(nll)
        console.report(f"{result}\n", values=result.values, errors=result.errors)
        if not result.converged:
            return console.fail(Exit.INVALID, f"the fit found no valid minimum ({result.status})")
        limit = result.upper_limit(
            options.parameter,
            options.level,
            method=options.method,
            toys=options.toys,
            seed=options.seed,
        )
    fields = "name", "level", "observed", "error", "expected", "method", "toys", "failed"
    console.report(repr(limit), limit={field: getattr(limit, field) for field in fields})
    if options.plot is not None:
        limit.save_plot(options.plot)
    return Exit.OK

"""The plots that `gradwire fit --plot` asks for."""

import argparse
from dataclasses import dataclass
from pathlib import Path

from gradwire._base.errors import InvalidArgumentError, unknown_name
from gradwire._cli import models
from gradwire._cli.arguments import at_least
from gradwire._cli.event_files import EventFiles
from gradwire._fitting.figures import picture_format
from gradwire._fitting.projections import bin_edges
from gradwire._model.expression import REAL, Expression, floating
from gradwire._model.leaves import column

_BINS = 50


@dataclass(frozen=True, eq=False)
class Plot:
    name: str
    expression: Expression
    path: Path
    bins: int
    range: tuple[float, float] | None
    log: bool
    inputs: tuple[Path, ...]  # Any file that the expression came from.


class _OfTheLastPlot(argparse.Action):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        if not namespace.plot:
            parser.error(f"{option_string} must follow the --plot that it is for")
        namespace.plot[-1].append((self.dest, values))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("plots (--bins, --range and --log follow their --plot)")
    group.add_argument(
        "--plot",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "FILE"),
        help="draw data and fit in a .png, .pdf or .svg file; NAME is a column, an expression in "
        "the model's Python file, or FILE.py:NAME; may be repeated",
    )
    group.add_argument(
        "--bins", action=_OfTheLastPlot, type=at_least(1), metavar="N", help=f"default: {_BINS}"
    )
    group.add_argument(
        "--range",
        action=_OfTheLastPlot,
        nargs=2,
        type=float,
        metavar=("LOW", "HIGH"),
        help="default: the observable's range, or else the span of the data",
    )
    group.add_argument("--log", action=_OfTheLastPlot, nargs=0, help="a logarithmic vertical axis")


def from_options(options: argparse.Namespace, model: models.Model, data: EventFiles) -> list[Plot]:
    """Refuses now what would fail after the fit."""
    plots = []
    for name, path, *given in options.plot:
        settings = dict(given)
        span = tuple(settings["range"]) if "range" in settings else None
        bins = settings.get("bins", _BINS)
        bin_edges(bins, span)
        picture_format(Path(path))
        label, expression, inputs = _variable(name, model, data)
        expression = floating(f"--plot {name}", expression, REAL)
        known = [p.name for p in model.expression.parameters]
        for parameter in expression.parameters:
            if not parameter.fixed and parameter.name not in known:
                fault = unknown_name("fitted parameter", parameter.name, known)
                raise InvalidArgumentError(f"--plot {name}: {fault}")
        plots.append(Plot(label, expression, Path(path), bins, span, "log" in settings, inputs))
    return plots


def _variable(
    name: str, model: models.Model, data: EventFiles
) -> tuple[str, Expression, tuple[Path, ...]]:
    file, _, variable = name.rpartition(":")
    if file.endswith(".py"):
        other = models.read(name)
        return variable, other.expression, other.inputs
    if model.python is not None and model.python.has_expression(name) and not data.has_column(name):
        named = model.python.expression(name)
        if named.column_names:  # A parameter is no variable to plot, so a column was meant.
            return name, named, ()
    return name, column(name), ()

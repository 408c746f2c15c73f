"""Fit a model to events.

With --mc the likelihood is normalised by that simulation. Without it, a model is normalised over
the ranges of its observables, and one that has none must already be a density. It prints the
parameters, and the fit fractions of a model with tags. An AmpTools configuration needs no other
argument, and gives its .fit file too.
"""

import argparse
import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from gradwire._base.errors import Error, InvalidArgumentError
from gradwire._cli import configured_fit, event_files, models, outputs, plots
from gradwire._cli.arguments import at_least, open_client
from gradwire._cli.console import Console, Exit, verdict_on
from gradwire._fitting.fit_set import FitSet
from gradwire._fitting.many import fit_many
from gradwire._fitting.result import FitResult
from gradwire._fitting.single import fit
from gradwire._handles.dataset import Dataset
from gradwire._likelihood.likelihood import Likelihood
from gradwire._model.expression import Expression, as_intensity
from gradwire._model.observables import observables_of

USAGE = "MODEL DATA ... [--mc FILE ...] [options], or FILE.cfg [options]"
EXAMPLES = """\
  gradwire fit model.py data.csv
  gradwire fit etapi.cfg --starts 20
  gradwire fit model.json data.root --weights sweight --mc mc.root --fix mass=0.775
  gradwire fit model.py 'data/*.parquet' --mc 'mc/*.parquet' --extended \\
      --starts 50 --bootstrap 200 --seed 1 --output result.json \\
      --plot mass mass.png --bins 40 --range 1 2 --plot cos_theta angle.pdf
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser)
    event_files.add_arguments(
        parser,
        "*",
        mc="the simulation, after the detector and all cuts",
        generated="the simulation before the detector: fit fractions are taken over it, and so are "
        "plots if there is no --mc",
    )
    group = parser.add_argument_group("the fit")
    group.add_argument(
        "--extended",
        action="store_true",
        help="fit the yield too; needs --mc, or a model with observables",
    )
    group.add_argument(
        "--errors",
        choices=["hessian", "sandwich"],
        help="take the data's weights for counts of events (hessian) or for the weights of single "
        "events (sandwich); needed if they could be either",
    )
    group.add_argument(
        "--starts", type=at_least(1), metavar="N", help="fit from N starts, and keep the best"
    )
    group.add_argument(
        "--bootstrap", type=at_least(2), metavar="N", help="fit N resamplings of the data too"
    )
    group.add_argument(
        "--seed", type=at_least(0), metavar="N", help="of --starts and --bootstrap (default: 0)"
    )
    group.add_argument(
        "--output", type=Path, metavar="FILE", help="save the result, as .json or AmpTools' .fit"
    )
    configured_fit.add_arguments(parser)
    plots.add_arguments(parser)


def run(options: argparse.Namespace, console: Console) -> Exit:
    if options.seed is not None and not (options.starts or options.bootstrap):
        raise InvalidArgumentError("--seed means nothing without --starts or --bootstrap")
    if configured_fit.is_configuration(options):
        analysis, written = configured_fit.prepare(options)
        with open_client(options) as client:
            likelihood = analysis.likelihood(client)
            return _deliver(_minimise(likelihood, options), None, {}, [], written, console)
    if not options.data:
        raise InvalidArgumentError("the fit needs DATA, the files of events")
    model = models.load(options)
    given = {role: event_files.from_options(options, role) for role in ("data", "mc", "generated")}
    files = {role: each for role, each in given.items() if each is not None}
    _check_options(options, model.expression)
    wanted = plots.from_options(options, model, files["data"])

    columns = {role: list(model.expression.column_names) for role in files}
    for plot in wanted:
        for role in files.keys() & {"data", "mc" if "mc" in files else "generated"}:
            columns[role] += plot.expression.column_names
    for role, each in files.items():
        each.check(columns[role])
    written = [plot.path for plot in wanted]
    if options.output is not None:
        outputs.check_suffix(options.output, [".json"])
        written.append(options.output)
    sources = (path for each in files.values() for path in each.paths)
    outputs.check(written, [*model.inputs, *sources, *(p for plot in wanted for p in plot.inputs)])

    with open_client(options) as client:
        datasets = {role: each.upload(client, columns[role]) for role, each in files.items()}
        for role, dataset in datasets.items():
            if not dataset.row_count:
                raise InvalidArgumentError(f"the {role} files have no events")
        likelihood = client.likelihood(
            model.expression, datasets["data"], datasets.get("mc"), extended=options.extended
        )
        outcome = _minimise(likelihood, options)
        saved = [] if options.output is None else [options.output]
        return _deliver(outcome, model.expression, datasets, wanted, saved, console)


def _check_options(options: argparse.Namespace, model: Expression) -> None:
    can_sum = bool(options.mc or observables_of(model))
    faults = {
        "--extended needs --mc, or a model with observables, to predict the yield": options.extended
        and not can_sum,
        "--plot needs events to weight by the fit: give --mc or, for a model that is already "
        "normalised, --generated": options.plot and not (can_sum or options.generated),
        "a fit needs a real model, but this one is complex; gw.norm_sqr or gw.real makes it "
        "real": as_intensity(model).kind != "real",
        "the model has no free parameters to fit": all(p.fixed for p in model.parameters),
    }
    for message, applies in faults.items():
        if applies:
            raise InvalidArgumentError(message)


def _minimise(likelihood: Likelihood, options: argparse.Namespace) -> FitResult | FitSet:
    if not (options.starts or options.bootstrap):
        return fit(likelihood, errors=options.errors)
    starts, bootstrap, seed = options.starts or 1, options.bootstrap or 0, options.seed or 0
    return fit_many(
        likelihood, starts=starts, bootstrap=bootstrap, seed=seed, errors=options.errors
    )


def _deliver(
    outcome: FitResult | FitSet,
    model: Expression | None,
    datasets: dict[str, Dataset],
    wanted: list[plots.Plot],
    saved: list[Path],
    console: Console,
) -> Exit:
    """A fit is dear, so no step's failure stops the others, and not even a closed pipe does."""
    failures: list[Exception] = []

    @contextlib.contextmanager
    def step(name: str) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError as error:
            failures.append(error)
        except (Error, OSError) as error:
            code, message = verdict_on(error)
            console.fail(code, f"{name}: {message}")
            failures.append(error)

    for output in saved:
        with step("the result was not saved"):
            outcome.save(output)
    with step("the result was not printed"):
        console.report(repr(outcome), result=json.loads(outcome.to_json()))
    best = outcome if isinstance(outcome, FitResult) else outcome.best
    valid = best is not None and best.valid

    role = "generated" if "generated" in datasets else "mc"
    if (
        best is not None
        and best.converged
        and model is not None
        and model.tags
        and role in datasets
    ):
        with step("there are no fit fractions"):
            fractions = outcome.fractions(model, over=datasets[role])
            console.report(
                f"\nFit fractions, over --{role}:\n{fractions}",
                fractions=fractions.to_dict(),
                fractions_over=role,
            )
    drawn: list[dict[str, object]] = []
    for plot in wanted if best is not None else []:
        with step(f"{plot.path} was not drawn"):
            assert best is not None
            over = datasets.get("mc", datasets.get("generated"))
            projection = best.projection(
                plot.expression, plot.bins, range=plot.range, over=over, label=plot.name
            )
            projection.save(plot.path, log=plot.log, title=None if valid else "NOT a valid minimum")
            outside = projection.outside_count
            drawn.append({"name": plot.name, "path": str(plot.path), "outside_count": outside})
            remark = f"; events outside its range: {outside:,}" if outside else ""
            console.report(f"Plotted {plot.name} in {plot.path}{remark}", plots=drawn)

    if not valid:
        status = "no start converged" if best is None else best.status
        return console.fail(Exit.INVALID, f"the fit found no valid minimum ({status})")
    for failure in failures:
        if not isinstance(failure, BrokenPipeError):
            return verdict_on(failure)[0]
    if failures:
        raise failures[0]
    return Exit.OK

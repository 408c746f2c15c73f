"""What `gradwire fit` does with an AmpTools configuration, which names its own model and files."""

import argparse
from pathlib import Path

from gradwire._base.errors import InvalidArgumentError
from gradwire._cli import outputs
from gradwire._cli.python_files import PythonFile
from gradwire._formats.model_sources import as_path
from gradwire._likelihood.from_amptools import Analysis

# What the configuration settles, or what needs a model of named columns.
_NOT_FOR_IT = "data mc generated weights mc_weights generated_weights tree mc_tree generated_tree"
_NOT_FOR_IT += " no_weights no_mc_weights no_generated_weights at set fix free plot"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("AmpTools (MODEL is then FILE.cfg, with no DATA)")
    group.add_argument(
        "--amplitudes",
        type=Path,
        metavar="FILE.py",
        help="a file whose dict 'amplitudes' has classes of your own; it is run",
    )


def is_configuration(options: argparse.Namespace) -> bool:
    found = Path(options.model).suffix.lower() == ".cfg"
    if options.amplitudes is not None and not found:
        raise InvalidArgumentError("--amplitudes is for an AmpTools configuration, FILE.cfg")
    return found


def prepare(options: argparse.Namespace) -> tuple[Analysis, list[Path]]:
    """Returns the files to write too: AmpTools' own, and any other that --output names."""
    for name in _NOT_FOR_IT.split():
        if getattr(options, name):
            what = "DATA" if name == "data" else f"--{name.replace('_', '-')}"
            raise InvalidArgumentError(f"{what} cannot be given with an AmpTools configuration")
    inputs = [] if options.amplitudes is None else [options.amplitudes]
    own = PythonFile(inputs[0]).functions("amplitudes") if inputs else None
    analysis = Analysis(as_path(options.model), own)

    written = []
    if options.output is not None:
        outputs.check_suffix(options.output, [".json", ".fit"])
        written.append(options.output)
    if not any(path.suffix.lower() == ".fit" for path in written):
        if Path(name := f"{analysis.source.name}.fit").name != name:
            raise InvalidArgumentError(
                f"the fit's name {analysis.source.name!r} is a path; give --output FILE.fit"
            )
        written.append(Path(name))
    outputs.check(written, [*inputs, *analysis.source.files])
    return analysis, written

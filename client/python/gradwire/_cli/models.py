"""Loads the model that a command names, and applies --set, --fix and --free."""

import argparse
from dataclasses import dataclass
from pathlib import Path

from gradwire._base.errors import InvalidArgumentError, unknown_name
from gradwire._cli.console import complain
from gradwire._cli.python_files import PythonFile
from gradwire._fitting.loading import load_result
from gradwire._fitting.result import FitResult
from gradwire._fitting.toy_study import ToyStudy
from gradwire._formats.model_files import load as load_saved
from gradwire._formats.model_sources import as_path
from gradwire._model.expression import Expression, describe
from gradwire._model.leaves import Parameter


@dataclass(frozen=True, eq=False)
class Model:
    expression: Expression
    inputs: tuple[Path, ...]  # The files that it was read from.
    python: PythonFile | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a saved model, a laddu JSON, or FILE.py[:NAME], where NAME (by default 'model') is "
        "an expression, a laddu model or a function that returns one; the file is run",
    )
    group = parser.add_argument_group("parameters (--set, --fix and --free may be repeated)")
    group.add_argument(
        "--at", type=Path, metavar="RESULT", help="take values from what 'fit --output' saved"
    )
    for flag, metavar, purpose in (
        ("--set", "NAME=VALUE", "give a parameter another value"),
        ("--fix", "NAME[=VALUE]", "hold a parameter constant"),
        ("--free", "NAME[=VALUE]", "let a fixed parameter vary"),
    ):
        group.add_argument(flag, action="append", default=[], metavar=metavar, help=purpose)


def load(options: argparse.Namespace) -> Model:
    model = read(options.model)
    if model.expression.kind not in ("real", "complex"):
        raise InvalidArgumentError(
            f"{options.model}: a model must be real or complex but is {describe(model.expression)}"
        )
    known = {p.name: p for p in model.expression.parameters}
    values, fixed = _settings(options, known)
    inputs = model.inputs
    if options.at is not None:
        unset = [p for name, p in known.items() if name not in values]
        values |= _from_result(options.at, unset)
        inputs += (options.at,)
    changed = {name: values.get(name, known[name].value) for name in (*values, *fixed)}
    freed = [name for name in changed if not fixed.get(name, known[name].fixed)]
    edited = model.expression.fix(changed).free(*freed) if changed else model.expression
    return Model(edited, inputs, model.python)


def read(text: str) -> Model:
    file, _, name = text.rpartition(":")
    if not file.endswith(".py"):
        file, name = text, "model"
    if not file.endswith(".py"):
        return Model(load_saved(file), (as_path(file),), None)
    python = PythonFile(as_path(file))
    return Model(python.expression(name), (python.path,), python)


def _from_result(path: Path, parameters: list[Parameter]) -> dict[str, float]:
    saved = load_result(path)
    if isinstance(saved, ToyStudy):
        raise InvalidArgumentError(f"--at {path}: it is a study of toys, and not one fit")
    result = saved if isinstance(saved, FitResult) else saved.best
    if result is None:
        raise InvalidArgumentError(f"--at {path}: none of its fits converged")
    if not result.converged:
        complain(f"warning: the fit in {path} did not end at a minimum ({result.status})")
    point = result.point
    if lacking := [p.name for p in parameters if not p.fixed and p.name not in point]:
        raise InvalidArgumentError(
            f"--at {path}: it has no value for {lacking[0]!r}; --set can give one"
        )
    return {p.name: point[p.name] for p in parameters if p.name in point}


def _settings(
    options: argparse.Namespace, known: dict[str, Parameter]
) -> tuple[dict[str, float], dict[str, bool]]:
    """The values that the options give, and what they fix or free."""
    values: dict[str, float] = {}
    fixed: dict[str, bool] = {}
    for flag in "set", "fix", "free":
        for text in getattr(options, flag):
            # A name may have an equals sign of its own, as in "wave[m=1]".
            name, _, number = text.rpartition("=")
            if text in known or "=" not in text:
                name = text
            if name not in known:
                raise InvalidArgumentError(f"--{flag}: {unknown_name('parameter', name, known)}")
            if flag != "set" and fixed.setdefault(name, flag == "fix") != (flag == "fix"):
                raise InvalidArgumentError(f"parameter {name!r} has both --fix and --free")
            if name == text and flag != "set":
                continue
            value = _number(f"--{flag} {text}", "" if name == text else number)
            if name in values and values[name] != value:
                raise InvalidArgumentError(f"parameter {name!r} is given two values")
            values[name] = value
    return values, fixed


def _number(place: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InvalidArgumentError(f"{place}: expected NAME=VALUE, with a number") from None

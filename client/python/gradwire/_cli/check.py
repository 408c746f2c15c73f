"""Validate a model and, if given, its files, without fitting.

Every file is read through, for missing columns and unreadable cells, and the model and its
gradient are evaluated on every event at the start point. A real model must be positive on the data.
"""

import argparse
import math
from dataclasses import asdict
from typing import Any

from gradwire._base.errors import InvalidArgumentError
from gradwire._cli import event_files, models
from gradwire._cli.arguments import open_client
from gradwire._cli.console import Console, Exit, counted, in_shell_terms, table
from gradwire._cli.event_files import EventFiles
from gradwire._client import Client
from gradwire._handles.dataset import Dataset
from gradwire._handles.kernel import Kernel
from gradwire._likelihood.ranges import check_within
from gradwire._model.expression import Expression, as_intensity
from gradwire._model.graph import walk
from gradwire._model.leaves import Parameter, row
from gradwire._model.observables import observables_of
from gradwire._readers.opening import open_sources

USAGE = "MODEL [DATA ...] [--mc FILE ...] [options]"
EXAMPLES = """\
  gradwire check model.py
  gradwire check model.json 'data/*.root' --weights sweight --mc mc.parquet
"""

_COLUMNS_SHOWN = 24


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser)
    event_files.add_arguments(parser, "*", mc="the simulation")


def run(options: argparse.Namespace, console: Console) -> Exit:
    model = as_intensity(models.load(options).expression)  # As a fit would take it.
    given = (event_files.from_options(options, role) for role in ("data", "mc"))
    datasets = [files for files in given if files is not None]
    findings: list[dict[str, Any]] = []
    with open_client(options) as client:
        is_real = model.kind == "real"
        kernel = client.compile(model, summand="log" if is_real else "value", gradient=True)
        _report_model(model, console)
        console.report(None, files=findings)
        for files in datasets:
            for file in files.one_by_one():  # So that a bad file hides no other's faults.
                findings.append(_examine(client, model, kernel, file))
                console.report(("\n" if len(findings) == 1 else "") + _describe(findings[-1]))

    if unreadable := sum(finding["error"] is not None for finding in findings):
        return console.fail(Exit.MISTAKE, f"{counted(unreadable, 'file')} cannot be used")
    for files in datasets:
        open_sources(files.paths, files.tree)  # It refuses a file that is listed twice.
        own = [finding for finding in findings if finding["role"] == files.role]
        if not any(finding["events"] for finding in own):
            return console.fail(Exit.MISTAKE, f"the {files.role} files have no events")
    if invalid := sum(finding["invalid_count"] for finding in findings):
        return console.fail(Exit.INVALID, f"the model is invalid at {counted(invalid, 'event')}")
    sums = [finding["model_sum"] for finding in findings if "model_sum" in finding]
    if sums and not 0 < sum(sums) < math.inf:
        message = f"the model's sum over --mc must be positive and finite but is {sum(sums)}"
        return console.fail(Exit.INVALID, message)
    console.report("\nNo fault found.")
    return Exit.OK


def _report_model(model: Expression, console: Console) -> None:
    parameters = model.parameters
    free = sum(not p.fixed for p in parameters)
    summary = [
        ("model", f"{model.kind}, {free} free and {len(parameters) - free} fixed parameters"),
        ("columns", ", ".join(model.column_names) or "none"),
        ("tags", ", ".join(model.tags) or "none"),
    ]
    text = table(summary)
    if parameters:
        rows = ((p.name, repr(p.value), _settings(p)) for p in parameters)
        text += "\n\n" + table([("parameter", "value", ""), *rows])
    fields = {
        "kind": model.kind,
        "columns": model.column_names,
        "tags": model.tags,
        "parameters": list(map(asdict, parameters)),
    }
    console.report(text, model=fields)


def _settings(parameter: Parameter) -> str:
    words = ["fixed"] if parameter.fixed else []
    if any(map(math.isfinite, parameter.bounds)):
        relation = "periodic over" if parameter.periodic else "within"
        words.append("{} [{:g}, {:g}]".format(relation, *parameter.bounds))
    if parameter.start_range is not None:
        words.append("random starts from [{:g}, {:g}]".format(*parameter.start_range))
    return ", ".join(words)


def _examine(client: Client, model: Expression, kernel: Kernel, file: EventFiles) -> dict[str, Any]:
    finding: dict[str, Any] = {"role": file.role, "path": file.paths[0], "error": None}
    is_real = model.kind == "real"
    try:
        file.check(model.column_names)
        with file.upload(client, model.column_names) as dataset:
            check_within(dataset, observables_of(model).values(), file.role)
            total = kernel.sum(dataset, gradient=True, log=is_real and file.role == "data")
            first = total.first_invalid_row
            finding |= {
                "events": dataset.row_count,
                "weight_sum": dataset.weight_sum if dataset.weighted else None,
                "invalid_count": total.invalid_count,
                "first_invalid": None if first is None else _event(model, dataset, first),
            }
            if is_real and file.role == "mc":
                finding["model_sum"] = total.value
    except InvalidArgumentError as error:
        finding["error"] = in_shell_terms(str(error))
    return finding


def _event(model: Expression, dataset: Dataset, number: int) -> dict[str, Any]:
    """What the model reads and gives at one row. Values are text, since JSON has no NaN."""
    inputs = {n._attribute.name: n for n in walk(model) if n._operation == "input"}
    with dataset.where(row() == number) as event:
        value = event.evaluate(model)[0]
        columns = event.evaluate(inputs) if inputs else {}
    return {
        "row": number,
        "place": dataset.locate(number),
        "value": str(value),
        "columns": {name: str(values[0].tolist()) for name, values in columns.items()},
    }


def _describe(finding: dict[str, Any]) -> str:
    head = f"{finding['role']} {finding['path']!r}: "
    if finding["error"] is not None:
        return f"{head}cannot be used\n  {finding['error']}"
    head += counted(finding["events"], "event")
    if finding["weight_sum"] is not None:
        head += f", whose weights add up to {finding['weight_sum']:.8g}"
    event = finding["first_invalid"]
    if event is None:
        return head
    # Those that are not finite first, as they are the likely cause.
    cells = sorted(event["columns"].items(), key=lambda cell: "n" not in cell[1])
    shown = [f"{name} = {value}" for name, value in cells[:_COLUMNS_SHOWN]]
    shown += ["..."] * (len(cells) > _COLUMNS_SHOWN)
    return (
        f"{head}; {finding['invalid_count']:,} invalid\n"
        f"  The first is {event['place']}, where {', '.join(shown) or 'no column is read'}.\n"
        f"  The model there is {event['value']}, {_fault(event['value'], finding['role'])}."
    )


def _fault(text: str, role: str) -> str:
    value = complex(text)
    if not math.isfinite(abs(value)):
        return "which is not finite"
    if role == "data" and "j" not in text and value.real <= 0:
        return "which is not positive"
    return "but its gradient is not finite"

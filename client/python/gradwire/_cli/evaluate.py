"""Give a model's value for each event.

There is one row of output for each row of input, in order, as CSV unless told otherwise. Memory
does not grow with the files. Weights are not applied.
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gradwire import _readers
from gradwire._base.arrays import Array
from gradwire._cli import event_files, models, outputs, value_writers
from gradwire._cli.arguments import open_client
from gradwire._cli.console import Console, Exit, counted, error_field, is_terminal

USAGE = "MODEL FILE ... [options]"
EXAMPLES = """\
  gradwire eval model.py data.root --set mass=0.77 | head
  gradwire eval model.py:amplitude 'mc/*.parquet' --gradient --output values.parquet
  gradwire eval model.py mc.root --at result.json --output intensities.csv
"""

_NUMBERS_A_BATCH = 1 << 21


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser)
    parser.add_argument("files", nargs="+", metavar="FILE", help=event_files.FILES_HELP)
    parser.add_argument(
        "--tree", action=event_files.Once, metavar="NAME", help="the ROOT tree to read"
    )
    parser.add_argument(
        "--gradient", action="store_true", help="add a column d/NAME for each free parameter"
    )
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="write a .csv, .json or .parquet file"
    )


def run(options: argparse.Namespace, console: Console) -> Exit:
    model, output = models.load(options), options.output
    paths = event_files.expand_all(options.files)
    if output is not None:
        outputs.check_suffix(output, value_writers.SUFFIXES)
        outputs.check([output], [*model.inputs, *paths])
    # A bar would tangle with values on the same terminal.
    progress = False if output is None and is_terminal() else None
    columns = model.expression.column_names
    events = _readers.chunks(paths, columns, tree=options.tree, progress=progress)

    summary: dict[str, Any] = {"events": 0, "invalid_count": 0, "first_invalid": None}
    with open_client(options) as client:
        kernel = client.compile(model.expression, gradient=options.gradient)
        names = ["value", *(f"d/{name}" for name in kernel.parameter_names if options.gradient)]
        if model.expression.kind == "complex":
            names = [f"{name}.{part}" for name in names for part in ("real", "imag")]
        batches = _sliced(events, max(1, _NUMBERS_A_BATCH // len(names)))
        with value_writers.open_writer(output, console.as_json, names, summary) as add:
            if output is None:
                console.document = None  # The writer has begun its own.
            for result in kernel.stream(batches, gradient=options.gradient):
                parts = [result.values, *([result.gradients] if options.gradient else [])]
                add(np.ascontiguousarray(np.column_stack(parts)).view(np.float64))
                summary["events"] += len(result.values)
                summary["invalid_count"] += result.invalid_count
                if result.invalid_count and summary["first_invalid"] is None:
                    row = result.first_invalid_row
                    summary["first_invalid"] = {"row": row, "place": events.locate(row)}
            if fault := _fault(summary):
                summary["error"] = error_field(Exit.INVALID, fault)
    if output is not None:
        text = f"Wrote {counted(summary['events'], 'event')} to {output}"
        console.report(text, output=str(output), columns=names, **summary)
    return console.fail(Exit.INVALID, fault) if fault else Exit.OK


def _sliced(chunks: Iterable[dict[str, Array]], rows: int) -> Iterator[dict[str, Array]]:
    """A narrow file's chunks are long, and many derivatives would make their results huge."""
    for chunk in chunks:
        for start in range(0, len(next(iter(chunk.values()))), rows):
            yield {name: values[start : start + rows] for name, values in chunk.items()}


def _fault(summary: dict[str, Any]) -> str:
    if not summary["invalid_count"]:
        return ""
    return (
        f"a result is not finite for {summary['invalid_count']:,} of "
        f"{counted(summary['events'], 'event')}; the first is {summary['first_invalid']['place']}"
    )

"""Show how the server would run a model.

The plan says what is computed once a dataset, once a point and once an event, and which sums
factorise. By default it is for a step of a fit, or for per-event values if the model is complex.
"""

import argparse
from dataclasses import asdict

from gradwire._cli import models
from gradwire._cli.arguments import at_least, open_client
from gradwire._cli.console import Console, Exit
from gradwire._handles.kernel import Summand
from gradwire._model.expression import as_intensity

USAGE = "MODEL [options]"
EXAMPLES = """\
  gradwire explain model.py
  gradwire explain model.py --free mass        # What does floating the mass cost?
  gradwire explain model.json --use events --show source --gpu-architecture 90
"""

_USES: dict[str, tuple[Summand | None, str]] = {
    "data": ("log", "The data term, a sum of w ln I"),
    "normalisation": ("value", "The normalisation, a sum of w I"),
    "events": (None, "Per-event results"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser)
    parser.add_argument("--use", choices=list(_USES), help="explain only this use of the model")
    parser.add_argument(
        "--derivatives",
        choices=("none", "gradient", "hessian"),
        default="gradient",
        help="default: gradient",
    )
    parser.add_argument(
        "--show",
        choices=("plan", "listing", "source"),
        default="plan",
        help="the plan (default), the validated kernel, or the generated code",
    )
    parser.add_argument(
        "--gpu-architecture",
        type=at_least(1),
        default=0,
        metavar="SM",
        help="as on such a GPU, 90 for sm_90; the server needs NVRTC but no GPU",
    )


def run(options: argparse.Namespace, console: Console) -> Exit:
    model = models.load(options).expression
    usual = ["data", "normalisation"] if as_intensity(model).kind == "real" else ["events"]
    uses = [options.use] if options.use else usual
    gradient, hessian = options.derivatives != "none", options.derivatives == "hessian"
    with open_client(options) as client:
        for use in uses:
            summand, heading = _USES[use]
            root = model if summand is None else as_intensity(model)
            kernel = client.compile(root, summand=summand, gradient=gradient, hessian=hessian)
            explanation = kernel.explain(
                summand=summand,
                gradient=gradient,
                hessian=hessian,
                gpu_architecture=options.gpu_architecture,
            )
            lines = [getattr(explanation, options.show).rstrip()]
            if options.show == "plan":
                lines += map(str, explanation.gpu_functions)
            if len(uses) > 1:
                lines.insert(0, ("" if use == uses[0] else "\n") + f"{heading}:\n")
            console.report("\n".join(lines), **{use: asdict(explanation)})
    return Exit.OK

"""One fit."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from gradwire._base.errors import Error, InvalidArgumentError, ResourceExhaustedError
from gradwire._base.progress import may_show, progress_bar
from gradwire._calls.fit_calls import fit_one
from gradwire._fitting.objectives import Objective, as_likelihoods
from gradwire._fitting.outcomes import Reader
from gradwire._fitting.result import ErrorChoice, FitResult
from gradwire._fitting.review import needs_review, with_rules_checked
from gradwire._fitting.spikes import spike_event
from gradwire._fitting.starts import check_starts
from gradwire._likelihood.likelihood import Likelihood
from gradwire._model.points import Point
from gradwire.v1 import fit_pb2

if TYPE_CHECKING:
    from gradwire._client import Client


def fit(
    likelihood: Objective,
    start: Point = None,
    *,
    errors: ErrorChoice = None,
    progress: bool | None = None,
    client: Client | None = None,
) -> FitResult:
    """Finds a minimum of a likelihood, and its errors. The whole fit runs in the server.

    The errors come from the exact Hessian or, if any data are weighted, from the sandwich. They
    include the noise of the simulation. Check `.valid` on the result.

    Args:
        likelihood: A likelihood, or any real expression of parameters and integrals, which is taken
            for -ln L.
        start: A dict by name, or an array. The default is the start values. If the likelihood is
            invalid there, the error names the event at fault.
        errors: "hessian" takes the weights for counts, and "sandwich" for the weights of single
            events. It is needed only if they could be either.
        progress: Whether to show a bar. By default there is one on a terminal.
        client: The server for an expression with no integral. By default a private one starts.

    Examples:
        >>> result = gw.fit(client.likelihood(model, data, extended=True))
    """
    (nll,) = as_likelihoods([likelihood], client, "gw.fit")
    result = _fit_once(nll, start, errors, progress)
    if not needs_review(nll):
        return result
    while isinstance(checked := with_rules_checked(nll, result), Likelihood):
        nll = checked
        result = _fit_once(nll, start, errors, progress)
    return checked


def _fit_once(
    nll: Likelihood, start: Point, errors: ErrorChoice, progress: bool | None
) -> FitResult:
    task = fit_pb2.FitTask()
    task.minimum.SetInParent()
    fixed = None
    if start is not None:
        first = nll._space.one(start, "a fit")
        check_starts(nll._space, first.free)
        task.start.extend(first.free[0].tolist())
        fixed = first.fixed
    reader = Reader(nll, fixed, errors)
    outcome: fit_pb2.FitOutcome | Error
    try:
        if may_show(progress):
            with progress_bar(progress, "Fitting", None, "steps") as bar:
                outcome = fit_one(reader.sent(), task, bar.update)
        else:
            outcome = fit_one(reader.sent(), task, None)
    except Error as error:
        outcome = error
    result = reader.result_or_raise(outcome)
    if result.status == "invalid" and result.objective == math.inf:
        raise InvalidArgumentError(result.notes[0])
    if result.status == "spike" and not isinstance(outcome, Error):
        return _with_spike_located(result, outcome.spike)
    return result


def _with_spike_located(result: FitResult, spike: fit_pb2.Spike) -> FitResult:
    first, *others = result.notes
    try:
        note = f"{first}: {spike_event(result.likelihood, spike, result.fixed)}"
    except ResourceExhaustedError as error:  # The verdict stands without the event.
        note = f"{first}, which was not looked for: {error}"
    return replace(result, notes=(note, *others))

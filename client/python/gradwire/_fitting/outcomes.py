"""Turns the server's outcomes into results."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal

import grpc

from gradwire._base.errors import Error, from_code
from gradwire._base.progress import Bar, may_show, progress_bar
from gradwire._calls.fit_calls import Fitter
from gradwire._calls.likelihoods import SentLikelihood
from gradwire._calls.sums import wrong_size
from gradwire._fitting.result import FitResult, Status
from gradwire._handles.dataset import locate_rows, with_rows_located
from gradwire._likelihood.likelihood import Likelihood
from gradwire._transport.cluster import Cluster
from gradwire.v1 import fit_pb2

_STATUSES: dict[int, Status] = {
    fit_pb2.FIT_STATUS_MINIMUM: "minimum",
    fit_pb2.FIT_STATUS_SINGULAR: "singular",
    fit_pb2.FIT_STATUS_SPIKE: "spike",
    fit_pb2.FIT_STATUS_UNCONVERGED: "unconverged",
    fit_pb2.FIT_STATUS_INVALID: "invalid",
    fit_pb2.FIT_STATUS_FAILED: "failed",
}
_CODES = {code.value[0]: code for code in grpc.StatusCode}


@contextmanager
def fitter_with_bar(
    cluster: Cluster, shown: bool | None, title: str, total: int
) -> Iterator[tuple[Fitter, Bar]]:
    """The bar counts fits. The server's reports keep its clock going while none ends."""
    with (
        progress_bar(shown, title, total, "fits") as bar,
        Fitter(cluster, (lambda _: bar.update(0)) if may_show(shown) else None) as fitter,
    ):
        yield fitter, bar


class Reader:
    """Reads the outcomes of one likelihood."""

    def __init__(self, likelihood: Likelihood, fixed: tuple[float, ...] | None) -> None:
        """`fixed` are the values at which the fits hold parameters, if not the declared ones."""
        space = likelihood._space
        self._likelihood, self._names, self._given = likelihood, space.names, fixed
        self._fixed = dict(zip(space.fixed_names, fixed or space.fixed_values, strict=True))

    def sent(self) -> SentLikelihood:
        """The likelihood to fit."""
        return self._likelihood._sent().with_fixed(self._given or ())

    def result(
        self, outcome: fit_pb2.FitOutcome | Error, start: Iterable[float] | None = None
    ) -> FitResult:
        """An error gives a failed result at `start`, or at the declared values."""
        names = self._names
        if isinstance(outcome, Error):
            values = self._likelihood.start if start is None else start
            return FitResult(
                "failed",
                math.nan,
                dict(zip(names, map(float, values), strict=True)),
                self._fixed.copy(),
                notes=self._located([str(outcome)]),
                _likelihood=self._likelihood,
            )
        if len(outcome.values) != len(names):
            raise wrong_size("values", len(outcome.values), len(names))
        if outcome.status not in _STATUSES:
            raise Error(f"the server ended a fit with the unknown status {outcome.status}")
        method: Literal["hessian", "sandwich", "none"] = "none"
        errors = None
        if outcome.HasField("errors"):
            sent = outcome.errors
            if len(sent.covariance) != len(names) ** 2:
                raise wrong_size("covariance", len(sent.covariance), len(names) ** 2)
            method, errors = "sandwich" if sent.sandwich else "hessian", sent.SerializeToString()
        return FitResult(
            _STATUSES[outcome.status],
            outcome.objective,
            dict(zip(names, outcome.values[:], strict=True)),
            self._fixed.copy(),
            method,
            tuple([names[k] for k in outcome.undetermined[:]]),
            outcome.effective_mc_size if outcome.HasField("effective_mc_size") else None,
            self._located(outcome.notes[:]),
            errors,
            self._likelihood,
        )

    def result_or_raise(self, outcome: fit_pb2.FitOutcome | Error) -> FitResult:
        """Raises the error of a fit that failed."""
        if isinstance(outcome, Error):
            error = outcome
        elif outcome.status == fit_pb2.FIT_STATUS_FAILED:
            code = _CODES.get(outcome.failure_code, grpc.StatusCode.UNKNOWN)
            error = from_code(code, "; ".join(outcome.notes))
        else:
            return self.result(outcome)
        locate_rows(error, self._likelihood._datasets)
        raise error

    def with_simulation_size(
        self, result: FitResult, outcome: fit_pb2.FitOutcome | Error
    ) -> FitResult:
        """Adds the answer to a SimulationSize task."""
        if isinstance(outcome, Error) or outcome.status == fit_pb2.FIT_STATUS_FAILED:
            cause = outcome if isinstance(outcome, Error) else "; ".join(outcome.notes)
            notes = self._located([f"the simulation was not sized: {cause}"])
            return replace(result, notes=result.notes + notes)
        size = outcome.effective_mc_size if outcome.HasField("effective_mc_size") else None
        notes = self._located(outcome.notes[:])
        return replace(result, effective_mc_size=size, notes=result.notes + notes)

    def _located(self, notes: Iterable[str]) -> tuple[str, ...]:
        return tuple([with_rows_located(note, self._likelihood._datasets) for note in notes])

"""Turns the server's outcomes into results."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Literal

import grpc

from gradwire._base.errors import Error, InvalidArgumentError, from_code
from gradwire._base.progress import Bar, may_show, progress_bar
from gradwire._calls.fit_calls import Fitter
from gradwire._calls.likelihoods import SentLikelihood
from gradwire._calls.sums import wrong_size
from gradwire._fitting.result import ErrorChoice, FitResult, Simulation, Status
from gradwire._handles.dataset import locate_rows, with_rows_located
from gradwire._likelihood.likelihood import Likelihood
from gradwire._likelihood.traces import LikelihoodTrace
from gradwire._transport.cluster import Cluster
from gradwire.v1 import fit_pb2

STATUSES: dict[int, Status] = {
    fit_pb2.FIT_STATUS_MINIMUM: "minimum",
    fit_pb2.FIT_STATUS_SINGULAR: "singular",
    fit_pb2.FIT_STATUS_SPIKE: "spike",
    fit_pb2.FIT_STATUS_UNCONVERGED: "unconverged",
    fit_pb2.FIT_STATUS_INVALID: "invalid",
    fit_pb2.FIT_STATUS_FAILED: "failed",
    fit_pb2.FIT_STATUS_IMPOSSIBLE: "impossible",
}
_SIMULATIONS: dict[int, Simulation] = {
    fit_pb2.SIMULATION_RANDOM: "random",
    fit_pb2.SIMULATION_EXACT: "exact",
    fit_pb2.SIMULATION_MIXED: "mixed",
    fit_pb2.SIMULATION_LEFT_OUT: "left out",
}
_METHODS = {
    None: fit_pb2.ERROR_METHOD_UNSPECIFIED,
    "hessian": fit_pb2.ERROR_METHOD_HESSIAN,
    "sandwich": fit_pb2.ERROR_METHOD_SANDWICH,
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

    def __init__(
        self, likelihood: Likelihood, fixed: tuple[float, ...] | None, errors: ErrorChoice
    ) -> None:
        """`fixed` are the values at which the fits hold parameters, if not the declared ones."""
        if not isinstance(errors, str | None) or errors not in _METHODS:
            raise InvalidArgumentError(
                f"errors must be 'hessian', 'sandwich' or None but is {errors!r:.80}"
            )
        space, self._choice = likelihood._space, errors
        self._likelihood, self._names, self._given = likelihood, space.names, fixed
        self._trace = LikelihoodTrace.of(likelihood)
        self._fixed = dict(zip(space.fixed_names, fixed or space.fixed_values, strict=True))

    def sent(self) -> SentLikelihood:
        """The likelihood to fit."""
        return self._likelihood._sent().changed(self._given or (), _METHODS[self._choice])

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
                _likelihood=self._trace,
            )
        if len(outcome.values) != len(names):
            raise wrong_size("values", len(outcome.values), len(names))
        if outcome.status not in STATUSES:
            raise Error(f"the server ended a fit with the unknown status {outcome.status}")
        method: Literal["hessian", "sandwich", "none"] = "none"
        errors = None
        if outcome.HasField("errors"):
            sent = outcome.errors
            if len(sent.covariance) != len(names) ** 2:
                raise wrong_size("covariance", len(sent.covariance), len(names) ** 2)
            method, errors = "sandwich" if sent.sandwich else "hessian", sent.SerializeToString()
        simulated = outcome.simulation != fit_pb2.SIMULATION_NONE and self._has_simulation
        return FitResult(
            STATUSES[outcome.status],
            outcome.objective,
            dict(zip(names, outcome.values[:], strict=True)),
            self._fixed.copy(),
            method,
            tuple([names[k] for k in outcome.undetermined[:]]),
            outcome.effective_mc_size
            if simulated and outcome.HasField("effective_mc_size")
            else None,
            self._located(outcome.notes[:]),
            _SIMULATIONS.get(outcome.simulation) if simulated else None,
            errors,
            self._trace,
            self._choice,
            self._origins if outcome.HasField("errors") and outcome.errors.data_variances else (),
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

    @cached_property
    def _has_simulation(self) -> bool:
        """One of the user's own, and not only the package's rules, whose columns start with @."""
        data = {sample.data for sample in self._likelihood.samples}
        others = [d for d in self._likelihood._datasets if d not in data]
        return not others or any(not all(n.startswith("@") for n in d.column_names) for d in others)

    @cached_property
    def _origins(self) -> tuple[str, ...]:
        data = {sample.data for sample in self._likelihood.samples}
        return tuple(sorted({d._origin.id for d in self._likelihood._datasets if d not in data}))

    def _located(self, notes: Iterable[str]) -> tuple[str, ...]:
        return tuple([with_rows_located(note, self._likelihood._datasets) for note in notes])

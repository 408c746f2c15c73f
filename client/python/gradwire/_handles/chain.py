"""Takes a kernel's integrals, and carries derivatives back through them.

The server differentiates by the arguments u of the kernel that it holds: the parameters p that
appear outside any integral, and the integrals. With J = du/dp,

    gradient = J' gradient_u
    Hessian  = J' Hessian_u J + the sum over integrals k of gradient_u[k] * Hessian(u[k]).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gradwire._base.arrays import Array
from gradwire._calls.sums import Answer, Moments, Sum
from gradwire._handles import differences
from gradwire._handles.dataset import Dataset
from gradwire._handles.sum_calls import Ask
from gradwire._handles.tasks import Task, together
from gradwire._model.points import Points
from gradwire.v1 import service_pb2

if TYPE_CHECKING:
    from gradwire._handles.kernel import Kernel

ORDERS = (
    service_pb2.DERIVATIVES_NONE,
    service_pb2.DERIVATIVES_GRADIENT,
    service_pb2.DERIVATIVES_HESSIAN,
)


class Fault(NamedTuple):
    """Why a point is invalid."""

    text: str
    dataset: Dataset | None = None
    row: int = 0

    def __str__(self) -> str:
        if self.dataset is None:
            return self.text
        return f"{self.text}; the first is {self.dataset.locate(self.row)}"


def hides_slopes(kernel: Kernel) -> bool:
    """Whether a slope by one of its integrals could be invalid, yet reach no free parameter."""
    return bool(kernel._integrals) and not kernel._space.names


def faults_in(total: Sum, dataset: Dataset, text: str) -> dict[int, Fault]:
    """By point. `text` follows the count of events."""
    return {
        int(k): Fault(f"{total.invalid_count[k]} {text}", dataset, int(total.first_invalid_row[k]))
        for k in np.flatnonzero(total.invalid_count)
    }


class Resampling(NamedTuple):
    """A bootstrap replica for each point."""

    keys: Sequence[int]
    dataset_ids: frozenset[str]  # The datasets that vary.

    def seeds(self, dataset: Dataset) -> list[int] | None:
        """Selections from one upload share them, so that an event has one count in a replica."""
        if dataset.id not in self.dataset_ids:
            return None
        origin = int(dataset._origin.id[:16], 16)
        return [key ^ origin for key in self.keys]


class Request(NamedTuple):
    """What is wanted at each point."""

    order: int  # Of the derivatives. Where no exact Hessian is to be had, 2 gives differences.
    resampling: Resampling | None = None
    exact: bool = True  # False for differences in any case.
    explains: bool = True  # If not, an invalid point is quicker, but its fault is a guess.


def through(jacobian: Array, by_argument: Array) -> Array:
    """Gradients by the parameters. All have a leading axis for the points."""
    with np.errstate(all="ignore"):
        by_parameter: Array = (by_argument[:, None, :] @ jacobian)[:, 0]
    return by_parameter


@dataclass
class Chain:
    """The arguments of the server's kernel at some points. Arrays have a leading axis for these."""

    points: Points
    jacobian: Array | None = None  # None if the arguments are the parameters themselves.
    # For each integral: its place among the arguments, its own parameters' places, its Hessian.
    curvatures: list[tuple[int, Array, Array]] = field(default_factory=list)
    faults: dict[int, Fault] = field(default_factory=dict)

    def vectors(self, by_argument: Array) -> Array:
        return by_argument if self.jacobian is None else through(self.jacobian, by_argument)

    def outer(self, by_argument: Array) -> Array:
        if self.jacobian is None:
            return by_argument
        with np.errstate(all="ignore"):
            half = 0.5 * self.jacobian.transpose(0, 2, 1) @ by_argument @ self.jacobian
            symmetric: Array = half + half.transpose(0, 2, 1)
        return symmetric

    def hessians(self, by_argument: Array, gradients: Array) -> Array:
        result = self.outer(by_argument)
        with np.errstate(all="ignore"):
            for argument, places, hessian in self.curvatures:
                result[:, places[:, None], places] += gradients[:, argument, None, None] * hessian
        return result

    def apply(self, total: Sum) -> Sum:
        if self.jacobian is None:
            return total
        moments = total.moments
        return Sum(
            total.value,
            None if total.gradient is None else self.vectors(total.gradient),
            total.invalid_count,
            total.first_invalid_row,
            None if total.hessian is None else self.hessians(total.hessian, total.gradient),
            moments
            and Moments(
                moments.weight_squares, self.vectors(moments.gradient), self.outer(moments.outer)
            ),
        )


def arguments(kernel: Kernel, points: Points, request: Request) -> Task[Chain]:
    """One round trip for each level of nested integrals."""
    if not kernel._integrals:
        return Chain(points)
    space, inner = kernel._space, kernel._sent._space
    results = yield from together(
        [
            total(own, dataset, space.narrow(points, own._space), request)
            for own, dataset in kernel._integrals.values()
        ]
    )
    by_name = dict(zip(kernel._integrals, results, strict=True))
    count = len(points.free)
    free = np.empty((count, len(inner.names)))
    chain = Chain(Points(free, space.fixed_of(points, inner), points.many))
    jacobian = np.zeros((count, len(inner.names), len(space.names) if request.order else 0))
    for k, name in enumerate(inner.names):
        if name not in by_name:
            free[:, k] = points.free[:, space.place[name]]
            jacobian[:, k, space.place[name] : space.place[name] + 1] = 1
            continue
        result, faults = by_name[name]
        # Or dividing by an integral that overflowed would give an innocent 0.
        free[:, k] = np.where(np.isfinite(result.value), result.value, np.nan)
        chain.faults = faults | chain.faults
        places = space.places(kernel._integrals[name][0]._space)
        if request.order:
            jacobian[:, k, places] = result.gradient
        if request.order == 2:
            chain.curvatures.append((k, places, result.hessian))
    chain.jacobian = jacobian
    return chain


def total(
    kernel: Kernel, dataset: Dataset, points: Points, request: Request
) -> Task[tuple[Sum, dict[int, Fault]]]:
    """The sum of w * kernel, with a leading axis for the points, and what made any invalid."""
    chain = yield from arguments(kernel, points, request)
    answer = yield from summed(kernel, dataset, service_pb2.SUMMAND_VALUE, chain, request)
    faults = faults_in(
        answer.sum, dataset, "rows of an integral are not finite with their gradient"
    )
    return chain.apply(answer.sum), faults | chain.faults


def summed(
    kernel: Kernel,
    dataset: Dataset,
    summand: service_pb2.Summand,
    chain: Chain,
    request: Request,
    *,
    moments: bool = False,
    resample_as: Dataset | None = None,
    searches: bool = True,
) -> Task[Answer]:
    """A sum with derivatives by the chain's arguments."""
    seeds = request.resampling and request.resampling.seeds(resample_as or dataset)
    order = ORDERS[request.order]
    ask = Ask(kernel._sent, dataset, summand, order, chain.points, moments, seeds, searches)
    if request.order < 2 or (request.exact and kernel._has_hessian):
        return (yield from _asked(ask))

    ask = ask._replace(derivatives=service_pb2.DERIVATIVES_GRADIENT)
    tasks: list[Task[Any]] = [_asked(ask), differences.hessians(ask)]
    centre, hessians = yield from together(tasks)
    return Answer(replace(centre.sum, hessian=hessians), centre.weight_sums)


def _asked(ask: Ask) -> Task[Answer]:
    return (yield [ask])[0]

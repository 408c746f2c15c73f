"""Takes the integrals of a kernel that is used on its own, and carries derivatives through them.

The server differentiates by the arguments u of the kernel that it holds: the parameters p that
appear outside any integral, and the integrals. With J = du/dp,

    gradient = J' gradient_u
    Hessian  = J' Hessian_u J + the sum over integrals k of gradient_u[k] * Hessian(u[k]).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.errors import Error
from gradwire._calls.sum_calls import Ask, exchange
from gradwire._calls.sums import Moments, Sum
from gradwire._handles.dataset import Dataset, check_usable, locate_rows
from gradwire._model.points import Points
from gradwire.v1.service_pb2 import DERIVATIVES_HESSIAN, SUMMAND_VALUE, Derivatives, Summand

if TYPE_CHECKING:
    from gradwire._handles.kernel import Kernel


@dataclass
class Chain:
    """The arguments of the server's kernel at some points. Arrays have a leading axis for these."""

    points: Points
    jacobian: Array | None = None  # None if the arguments are the parameters themselves.
    # For each integral: its place among the arguments, its own parameters' places, its Hessian.
    curvatures: list[tuple[int, Array, Array]] = field(default_factory=list)
    faults: dict[int, str] = field(default_factory=dict)  # Why an integral is invalid, by point.

    def apply(self, total: Sum) -> Sum:
        """Turns derivatives by the arguments into derivatives by the parameters."""
        if self.jacobian is None or total.gradient is None:
            return total
        jacobian = self.jacobian

        def vectors(by_argument: Array) -> Array:
            by_parameter: Array = (by_argument[:, None, :] @ jacobian)[:, 0]
            return by_parameter

        def matrices(by_argument: Array) -> Array:
            half = 0.5 * jacobian.transpose(0, 2, 1) @ by_argument @ jacobian
            symmetric: Array = half + half.transpose(0, 2, 1)
            return symmetric

        hessian, moments = total.hessian, total.moments
        with np.errstate(all="ignore"):
            if hessian is not None:
                hessian = matrices(hessian)
                for k, places, own in self.curvatures:
                    hessian[:, places[:, None], places] += total.gradient[:, k, None, None] * own
            if moments is not None:
                squares = moments.weight_squares
                moments = Moments(squares, vectors(moments.gradient), matrices(moments.outer))
            return replace(
                total, gradient=vectors(total.gradient), hessian=hessian, moments=moments
            )


def arguments(kernel: Kernel, points: Points, derivatives: Derivatives) -> Chain:
    """Sums the kernel's integrals, all in one round trip once those inside them are known."""
    if not kernel._integrals:
        return Chain(points)
    space, inner = kernel._space, kernel._arguments
    wanted = [
        (own, dataset, space.narrow(points, own._space))
        for own, dataset in kernel._integrals.values()
    ]
    by_name = dict(zip(kernel._integrals, integrate(wanted, derivatives), strict=True))
    count = len(points.free)
    free = np.empty((count, len(inner.names)))
    chain = Chain(Points(free, space.fixed_of(points, inner), points.many))
    jacobian = np.zeros((count, len(inner.names), len(space.names) if derivatives else 0))
    for k, name in enumerate(inner.names):
        if name not in by_name:
            free[:, k] = points.free[:, space.place[name]]
            jacobian[:, k, space.place[name] : space.place[name] + 1] = 1
            continue
        result, faults = by_name[name]
        # Dividing by an integral that overflowed would otherwise give an innocent 0.
        free[:, k] = np.where(np.isfinite(result.value), result.value, np.nan)
        chain.faults = faults | chain.faults
        places = space.places(kernel._integrals[name][0]._space)
        if derivatives:
            jacobian[:, k, places] = result.gradient
        if derivatives == DERIVATIVES_HESSIAN:
            chain.curvatures.append((k, places, result.hessian))
    chain.jacobian = jacobian
    return chain


def integrate(
    wanted: Sequence[tuple[Kernel, Dataset, Points]], derivatives: Derivatives
) -> list[tuple[Sum, dict[int, str]]]:
    """Each sum of w * kernel, with a leading axis for the points, and what made any invalid."""
    chains = [arguments(kernel, points, derivatives) for kernel, _, points in wanted]
    datasets = [dataset for _, dataset, _ in wanted]
    asks = [
        Ask(kernel._sent, dataset._shards, SUMMAND_VALUE, derivatives, chain.points)
        for (kernel, dataset, _), chain in zip(wanted, chains, strict=True)
    ]
    return [
        (chain.apply(total), _faults_in(total, dataset) | chain.faults)
        for chain, dataset, total in zip(chains, datasets, _ask(asks, datasets), strict=True)
    ]


def summed(
    kernel: Kernel,
    dataset: Dataset,
    summand: Summand,
    derivatives: Derivatives,
    chain: Chain,
    moments: bool,
) -> Sum:
    """A sum at the chain's points, with a leading axis for them."""
    ask = Ask(kernel._sent, dataset._shards, summand, derivatives, chain.points, moments)
    return chain.apply(_ask([ask], [dataset])[0])


def _ask(asks: Sequence[Ask], datasets: Sequence[Dataset]) -> list[Sum]:
    for dataset in datasets:
        check_usable(dataset, asks[0].kernel.cluster)
    try:
        return exchange(asks)
    except Error as error:
        locate_rows(error, datasets)
        raise


def _faults_in(total: Sum, dataset: Dataset) -> dict[int, str]:
    return {
        int(k): f"{total.invalid_count[k]} rows of an integral are not finite with their gradient; "
        f"the first is {dataset.locate(total.first_invalid_row[k])}"
        for k in np.flatnonzero(total.invalid_count)
    }

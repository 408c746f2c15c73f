"""The share of a derived quantity's error that comes from the noise of simulations.

A quantity q may be a sum over a simulation itself, and the fitted parameters move with the fit's
simulation, which may be the same one. So t * q is added to the likelihood, for a new parameter t at
0, and the server gives the noise J of the gradient, whose element for t is q. The parameters move
by -inv(H) times the rest of the gradient, so with y = inv(H) grad(q),

    variance = J[t, t] - 2 y' J[parameters, t] + y' J[parameters, parameters] y.

The last term is already in the fit's covariance.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gradwire._base.arrays import Array
from gradwire._calls.likelihood_calls import Query, evaluate
from gradwire._likelihood.likelihood import Likelihood
from gradwire._likelihood.parts import TermPart
from gradwire._likelihood.traces import LikelihoodTrace
from gradwire._model import functions as f
from gradwire._model.expression import Expression
from gradwire._model.graph import walk
from gradwire._model.leaves import parameter
from gradwire._transport.cluster import Cluster
from gradwire.v1.service_pb2 import DERIVATIVES_GRADIENT


def weighted_sum(quantities: Sequence[Expression]) -> Expression:
    """The sum of t * q over quantities whose parameters are all fixed."""
    return f.add(*(parameter(_name(k), 0.0) * each for k, each in enumerate(quantities)))


def _name(place: int) -> str:
    return f"@quantity {place}"


@dataclass(frozen=True)
class Noise:
    """What one fit needs for that."""

    point: Mapping[str, float]
    names: tuple[str, ...]  # Of the free parameters.
    origins: tuple[str, ...]  # The ids of the uploads that its random simulations came from.
    # These are None if the fit has no random simulation, or was loaded from a file.
    likelihood: LikelihoodTrace | None = None
    inverse_hessian: Array | None = None
    of_parameters: bool = False  # Whether the last term is wanted too.

    def variances(
        self, cluster: Cluster, term: Expression, mixture: Array, gradients: Array
    ) -> Array:
        """What to add to the variance of each of some quantities.

        `term` is from `weighted_sum`, or an integral of one. `mixture` has a row for each quantity,
        with its derivative by each of those that were summed, and `gradients` by the parameters.
        """
        origins = {n._attribute._origin.id for n in walk(term) if n._operation == "integral"}
        trace = self.likelihood
        fit = trace.likelihood() if trace and self._must_join(trace, cluster, origins) else None
        if fit is None and origins.intersection(self.origins):
            warnings.warn(
                "this sums over the fit's own simulation, and without the fit's likelihood the "
                "errors take the two for independent; gw.fit(nll, result.point) gives exact ones",
                stacklevel=2,
            )
        if fit is None and not origins:
            return np.zeros(len(mixture))
        added = TermPart.of(cluster, term, "a derived quantity")
        whole = Likelihood(cluster, [*(fit._parts if fit else ()), added])
        space = whole._space
        point = space.resolve(self.point if fit else None)
        (answer,) = evaluate([Query(whole._sent(), point, DERIVATIVES_GRADIENT, noise=True)])
        assert answer.noise is not None
        noise = answer.noise[0]
        own = [space.place[_name(k)] for k in range(mixture.shape[1])]
        variances: Array = ((mixture @ noise[np.ix_(own, own)]) * mixture).sum(axis=1)
        if fit is None or self.inverse_hessian is None:
            return variances
        fitted, moves = [space.place[name] for name in self.names], gradients @ self.inverse_hessian
        variances -= 2 * ((moves @ noise[np.ix_(fitted, own)]) * mixture).sum(axis=1)
        if self.of_parameters:
            variances += ((moves @ noise[np.ix_(fitted, fitted)]) * moves).sum(axis=1)
        return variances

    def _must_join(self, fit: LikelihoodTrace, cluster: Cluster, origins: set[str]) -> bool:
        if fit._cluster is not cluster or not all(d._let_go.alive for d in fit.datasets()):
            return False
        return self.of_parameters or any(d._origin.id in origins for d in fit.datasets())

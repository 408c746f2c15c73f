"""What a result keeps of its likelihood: all that it takes to make it again, but no hold.

A study keeps thousands of results, and a server has room for few of their datasets. So a result's
copy of the parts has a DatasetTrace wherever the likelihood has a dataset.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gradwire._handles.dataset import Dataset, DatasetTrace
from gradwire._likelihood.likelihood import Likelihood
from gradwire._likelihood.parts import Part, TermPart
from gradwire._model.expression import Expression
from gradwire._model.graph import rewrite

_traces: weakref.WeakKeyDictionary[Likelihood, LikelihoodTrace] = weakref.WeakKeyDictionary()


class LikelihoodTrace:
    """Stands for a likelihood without holding its datasets."""

    def __init__(self, likelihood: Likelihood) -> None:
        self._cluster, self._settings = likelihood._cluster, likelihood._settings
        self._datasets: set[DatasetTrace] = set()
        self._parts = [_with_datasets(part, self._trace) for part in likelihood._parts]
        self._original = weakref.ref(likelihood)

    @staticmethod
    def of(likelihood: Likelihood) -> LikelihoodTrace:
        """All the results of one likelihood share one."""
        return _traces.get(likelihood) or _traces.setdefault(
            likelihood, LikelihoodTrace(likelihood)
        )

    def likelihood(self) -> Likelihood:
        """The one that it stands for or, if that has gone, an equal one."""
        if (likelihood := self._original()) is None:
            parts = [_with_datasets(part, DatasetTrace.dataset) for part in self._parts]
            likelihood = Likelihood(self._cluster, parts, self._settings)
            _traces[likelihood], self._original = self, weakref.ref(likelihood)
        return likelihood

    def datasets(self) -> list[Dataset]:
        """All that the likelihood reads."""
        return [trace.dataset() for trace in self._datasets]

    def _trace(self, dataset: Dataset) -> DatasetTrace:
        trace = dataset._traced()
        self._datasets.add(trace)
        return trace


def _with_datasets(part: Part, swap: Callable[[Any], Any]) -> Part:
    def change(node: Expression) -> Expression:
        if node._operation != "integral":
            return node
        return Expression("integral", node._operands, node.kind, attribute=swap(node._attribute))

    if isinstance(part, TermPart):
        return replace(part, expression=rewrite([part.expression], change)[0])
    sample, model = part.sample, part.sample.model
    if part.kernel._integrals and isinstance(model, Expression):
        (model,) = rewrite([model], change)
    mc = None if sample.mc is None else swap(sample.mc)
    return replace(
        part,
        sample=replace(sample, model=model, data=swap(sample.data), mc=mc),
        kernel=part.kernel._with_datasets(swap),
        expected=part.expected and part.expected._with_datasets(swap),
    )

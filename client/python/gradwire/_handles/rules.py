"""Gives each quadrature in a model a rule: a dataset of nodes, or a sum that is written out."""

from __future__ import annotations

import math
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gradwire._base.arrays import Array
from gradwire._base.errors import InvalidArgumentError
from gradwire._calls.shards import upload_shards
from gradwire._calls.upload_planning import plan_upload
from gradwire._handles.dataset import Dataset, Family, Nature
from gradwire._model.expression import Expression
from gradwire._model.graph import rewrite, walk
from gradwire._model.leaves import LOW_OF
from gradwire._model.quadrature import Axis, columns_read, rule_columns, unrolled
from gradwire._transport.cluster import Cluster

_MOST_NODES, _MOST_WRITTEN_STEPS = 2_200_000, 300_000
# The nodes in a piece that a quadrature of one, two or three axes starts with.
_IN_A_DATASET, _WRITTEN_OUT = (256, 32, 16), (32, 16, 8)
# A piece among so many, or within a bin, is short, and starts with fewer.
_MANY_PIECES, _IN_A_SHORT_PIECE = 16, 8
_LEAST_FINE = 64  # The coarsest rule that reaches the ends of its pieces.
_PROBE_NODES = 16_384  # In all, to look for a peak that no breakpoint marks.

_uploaded: weakref.WeakValueDictionary[Any, Dataset] = weakref.WeakValueDictionary()


class RuleTooLargeError(InvalidArgumentError):
    """A quadrature cannot be made as fine as was asked."""


@dataclass(frozen=True)
class Refinement:
    """How much finer than at first the rules are."""

    steps: Mapping[str, int] = field(default_factory=dict)  # By observable. Each doubles its nodes.
    is_probe: bool = False  # Whether this is only to check a coarser one.

    def finer(self, name: str, *, is_probe: bool = False) -> Refinement:
        return Refinement({**self.steps, name: self.steps.get(name, 0) + 1}, is_probe)


def ruled_observables(root: Expression) -> tuple[str, ...]:
    """The names of the axes of its quadratures."""
    nodes = (node for node in walk(root) if node._operation == "quadrature")
    return tuple(dict.fromkeys(axis.name for node in nodes for axis in node._attribute))


def with_rules(root: Expression, cluster: Cluster, refinement: Refinement | None) -> Expression:
    """With None, which is for a rule that nothing will check, they are fine from the start."""

    def change(node: Expression) -> Expression:
        if node._operation == "density":
            return node._operands[0]
        if node._operation != "quadrature":
            return node
        axes, conditional = node._attribute, columns_read(node)
        counts = [_count(axis, len(axes), conditional, refinement) for axis in axes]
        size = math.prod(axis.pieces * count for axis, count in zip(axes, counts, strict=True))
        if conditional:
            size *= sum(1 for _ in walk(node, stop_at={"integral"}))
        if size > (_MOST_WRITTEN_STEPS if conditional else _MOST_NODES):
            raise RuleTooLargeError(
                f"the quadrature over {', '.join(repr(axis.name) for axis in axes)} is too large; "
                "use the shapes of gw.pdf alone or times a gw.histogram, or normalise with mc="
            )
        if conditional:
            return unrolled(node, counts)
        return Expression(
            "integral", node._operands, "real", attribute=_rule(cluster, axes, counts)
        )

    return rewrite([root], change)[0]


def exact_rows(
    cluster: Cluster,
    columns: Mapping[str, Array],
    weights: Array | None = None,
    *,
    counts: bool = False,
) -> Dataset:
    """Uploads rows that the package made itself. Unless they have `counts`, they are a rule."""
    origin = plan_upload(columns, weights, None, None, None, False)
    dataset = Dataset(cluster, upload_shards(cluster, origin, None), origin, origin.id, Family())
    dataset._nature = Nature(counts, not counts)
    return dataset


def _count(
    axis: Axis, rank: int, conditional: frozenset[str], refinement: Refinement | None
) -> int:
    is_short = axis.pieces > _MANY_PIECES or LOW_OF + axis.name in conditional
    first = (
        _IN_A_SHORT_PIECE
        if is_short
        else (_WRITTEN_OUT if conditional else _IN_A_DATASET)[rank - 1]
    )
    if refinement is None:
        most = (_MOST_NODES / 2) ** (1 / rank) / axis.pieces
        if conditional:
            return first if is_short or rank > 1 else 2 * _LEAST_FINE
        return max(first, min(1024, 2 ** int(math.log2(max(most, 1)))))
    if not (steps := refinement.steps.get(axis.name, 0)):
        return first
    count = max(_LEAST_FINE, 2 * first) << (steps - 1)
    while (
        refinement.is_probe and rank == 1 and not conditional and count * axis.pieces < _PROBE_NODES
    ):
        count *= 2
    return count


def _rule(cluster: Cluster, axes: Sequence[Axis], counts: Sequence[int]) -> Dataset:
    key = id(cluster), tuple(axes), tuple(counts)  # A dataset keeps its cluster, and so that id.
    if (dataset := _uploaded.get(key)) is None:
        dataset = _uploaded[key] = exact_rows(cluster, *rule_columns(axes, counts))
    return dataset

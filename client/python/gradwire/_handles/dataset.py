"""A handle on events that the server keeps."""

from __future__ import annotations

import re
import weakref
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Protocol

import numpy as np
from numpy.typing import ArrayLike

from gradwire._base.errors import Error, InvalidArgumentError
from gradwire._calls import surveys
from gradwire._calls.ids import derived_id
from gradwire._calls.recipes import DerivationKind
from gradwire._calls.shards import Shard, derive_shards, release_shards
from gradwire._model import leaves
from gradwire._model.bins import ONLY_NAN, bin_limits, not_outside
from gradwire._model.expression import REAL, Operand, as_expression, describe, floating
from gradwire._model.points import Point, Points
from gradwire._transport.cluster import Cluster

if TYPE_CHECKING:
    from gradwire._handles.kernel import Kernel


class Family:
    """One client's datasets, and all that is derived from them. Thread-safe."""

    def __init__(self) -> None:
        self._members: set[weakref.ref[Dataset]] = set()  # A WeakSet cannot be copied atomically.
        self._closed = False

    def add(self, dataset: Dataset) -> None:
        self._members.add(weakref.ref(dataset, self._members.discard))
        if self._closed:  # By another thread, while it was being made.
            dataset._let_go()

    def close(self) -> None:
        """Releases them, without waiting for the servers."""
        self._closed = True
        for member in self._members.copy():
            if (dataset := member()) is not None:
                dataset._let_go()


class Origin(Protocol):
    """Where a dataset's events first came from."""

    @property
    def id(self) -> str: ...

    def locate(self, row: int) -> str: ...

    def missing_column(self, name: str, present: Iterable[str]) -> InvalidArgumentError: ...


class Nature(NamedTuple):
    """What an upload is, as LikelihoodDataset says. All that is derived from it is the same."""

    counts: bool = False
    exact: bool | None = None
    origin_size: float = 0


class Dataset:
    """Events on the server, held until `release`, the end of a `with`, or garbage collection.

    The handle refers to the arrays or files that it came from, to send them again if the server
    restarts. Changing them does not change the dataset, but makes that re-send fail.

    Examples:
        >>> data = client.upload({"m": masses})
        >>> data.where(m > 5.2).row_count
    """

    def __init__(
        self,
        cluster: Cluster,
        shards: Sequence[Shard],
        origin: Origin,
        dataset_id: str,
        family: Family,
    ) -> None:
        self._cluster, self._shards, self._origin, self._id = cluster, shards, origin, dataset_id
        self._let_go = weakref.finalize(self, release_shards, shards)
        self._let_go.atexit = False
        self._family = family
        family.add(self)
        self._info = shards[0].info
        self._row_count = self._uploaded_row_count = sum(s.info.row_count for s in shards)
        self._weight_sum: float = reduce(add, (shard.info.weight_sum for shard in shards))
        self._nature = Nature()
        self._trace: DatasetTrace | None = None

    @property
    def id(self) -> str:
        """A SHA-256 hash of the content or the recipe, however it is sharded."""
        return self._id

    @property
    def row_count(self) -> int:
        """How many events it has."""
        return self._row_count

    @property
    def shard_count(self) -> int:
        """1, unless the client has replicas to spread it over."""
        return len(self._shards)

    @property
    def column_names(self) -> tuple[str, ...]:
        """The names of its columns."""
        last = {column.name for column in self._shards[-1].info.columns}  # As of a background.
        return tuple(column.name for column in self._info.columns if column.name in last)

    @property
    def weighted(self) -> bool:
        """Whether its events have weights."""
        return self._info.weighted

    @property
    def weight_sum(self) -> float:
        """The sum of the weights, or the row count if there are none."""
        return self._weight_sum

    def derive(self, columns: Mapping[str, Operand] | Kernel, point: Point = None) -> Dataset:
        """A new dataset with more columns.

        Args:
            columns: A dict of expressions by name, or a cache kernel.
            point: The values of their parameters. The default is the start values.

        Examples:
            >>> data.derive({"s": m**2})
        """
        from gradwire._handles.kernel import Kernel

        kernel = self._compile(columns) if isinstance(columns, Mapping) else columns
        if not isinstance(kernel, Kernel):
            raise InvalidArgumentError(
                "derive takes a kernel or a dict of expressions, as in derive({name: expression})"
            )
        check_usable(self, kernel._cluster)
        return self._derived("add_columns", kernel, _one_point("derive", kernel, point))

    def where(self, condition: Operand, point: Point = None) -> Dataset:
        """A new dataset of the events that meet a condition, with their weights and row numbers.

        Args:
            condition: A bool expression.
            point: The values of its parameters. The default is the start values.

        Examples:
            >>> data.where((m > 5.2) & (m < 5.4))
        """
        condition = as_expression(condition)
        if condition.kind != "bool":
            raise InvalidArgumentError(
                f"where takes a condition, such as x > 0, but got a {describe(condition)} value"
            )
        kernel = self._compile({"kept": condition})
        return self._derived("select", kernel, _one_point("where", kernel, point))

    def split(self, expression: Operand, edges: ArrayLike, point: Point = None) -> list[Dataset]:
        """A list of new datasets, one for each bin of an expression.

        Args:
            expression: What to bin. Its value must never be NaN.
            edges: As in numpy.histogram, a bin includes its lower edge, the last includes its upper
                edge too, and events outside the edges are in no bin.
            point: The values of the expression's parameters. The default is the start values.

        Examples:
            >>> low, middle, high = data.split(m, [5.0, 5.2, 5.4, 5.6])
        """
        all_limits = bin_limits(edges)
        kernel = self._compile({"kept": not_outside(expression)})
        points = _one_point("split", kernel, point)

        def within(limits: Mapping[str, float]) -> Dataset:
            named = zip(kernel._sent.signature.fixed_parameters, points.fixed, strict=True)
            fixed = tuple(limits.get(name, value) for name, value in named)
            return self._derived("select", kernel, points._replace(fixed=fixed))

        with within(ONLY_NAN) as undefined:
            if undefined.row_count:
                raise InvalidArgumentError(
                    f"split: the expression is NaN for {undefined.row_count} of {self.row_count} "
                    f"events, first at {self.locate(undefined.evaluate(leaves.row())[0])}"
                )
        bins = []
        try:
            for limits in all_limits:
                bins.append(within(limits))
        except BaseException:
            for made in bins:  # Or a traceback that is kept would hold their memory.
                made._let_go()
            raise
        return bins

    def reweight(self, factor: Operand, point: Point = None) -> Dataset:
        """A new dataset with each weight multiplied by a factor. A weight of 0 stays 0.

        Args:
            factor: A real expression.
            point: The values of its parameters. The default is the start values.

        Examples:
            >>> data.reweight(gw.where(m > 5.4, -0.5, 1.0))
        """
        if self._nature.counts:
            raise InvalidArgumentError(
                "counts cannot be reweighted, since their errors would be lost; put the factor in "
                "the model"
            )
        kernel = self._compile({"factor": floating("reweight", factor, REAL)})
        return self._derived("reweight", kernel, _one_point("reweight", kernel, point))

    def sample(
        self, model: Operand, count: int, *, seed: int | None = None, point: Point = None
    ) -> Dataset:
        """Draws a new dataset from these events, which follows a model times their acceptance.

        It has no weights. It is refused if these events are too few to give enough distinct ones.

        Args:
            model: Each event is drawn by its weight times this.
            count: How many events to draw.
            seed: The same seed gives the same events.
            point: The values of the model's parameters. The default is the start values.

        Examples:
            >>> toy = mc.sample(model, 1000, seed=1)
        """
        from gradwire._handles.generating import sample  # That module imports this one.

        return sample(self, model, count, seed, point)

    def evaluate(self, expression: Operand | Mapping[str, Operand], point: Point = None) -> Any:
        """An array with each event's value. Values that are not finite are returned as they are.

        Args:
            expression: What to compute. A dict of expressions gives a dict of arrays.
            point: The values of its parameters, by default the start values. Many points add a
                leading axis.

        Examples:
            >>> intensities = mc.evaluate(model, result.point)
        """
        if isinstance(expression, Mapping):
            return self._compile(expression).evaluate(self, point).values
        return self.evaluate({"value": expression}, point)["value"]

    def locate(self, row: int) -> str:
        """Finds a `row` that `gw.row()` or a result names: says its file, and its row there.

        Examples:
            >>> data.locate(117)  # Such as "row 17 of 'run2.root'".
        """
        if not isinstance(row, int | np.integer) or not 0 <= row < self._uploaded_row_count:
            raise InvalidArgumentError(
                f"{self._uploaded_row_count} rows were uploaded, numbered from 0, so there is no "
                f"row {row!r:.80}"
            )
        return self._origin.locate(int(row))

    def release(self) -> None:
        """Lets the server free these events. Other handles, and derived datasets, go on working.

        Examples:
            >>> data.release()
        """
        self._let_go()
        if self._trace is not None:
            self._trace.released = True
        self._cluster.flush_releases()

    def _traced(self) -> DatasetTrace:
        self._trace = self._trace or DatasetTrace(self)
        return self._trace

    def _declare(self, counts: bool, exact: bool | None, generated: int | None) -> None:
        """For a new upload, which is let go if it cannot be what it is said to be."""
        size = self._weight_sum if counts else self._row_count
        if generated is not None and not size <= generated < 1e18:
            self._let_go()
            raise InvalidArgumentError(f"generated is {generated}, but {size} events were uploaded")
        self._nature = Nature(counts, exact, size if generated is None else int(generated))
        if not counts:
            return
        with self.where(leaves.weight() < 0) as negative:
            if negative.row_count:
                place = self.locate(negative.evaluate(leaves.row())[0])
                self._let_go()
                raise InvalidArgumentError(f"counts cannot be negative, but that of {place} is")

    def _is_exact(self, columns: Iterable[str]) -> bool:
        """Whether a fit takes a sum that reads these columns to have no noise."""
        if self._nature.exact is not None or self._nature.counts:
            return bool(self._nature.exact)
        return surveys.are_even(self._cluster, self._shards, columns)

    def _compile(self, outputs: Mapping[str, Operand]) -> Kernel:
        from gradwire._handles.kernel import Kernel  # That module imports this one.

        check_usable(self, self._cluster)
        return Kernel(self._cluster, outputs, ())

    def _derived(self, kind: DerivationKind, kernel: Kernel, points: Points) -> Dataset:
        check_usable(self, self._cluster)
        check_columns(self, kernel.column_names)
        point = next(points.messages())
        try:
            # Not `kernel` itself, which would keep the datasets of its integrals held.
            shards = derive_shards(self._cluster, self._shards, kind, kernel._sent, point)
        except Error as error:
            locate_rows(error, [self])
            raise
        new_id = derived_id(kind, self.id, kernel.id, point)
        derived = Dataset(self._cluster, shards, self._origin, new_id, self._family)
        derived._uploaded_row_count, derived._nature = self._uploaded_row_count, self._nature
        return derived

    def __reduce__(self) -> NoReturn:
        raise InvalidArgumentError(
            "a dataset cannot be pickled, nor can a likelihood or an integral over one; send the "
            "client and the arrays or the path, and upload in the worker"
        )

    def __enter__(self) -> Dataset:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def __repr__(self) -> str:
        return f"<gradwire.Dataset {self.id[:12]}: {self.row_count} rows of {self.column_names}>"


class DatasetTrace:
    """Stands for a dataset without holding it, and can make a handle on it again."""

    def __init__(self, dataset: Dataset) -> None:
        self.released = not dataset._let_go.alive  # By the user, which is final.
        self._handle = weakref.ref(dataset)
        self._cluster, self._shards, self._origin = (
            dataset._cluster,
            dataset._shards,
            dataset._origin,
        )
        self._id, self._family = dataset.id, dataset._family
        self._uploaded_row_count, self._nature = dataset._uploaded_row_count, dataset._nature

    def dataset(self) -> Dataset:
        """The handle that it stands for or, if that has gone, one that is sent at its first use."""
        if (dataset := self._handle()) is not None:
            return dataset
        shards = [shard.successor() for shard in self._shards]
        dataset = Dataset(self._cluster, shards, self._origin, self._id, self._family)
        dataset._uploaded_row_count, dataset._nature = self._uploaded_row_count, self._nature
        dataset._trace, self._handle = self, weakref.ref(dataset)
        if self.released:
            dataset._let_go()
        return dataset


def _one_point(call: str, kernel: Kernel, point: Point) -> Points:
    points = kernel._points_for(point)
    if len(points.free) != 1:
        raise InvalidArgumentError(f"{call} takes one point but got {len(points.free)}")
    return points


def check_columns(dataset: Dataset, names: Iterable[str], role: str = "") -> None:
    """Fails, with the nearest names, if the dataset lacks one of these columns."""
    present = dataset.column_names
    known = {*present, leaves.WEIGHT_COLUMN, leaves.ROW_COLUMN}
    for name in names:
        if name not in known:
            error = dataset._origin.missing_column(name, present)
            raise InvalidArgumentError(f"{role}: {error}") if role else error


def with_rows_located(text: str, datasets: Iterable[Dataset]) -> str:
    """Rewrites a server's words, so that a row of one of `datasets` is named as in its file."""
    by_id = {shard.id[:12]: dataset for dataset in datasets for shard in dataset._shards}

    def place(match: re.Match[str]) -> str:
        return by_id[match[2]].locate(int(match[1])) if match[2] in by_id else match[0]

    return re.sub(r"row (\d+) of dataset ([0-9a-f]{12})", place, text)


def locate_rows(error: Error, datasets: Iterable[Dataset]) -> None:
    """Does the same to an error's message."""
    error.args = (with_rows_located(str(error), datasets),)


def check_usable(dataset: Dataset, cluster: Cluster) -> None:
    """Fails unless a call on `cluster` can use `dataset`."""
    if not isinstance(dataset, Dataset):
        raise InvalidArgumentError(
            f"expected a dataset from client.upload but got {type(dataset).__name__}"
        )
    if dataset._cluster is not cluster:
        raise InvalidArgumentError(f"dataset {dataset.id[:12]} belongs to another client")
    if not dataset._let_go.alive:
        raise InvalidArgumentError(f"dataset {dataset.id[:12]} has been released")

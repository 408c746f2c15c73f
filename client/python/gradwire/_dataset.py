"""A handle on events that the server keeps."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from gradwire._connection import Connection, Resendable
from gradwire._errors import InvalidArgumentError
from gradwire._points import Point
from gradwire._recipes import AddColumns, Recipe, restore
from gradwire._uploads import new_hold
from gradwire.v1 import data_pb2

if TYPE_CHECKING:
    from gradwire._kernel import Kernel


class Dataset:
    """Events on the server, held until `release`, the end of a `with`, or garbage collection.

    The handle refers to the arrays that it was uploaded from, to send them again if the server
    restarts. Changing them does not change the dataset, but makes that re-send fail.
    """

    def __init__(
        self,
        connection: Connection,
        recipe: Recipe,
        send: Callable[[data_pb2.Hold], data_pb2.DatasetInfo],
        needs: Sequence[Resendable] = (),
    ) -> None:
        self._connection = connection
        self._recipe = recipe
        hold = new_hold()
        try:
            connection.holds.flush()  # What the user has dropped may be in the way.
            self._info = connection.call(lambda: send(hold), needs)
        except BaseException:
            if recipe.id:  # A file has none until all of it has been read.
                connection.holds.release_later((recipe.id, hold.holder))
            raise
        self._reference = data_pb2.DatasetReference(id=recipe.id, hold=hold)
        claim = recipe.id, hold.holder
        connection.holds.add(claim)
        self._let_go = weakref.finalize(self, connection.holds.release_later, claim)
        self._let_go.atexit = False

    @property
    def id(self) -> str:
        """A SHA-256 hash of the content or the recipe."""
        return self._recipe.id

    @property
    def row_count(self) -> int:
        return self._info.row_count

    @property
    def column_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self._info.columns)

    @property
    def weighted(self) -> bool:
        return self._info.weighted

    @property
    def weight_sum(self) -> float:
        """The sum of the weights, or the row count if there are none."""
        return self._info.weight_sum

    def derive(self, kernel: Kernel, point: Point = None) -> Dataset:
        """A new dataset with these columns and weights, and a cache kernel's outputs at `point`."""
        if not hasattr(kernel, "_space"):
            raise InvalidArgumentError("derive takes a kernel: client.compile({name: expression})")
        source_hold = reference_to(self, kernel._connection).hold
        points = kernel._space.resolve(point)
        if len(points.free) != 1:
            raise InvalidArgumentError(f"derive takes one point but got {len(points.free)}")
        connection = self._connection
        recipe = AddColumns(self._recipe, kernel, next(points.messages()))
        return Dataset(
            connection,
            recipe,
            lambda hold: recipe.send(connection, hold, source_hold),
            needs=(kernel, self),
        )

    def release(self) -> None:
        """Gives up this handle's hold. Other handles, and derived datasets, go on working."""
        self._let_go()
        self._connection.holds.flush()

    def _resend(self) -> None:
        restore(self._connection, self._recipe, reference_to(self, self._connection).hold)

    def __enter__(self) -> Dataset:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def __repr__(self) -> str:
        return f"<gradwire.Dataset {self.id[:12]}: {self.row_count} rows of {self.column_names}>"


def reference_to(dataset: Dataset, connection: Connection) -> data_pb2.DatasetReference:
    """Checks that a call on `connection` can use `dataset`, and returns how to name it."""
    if not isinstance(dataset, Dataset):
        raise InvalidArgumentError(
            f"expected a dataset from client.upload but got {type(dataset).__name__}"
        )
    if dataset._connection is not connection:
        raise InvalidArgumentError(f"dataset {dataset.id[:12]} belongs to another client")
    if not dataset._let_go.alive:
        raise InvalidArgumentError(f"dataset {dataset.id[:12]} has been released")
    return dataset._reference

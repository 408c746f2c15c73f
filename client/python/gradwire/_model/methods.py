"""What an expression offers as a whole model. Each method returns a new one.

The work is done by modules that need `Expression`, so they are imported on use.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from gradwire._model.expression import Expression, Operand
    from gradwire._model.leaves import Parameter


class ModelMethods:
    """The base of `Expression`, and of nothing else."""

    __slots__ = ()

    @property
    def _root(self) -> Expression:
        return cast("Expression", self)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The settings of the parameters, free and fixed, in order of first appearance."""
        from gradwire._model import settings

        return tuple(settings.parameters(self._root).values())

    @property
    def column_names(self) -> tuple[str, ...]:
        """The columns that events must have, in order of first appearance."""
        from gradwire._model import settings

        return settings.column_names(self._root)

    @property
    def tags(self) -> tuple[str, ...]:
        """Every tag, in order of first appearance."""
        from gradwire._model import tags as tagging

        return tagging.tags_of(self._root)

    def fix(self, /, *names: str | Mapping[str, float], **values: float) -> Expression:
        """A new model with some parameters fixed.

        Args:
            *names: Parameters to fix where they start, or dicts of values by name.
            **values: Parameters to fix at these values.

        Examples:
            >>> model.fix("mean", sigma=0.02)
        """
        from gradwire._model import settings

        return settings.fix(self._root, (*names, values))

    def free(self, *names: str) -> Expression:
        """A new model in which the parameters `names` are free, and start where they were fixed.

        Examples:
            >>> model.fix(sigma=0.02).free("sigma")
        """
        from gradwire._model import settings

        return settings.free(self._root, names)

    def rename(self, names: Mapping[str, str] | None = None, /, **more: str) -> Expression:
        """A new model with parameters renamed, all at once. Two that get one name become one.

        Args:
            names: A dict from old names to new ones.
            **more: The same as keywords.

        Examples:
            >>> model.rename(mean="mass")
        """
        from gradwire._model import settings

        return settings.rename(self._root, ({} if names is None else names, more))

    def tie(
        self, ties: Mapping[str, Operand | str] | None = None, /, **more: Operand | str
    ) -> Expression:
        """Makes parameters follow others. Each name in `ties` or `more` leaves the model.

        Each is given another parameter's name, or an expression of parameters.

        Examples:
            >>> model.tie(width_b="width_a", mass_b=model.parameter("mass_a") + 0.005)
        """
        from gradwire._model import settings

        known = settings.parameters(self._root)
        leaves = settings.tied_leaves(known, ({} if ties is None else ties, more))
        return settings.checked(settings.with_leaves([self._root], leaves)[0])

    def parameter(self, name: str) -> Expression:
        """The parameter of that `name`, for use in a tie, a constraint or another expression.

        Examples:
            >>> nll + gw.constraint(model.parameter("mass"), 0.775, 0.002)
        """
        from gradwire._model import settings

        return settings.leaf_named(settings.parameters(self._root), name)

    def tagged(self, *tags: str) -> Expression:
        """The same value, marked with `tags` as a component for fit fractions, plots and `project`.

        Examples:
            >>> model = signal.tagged("signal") + background.tagged("background")
        """
        from gradwire._model import tags as tagging

        return tagging.tagged(self._root, tags)

    def project(self, tags: str | Iterable[str]) -> Expression:
        """A new model with zero for each tagged part that has none of `tags`.

        What is untagged stays. Where one tagged part lies inside another, the outer one decides.

        Examples:
            >>> model.project(["signal"])
        """
        from gradwire._model import tags as tagging

        return tagging.project(self._root, tags)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model to `path` for `gw.load`: as JSON if that ends in .json, or else binary.

        Examples:
            >>> model.save("model.gw")
        """
        from gradwire._formats import model_files

        model_files.save(self._root, path)

"""An upper limit, with the scan that it came from."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from gradwire._base.arrays import Array
from gradwire._base.printable import printable
from gradwire._fitting.figures import COLOURS, LITERAL, new_figure, save_picture
from gradwire._fitting.tables import Table, Tabular

SIGMAS = (-2, -1, 0, 1, 2)


@dataclass(frozen=True, eq=False, repr=False)
class UpperLimit(Tabular):
    """A CLs upper limit, with the scan that it came from. It shows as a table.

    Attributes:
        name: The parameter.
        level: The confidence level.
        observed: The limit. It is infinite if no value within the parameter's bounds is excluded.
        expected: The limits expected with no signal, at -2 to 2 sigma. NaN if toys were too few.
        method: "asymptotic" or "toys".
        values: The values that were tested, rising.
        cls: CLs at each of those.
        expected_cls: The same for each of `expected`, as a row.
        error: The error of `observed` that comes from the number of toys.
        toys: How many toys were made at each value.
        failed: How many fits of toys did not converge, and were left out.
        seed: The seed of the toys.

    Examples:
        >>> limit = result.upper_limit("ns")
        >>> print(limit.observed, limit.expected[2])
    """

    name: str
    level: float
    observed: float
    expected: tuple[float, ...]
    method: Literal["asymptotic", "toys"]
    values: Array
    cls: Array
    expected_cls: Array
    error: float = 0.0
    toys: int = 0
    failed: int = 0
    seed: int | None = None

    def plot(self, axes: Any = None) -> Any:
        """Draws CLs with its bands on matplotlib's `axes`, or on new ones, and returns them.

        Examples:
            >>> limit.plot().set_xlabel("Signal yield")
        """
        axes = new_figure().subplots() if axes is None else axes
        for k, colour in enumerate(("#F0E442", COLOURS[1])):
            ends = self.expected_cls[k], self.expected_cls[-1 - k]
            label = f"Expected \N{PLUS-MINUS SIGN}{2 - k}\N{GREEK SMALL LETTER SIGMA}"
            axes.fill_between(self.values, *ends, color=colour, linewidth=0, label=label)
        axes.plot(self.values, self.expected_cls[2], "--", color="black", label="Expected")
        axes.plot(self.values, self.cls, color="black", label="Observed")
        threshold = 1 - self.level
        axes.axhline(threshold, color=COLOURS[0], linewidth=1, label=f"CLs = {threshold:g}")
        axes.set(ylabel="CLs", ylim=(0, 1.02), xlim=(self.values[0], self.values[-1]))
        axes.set_xlabel(printable(self.name), **LITERAL)
        axes.set_title(printable(self._heading()), loc="left", fontsize="medium", **LITERAL)
        axes.legend(frameon=False)
        return axes

    def save_plot(self, path: str | os.PathLike[str], *, dpi: float = 150) -> None:
        """Draws CLs into the file `path`, such as a .png or .pdf, at `dpi` dots an inch.

        Examples:
            >>> limit.save_plot("limit.pdf")
        """
        save_picture(path, lambda figure: self.plot(figure.subplots()), dpi)

    def _heading(self) -> str:
        error = f" +- {self.error:.2g}" if self.error else ""
        return f"{self.name} < {self.observed:.5g}{error} at {100 * self.level:g}% CL"

    def _contents(self) -> Iterator[str | Table]:
        source = "the asymptotic formulae"
        if self.method == "toys":
            source = (
                f"{self.toys:,} toys at each of {len(self.values) - 1} values, of seed {self.seed}"
            )
        yield f"{self._heading()}, by CLs from {source}"
        rows = [
            [f"{n:+d} sigma" if n else "median", f"{v:.5g}"]
            for n, v in zip(SIGMAS, self.expected, strict=True)
        ]
        yield Table(["expected", "limit"], rows)
        if self.failed:
            yield f"note: {self.failed:,} fits of toys failed, and were left out"

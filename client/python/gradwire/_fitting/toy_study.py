"""The fits of many toys, and what they say of biases and errors."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

import numpy as np

from gradwire._base.arrays import Array
from gradwire._base.atomic import write_whole
from gradwire._base.errors import InvalidArgumentError
from gradwire._base.printable import printable
from gradwire._fitting.figures import COLOURS, FIT_COLOUR, LITERAL, new_figure, save_picture
from gradwire._fitting.result import FitResult, Status
from gradwire._fitting.storage import plain
from gradwire._fitting.tables import Table, Tabular
from gradwire._handles.dataset import Dataset
from gradwire._handles.generating import checked_count

if TYPE_CHECKING:
    from gradwire._fitting.toys import ToyMaker

FORMAT, _VERSION = "gradwire.toy_study", 1
STATUS_NAMES: tuple[str, ...] = get_args(Status)
_MOST_PANELS = 12


class Summary(NamedTuple):
    """Of one parameter, over the valid toys. The last three leave out those with no error."""

    bias: float
    bias_error: float
    pull_mean: float
    pull_width: float
    coverage: float  # The share that are within one error of the truth.


@dataclass(frozen=True, eq=False, repr=False)
class ToyStudy(Tabular):
    """The fits of many toys. It shows as a table of biases and pulls.

    Each array has an element for every toy, also for one that failed.

    Attributes:
        truth: The true value of each free parameter. It is NaN for one that the true model lacks.
        values: An array of fitted values for each free parameter.
        errors: An array of errors for each free parameter.
        objectives: The negative log-likelihood at each toy's minimum.
        seed: The seed that makes the same toys again.

    Examples:
        >>> study = gw.toys(nll, 200, seed=1)
        >>> study.pulls["mean"][study.valid].std()
    """

    truth: dict[str, float]
    values: dict[str, Array]
    errors: dict[str, Array]
    objectives: Array
    seed: int
    _codes: Array  # Places in STATUS_NAMES.
    _periods: dict[str, float]
    _maker: ToyMaker | None = None

    def __len__(self) -> int:
        return len(self._codes)

    @property
    def statuses(self) -> Array:
        """An array of the status of each toy's fit."""
        statuses: Array = np.array(STATUS_NAMES, object)[self._codes]
        return statuses

    @property
    def valid(self) -> Array:
        """An array of whether each toy's fit is valid."""
        valid: Array = self._codes == STATUS_NAMES.index("minimum")
        return valid

    @cached_property
    def pulls(self) -> dict[str, Array]:
        """(value - truth) / error, and NaN for a toy that is not valid."""
        return {name: self._residuals(name) / errors for name, errors in self.errors.items()}

    @cached_property
    def summary(self) -> dict[str, Summary]:
        """For each parameter: `bias`, `bias_error`, `pull_mean`, `pull_width` and `coverage`."""
        summaries = {}
        for name, all_pulls in self.pulls.items():
            residuals, pulls = (v[np.isfinite(v)] for v in (self._residuals(name), all_pulls))
            bias, spread = _mean_and_width(residuals)
            summaries[name] = Summary(
                bias,
                spread / math.sqrt(max(len(residuals), 1)),
                *_mean_and_width(pulls),
                _mean_and_width(np.abs(pulls) <= 1)[0],
            )
        return summaries

    def data(self, number: int, *, sample: int = 0) -> Dataset:
        """Makes the events of toy `number` again. `sample` chooses among added likelihoods.

        Examples:
            >>> study.data(17).evaluate(m)
        """
        return self._recipe(number).data(number, sample)

    def fit(self, number: int) -> FitResult:
        """Fits toy `number` again, and returns the whole result, with its covariance and notes.

        Examples:
            >>> study.fit(17).notes
        """
        return self._recipe(number).fit(number)

    def plot(self, figure: Any = None, names: list[str] | None = None) -> list[Any]:
        """Draws each parameter's pulls beside a standard normal curve, and returns the axes.

        Args:
            figure: The matplotlib figure to draw in. By default there is a new one.
            names: The parameters to show. The default is the first twelve.

        Examples:
            >>> study.plot(names=["ns", "mean"])
        """
        known = [name for name, value in self.truth.items() if not math.isnan(value)]
        shown = known[:_MOST_PANELS] if names is None else names
        if not shown or not set(shown) <= self.truth.keys():
            raise InvalidArgumentError(f"a plot needs some of the parameters {known}")
        figure = new_figure() if figure is None else figure
        columns = math.ceil(math.sqrt(len(shown)))
        rows, edges = -(-len(shown) // columns), np.linspace(-5, 5, 41)
        panels = [figure.add_subplot(rows, columns, k + 1) for k in range(len(shown))]
        for name, axes in zip(shown, panels, strict=True):
            pulls, summary = self.pulls[name][np.isfinite(self.pulls[name])], self.summary[name]
            axes.stairs(np.histogram(pulls.clip(-5, 5), edges)[0], edges, color=FIT_COLOUR)
            height = len(pulls) * (edges[1] - edges[0]) / math.sqrt(math.tau)
            axes.plot(edges, height * np.exp(-(edges**2) / 2), color=COLOURS[0], linewidth=1)
            axes.set_xlabel(f"Pull of {printable(name)}", **LITERAL)
            axes.set_ylabel("Toys")
            title = f"mean {summary.pull_mean:.2f}, width {summary.pull_width:.2f}"
            axes.set_title(title, fontsize="small")
        return panels

    def save_plot(self, path: str | os.PathLike[str], *, dpi: float = 150) -> None:
        """Draws the pulls into the file `path`, such as a .png or .pdf, at `dpi` dots an inch.

        Examples:
            >>> study.save_plot("pulls.pdf")
        """
        save_picture(path, self.plot, dpi)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the study to `path` as JSON, which `gw.load_result` reads.

        Examples:
            >>> study.save("toys.json")
        """
        fields = {
            "format": FORMAT,
            "version": _VERSION,
            "seed": self.seed,
            "truth": self.truth,
            "periods": self._periods,
            "statuses": self.statuses,
            "objectives": self.objectives,
            "values": self.values,
            "errors": self.errors,
        }
        lines = (f' "{key}": {json.dumps(plain(value))}' for key, value in fields.items())
        write_whole(Path(path), ("{\n" + ",\n".join(lines) + "\n}\n").encode())

    def _residuals(self, name: str) -> Array:
        residuals = np.where(self.valid, self.values[name] - self.truth[name], math.nan)
        if period := self._periods.get(name):
            residuals -= period * np.round(residuals / period)
        return residuals

    def _recipe(self, number: int) -> ToyMaker:
        checked_count("a toy's number", number, 0, len(self) - 1)
        if self._maker is None:
            raise InvalidArgumentError(
                f"a study that was loaded has no likelihood; gw.toys with seed={self.seed} makes "
                "the same toys"
            )
        return self._maker

    def _footnotes(self) -> Iterator[str]:
        counts, valid = np.bincount(self._codes), self.valid
        for code in np.flatnonzero(counts):
            if STATUS_NAMES[code] != "minimum":
                yield (
                    f"note: {counts[code]:,} are {STATUS_NAMES[code]} and are left out of the "
                    f"table; the first is number {np.argmax(self._codes == code)}"
                )
        for name, errors in self.errors.items():
            if count := np.count_nonzero(valid & np.isnan(errors)):
                yield f"note: {name!r} is at a bound in {count:,}, where it has no pull"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_maker": None}

    def _contents(self) -> Iterator[str | Table]:
        rows = [
            [name, f"{self.truth[name]:.6g}", f"{s.bias:.3g}", f"{s.bias_error:.2g}"]
            + [f"{number:.3f}" for number in s[2:]]
            for name, s in self.summary.items()
        ]
        yield f"{len(self):,} toys of seed {self.seed}, of which {self.valid.sum():,} are valid"
        titles = ["parameter", "truth", "bias", "+-", "pull mean", "pull width", "coverage"]
        yield Table(titles, rows)
        yield from self._footnotes()


def _mean_and_width(numbers: Array) -> tuple[float, float]:
    mean = float(numbers.mean()) if len(numbers) else math.nan
    return mean, float(numbers.std(ddof=1)) if len(numbers) > 1 else math.nan


def from_fields(fields: dict[str, Any]) -> ToyStudy:
    """Raises KeyError, TypeError or ValueError for what `save` would not have written."""
    if fields["version"] != _VERSION:
        raise ValueError(f"its format has version {fields['version']!r:.20}, and only 1 is known")
    if unknown := set(fields["statuses"]).difference(STATUS_NAMES):
        raise ValueError(f"it has the unknown status {unknown.pop()!r:.40}")
    codes = np.array([STATUS_NAMES.index(status) for status in fields["statuses"]], np.uint8)

    def column(numbers: Any) -> Array:
        array = np.array(numbers, np.float64)
        if array.shape != codes.shape:
            raise ValueError(f"a list must have a number for each of its {len(codes)} toys")
        return array

    truth = {name: float(math.nan if v is None else v) for name, v in dict(fields["truth"]).items()}
    return ToyStudy(
        truth,
        {name: column(fields["values"][name]) for name in truth},
        {name: column(fields["errors"][name]) for name in truth},
        column(fields["objectives"]),
        int(fields["seed"]),
        codes,
        {name: float(period) for name, period in dict(fields["periods"]).items()},
    )

"""Lays out a fit's parameters. In a long list, the two parts of each coupling share a row."""

import math
from collections.abc import Iterator, Mapping

from gradwire._fitting.tables import Table

_MOST_SINGLE_ROWS = 40  # About a screen.
# The endings that `complex_parameter` gives the names of its parts.
_PARTS = (("re", "im"), ("abs", "arg"))


def parameter_tables(
    values: Mapping[str, float],
    fixed: Mapping[str, float],
    errors: Mapping[str, Mapping[str, float]],
) -> Iterator[Table]:
    """`errors` has the errors of the free parameters under the title of each of their columns."""
    left = {**values, **fixed}
    is_long = len(left) > _MOST_SINGLE_ROWS

    def cells(name: str) -> list[str]:
        value = left.pop(name)
        if name in fixed:
            return [f"{value:.8g}", "fixed", *[""] * (len(errors) - 1)]
        own = [column[name] for column in errors.values()]
        digits = _digits(value, own[0]) if is_long else 8
        return [f"{value:.{digits}g}", *(f"{error:.3g}" for error in own)]

    for first, second in _PARTS if is_long else ():
        stems = [name.removesuffix(f"_{first}") for name in left if name.endswith(f"_{first}")]
        rows = [
            [stem, *cells(f"{stem}_{first}"), *cells(f"{stem}_{second}")]
            for stem in stems
            if f"{stem}_{second}" in left
        ]
        if rows:
            yield Table(["coupling", first, *errors, second, *errors], rows)
    if left:
        yield Table(["parameter", "value", *errors], [[name, *cells(name)] for name in list(left)])


def _digits(value: float, error: float) -> int:
    """How many significant digits of a value reach the third digit of its error."""
    if not (0 < error < math.inf and 0 < abs(value) < math.inf):
        return 6
    above = math.floor(math.log10(abs(value))) - math.floor(math.log10(error))
    return min(max(above + 3, 1), 17)

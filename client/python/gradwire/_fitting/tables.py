"""Results as text."""

from collections.abc import Iterable, Sequence

from gradwire._base.printable import printable


def table(
    heading: Iterable[str],
    titles: Sequence[str],
    rows: Iterable[Sequence[str]],
    footnotes: Iterable[str] = (),
) -> str:
    """The first column holds names, and the others numbers."""
    cells = [[printable(cell) for cell in row] for row in (titles, *rows)]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = [
        "  ".join([name.ljust(first), *(n.rjust(w) for n, w in zip(numbers, widths, strict=True))])
        for name, *numbers in cells
    ]
    return "\n".join([*map(printable, heading), *lines, *map(printable, footnotes)])

"""Results as tables: text for a terminal, and HTML for a notebook."""

import html
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gradwire._base.printable import printable

# A notebook scrolls a longer table within this height, and keeps its titles in view.
_SCROLLING = "max-height:40em;overflow:auto;width:fit-content;max-width:100%"
_TITLE = "position:sticky;top:0;background:var(--jp-layout-color0,Canvas);"
_DECIMAL = re.compile(r"[-+]?(?:\d+|nan|inf)(\.\d+)?(e[-+]\d+)?")


class Table(NamedTuple):
    """The first column holds names, and the others numbers."""

    titles: Sequence[str]
    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        cells = [[printable(cell) for cell in row] for row in (self.titles, *self.rows)]
        names, *others = zip(*cells, strict=True)
        columns = [_padded(names, "<")]
        columns += [_padded([title, *_points_aligned(rest)], ">") for title, *rest in others]
        return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))

    def html(self) -> str:
        body = "".join(_html_row(row, "td", "") for row in self.rows)
        head = _html_row(self.titles, "th", _TITLE)
        rows = f"<thead>{head}</thead><tbody>{body}</tbody>"
        return f'<div style="{_SCROLLING}"><table style="white-space:nowrap">{rows}</table></div>'


class Tabular:
    """The base of each result that shows as lines of text and tables."""

    def _contents(self) -> Iterable[str | Table]:
        raise NotImplementedError

    def __repr__(self) -> str:
        parts = self._contents()
        return "\n".join(p.text() if isinstance(p, Table) else printable(p) for p in parts)

    def _repr_html_(self) -> str:
        parts = (
            p.html() if isinstance(p, Table) else f"<div>{_escaped(p)}</div>"
            for p in self._contents()
        )
        # Without these classes, a notebook would typeset a name between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _padded(cells: Sequence[str], side: str) -> list[str]:
    width = max(map(len, cells))
    return [f"{cell:{side}{width}}" for cell in cells]


def _points_aligned(cells: Sequence[str]) -> list[str]:
    """Pads the numbers on the right, so that their decimal points are in line."""
    matches = [_DECIMAL.fullmatch(cell) for cell in cells]
    tails = [len("".join(match.groups(""))) if match else None for match in matches]
    longest = max(filter(None, tails), default=0)
    return [c if t is None else c + " " * (longest - t) for c, t in zip(cells, tails, strict=True)]


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def _html_row(cells: Sequence[str], tag: str, style: str) -> str:
    sides = ["left", *["right"] * (len(cells) - 1)]
    tagged = (
        f'<{tag} style="{style}text-align:{side}">{_escaped(cell)}</{tag}>'
        for cell, side in zip(cells, sides, strict=True)
    )
    return f"<tr>{''.join(tagged)}</tr>"

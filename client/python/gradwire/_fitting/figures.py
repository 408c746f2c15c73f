"""What all the plots share. Only a plot imports matplotlib."""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gradwire._base.atomic import write_whole
from gradwire._base.errors import InvalidArgumentError
from gradwire._base.optional import require

FIGURE = {"figsize": (7.0, 5.0), "layout": "constrained"}
# Okabe and Ito's palette, which colour-blind readers can tell apart.
FIT_COLOUR = "#0072B2"
COLOURS = "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#666666"
# Or matplotlib would read what stands between two dollar signs as a formula.
LITERAL = {"parse_math": False, "usetex": False}


def matplotlib(module: str) -> Any:
    return require(f"matplotlib.{module}", "a plot", "plot")


def picture_format(path: Path) -> str:
    """The format that a file's name asks for."""
    known = matplotlib("backend_bases").FigureCanvasBase.get_supported_filetypes()
    name = path.suffix.lower().removeprefix(".")
    if name not in known:
        raise InvalidArgumentError(
            f"{path}: a plot's name must end in a picture format, such as .png, .pdf or .svg"
        )
    return name


def save_picture(path: str | os.PathLike[str], draw: Callable[[Any], object], dpi: float) -> None:
    """`draw` is given a new figure."""
    name = picture_format(Path(path))
    figure = matplotlib("figure").Figure(**FIGURE)  # Not pyplot's, which may open a window.
    draw(figure)
    picture = io.BytesIO()
    figure.savefig(picture, format=name, dpi=dpi)
    write_whole(Path(path), picture.getvalue())


def new_figure() -> Any:
    return matplotlib("pyplot").figure(**FIGURE)

"""Progress bars, on standard error."""

from __future__ import annotations

from typing import Any

from tqdm import tqdm

_QUIET_SECONDS = 0.5


def progress_bar(shown: bool | None, title: str, total: int | None, unit: str) -> tqdm[Any]:
    """With `shown` as None, a bar appears only on a terminal, and only for work that lasts."""
    return tqdm(
        desc=title,
        total=total,
        unit=f" {unit}",
        unit_scale=total is None or total >= 100_000,
        disable=None if shown is None else not shown,
        delay=0 if shown else _QUIET_SECONDS,
        leave=bool(shown),
    )

"""Progress bars, on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

_QUIET_SECONDS = 0.5


class Bar(Protocol):
    def update(self, n: float = 1, /) -> object: ...


class _Hidden:
    def update(self, n: float = 1, /) -> None:
        pass


def may_show(shown: bool | None) -> bool:
    """Whether `progress_bar` makes a real bar."""
    return bool(sys.stderr and sys.stderr.isatty() if shown is None else shown)


@contextmanager
def progress_bar(shown: bool | None, title: str, total: int | None, unit: str) -> Iterator[Bar]:
    """With `shown` as None, a bar appears only on a terminal, and only for work that lasts."""
    if not may_show(shown):
        yield _Hidden()
        return
    from tqdm import tqdm  # Late, since most runs show no bar.

    class Unwatched(tqdm):  # type: ignore[type-arg]
        monitor_interval = 0  # Ctrl-C can leave that thread stuck, and an exit may wait for it.

    with Unwatched(
        desc=title,
        total=total,
        unit=f" {unit}",
        unit_scale=total is not None and total >= 100_000,
        delay=0 if shown else _QUIET_SECONDS,
        miniters=0,  # Or the clock would stand still while nothing finishes.
        smoothing=0,
        leave=bool(shown),
    ) as bar:
        yield bar

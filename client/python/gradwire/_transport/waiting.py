"""Deadlines, and the pauses between the attempts of a call."""

import contextlib
import random
import time
from collections.abc import Iterator
from contextvars import ContextVar

from gradwire._base.errors import DeadlineExceededError, InvalidArgumentError

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0
_YEAR = 365 * 24 * 3600.0  # Much more would overflow gRPC's clock.

_deadline: ContextVar[float | None] = ContextVar("gradwire.deadline", default=None)
# Not the module's own generator: users seed that, often alike in every job of a batch.
_jitter = random.SystemRandom()


@contextlib.contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """Gives the calls that this thread makes inside a `with` so many `seconds`, all together.

    After that the server stops their work, and they raise `gw.DeadlineExceededError`. Waits and
    retries count. An inner deadline cannot extend an outer one.

    Examples:
        >>> with gw.deadline(30):
        ...     result = gw.fit(nll)
    """
    if not isinstance(seconds, int | float) or not seconds >= 0:
        raise InvalidArgumentError(f"a deadline must be seconds from now but is {seconds!r}")
    moment, outer = time.monotonic() + min(seconds, _YEAR), _deadline.get()
    before = _deadline.set(moment if outer is None else min(moment, outer))
    try:
        yield
    finally:
        _deadline.reset(before)


def current_deadline() -> float | None:
    return _deadline.get()


def seconds_left(most: float | None = None) -> float | None:
    """Until the deadline, and at most `most`. Raises if it has passed."""
    moment = _deadline.get()
    if moment is None:
        return most
    left = moment - time.monotonic()
    if left <= 0:
        raise DeadlineExceededError("the deadline has passed")
    return left if most is None else min(left, most)


class Backoff:
    """Pauses that double, with jitter so that clients refused together do not return together."""

    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds
        self._ceiling = _FIRST_PAUSE

    @property
    def left(self) -> float:
        return self._end - time.monotonic()

    def pause(self) -> bool:
        """Returns False, at once, if the time is used up."""
        left = self.left
        if left <= 0:
            return False
        time.sleep(seconds_left(min(left, _jitter.uniform(0.5, 1) * self._ceiling)) or 0)
        self._ceiling = min(2 * self._ceiling, _LONGEST_PAUSE)
        return True

"""Lets a block clean up before a signal ends the process."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def handling(number: signal.Signals, handler: Callable[[], object]) -> Iterator[None]:
    """Runs `handler` in place of the signal's default action, for as long as the block lasts.

    A signal that the program handles or ignores is left alone. So is every signal outside the main
    thread, where Python allows no change.
    """
    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or signal.getsignal(number) is not signal.SIG_DFL:
        yield
        return
    try:
        signal.signal(number, lambda *_: handler())
        yield
    finally:
        signal.signal(number, signal.SIG_DFL)

"""Ctrl-C for the commands that run DuckDB in their main thread."""

import contextlib
import signal
from collections.abc import Iterator


@contextlib.contextmanager
def ended_by_ctrl_c() -> Iterator[None]:
    """Lets SIGINT end the process at once, as it does a C program.

    DuckDB ignores Python's handler in some calls, and turns it into a RuntimeError in others.
    The next reader deletes the scratch files that are left in the cache.
    """
    previous = signal.getsignal(signal.SIGINT)
    if previous is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)

"""A line on the terminal that says how far a long read has come."""

import sys
import time
from typing import Self, TextIO

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1
_ERASE = "\r\x1b[K"


class Progress:
    """Counts work in any unit. Shows nothing for quick work, or where stderr is no terminal.

    with Progress("reading events") as progress:
        progress.expect(size)
        progress.advance(size)
    """

    def __init__(self, label: str, stream: TextIO | None = None) -> None:
        self.total = 0
        self.done = 0
        self._label = label
        self._stream = stream or sys.stderr
        self._next_draw = time.monotonic() + _QUIET_SECONDS
        self._drawn = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._drawn:
            self._write(_ERASE)

    @property
    def percent(self) -> int:
        return min(100, 100 * self.done // self.total) if self.total else 0

    def expect(self, amount: int) -> None:
        self.total += amount

    def advance(self, amount: int = 1) -> None:
        self.done += amount
        now = time.monotonic()
        if now >= self._next_draw:
            self._next_draw = now + _REDRAW_SECONDS
            if self._stream.isatty():
                self._drawn = True
                self._write(f"{_ERASE}{self._label}: {self.percent}%")

    def _write(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()

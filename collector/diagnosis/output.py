"""The end of a stored log, and what can be read from it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from collector.diagnosis.finding import Excerpt

_SHOWN_LINES = 6
_LONGEST_LINE = 300
# Ray copies into a driver's log what workers print, and notices that concern the whole cluster.
_FORWARDED = re.compile(
    r"\((?:[^\n]*?pid=\d+[^)]*|raylet[^)]*|autoscaler[^)]*|gcs_server)\)(?: |$)"
)
_RAYS_OWN = re.compile(
    r":(?:job_id|task_name|actor_name|task_attempt_\w+):|Running entrypoint for job "
    r"|[\d-]{10} [\d:,]{12}\tINFO (?:worker|job_manager)\.py|\[[\d-]{10} [\d:,]{12} [IWE] \d+ \d+\]"
)
_SIGNAL = re.compile(r"\*\*\* (SIG[A-Z]+) received|Fatal Python error: (.+)")
_SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
}
_STACK_FRAME = re.compile(r'  File "(?!.*/ray/(?:_private|util/tracing)/).*", line \d+ in ')


class Line(NamedTuple):
    offset: int
    text: str


@dataclass(frozen=True)
class Tail:
    node: str
    file: str
    lines: list[Line]

    @cached_property
    def own(self) -> list[Line]:
        """What the process printed itself, before any report of a fatal signal."""
        lines = self.lines[: self._crash_start()]
        return [
            line
            for line in lines
            if not _FORWARDED.match(line.text) and not _RAYS_OWN.match(line.text)
        ]

    def forwarded_from(self, name: str) -> list[Line]:
        """The lines that Ray copied here from actors of this class, without Ray's prefix."""
        return [
            Line(line.offset, _FORWARDED.sub("", line.text, count=1))
            for line in self.lines
            if line.text.startswith(f"({name} pid=")
        ]

    @property
    def signal(self) -> str | None:
        for line in self.lines[self._crash_start() :]:
            if found := _SIGNAL.match(line.text):
                return found[1] or _SIGNALS[found[2]]
        return None

    @property
    def stack(self) -> Excerpt | None:
        """Where Python was at the fatal signal, innermost first."""
        frames = [
            each for each in self.lines[self._crash_start() :] if _STACK_FRAME.match(each.text)
        ]
        return self.excerpt(frames[:_SHOWN_LINES])

    @property
    def last_output(self) -> Excerpt | None:
        return self.excerpt(self.own)

    def excerpt(self, lines: Iterable[Line], most: int = _SHOWN_LINES) -> Excerpt | None:
        """The last of these lines, without the blank ones and Python's rows of carets."""
        shown = [line for line in lines if line.text.strip(" ^~")][-most:]
        if not shown:
            return None
        texts = tuple(shortened(line.text, _LONGEST_LINE) for line in shown)
        return Excerpt(self.node, self.file, shown[0].offset, texts)

    def _crash_start(self) -> int:
        """The index of the line at which the last report of a signal starts."""
        start, by_python = len(self.lines), False
        for index in reversed(range(len(self.lines))):
            found = _SIGNAL.match(self.lines[index].text)
            if found and found[1]:
                return index
            if found and found[2] in _SIGNALS and not by_python:
                start, by_python = index, True
        return start


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"

"""Reads Python's tracebacks as Ray prints them, with one task's nested inside another's."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

_HEADER = re.compile(r"(?:╭─* ?|Exception Group )?Traceback \(most recent call last\)")
# Python prints these above a traceback that does not end the program.
_SURVIVED = ("Exception in thread", "Exception ignored", "Error in atexit", "--- Logging error")
_CAUSED = "The above exception was the direct cause"
_HANDLED = "During handling of the above exception"
_RANKS = re.compile(r"\[Rank ([\d,]+)(?: Error Snippet)?\]:?")
_TASK = re.compile(r"ray::(.+?)\(\) \(pid=(\d+), ip=")
_FILE = re.compile(r'\s+File "(.+)", line (\d+)|│')
_EXCEPTION = re.compile(r"([A-Za-z_][\w.<>]*)(?:\([\w.]+\))?(?:: ?(.*))?")
_LOG_LINE = re.compile(r"\[?\d{4}-\d\d-\d\d[ T]\d\d:\d\d")
# PyTorch puts the rank before every line, and Python draws a bar beside an exception group.
_MARGIN = re.compile(r"^(?:\[rank\d+\]: ?| {2,}[|+] (?!-))")
# What the other ranks of a training run raise when one of them has failed.
_PEER_FAILED = re.compile(r"NCCL|[Gg]loo|DistBackendError|DistNetworkError|(closed|reset) by peer")


class Frame(NamedTuple):
    """A task that a traceback went through."""

    name: str
    pid: int


@dataclass(frozen=True)
class Raised:
    """The exception at the root of a traceback."""

    type: str  # with its module, as Python prints it
    message: str  # the first line
    text: str  # the whole message, and whatever was printed after it
    line: int  # the index of its line
    place: str = ""  # the file and line that raised it
    tasks: tuple[Frame, ...] = ()  # outermost first; the last one raised it
    ranks: str = ""  # of Ray Train's workers, with commas
    wrappers: tuple[str, ...] = ()  # the types of the exceptions that carry it, outermost first
    handling: str = ""  # the exception whose handler raised this one

    @property
    def name(self) -> str:
        return self.type.rpartition(".")[2]

    @property
    def outermost(self) -> str:
        """The name of the exception that the program saw."""
        return self.wrappers[0].rpartition(".")[2] if self.wrappers else self.name

    @property
    def headline(self) -> str:
        return f"{self.name}: {self.message}" if self.message else self.name

    @property
    def is_rays(self) -> bool:
        """Whether Ray reports something with it, as opposed to the user's code raising it."""
        return self.type.startswith(("ray.exceptions.", "ray.train."))


@dataclass
class _Link:
    """One exception of a chain."""

    is_direct: bool  # raised `from` the one before
    tasks: list[Frame] = field(default_factory=list)
    raised: Raised | None = None


def last_traceback(lines: Sequence[str]) -> Raised | None:
    """The last traceback in a program's output that could have ended the program."""
    lines = [_MARGIN.sub("", line) for line in lines]
    end = len(lines)
    for start in reversed(range(len(lines))):
        if not _HEADER.match(lines[start]):
            continue
        above = [line for line in lines[max(0, start - 2) : start] if line.strip()]
        if any(line.startswith(_SURVIVED) for line in above):
            end = start
        elif not (above and _continues(above[-1])):
            return parse(lines[:end], start)
    return None


def parse(lines: Sequence[str], start: int = 0) -> Raised | None:
    """The root of one traceback. It may have lost its first lines, as in Ray's task events."""
    marks = [index for index in range(start, len(lines)) if _RANKS.fullmatch(lines[index])]
    outer = _root(_chain(lines, start, marks[0] if marks else len(lines)))
    if outer is None or not marks:
        return outer
    of_ranks = []
    for mark, end in itertools.pairwise([*marks, len(lines)]):
        # A rank whose process died has Ray's account of that, and no traceback.
        died = replace(outer, text="\n".join(lines[mark:end]))
        ranks = _RANKS.sub(r"\1", lines[mark])
        of_ranks.append(replace(_root(_chain(lines, mark + 1, end)) or died, ranks=ranks))
    return min(of_ranks, key=lambda each: (not each.is_rays, bool(_PEER_FAILED.search(each.text))))


def _continues(line: str) -> bool:
    return line.startswith((_CAUSED, _HANDLED)) or _RANKS.fullmatch(line) is not None


def _chain(lines: Sequence[str], start: int, end: int) -> list[_Link]:
    links, place, in_frames = [_Link(False)], "", False
    for index in range(start, end):
        line, link = lines[index], links[-1]
        if _LOG_LINE.match(line):
            if in_frames or not link.raised:
                continue  # Another thread wrote into the middle of the traceback.
            break
        if line.startswith((_CAUSED, _HANDLED)):
            links.append(_Link(line.startswith(_CAUSED)))
            place, in_frames = "", False
        elif file := _FILE.match(line):
            place, in_frames = f"{file[1]}:{file[2]}" if file[1] else "", True
        elif in_frames and not line.startswith("ray::") and (found := _EXCEPTION.fullmatch(line)):
            text = "\n".join([found[2] or "", *lines[index + 1 : end]]).strip()
            outer = (*link.raised.wrappers, link.raised.type) if link.raised else ()
            message, in_frames = (found[2] or "").strip(), False
            link.raised = Raised(found[1], message, text, index, place, wrappers=outer)
        if task := _TASK.search(line):
            link.tasks.append(Frame(task[1], int(task[2])))
            place, in_frames = "", True
    return [link for link in links if link.raised]


def _root(links: list[_Link]) -> Raised | None:
    """Follows `raise … from` back while it leads to a deeper task, or to a report of Ray's."""
    chosen = len(links) - 1
    for index in reversed(range(chosen)):
        earlier, later = links[index], links[index + 1]
        if not (later.is_direct and earlier.raised and later.raised):
            break
        is_deeper = earlier.tasks and earlier.tasks[-1:] != links[chosen].tasks[-1:]
        if is_deeper or earlier.raised.is_rays or later.raised.name == "UserCodeException":
            chosen = index
    if not links or not (raised := links[chosen].raised):
        return None
    before = links[chosen - 1].raised if chosen and not links[chosen].is_direct else None
    # The outermost tasks are named only once, at the top of the chain.
    last = links[chosen].tasks[-1:]
    tasks = [task for link in links[: chosen + 1] for task in link.tasks] if last else []
    return replace(
        raised,
        tasks=tuple(dict.fromkeys(tasks[: tasks.index(last[0]) + 1] if last else ())),
        # Once a traceback is nested in a message, the rest of the chain is part of that message.
        wrappers=max(
            (link.raised.wrappers for link in links[: chosen + 1] if link.raised), key=bool
        ),
        handling=before.headline if before else "",
    )

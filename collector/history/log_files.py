"""Which stored logs there are, and which bytes of them belong to a file, a task or an actor."""

import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from collector.format import layout
from collector.history.actors import Actor
from collector.history.errors import BadParameter, Unknown
from collector.history.index.attempt import Attempt
from collector.history.session import Session
from collector.stores.base import NotFound

_LOG_FOLDER = re.compile(r"^(/[^/]+)*?/session_[^/]+/logs/")
_WORKER_LOG = re.compile(r"(?:old/)?worker-([0-9a-f]+)-(?:[0-9a-f]+-)?(\d+)\.(out|err)")
# A file's modification time can be up to this many nanoseconds earlier than the write itself.
_CLOCK_TICK = 10**7
# The groups of Ray's log listing. A file belongs to the first one whose pattern matches it.
_GROUPS = (
    ("worker_out", "*worker*.out"),
    ("worker_err", "*worker*.err"),
    ("core_worker", "*core-worker*.log"),
    ("driver", "*core-driver*.log"),
    ("raylet", "*raylet.*"),
    ("gcs_server", "*gcs_server.*"),
    ("internal", "*log_monitor*"),
    ("autoscaler", "*monitor*"),
    ("agent", "*agent.*"),
    ("dashboard", "*dashboard.*"),
    ("internal", "*"),
)


class Extent(NamedTuple):
    key: str
    start: int
    end: int


def matching(paths: Iterable[str], glob: str) -> dict[str, list[str]]:
    """The files and folders that a glob finds, in Ray's groups. `**` is any number of folders."""
    pattern = _levels(glob, "glob")
    names = set()
    for path in paths:
        names.add(path)
        while path := posixpath.dirname(path):
            names.add(f"{path}/")
    groups = defaultdict(list)
    for name in sorted(names):
        if _fits(name.rstrip("/").split("/"), pattern):
            groups[next(group for group, rule in _GROUPS if fnmatchcase(name, rule))].append(name)
    return dict(groups)


async def of_file(session: Session, node: str, name: str) -> Extent:
    """`name` is relative to the log folder, or absolute as it was on the node."""
    name = _LOG_FOLDER.sub("", name)
    path = "/".join(_levels(name, "filename"))
    if node in (await session.summary()).nodes:
        # Ray moves a dead worker's logs into `old/`, and KubeRay's collector stores them there.
        for place in (path, f"old/{path}"):
            key = session.keys.log(node, place)
            try:
                return Extent(key, 0, (await session.store.stat(key)).size)
            except NotFound:
                continue
    raise Unknown(f"no log {name!r} is stored for node {node}")


async def of_process(
    session: Session, node: str, suffix: str, *, worker: str = "", pid: int = 0
) -> Extent:
    for path in await session.logs(node):
        found = _WORKER_LOG.fullmatch(path)
        if (
            found
            and found[3] == suffix
            and (found[1] == worker if worker else int(found[2]) == pid)
        ):
            return await of_file(session, node, path)
    raise Unknown(f"no log of worker {worker or pid} is stored for node {node}")


async def of_actor(session: Session, actor: Actor, suffix: str) -> Extent:
    """The log of the actor's newest life (it gets one for each restart) that has a stored log."""
    for life in actor.incarnations:
        node, worker = life.node_id.hex(), life.worker_id.hex()
        try:
            return await of_process(session, node, suffix, worker=worker, pid=life.pid)
        except Unknown:
            continue
    raise Unknown(f"no log of actor {actor.id} is stored")


async def of_task(session: Session, attempt: Attempt, suffix: str) -> list[Extent]:
    """More than one extent if the worker's log was rotated while the task ran."""
    file = getattr(attempt.log, f"std{suffix}_file", "")
    if not file or not attempt.node_id:
        instead = f"; ask for the log of its actor, {attempt.actor_id}" if attempt.actor_id else ""
        raise Unknown(f"Ray recorded no log position for task {attempt.task_id}{instead}")
    node, name = attempt.node_id, posixpath.basename(file)
    start, end = (getattr(attempt.log, f"std{suffix}_{side}") for side in ("start", "end"))
    # Prefer the end that the worker recorded, because the same clock dates its log files.
    # The task's owner records the end later, and by another node's clock.
    began, ended = attempt.times.get("RUNNING", 0), attempt.ended or math.inf
    if (worker_end := attempt.worker_end()) is not None:
        ended = min(ended, worker_end)
    extents = []
    for written, extent in await _generations(session, node, name):
        if written >= began - _CLOCK_TICK:
            extents.append(extent)
            if written > ended:
                break
    else:
        extents.append(await of_file(session, node, name))
    first = extents[0]
    extents[0] = first._replace(start=min(max(start, 0), first.end))
    if end >= extents[-1].start:
        extents[-1] = extents[-1]._replace(end=min(end, extents[-1].end))
    return extents


async def _generations(session: Session, node: str, name: str) -> list[tuple[int, Extent]]:
    """The rotated parts of a log with the times of their last writes, oldest first."""
    found = []
    for path, entry in (await session.logs(node)).items():
        parsed = layout.parse_generation(path.removeprefix("old/"))
        if parsed and parsed[0] == name:
            found.append((parsed[1], Extent(entry.key, 0, entry.size)))
    return sorted(found)


def _levels(path: str, what: str) -> list[str]:
    levels = [level for level in path.split("/") if level not in ("", ".")]
    if path.startswith("/") or "\0" in path or ".." in levels or not levels:
        raise BadParameter(f"{what} must be a path inside the log folder, not {path!r}")
    return levels


def _fits(levels: list[str], pattern: list[str]) -> bool:
    reached = {0}
    for part in pattern:
        if part == "**":
            reached = set(range(min(reached, default=len(levels) + 1), len(levels) + 1))
        else:
            reached = {n + 1 for n in reached if n < len(levels) and fnmatchcase(levels[n], part)}
    return len(levels) in reached

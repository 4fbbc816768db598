"""Counts of task attempts, by name and by lineage."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import msgspec

from collector.history.index.attempt import Attempt
from collector.history.values import Json
from collector.replay.views.tasks import milliseconds

# The tree has an entry for each task, and a browser asks for it every few seconds.
MAX_LINEAGE = 10_000
_MAX_DEPTH = 60
_RUNNING = ("RUNNING", "RUNNING_IN_RAY_GET", "RUNNING_IN_RAY_WAIT")
_WAITING = (
    "PENDING_ARGS_AVAIL",
    "PENDING_NODE_ASSIGNMENT",
    "PENDING_OBJ_STORE_MEM_AVAIL",
    "PENDING_ARGS_FETCH",
)


class Branch(msgspec.Struct):
    name: str
    key: str
    type: str
    timestamp: int | None = None
    state_counts: dict[str, int] = {}
    children: list["Branch"] = []
    link: dict[str, str] | None = None


def by_name(attempts: Sequence[Attempt]) -> Json:
    groups: Json = {}
    counts = Counter((each.name, each.type, each.state) for each in attempts)
    for (name, kind, state), count in counts.items():
        new = {"func_or_class_name": name, "type": kind, "state_counts": Counter()}
        groups.setdefault(name, new)["state_counts"][state] += count
    return _summary(attempts, groups, "func_name")


def earliest(attempts: Sequence[Attempt]) -> Sequence[Attempt]:
    """As many as a tree can show. Parents are older than their children, and so are kept."""
    if len(attempts) <= MAX_LINEAGE:
        return attempts
    return heapq.nsmallest(MAX_LINEAGE, attempts, lambda each: min(each.times.values(), default=0))


def by_lineage(attempts: Sequence[Attempt], actor_names: Mapping[str, str]) -> Json:
    branches: dict[str, Branch] = {}
    parents: dict[str, str] = {}
    for attempt in attempts:
        key = attempt.task_id
        link = {"type": "task", "id": key}
        branch = branches.setdefault(key, Branch(attempt.name, key, attempt.type, link=link))
        branch.state_counts[attempt.state] = branch.state_counts.get(attempt.state, 0) + 1
        if created := milliseconds(attempt.times.get("PENDING_ARGS_AVAIL")):
            branch.timestamp = min(int(created), branch.timestamp or int(created))
        parents[key] = attempt.parent_task_id
        if actor := attempt.actor_id:
            # An actor's tasks hang below the actor, and the actor below the task that made it.
            parents[key] = owner = f"actor:{actor}"
            name = actor_names.get(actor) or attempt.func_or_class_name.partition(".")[0]
            link = {"type": "actor", "id": actor}
            branches.setdefault(owner, Branch(name, owner, "ACTOR", link=link))
            if attempt.type == "ACTOR_CREATION_TASK":
                parents[owner] = attempt.parent_task_id
    return _summary(attempts, _grouped(_plant(branches, parents)), "lineage")


def _plant(branches: dict[str, Branch], parents: dict[str, str]) -> list[Branch]:
    """Builds the tree and returns its roots, which include orphans and cuts in long chains."""
    roots = []
    depths: dict[str, int] = {}
    for key in branches:
        path: dict[str, None] = {}
        while key in branches and key not in depths and key not in path:
            path[key] = None
            key = parents.get(key, "")
        for child in reversed(path):
            if depths.get(key, _MAX_DEPTH) < _MAX_DEPTH:
                depths[child] = depths[key] + 1
                branches[key].children.append(branches[child])
            else:
                depths[child] = 0
                roots.append(branches[child])
            key = child
    return roots


def _grouped(siblings: list[Branch]) -> list[Branch]:
    """Adds up and sorts the branches, and puts those with the same name in one group."""
    named = defaultdict(list)
    for branch in siblings:
        named[branch.name].append(_adopt(branch, _grouped(branch.children)))
    groups = [
        _adopt(Branch(name, name, "GROUP"), sorted(same, key=_urgency)) if same[1:] else same[0]
        for name, same in named.items()
    ]
    return sorted(groups, key=_urgency)


def _adopt(parent: Branch, children: list[Branch]) -> Branch:
    parent.children = children
    for child in children:
        for state, count in child.state_counts.items():
            parent.state_counts[state] = parent.state_counts.get(state, 0) + count
    times = (each.timestamp for each in (parent, *children) if each.timestamp)
    parent.timestamp = min(times, default=None)
    return parent


def _urgency(branch: Branch) -> tuple[float, ...]:
    counts = branch.state_counts
    return (
        -sum(counts.get(state, 0) for state in _RUNNING),
        -sum(counts.get(state, 0) for state in _WAITING),
        -counts.get("FAILED", 0),
        branch.timestamp or math.inf,
        branch.type != "ACTOR_CREATION_TASK",
    )


def _summary(attempts: Sequence[Attempt], summary: object, by: str) -> Json:
    kinds = Counter(attempt.type for attempt in attempts)
    cluster = {
        "summary": summary,
        "total_tasks": kinds["NORMAL_TASK"],
        "total_actor_tasks": kinds["ACTOR_TASK"],
        "total_actor_scheduled": kinds["ACTOR_CREATION_TASK"],
        "summary_by": by,
    }
    return {"node_id_to_summary": {"cluster": cluster}}

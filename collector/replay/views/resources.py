"""Logical resources: what was in use on each node, and how Ray writes that."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from collector.history.actors import Actor
from collector.history.index.attempt import Attempt
from collector.history.nodes import Node

Amounts = dict[str, float]

_HIDDEN = re.compile(r"(^|\s)(node|accelerator_type):")
# In a placement group, `CPU` is asked for as `CPU_group_<id>` and `CPU_group_<bundle>_<id>`.
_IN_GROUP = re.compile(r"(.+?)_group_(\d+_)?[0-9a-f]{36}")
_UNITS = (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10))


def in_use(
    attempts: Sequence[Attempt], actors: Sequence[Actor], at: int | None
) -> dict[str, Amounts]:
    """For each node, what its running tasks and living actors had asked for."""
    moment = math.inf if at is None else at
    used: dict[str, Amounts] = defaultdict(lambda: defaultdict(float))
    for attempt in attempts:
        ended = attempt.ended
        if ended is not None and ended <= moment:
            continue
        started = attempt.times.get("RUNNING")
        if started is not None and started <= moment and attempt.type == "NORMAL_TASK":
            _add(used[attempt.node.hex()], attempt.definition.resources)
    for actor in actors:
        if actor.last.state == "ALIVE":
            _add(used[actor.place.node_id.hex()], actor.definition.required_resources.items())
    return used


def of_node(node: Node, used: Mapping[str, Amounts]) -> str:
    stored = [line for line in node.stored_resources.splitlines() if not _HIDDEN.search(line)]
    return "\n".join(stored or lines(node.resources, {} if node.death else used.get(node.id, {})))


def lines(total: Mapping[str, float], used: Mapping[str, float]) -> list[str]:
    # A task that waits in `ray.get` lends its CPU, so more can be asked for than there is.
    return [
        f"{_amount(name, min(used.get(name, 0.0), amount))}/{_amount(name, amount)} {name}"
        for name, amount in sorted(total.items())
        if not _HIDDEN.match(name) and not _IN_GROUP.fullmatch(name)
    ]


def _add(used: Amounts, resources: Iterable[tuple[str, float]]) -> None:
    for name, amount in resources:
        grouped = _IN_GROUP.fullmatch(name)
        if not (grouped and grouped[2]):
            used[grouped[1] if grouped else name] += amount


def _amount(name: str, amount: float) -> str:
    if name not in ("memory", "object_store_memory"):
        return str(round(float(amount), 4))
    unit, size = next(((unit, size) for unit, size in _UNITS if amount >= size), ("B", 1))
    return f"{amount / size:.2f}{unit}" if size > 1 else f"{int(amount)}B"

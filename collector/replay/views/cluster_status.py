"""The text of `ray status`."""

import re
from collections import defaultdict

from collector.history import fetching
from collector.history.nodes import Node
from collector.history.session import Session
from collector.replay.views import resources
from collector.stores.base import NotFound

_TAIL_BYTES = 512 * 2**10
# A report ends at the next line that starts with a date. A report with no such line after it
# may be half written, and is skipped.
_REPORT = re.compile(r"^=+ Autoscaler status: .*?(?=\n+\d{4}-\d\d-\d\d )", re.MULTILINE | re.DOTALL)
_RULE = "-" * 63


async def last_report(session: Session, nodes: list[Node]) -> str:
    """The autoscaler's last report from its log, or else one made from the nodes."""

    async def load() -> str:
        for head in (node for node in nodes if node.is_head):
            key = session.keys.log(head.id, "monitor.log")
            try:
                size = (await session.store.stat(key)).size
                tail = await fetching.read(session.store, key, max(0, size - _TAIL_BYTES), size)
            except NotFound:
                continue
            if reports := _REPORT.findall(tail.decode(errors="replace")):
                return str(reports[-1])
        return ""

    return await session.part("cluster status", load) or _report(nodes)


def _report(nodes: list[Node]) -> str:
    total: dict[str, float] = defaultdict(float)
    for node in nodes:
        for name, amount in node.resources.items():
            total[name] += amount
    sections = []
    for title, state in (("Active", "ALIVE"), ("Ended", "DEAD")):
        listed = [f" 1 node_{node.id}" for node in nodes if node.state == state]
        sections += [f"{title}:", *(listed or [" (no nodes)"])]
    capacity = [f" {line.partition('/')[2]}" for line in resources.lines(total, {})]
    return "\n".join(
        ["Node status", _RULE, *sections, "", "Resources", _RULE, "Total of all nodes:", *capacity]
    )

"""Reads what Ray's memory monitor writes when it kills. Its wording differs between versions."""

import re
from typing import NamedTuple

MARK = "running low on memory"

_GIB = 2**30  # Ray writes "GB" for it.
_NODE = re.compile(r"Memory on the node \(IP: [^,]*, ID: ([0-9a-f]+)\)")
_USE = re.compile(r"was ([\d.]+)GB(?: used)? / ([\d.]+)GB")
_THRESHOLD_BYTES = re.compile(r"usage (\d+)B exceeded threshold of (\d+)B")
_THRESHOLD_SHARE = re.compile(r"memory usage threshold of (\d(?:\.\d+)?)")
_VICTIM = re.compile(
    r"name=(?P<name>[^,\n]+), (?:required resources=\{[^}]*\}, )?pid=(?P<pid>\d+), "
    r"(?:actual )?memory used=(?P<used>[\d.]+)GB(?:, worker ID=(?P<worker>[0-9a-f]+))?"
)
_ONLY_VICTIM = re.compile(r"Ray killed this worker \(ID: ([0-9a-f]+)\)")
_USER = re.compile(r"(\d+)\s+(\d+\.\d+)\s+([^\n;]+)")
_NUMBER = re.compile(r"\d+(\.\d+)?")


class Process(NamedTuple):
    pid: int
    bytes: float
    name: str
    worker: str = ""


class Report(NamedTuple):
    node: str | None
    used: float | None
    limit: float | None
    threshold: float | None
    victims: list[Process]
    largest: list[Process]


def parse(text: str) -> Report:
    text = text.replace("\\n", "\n").replace("\\t", "\t")  # as in the raylet's event file
    node, use, only = _NODE.search(text), _USE.search(text), _ONLY_VICTIM.search(text)
    used, limit = (_bytes(use[1]), _bytes(use[2])) if use else (None, None)
    threshold = None
    if found := _THRESHOLD_BYTES.search(text):
        # This is the use that set off the kill. The other figure is measured a moment later.
        used, threshold = float(found[1]), float(found[2])
    elif (found := _THRESHOLD_SHARE.search(text)) and limit:
        threshold = float(found[1]) * limit
    # Newer versions go on to list the workers that they considered and spared.
    killed = "\n".join(re.findall(r"Selected to kill: [^\n;]*", text)) or text
    victims = [
        Process(
            int(m["pid"]), _bytes(m["used"]), m["name"], m["worker"] or (only[1] if only else "")
        )
        for m in _VICTIM.finditer(killed)
    ]
    table = text.partition("COMMAND")[2].partition("Refer to the documentation")[0]
    largest = [Process(int(pid), _bytes(size), name) for pid, size, name in _USER.findall(table)]
    return Report(node[1] if node else None, used, limit, threshold, victims, largest)


def _bytes(gib: str) -> float:
    return float(gib) * _GIB if _NUMBER.fullmatch(gib) else 0

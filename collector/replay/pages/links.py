"""Addresses for the templates. `session` is relative to the root, and the rest to a session."""

from urllib.parse import quote, urlencode

from collector.diagnosis.finding import Evidence


def query(**values: object) -> str:
    given = {name: value for name, value in values.items() if value not in (None, "", [])}
    return f"?{urlencode(given, doseq=True, errors='replace', quote_via=quote)}" if given else ""


def session(address: str) -> str:
    return f"{quote(address, errors='replace')}/"


def about(job: str | None = None, node: str | None = None) -> str:
    return "about" + query(job=job, node=node)


def log(node: str, file: str, offset: int | None = None, line: int | None = None) -> str:
    return f"log{query(node=node, file=file, offset=offset, line=line)}#here"


def life(actor: str, number: int) -> str:
    return "api/v0/logs/file" + query(actor_id=actor, life=number, suffix="err", lines=-1, inline=1)


def ray_job(name: str) -> str:
    return f"./#/jobs/{quote(name, safe='', errors='replace')}"


def ray_node(node: str) -> str:
    return f"./#/cluster/nodes/{node}"


def in_ray(evidence: Evidence) -> list[tuple[str, str]]:
    """The label and address of each thing that the evidence is about, in Ray's UI."""
    found = []
    if task := evidence.task:
        # A task's id ends with its job's. See `attemptId` in hooks.js for the suffix.
        attempt = "" if evidence.attempt is None else f".{evidence.attempt}"
        found.append((f"task {task[:8]}", f"{ray_job(task[-8:])}/tasks/{task}{attempt}"))
    if actor := evidence.actor:
        found.append((f"actor {actor[:8]}", f"./#/actors/{actor}"))
    if (node := evidence.node) and not evidence.log:
        found.append((f"node {node[:8]}", ray_node(node)))
    return found

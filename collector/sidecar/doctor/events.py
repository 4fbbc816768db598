"""Whether Ray is set to send its events.

A sidecar cannot see Ray's variables. So this goes by what Ray's agent logged at its start, by its
count of events that it held back, and by the types of event that the daemon has noted.
"""

import contextlib
import re
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from collector.common import files
from collector.rayio.dashboard import FetchError, RayClient
from collector.rayio.session_folder import SessionFolder
from collector.settings import Settings
from collector.sidecar.doctor.finding import Finding
from collector.sidecar.sources import scraper

_AGENT = "RAY_DASHBOARD_AGGREGATOR_AGENT_"
_TARGET = re.compile(rb"(is enabled|service)\. events_export_addr: (\S*)")
_HELD_BACK = re.compile(rb"^ray_aggregator_agent_filtered_events\S* [0.]*[1-9]", re.MULTILINE)
_LOCAL = ("localhost", "127.0.0.1", "::1")
# An event needs this long to reach the manifest, through Ray's buffers and retries.
_ARRIVAL_SECONDS = 30


@dataclass(frozen=True)
class Seen:
    """What the daemon has received from this node."""

    types: list[str]
    since: float  # Unix time


async def events(
    settings: Settings, session: SessionFolder, seen: Seen | None, client: RayClient
) -> Finding:
    if not settings.enable_event_collector:
        return Finding("skip", "ENABLE_EVENT_COLLECTOR is false")
    target = _target(session.logs)
    exports = _exported(session.logs)
    wanted = f"{_AGENT}EVENTS_EXPORT_ADDR=http://localhost:{settings.events_port}/v1/events"
    if not target and exports:
        return Finding("ok", "Ray pushes none, but writes export files, which are read instead")
    if target == "":
        return Finding("FAIL", f"Ray sends none; set {wanted} in Ray's container")
    if target and not _is_ours(target, settings):
        return Finding("FAIL", f"Ray sends them to {target}; set {wanted} in Ray's container")
    types = seen.types if seen else []
    if "TASK_PROFILE_EVENT" not in types and await _holds_back(session, client):
        return Finding(
            "FAIL",
            f"Ray holds some back, so timelines are empty; set {_AGENT}EXPOSABLE_EVENT_TYPES=ALL "
            "in Ray's container (Ray 2.52: list the types, with TASK_PROFILE_EVENT)",
        )
    finding = _by_type(session, seen, target)
    # Only the head emits worker events. A Ray that is too old to have them holds nothing back.
    lacks_workers = session.is_head and not any(name.startswith("WORKER_") for name in types)
    if finding.verdict == "ok" and lacks_workers and await _holds_back(session, client):
        return Finding(
            "warn",
            "Ray holds back worker events, as with the operator's default list, so nothing says "
            f"why a worker died; set {_AGENT}EXPOSABLE_EVENT_TYPES=ALL in Ray's container",
        )
    return finding


def _by_type(session: SessionFolder, seen: Seen | None, target: str | None) -> Finding:
    if seen is None:
        where = (
            f"Ray sends them to {target}" if target else "Ray has not logged where it sends them"
        )
        return Finding("warn", f"{where}; only a running collector can tell which types arrive")
    families = {name.partition("_")[0] for name in seen.types}
    has_waited = time.time() - seen.since > _ARRIVAL_SECONDS
    if session.is_head and "NODE" not in families:
        return _lacking("node or actor", "RAY_enable_ray_event", is_overdue=has_waited)
    if "TASK" not in families:
        variable = "RAY_enable_core_worker_ray_event_to_aggregator"
        return _lacking("task", variable, is_overdue=has_waited and _had_driver(session.logs))
    if "TASK_PROFILE_EVENT" not in seen.types:
        return Finding(
            "warn",
            f"no profile event yet; if tasks have run, set {_AGENT}EXPOSABLE_EVENT_TYPES=ALL "
            "in Ray's container",
        )
    return Finding("ok", f"{len(seen.types)} types have arrived, profile events among them")


def _lacking(kind: str, variable: str, *, is_overdue: bool) -> Finding:
    remedy = f"set {variable}=true in Ray's container"
    if is_overdue:
        return Finding("FAIL", f"no {kind} event has arrived; {remedy}")
    return Finding("warn", f"no {kind} event yet; if none comes once a job has run, {remedy}")


def _target(logs: Path) -> str | None:
    """Empty if Ray sends nothing, and None if its log does not say."""
    found = [
        (entry.stat().st_mtime_ns, match)
        for entry in files.children(logs)
        if entry.name.startswith("dashboard_agent")
        for match in _TARGET.finditer(files.read_start(Path(entry.path), 2**20))
    ]
    if not found:
        return None
    _, latest = max(reversed(found), key=lambda pair: pair[0])
    return latest[2].decode(errors="replace") if latest[1] == b"is enabled" else ""


def _is_ours(target: str, settings: Settings) -> bool:
    try:
        parts = urlsplit(target)
        is_here = parts.hostname in _LOCAL or settings.events_allow_remote
        return is_here and (parts.port, parts.path) == (settings.events_port, "/v1/events")
    except ValueError:
        return False


def _exported(logs: Path) -> bool:
    return any(
        entry.name.startswith(("event_EXPORT_TASK", "event_EXPORT_NODE")) and entry.stat().st_size
        for entry in files.children(logs / "export_events")
    )


def _had_driver(logs: Path) -> bool:
    """Ray reports every driver as a task."""
    return any(
        entry.name.startswith("python-core-driver-")
        and time.time() - entry.stat().st_mtime > _ARRIVAL_SECONDS
        for entry in files.children(logs)
    )


async def _holds_back(session: SessionFolder, client: RayClient) -> bool:
    if port := session.metrics_port():
        with contextlib.suppress(FetchError):  # The metrics check reports that failure.
            return any(
                [bool(_HELD_BACK.search(text)) async for text in scraper.fetch(client, port)]
            )
    return False

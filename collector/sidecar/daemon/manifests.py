"""Keeps each session's marker and each node's manifest."""

import contextlib
import platform
from datetime import UTC, datetime

import structlog

import collector
from collector.format import layout, manifest
from collector.format.manifest import HEARTBEAT_SECONDS, Manifest
from collector.rayio.events import records
from collector.rayio.session_folder import SessionFolder, SessionFolders
from collector.settings import Settings
from collector.sidecar.intake import Intake
from collector.sidecar.ledger import Ledger, add_loss, add_types, is_whole
from collector.sidecar.mirror import Item, Mirror
from collector.sidecar.sources.logs import LogTailer
from collector.sidecar.spool import Documents, SpoolUnavailable

_NEWS_SECONDS = 10  # A loss, or a new type of event, is not kept waiting for the heartbeat.
_STILL_SECONDS = 2
_RECOVERABLE = ("unsent", "log_unreadable", "export_unread")


class Manifests:
    def __init__(
        self,
        settings: Settings,
        sessions: SessionFolders,
        documents: Documents,
        mirror: Mirror,
        intake: Intake,
        ledger: Ledger,
        logs: LogTailer | None,
    ) -> None:
        self._settings = settings
        self._sessions = sessions
        self._documents = documents
        self._mirror = mirror
        self._intake = intake
        self._ledger = ledger
        self._logs = logs
        self._manifests: dict[tuple[str, str], Manifest] = {}
        self._written: dict[tuple[str, str], datetime] = {}
        self._changed: set[tuple[str, str]] = set()
        self._news: set[tuple[str, str]] = set()
        self._deaths: dict[tuple[str, str], datetime] = {}

    @property
    def keys(self) -> set[str]:
        return {self._keys(session).manifest(node) for session, node in self._manifests}

    def tend(self) -> None:
        now = datetime.now(UTC)
        self._gather(now)
        for name, each in list(self._manifests.items()):
            age = (now - self._written.get(name, datetime.min.replace(tzinfo=UTC))).total_seconds()
            if self._is_live(each):
                each.state, each.ended_at = "running", None
            elif (each.state == "running" or name in self._changed) and self._is_over(each, now):
                self._end(each, now)
                structlog.get_logger().info(
                    "node_finished", session=name[0], node=name[1], state=each.state
                )
                continue
            is_due = abs(age) >= (_NEWS_SECONDS if name in self._news else HEARTBEAT_SECONDS)
            if each.state == "running" and is_due:
                self._write(each, now)

    def finish(self, unsent: list[Item]) -> None:
        """Write every manifest for the last time, naming what did not get out."""
        now = datetime.now(UTC)
        self._gather(now)
        for name, each in list(self._manifests.items()):
            prefix = self._keys(each.session).prefix
            for item in unsent:
                if self._is_about(each, item.key):
                    what = item.key.removeprefix(prefix).removeprefix(f"{each.node_id}/")
                    add_loss(each.losses, manifest.Loss("unsent", what, now, now, 1, item.unsent))
                    self._changed.add(name)
            if each.state == "running" or name in self._changed:
                self._end(each, now)

    def _gather(self, now: datetime) -> None:
        """Bring the manifests up to date with the sessions and the ledger."""
        for session in self._sessions.known():
            if session.is_head:
                self._documents.save(self._keys(session.name).marker, b"")
            for node in session.nodes:
                self._observe(session, self._get(session, node, now))
        self._record_deaths()
        self._add_up(now)

    def _add_up(self, now: datetime) -> None:
        for (name, node), account in list(self._ledger.accounts.items()):
            session = self._sessions.named(name) if name else self._sessions.current
            owner = node or (session.node if session else None)
            if session is None or owner is None:
                continue
            del self._ledger.accounts[name, node]
            each = self._get(session, owner, now)
            for counter, amount in account.counts.items():
                each.counts[counter] = each.counts.get(counter, 0) + amount
            for loss in account.losses:
                add_loss(each.losses, loss)
                self._news.add((session.name, owner))
            types = set(each.event_types)
            add_types(types, account.event_types)
            if len(types) > len(each.event_types):
                each.event_types = sorted(types)
                self._news.add((session.name, owner))
            if account.counts or account.losses:
                self._changed.add((session.name, owner))
            if account.last_data_at:
                seen = datetime.fromtimestamp(account.last_data_at, UTC)
                each.last_data_at = max(seen, each.last_data_at or seen)

    def _get(self, session: SessionFolder, node: str, now: datetime) -> Manifest:
        name = (session.name, node)
        if name not in self._manifests:
            each = Manifest(
                session=session.name, node_id=node, role="worker", started_at=now, heartbeat_at=now
            )
            with contextlib.suppress(ValueError):
                each = manifest.decode(
                    self._documents.load(self._keys(session.name).manifest(node)) or b""
                )
            # This run takes up again what the last one had to leave.
            left = [loss for loss in each.losses if loss.kind not in _RECOVERABLE]
            if left != each.losses:
                each.losses, each.state = left, "running"
            each.versions |= {
                "collector": collector.__version__,
                "python": platform.python_version(),
            }
            self._manifests[name] = each
        return self._manifests[name]

    def _observe(self, session: SessionFolder, each: Manifest) -> None:
        name = (session.name, each.node_id)
        if session.is_head:
            each.role = "head"
        if session.ray_version:
            each.versions["ray"] = session.ray_version
        state = session.raylet if each.node_id == session.node else "gone"
        if state != "alive" and each.raylet != "unknown":
            state = "gone"
        if (each.raylet, state) == ("alive", "gone") and each.role == "head":
            # If it went while we were down, its last sign of life is the best that we know.
            gone_at = session.raylet_gone_at if each.node_id == session.node else None
            last_seen = max(each.heartbeat_at, each.last_data_at or each.heartbeat_at)
            self._deaths[name] = datetime.fromtimestamp(gone_at, UTC) if gone_at else last_seen
        if state != each.raylet:
            each.raylet = state
            self._written.pop(name, None)

    def _record_deaths(self) -> None:
        for (session, node), when in list(self._deaths.items()):
            with contextlib.suppress(SpoolUnavailable):
                if self._settings.enable_event_collector:
                    self._intake.accept_each([records.node_death(session, node, when)], node)
                del self._deaths[session, node]

    def _is_live(self, each: Manifest) -> bool:
        current = self._sessions.current
        if current is None:
            return each.node_id == self._sessions.named(each.session).node
        return (each.session, each.node_id) == (current.name, current.node)

    def _is_over(self, each: Manifest, now: datetime) -> bool:
        if each.last_data_at and (now - each.last_data_at).total_seconds() < _STILL_SECONDS:
            return False
        return not any(self._is_about(each, item.key) for item in self._mirror.behind)

    def _is_about(self, each: Manifest, key: str) -> bool:
        keys = self._keys(each.session)
        if key.startswith(f"{keys.prefix}{each.node_id}/"):
            return key != keys.manifest(each.node_id)
        return each.role == "head" and (key == keys.marker or key.startswith(keys.answers))

    def _end(self, each: Manifest, now: datetime) -> None:
        for session in self._sessions.known():
            if self._logs and (session.name, session.node) == (each.session, each.node_id):
                self._logs.name_unreadable(session)
        self._add_up(now)
        each.state = "complete" if is_whole(each.losses) else "incomplete"
        each.ended_at = now if self._is_live(each) else each.last_data_at or now
        self._write(each, now)

    def _write(self, each: Manifest, now: datetime) -> None:
        name = (each.session, each.node_id)
        each.heartbeat_at = self._written[name] = now
        self._changed.discard(name)
        self._news.discard(name)
        self._documents.save(self._keys(each.session).manifest(each.node_id), manifest.encode(each))

    def _keys(self, session: str) -> layout.SessionKeys:
        return layout.SessionKeys(self._settings.cluster, session)

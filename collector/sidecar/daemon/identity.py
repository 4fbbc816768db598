"""Reports changes of session, node and raylet, and finds a node id where the folder has none."""

import contextlib
import os

import structlog

from collector.common import clock, files
from collector.format import layout
from collector.rayio import endpoints
from collector.rayio.dashboard import FetchError, RayClient
from collector.rayio.events import records
from collector.rayio.session_folder import UNKNOWN_NODE, SessionFolder, SessionFolders
from collector.settings import Settings
from collector.sidecar.spool import Spool

_PROBE_SECONDS = 3
# How long data waits for its node id: beside other sessions, before we ask the head, and at most.
_STRANGER_SECONDS = 10
_ASK_SECONDS = 30
_PATIENCE_SECONDS = 600


class Identity:
    def __init__(
        self, settings: Settings, sessions: SessionFolders, spool: Spool, client: RayClient
    ) -> None:
        self._settings = settings
        self._sessions = sessions
        self._spool = spool
        self._client = client
        self._started = self._asked_at = clock.now()
        self._probed_at = 0.0
        self._told: tuple[SessionFolder | None, str | None, str] | None = None
        self._nameless_since: dict[SessionFolder, float] = {}

    def watch(self, *, force: bool) -> None:
        now, current = clock.now(), self._sessions.current
        if (
            force
            or now - self._probed_at >= _PROBE_SECONDS
            or (current and current.raylet == "unknown")
        ):
            self._probed_at = now
            for session in self._sessions.known():
                if session is current or session.raylet == "alive":
                    session.check_raylet()
        self._tell(current)
        for session in self._nameless():
            waited = now - self._nameless_since.setdefault(session, now)
            is_stranger = current is not None and session is not current
            if (
                waited >= (_STRANGER_SECONDS if is_stranger else _PATIENCE_SECONDS)
                or sum(segment.size for segment in self._spool.unfiled) > self._spool.limit / 2
            ):
                self._assume(session)
        if current is None and now - self._started >= _ASK_SECONDS:
            self._explain_absence()

    def settle(self) -> None:
        """No better id will come."""
        for session in self._nameless():
            self._assume(session)

    async def ask_head(self) -> None:
        """The last resort, where Ray's folder is not shared: look the node up by address."""
        settings, now = self._settings, clock.now()
        waiting = [
            session
            for session in self._nameless()
            if not session.exists
            and now - self._nameless_since.get(session, now) >= _STRANGER_SECONDS
        ]
        if (
            not (waiting and settings.pod_ip and settings.head_host)
            or now - self._asked_at < _STRANGER_SECONDS
        ):
            return
        self._asked_at = now
        head = settings.head_host.rstrip("/")
        head = head if "://" in head else f"http://{head}"
        head = head if head.count(":") > 1 else f"{head}:{settings.head_dashboard_port}"
        with contextlib.suppress(FetchError, ValueError):
            body = await self._client.get(head + endpoints.NODE_LIST, timeout=5)
            node = endpoints.alive_node_at(body, settings.pod_ip)
            if node and layout.is_component(node):
                self._assume(waiting[-1], node)

    def _nameless(self) -> list[SessionFolder]:
        return [session for session in self._sessions.known() if session.node is None]

    def _assume(self, session: SessionFolder, node: str | None = None) -> None:
        for segment in self._spool.unfiled:
            if segment.address.session == session.name and not node:
                node = records.emitter(files.read_start(segment.path, 2**20).partition(b"\n")[0])
        current = self._sessions.current
        if not node and not session.exists and current:
            node = current.node
        session.assume(node or UNKNOWN_NODE)
        structlog.get_logger().warning(
            "node_id_assumed",
            session=session.name,
            node=session.node,
            hint=f"{session.path} names no node; check that Ray started, and shares that folder",
        )

    def _tell(self, current: SessionFolder | None) -> None:
        state = (current, current.node, current.raylet) if current else (None, None, "")
        told, self._told = self._told, state
        logger = structlog.get_logger()
        if state == told:
            return
        if current is None:
            logger.info("waiting_for_ray", path=self._sessions.root)
        elif told is None or state[:2] != told[:2]:
            role = "head" if current.is_head else "worker" if current.node else None
            logger.info("session", name=current.name, node=current.node, role=role)
        else:
            logger.info(f"raylet_{current.raylet}", node=current.node)

    def _explain_absence(self) -> None:
        root = self._sessions.root
        if os.path.exists(root) and not os.access(root, os.R_OK | os.X_OK):
            hint = f"uid {os.geteuid()} may not read it; give the collector Ray's runAsUser"
        else:
            hint = "if Ray runs, mount one volume in both containers, at RAY_TMP_ROOT"
        structlog.get_logger().warning("no_session", path=root, hint=hint)

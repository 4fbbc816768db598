"""One cycle of requests to the dashboard, and which of the answers are kept."""

import asyncio
import re
from collections import defaultdict
from dataclasses import dataclass, field

import msgspec
import structlog

from collector.common import own_log
from collector.common.redact import redact
from collector.format import layout
from collector.rayio import endpoints
from collector.rayio.dashboard import FetchError, RayClient
from collector.rayio.session_folder import SessionFolder, SessionFolders
from collector.settings import Settings
from collector.sidecar.ledger import Ledger
from collector.sidecar.sources.poll.jobs import Jobs
from collector.sidecar.spool import Documents, Spool

_EVERY_CYCLE = (endpoints.SERVE, endpoints.PLACEMENT_GROUPS, endpoints.NODES)
_ONCE = (endpoints.CLUSTER_METADATA, endpoints.TIMEZONE)
_AT_A_TIME = 3
_NO_DATA_LIBRARY = re.compile(r"No module named|pip install|not installed", re.IGNORECASE)


@dataclass
class _Progress:
    """What has been polled for one session."""

    jobs: Jobs = field(default_factory=Jobs)
    done: set[str] = field(default_factory=set)
    is_confirmed: bool = False


class Poller:
    def __init__(
        self,
        settings: Settings,
        sessions: SessionFolders,
        client: RayClient,
        documents: Documents,
        ledger: Ledger,
        spool: Spool | None = None,
    ) -> None:
        self._settings = settings
        self._sessions = sessions
        self._client = client
        self._documents = documents
        self._ledger = ledger
        self._progress: defaultdict[SessionFolder, _Progress] = defaultdict(_Progress)
        self._polled: SessionFolder | None = None

    @property
    def is_waiting(self) -> bool:
        """Whether the current session has not been polled yet."""
        return self._polled is None or self._sessions.current not in (None, self._polled)

    async def cycle(self, *, final: bool = False) -> None:
        """Does nothing on a worker. `final` means that shutdown has begun."""
        session = await self._session(final)
        if session is None:
            return
        if session is not self._polled:
            self._polled = session
            structlog.get_logger().info("polling", dashboard=self._settings.dashboard_address)
        done = self._progress[session].done
        # Two URIs that differ in an outer slash share a key.
        uris = {
            layout.answer_name(uri): uri
            for uri in (*_EVERY_CYCLE, *_ONCE, *self._settings.additional_endpoints)
        }
        uris.pop(layout.answer_name(endpoints.JOBS), None)
        slots = asyncio.Semaphore(_AT_A_TIME)
        async with asyncio.TaskGroup() as group:
            group.create_task(self._poll_jobs(session, final))
            for uri in uris.values():
                if uri not in done:
                    group.create_task(self._poll(session, uri, slots, final))

    async def _session(self, final: bool) -> SessionFolder | None:
        """The session to poll for. None on a worker, or if the dashboard is another session's."""
        self._sessions.refresh()
        current = self._sessions.current
        if not (current.is_head if current else self._settings.role == "head"):
            return None
        known = current or self._polled
        try:
            body = await self._get(endpoints.VERSION, timeout=2 if final else 15)
            version = msgspec.json.decode(body, type=endpoints.Version)
        except ValueError:
            return current
        except FetchError as error:
            if error.status == 404 or (final and known and self._progress[known].is_confirmed):
                return known
            self._unreachable(error, final)
            return None
        if current is None:
            is_usable = layout.is_component(version.session_name)
            current = self._sessions.named(version.session_name) if is_usable else None
        elif version.session_name not in ("", current.name):
            structlog.get_logger().warning(
                "dashboard_has_other_session",
                session=version.session_name,
                ours=current.name,
                hint="normal while the head restarts; else check RAY_DASHBOARD_ADDRESS",
            )
            return None
        if current:
            current.ray_version = version.ray_version
            self._progress[current].is_confirmed = True
            own_log.recovered("dashboard_")
        return current

    async def _poll(
        self, session: SessionFolder, uri: str, slots: asyncio.Semaphore, final: bool
    ) -> None:
        done = self._progress[session].done
        try:
            async with slots:
                body = await self._answer(uri)
            # Serve's controller dies before the dashboard, so "no applications" may be false.
            if (
                uri == endpoints.SERVE
                and not msgspec.json.decode(body, type=endpoints.Serve).applications
                and (final or session.raylet_gone_at)
                and self._documents.load(self._key(session, uri)) is not None
            ):
                return
        except (FetchError, ValueError) as error:
            status = error.status if isinstance(error, FetchError) else 0
            if (uri, status) == (endpoints.SERVE, 501) or (uri in _ONCE and status == 404):
                self._not_installed(session, uri, "Ray Serve" if uri == endpoints.SERVE else uri)
            else:
                self._failed(session, uri, error, final)
            return
        if uri in _ONCE and uri not in self._settings.additional_endpoints:
            done.add(uri)
        self._keep(session, uri, body)

    async def _poll_jobs(self, session: SessionFolder, final: bool) -> None:
        progress = self._progress[session]
        try:
            body = await self._answer(endpoints.JOBS, timeout=4 if final else 15)
            progress.jobs.update(msgspec.json.decode(body, type=list[endpoints.Job]))
            self._keep(session, endpoints.JOBS, body)
        except (FetchError, ValueError) as error:
            self._failed(session, endpoints.JOBS, error, final)
        due = iter(progress.jobs.due(final=final))

        async def work() -> None:
            for job in due:
                if endpoints.DATASETS not in progress.done:
                    await self._poll_datasets(session, job, final)

        await asyncio.gather(*(work() for _ in range(_AT_A_TIME)))

    async def _poll_datasets(self, session: SessionFolder, job: str, final: bool) -> None:
        jobs, uri = self._progress[session].jobs, endpoints.DATASETS + job
        try:
            body = await self._answer(uri)
            is_empty = not msgspec.json.decode(body, type=endpoints.Datasets).datasets
        except (FetchError, ValueError) as error:
            if _NO_DATA_LIBRARY.search(str(error)):
                self._not_installed(session, endpoints.DATASETS, "Ray Data")
                return
            self._failed(session, endpoints.DATASETS, error, final)
            if jobs.failed(job):
                structlog.get_logger().warning(
                    "datasets_given_up", job=job, hint="they are tried once more at shutdown"
                )
            return
        jobs.answered(job, is_empty=is_empty)
        if not is_empty:
            self._keep(session, uri, body)

    async def _get(self, uri: str, timeout: float) -> bytes:
        return await self._client.get(self._settings.dashboard_address + uri, timeout=timeout)

    async def _answer(self, uri: str, timeout: float = 15) -> bytes:
        body = await self._get(uri, timeout)
        if reason := endpoints.failure(body):
            raise FetchError(reason)
        if uri in _EVERY_CYCLE + _ONCE:
            msgspec.json.decode(body, type=msgspec.Raw)  # A proxy's error page is no answer.
        return body

    def _keep(self, session: SessionFolder, uri: str, body: bytes) -> None:
        # A new dashboard can only answer once its session has a folder.
        self._sessions.refresh_if_changed()
        if self._sessions.current not in (None, session):
            return
        if cut := endpoints.truncation(body):
            hint = "Ray cuts long lists, so the stored answer lacks the rest"
            structlog.get_logger().warning(
                "list_truncated", uri=uri, kept=cut[0], total=cut[1], hint=hint
            )
        save = (
            self._documents.save_datasets
            if uri.startswith(endpoints.DATASETS)
            else self._documents.save
        )
        if save(self._key(session, uri), redact(body) if self._settings.redact else body):
            self._ledger.count("snapshots", session=session.name)

    def _key(self, session: SessionFolder, uri: str) -> str:
        return layout.SessionKeys(self._settings.cluster, session.name).answer(uri)

    def _not_installed(self, session: SessionFolder, uri: str, what: str) -> None:
        if uri not in self._progress[session].done:
            self._progress[session].done.add(uri)
            structlog.get_logger().info("not_installed", what=what, effect="it is not polled")

    def _unreachable(self, error: FetchError, final: bool) -> None:
        hint = error.hint or "normal while Ray starts; else check RAY_DASHBOARD_ADDRESS"
        if self._polled or error.status:
            self._ledger.count("poll_errors")
        logger = structlog.get_logger()
        (logger.info if final and not error.status else logger.warning)(
            "dashboard_unavailable",
            dashboard=self._settings.dashboard_address,
            error=error,
            hint=None if final else hint,
        )

    def _failed(self, session: SessionFolder, uri: str, error: Exception, final: bool) -> None:
        self._ledger.count("poll_errors", session=session.name)
        is_fetch = isinstance(error, FetchError)
        if final and is_fetch and isinstance(error.__cause__, OSError):
            return  # The dashboard has gone, as it does at shutdown.
        hint = getattr(error, "hint", "") or "see Ray's dashboard.log; the last good answer is kept"
        structlog.get_logger().warning("poll_failed", uri=uri, error=error, hint=hint)

"""Builds the collector's parts and joins them."""

import asyncio
import time
from collections.abc import Callable

from collector.rayio.dashboard import RayClient
from collector.rayio.session_folder import SessionFolders
from collector.settings import Settings
from collector.sidecar.daemon.identity import Identity
from collector.sidecar.daemon.manifests import Manifests
from collector.sidecar.intake import Intake
from collector.sidecar.ledger import Ledger
from collector.sidecar.mirror import Mirror
from collector.sidecar.sources.export_files import ExportTailer
from collector.sidecar.sources.leftovers import Leftovers
from collector.sidecar.sources.logs import LogTailer
from collector.sidecar.sources.poll import Poller
from collector.sidecar.sources.scraper import Scraper
from collector.sidecar.spool import Documents, Spool
from collector.stores.base import Store

# A file that moves during a pass is found by the next.
_RESCANS = 3


class Parts:
    """A source that the settings turn off is None."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        sessions: SessionFolders | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.settings = settings
        self.sessions = sessions or SessionFolders(settings.ray_tmp_root, settings.role)
        self.ledger = Ledger()
        self.client = RayClient(settings)
        self.mirror = Mirror(store, settings.push_interval, self.ledger, clock)
        self.spool = Spool(settings, self.sessions, self.mirror, self.ledger)
        self.documents = Documents(self.spool.root, self.mirror)
        self.intake = Intake(self.sessions, self.spool, self.ledger, hide=settings.redact)
        self.identity = Identity(settings, self.sessions, self.spool, self.client)
        self.logs = self.poller = None
        if settings.enable_log_collector:
            self.logs = LogTailer(self.sessions, self.spool, self.mirror, self.ledger)
            self.poller = Poller(
                settings, self.sessions, self.client, self.documents, self.ledger, self.spool
            )
        self.leftovers = self.exports = self.scraper = None
        if settings.enable_event_collector:
            self.leftovers = Leftovers(settings, self.intake, self.ledger)
            self.exports = ExportTailer(self.sessions, self.spool, self.intake, self.ledger)
        if settings.metrics_interval:
            self.scraper = Scraper(settings, self.sessions, self.client, self.spool, self.ledger)
        self.manifests = Manifests(
            settings,
            self.sessions,
            self.documents,
            self.mirror,
            self.intake,
            self.ledger,
            self.logs,
        )

    @property
    def unsent(self) -> int:
        return self.mirror.unsent + sum(segment.size for segment in self.spool.pending)

    @property
    def lag(self) -> float:
        now = time.time_ns()
        return max([self.mirror.lag, *((now - s.created_ns) / 1e9 for s in self.spool.pending)])

    def recover(self) -> None:
        """Take up what an earlier run left. Call before anything is spooled."""
        self.sessions.refresh()
        self.spool.recover()
        self.documents.recover()

    async def look(self, *, force: bool) -> None:
        """See what is new on disk, and start the sends that are due."""
        self.sessions.refresh()
        self.identity.watch(force=force)
        self.spool.tend()
        if self.logs:
            await self.logs.poll(force=force)
        self.manifests.tend()
        self.mirror.tick()

    async def read_files(self, *, final: bool = False) -> None:
        """Spool the events that wait in files, as far as there is room."""
        while self.leftovers and await self.leftovers.poll():
            await asyncio.sleep(0)
            await self.spool.pace()
        while self.exports and await self.exports.poll(final=final):
            final = False

    async def store_all(self) -> None:
        """The last pass. Waits for as long as the store fails."""
        self.sessions.refresh()
        self.identity.settle()
        await self.look(force=True)
        self.mirror.send_now()
        rescans = _RESCANS
        while True:
            await self.read_files(final=True)
            was_full = self.spool.unsent >= self.spool.limit
            self.spool.tend(final=True)
            await self.mirror.flush()
            if rescans and self.logs and self.logs.is_unsettled:
                rescans -= 1
                await self.logs.poll()
            elif not was_full or self.spool.unsent:
                return

    async def close(self) -> None:
        await self.mirror.stop()
        if self.logs:
            self.logs.close()
        await self.client.close()
        await self.mirror.store.close()

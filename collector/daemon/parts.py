"""Builds the collector's parts and joins them."""

import asyncio
import time

from collector.daemon.identity import Identity
from collector.daemon.manifests import Manifests
from collector.dashboard import RayClient
from collector.intake import Intake
from collector.ledger import Ledger
from collector.mirror import Mirror
from collector.session import Sessions
from collector.settings import Settings
from collector.sources.leftovers import Leftovers
from collector.sources.logs import LogTailer
from collector.sources.poll import Poller
from collector.spool import Documents, Spool
from collector.stores.base import Store


class Parts:
    """A source that the settings turn off is None, or missing from `readers`."""

    def __init__(self, settings: Settings, store: Store, sessions: Sessions | None = None) -> None:
        self.settings = settings
        self.sessions = sessions or Sessions(settings.ray_tmp_root, settings.role)
        self.ledger = Ledger()
        self.client = RayClient(settings)
        self.mirror = Mirror(store, settings.push_interval, self.ledger)
        self.spool = Spool(settings, self.sessions, self.mirror, self.ledger)
        self.documents = Documents(self.spool.root, self.mirror)
        self.intake = Intake(self.sessions, self.spool, self.ledger, hide=settings.redact)
        self.identity = Identity(settings, self.sessions, self.spool, self.client)
        self.logs = self.poller = None
        if settings.enable_log_collector:
            self.logs = LogTailer(self.sessions, self.spool, self.mirror, self.ledger)
            self.poller = Poller(settings, self.sessions, self.client, self.documents, self.ledger)
        self.readers = []
        if settings.enable_event_collector:
            self.readers = [Leftovers(settings, self.intake, self.ledger).poll]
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

    async def read_files(self) -> None:
        """Spool the events that wait in files."""
        for poll in self.readers:
            while await poll():
                await asyncio.sleep(0)
                await self.spool.pace()

    async def store_all(self) -> None:
        """The last pass. Waits for as long as the store fails."""
        self.sessions.refresh()
        self.identity.settle()
        await self.look(force=True)
        await self.read_files()
        # A file that moves during a pass is found by the next.
        for _ in range(4):
            self.spool.tend(final=True)
            await self.mirror.flush()
            await self.read_files()
            if self.logs and self.logs.is_unsettled:
                await self.logs.poll()
            elif not self.spool.unsent:
                return
        self.spool.tend(final=True)
        await self.mirror.flush()

    async def close(self) -> None:
        await self.mirror.stop()
        await self.client.close()
        await self.mirror.store.close()

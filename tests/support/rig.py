"""The daemon's parts in this process, with real files, a virtual clock and a store that fails."""

import asyncio
import json
import time

from collector.common import clock
from collector.format.layout import SessionKeys
from collector.settings import load
from collector.sidecar.daemon.ending import write_manifests
from collector.sidecar.daemon.parts import Parts
from collector.stores.base import StoreError
from collector.stores.local import LocalStore
from tests.support.events import folder_contents, is_pack, read_through_journal, stored_events
from tests.support.session import NODE, SESSION, prefix


class FaultyStore(LocalStore):
    """`fault` is None, "down", or "lost" (the write lands, and its answer does not)."""

    def __init__(self, root, clock):
        super().__init__(root)
        self.fault = None
        self.append_from = 0  # S3 cannot append to less than 5 MiB
        self.before_write = None
        self.refusal = None  # the error for replacing or deleting an object
        self.delete_refusal = None
        self.size_limit = None  # (bytes, the error for more)
        self.attempts = []
        self.versions = 0  # the bytes that a versioned bucket would keep
        self.writes = []  # (key, bytes sent)
        self._clock = clock

    @property
    def bytes_sent(self):
        return sum(size for _, size in self.writes)

    def can_append(self, stored):
        return stored.size >= self.append_from

    async def put(self, key, body):
        return await self._write(key, body.size, super().put, body)

    async def append(self, key, body, stored):
        return await self._write(key, body.size - stored.size, super().append, body, stored)

    async def delete(self, key):
        self.attempts.append(self._clock())
        if refusal := self.refusal or self.delete_refusal:
            raise refusal("not allowed", op="delete")
        await super().delete(key)

    async def _write(self, key, size, write, *arguments):
        self.attempts.append(self._clock())
        if self.before_write:
            await self.before_write(key)
        if self.fault == "down":
            raise StoreError("connection refused", op="put")
        if self.size_limit and size > self.size_limit[0]:
            raise self.size_limit[1]("connection reset", op="put")
        if self.refusal and self._path(key).exists():
            raise self.refusal("the bucket has a retention policy", op="put")
        stored = await write(key, *arguments)
        self.versions += stored.size
        self.writes.append((key, size))
        if self.fault == "lost":
            raise StoreError("connection reset", op="put")
        return stored


class CountingStore(LocalStore):
    """Counts a reader's requests as a remote store would have them, 1,000 keys to a page."""

    requests = 0

    async def stat(self, key):
        self.requests += 1
        return await super().stat(key)

    async def read(self, key, start=0, end=None):
        self.requests += 1
        return await super().read(key, start, end)

    def objects(self, prefix):
        return self._paged(LocalStore(self._root).objects(prefix))

    def folders(self, prefix):
        return self._paged(super().folders(prefix))

    async def _paged(self, listing):
        found = [each async for each in listing]
        self.requests += 1 + len(found) // 1000
        for each in found:
            yield each


class Rig:
    def __init__(self, folder, root=None, store=None, **variables):
        self.root = root or folder / "ray"
        self.root.mkdir(exist_ok=True)
        self.now = 1000.0
        self.folder = folder / "store"
        self.store = store or FaultyStore(self.folder, lambda: self.now)
        environ = {"RAY_TMP_ROOT": self.root, "RAY_COLLECTOR_METRICS_INTERVAL": 0, **variables}
        self.settings, _ = load({name: str(value) for name, value in environ.items()})
        self.start()

    def start(self):
        clock.now = lambda: self.now
        self.parts = Parts(self.settings, self.store)
        self.parts.recover()

    async def crash(self):
        """Forget all that is in memory, and start again."""
        await self.close()
        self.start()

    async def close(self):
        await self.parts.close()
        clock.now = time.monotonic

    async def step(self, seconds=0):
        """Let time pass, look once, and wait for the sends that this starts."""
        self.now += seconds
        await self.parts.look(force=True)
        await self.parts.read_files()
        await self.parts.mirror.idle()

    async def settle(self):
        for _ in range(4):
            await self.step(61)

    async def finish(self):
        """The last pass and the manifests. Whether everything is stored."""
        self.parts.mirror.hurry()
        ticking = asyncio.create_task(self._tick())
        try:
            await self.parts.store_all()
            is_whole = await write_manifests(self.parts, None)
        finally:
            ticking.cancel()
        journals = self.parts.journals.opened.values()
        if not (self.store.refusal or any(journal.is_needed for journal in journals)):
            assert self.plain() == self.contents(), "after a clean end no reader needs the journal"
        return is_whole

    async def _tick(self):
        while True:
            self.now += 1
            await asyncio.sleep(0.01)

    def post(self, events):
        self.parts.intake.accept(json.dumps(events).encode())

    def contents(self):
        """What our readers see."""
        return read_through_journal(self.folder)

    def plain(self):
        """What KubeRay's server sees."""
        return {key: data for key, data in folder_contents(self.folder).items() if not is_pack(key)}

    def events(self, below=""):
        return stored_events(self.contents(), below)

    def logs(self, session=SESSION, node=NODE, *, plain=False):
        folder = f"{prefix(session)}{node}/logs/"
        contents = self.plain() if plain else self.contents()
        return {
            key[len(folder) :]: data for key, data in contents.items() if key.startswith(folder)
        }

    def manifest(self, session=SESSION, node=NODE):
        return json.loads(self.contents()[f"{prefix(session)}{node}/manifest.json"])

    @property
    def keys(self):
        return SessionKeys(self.settings.cluster, SESSION)

    @property
    def has_sent_all(self):
        """Whether the collector reports that the store has all that it has seen."""
        is_told = not any(journal.has_news for journal in self.parts.journals.opened.values())
        return is_told and all(item.is_sent for item in self.parts.mirror.pending)

    @property
    def losses(self):
        return [(loss.kind, loss.what) for loss in self.parts.ledger.losses]

"""The daemon's parts in this process, with real files, a virtual clock and a store that fails."""

import asyncio
import json

from collector.settings import load
from collector.sidecar.daemon.ending import write_manifests
from collector.sidecar.daemon.parts import Parts
from collector.stores.base import StoreError
from collector.stores.local import LocalStore
from tests.support.events import folder_contents, stored_events
from tests.support.session import NODE, SESSION, prefix


class FaultyStore(LocalStore):
    """`fault` is None, "down", or "lost" (the write lands, and its answer does not)."""

    def __init__(self, root, clock):
        super().__init__(root)
        self.fault = None
        self.append_from = 0  # S3 cannot append to less than 5 MiB
        self.before_write = None
        self.attempts = []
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

    async def _write(self, key, size, write, *arguments):
        self.attempts.append(self._clock())
        if self.before_write:
            await self.before_write(key)
        if self.fault == "down":
            raise StoreError("connection refused", op="put")
        stored = await write(key, *arguments)
        self.writes.append((key, size))
        if self.fault == "lost":
            raise StoreError("connection reset", op="put")
        return stored


class Rig:
    def __init__(self, folder, root=None, **variables):
        self.root = root or folder / "ray"
        self.root.mkdir(exist_ok=True)
        self.now = 1000.0
        self.folder = folder / "store"
        self.store = FaultyStore(self.folder, lambda: self.now)
        environ = {"RAY_TMP_ROOT": self.root, "RAY_COLLECTOR_METRICS_INTERVAL": 0, **variables}
        self.settings, _ = load({name: str(value) for name, value in environ.items()})
        self.start()

    def start(self):
        self.parts = Parts(self.settings, self.store, clock=lambda: self.now)
        self.parts.recover()

    async def crash(self):
        """Forget all that is in memory, and start again."""
        await self.close()
        self.start()

    async def close(self):
        await self.parts.close()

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
            return await write_manifests(self.parts, None)
        finally:
            ticking.cancel()

    async def _tick(self):
        while True:
            self.now += 1
            await asyncio.sleep(0.01)

    def post(self, events):
        self.parts.intake.accept(json.dumps(events).encode())

    def contents(self):
        return folder_contents(self.folder)

    def events(self, below=""):
        return stored_events(self.contents(), below)

    def logs(self, session=SESSION, node=NODE):
        return folder_contents(self.folder / prefix(session) / node / "logs")

    def manifest(self, session=SESSION, node=NODE):
        return json.loads((self.folder / prefix(session) / node / "manifest.json").read_text())

    @property
    def losses(self):
        return [(loss.kind, loss.what) for loss in self.parts.ledger.losses]

"""The real core around one source, with a local store, driven by hand."""

import contextlib
import gzip
import json
from pathlib import Path

from collector.format import layout
from collector.rayio.dashboard import RayClient
from collector.rayio.session_folder import SessionFolders
from collector.settings import load
from collector.sidecar.intake import Intake
from collector.sidecar.ledger import Ledger
from collector.sidecar.mirror import Mirror
from collector.sidecar.spool import Spool
from collector.stores import open_store


class Core:
    def __init__(self, ray_root, store_dir, **env):
        self.store_dir = Path(store_dir)
        self.settings, _ = load(
            {"RAY_TMP_ROOT": str(ray_root), "LOCAL_STORAGE_DIR": str(store_dir), **env}
        )
        self.store = open_store(self.settings)
        self.sessions = SessionFolders(Path(ray_root))
        self.ledger = Ledger()
        self.client = RayClient(self.settings)
        self.mirror = Mirror(self.store, self.settings.push_interval, self.ledger)
        self.spool = Spool(self.settings, self.sessions, self.mirror, self.ledger)
        self.intake = Intake(self.sessions, self.spool, self.ledger, hide=True)
        self.sessions.refresh()
        self.spool.recover()

    @property
    def keys(self):
        return layout.SessionKeys(self.settings.cluster, self.sessions.current.name)

    @property
    def losses(self):
        return [(loss.kind, loss.what) for loss in self.ledger.losses]

    async def stored(self, *streams):
        """Send what is spooled, and give the JSON lines of these streams in order."""
        self.spool.tend(final=True)
        await self.mirror.flush()
        paths = [p for s in streams for p in self.store_dir.glob(f"**/{s}/**/*.jsonl*")]
        return [
            json.loads(line)
            for path in sorted(paths, key=lambda path: path.name)
            for line in (gzip.decompress if path.suffix == ".gz" else bytes)(
                path.read_bytes()
            ).splitlines()
        ]

    async def events(self):
        return await self.stored(layout.NODE_EVENTS, layout.JOB_EVENTS)


@contextlib.asynccontextmanager
async def core(ray_root, store_dir, **env):
    made = Core(ray_root, store_dir, **env)
    try:
        yield made
    finally:
        await made.mirror.stop()
        await made.client.close()

"""What the store, or a sidecar's spool, already has of the node."""

import contextlib
import shutil
from datetime import UTC, datetime
from pathlib import Path

from collector.format import layout, manifest
from collector.rayio.session_folder import SessionFolder
from collector.sidecar.snapshot import CannotSnapshot
from collector.sidecar.sources.logs.walk import walk
from collector.sidecar.spool.recovery import find_segments
from collector.stores.base import Denied, NotFound, Store

_FORCE = "--force stores it all the same"


async def stored_manifest(store: Store, key: str) -> manifest.Manifest | None:
    with contextlib.suppress(NotFound, Denied, ValueError):
        return manifest.decode(await store.read(key))
    return None


def refuse_a_live_sidecar(found: manifest.Manifest | None) -> None:
    """Two writers of one key would undo each other's appends."""
    if found and found.state == "running":
        age = datetime.now(UTC).timestamp() - found.heartbeat_at.timestamp()
        if age < 2 * manifest.HEARTBEAT_SECONDS:
            raise CannotSnapshot(
                f"a collector was storing this node {age:.0f}s ago; if it is dead, {_FORCE}"
            )


async def refuse_an_older_copy(
    store: Store, keys: layout.SessionKeys, session: SessionFolder
) -> None:
    sizes = {
        keys.log(session.owner(status.st_mtime_ns), path.removeprefix("old/")): status.st_size
        for path, status in walk(str(session.logs), lambda *_: None)
        if not path.startswith("debug_state")  # Ray rewrites these by design.
    }
    with contextlib.suppress(Denied):
        for node in session.nodes:
            prefix = keys.folder(node, layout.LOGS)
            async for entry in store.objects(prefix):
                if entry.size > sizes.get(entry.key, entry.size):
                    name = entry.key.removeprefix(prefix)
                    raise CannotSnapshot(
                        f"the store has more of {name} than this folder, which may be an older "
                        f"copy; {_FORCE}"
                    )


def copy_unsent(data_dir: Path, session: str, spool_root: Path) -> None:
    """Events that a dead sidecar had acknowledged. The originals stay where they are."""
    for root in data_dir.glob("spool/*"):
        for address, created_ns in find_segments(root):
            path = Path(address.session, address.node, address.stream, f"{created_ns}.jsonl")
            if address.session == session and (root / path).is_file():
                (spool_root / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(root / path, spool_root / path, follow_symlinks=False)

"""Opens session folders that were copied out of a store, and so lack their place and marker."""

import os
import re
from collections.abc import AsyncIterator

from collector.format import layout, manifest
from collector.format.layout import Cluster, SessionKeys
from collector.stores.base import Entry, NotFound, Refused, Store, Stored
from collector.stores.read_only import ReadOnly

# Nothing inside a session's folder names its cluster.
_UNKNOWN_CLUSTER = Cluster("default", "copy")
_SESSION = "session_"
_PLACE = re.compile(f"/{layout.HISTORY}(?P<kind>[^/]+)/(?P<cluster>.+)/[^/]+$")
_NODE = re.compile(r"[0-9a-f]{56}")


async def with_copied_sessions(store: Store) -> Store:
    """The store itself, unless it is a session's folder or holds such folders directly."""
    # A bucket is asked only if its URL ends in a session, which spares all others a request.
    name = os.path.basename(store.location)
    if not os.path.isabs(store.location) and not name.startswith(_SESSION):
        return store
    folders = [folder async for folder in store.folders("")]
    if {f"{folder}/" for folder in folders} & {layout.HISTORY, layout.MARKERS}:
        return store
    if name.startswith(_SESSION) and {layout.LOGS, "sockets"} <= set(folders):
        raise Refused(
            f"{store.location} is Ray's own folder, and not a stored session",
            hint="`collector snapshot` stores it",
        )
    places = {}
    for prefix in ("", *(f"{folder}/" for folder in folders if folder.startswith(_SESSION))):
        if keys := await _identify(store, prefix):
            places[keys] = prefix
    return CopiedSessions(store, places) if places else store


async def _identify(store: Store, prefix: str) -> SessionKeys | None:
    """Names the session in this folder: by its path, or by a manifest if it was renamed."""
    folders = [folder async for folder in store.folders(prefix)]
    nodes = list(filter(_NODE.fullmatch, folders))
    if not nodes and layout.ANSWERS not in folders:
        return None
    path = f"{store.location}/{prefix}".rstrip("/")
    name = os.path.basename(path)
    if found := _PLACE.search(path):
        marker = f"{layout.MARKERS}{found['kind']}/{found['cluster'].replace('/', '_')}/{name}"
        if keys := layout.parse_marker(marker):
            return keys
    if not layout.session_start(name):
        name = await _name_in_manifests(store, [prefix + node for node in nodes]) or name
    return SessionKeys(_UNKNOWN_CLUSTER, name if layout.is_component(name) else "session")


async def _name_in_manifests(store: Store, nodes: list[str]) -> str | None:
    for node in nodes:
        try:
            return manifest.decode(await store.read(f"{node}/{layout.MANIFEST}")).session
        except (NotFound, ValueError):
            continue
    return None


class CopiedSessions(ReadOnly):
    """Shows each folder where a store would have it, with a marker."""

    def __init__(self, store: Store, places: dict[SessionKeys, str]) -> None:
        self.location = store.location
        self._store = store
        self._places = {keys.prefix: place for keys, place in places.items()}
        self._markers = {keys.marker for keys in places}

    async def stat(self, key: str) -> Stored:
        return Stored(0, "") if key in self._markers else await self._store.stat(self._real(key))

    async def read(self, key: str, start: int = 0, end: int | None = None) -> bytes:
        return b"" if key in self._markers else await self._store.read(self._real(key), start, end)

    async def objects(self, prefix: str) -> AsyncIterator[Entry]:
        for shown, place in self._places.items():
            if shown.startswith(prefix) or prefix.startswith(shown):
                async for entry in self._store.objects(place + prefix[len(shown) :]):
                    yield Entry(shown + entry.key.removeprefix(place), entry.size, entry.modified)
        for marker in sorted(self._markers):
            if marker.startswith(prefix):
                yield Entry(marker, 0, 0)

    async def folders(self, prefix: str) -> AsyncIterator[str]:
        if prefix.startswith(tuple(self._places)):
            async for name in self._store.folders(self._real(prefix)):
                yield name
            return
        below = [key for key in (*self._places, *self._markers) if key.startswith(prefix)]
        paths = (key.removeprefix(prefix).partition("/") for key in below)
        for name in sorted({name for name, slash, _ in paths if slash}):
            yield name

    async def close(self) -> None:
        await self._store.close()

    def _real(self, key: str) -> str:
        for shown, place in self._places.items():
            if key.startswith(shown):
                return place + key.removeprefix(shown)
        raise NotFound(f"{key} does not exist", op="read")

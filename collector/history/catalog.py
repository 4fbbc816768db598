"""Which sessions a store holds, and how people name them."""

import os
from collections import Counter
from collections.abc import Sequence

from collector.format import layout
from collector.format.layout import SessionKeys
from collector.stores.base import Store, StoreError

LATEST = "latest"
_SHOWN = 5


class CatalogError(StoreError):
    """The store has no such session, or has several."""


async def list_sessions(store: Store) -> list[SessionKeys]:
    """Every session with a marker, newest first."""
    started: dict[SessionKeys, float] = {}
    async for entry in store.objects(layout.MARKERS):
        if keys := layout.parse_marker(entry.key):
            start = layout.session_start(keys.name)
            started[keys] = start.timestamp() if start else entry.modified
    # The local store lists a missing folder as empty, because the daemon will create it.
    # Someone who wants to read from a missing folder has probably mistyped its name.
    if not started and os.path.isabs(store.location) and not os.path.isdir(store.location):
        raise CatalogError(
            f"there is no folder {store.location}",
            hint="name the store with --store, or set the daemon's store variables",
        )
    return sorted(started, key=lambda keys: (-started[keys], keys.marker))


async def find_session(store: Store, text: str) -> SessionKeys:
    """The session meant by a name, an address, a unique part of either, or `latest`."""
    sessions = await list_sessions(store)
    if not sessions:
        raise CatalogError(
            f"{store.location} holds no session",
            hint=f"the store should be the folder or prefix that holds {layout.MARKERS}",
        )
    if text == LATEST:
        return sessions[0]
    text = text.strip("/")
    spellings = {
        keys: (keys.name, short_address(keys), owned_address(keys)) for keys in sessions if text
    }
    found = [keys for keys, names in spellings.items() if text in names] or [
        keys for keys, names in spellings.items() if any(text in name for name in names)
    ]
    if len(found) == 1:
        return found[0]
    if not found:
        raise CatalogError(
            f"no session in {store.location} matches {text!r}", hint="`collector ls` lists them"
        )
    known = addresses(sessions)
    choices = ", ".join(known[keys] for keys in found[:_SHOWN])
    more = f" and {len(found) - _SHOWN} more" if len(found) > _SHOWN else ""
    raise CatalogError(f"{text!r} matches {len(found)} sessions: {choices}{more}")


def short_address(keys: SessionKeys) -> str:
    return f"{keys.cluster.namespace}/{keys.cluster.name}/{keys.name}"


def owned_address(keys: SessionKeys) -> str:
    """The address with the owner in it. It is unique, as no Kubernetes name has an underscore."""
    cluster = keys.cluster
    owned = "_".join(part for part in (cluster.kind, cluster.owner_name, cluster.name) if part)
    return f"{cluster.namespace}/{owned}/{keys.name}"


def addresses(sessions: Sequence[SessionKeys]) -> dict[SessionKeys, str]:
    """The shortest address that tells each session from the others."""
    uses = Counter(map(short_address, sessions))
    return {
        keys: short_address(keys) if uses[short_address(keys)] == 1 else owned_address(keys)
        for keys in sessions
    }

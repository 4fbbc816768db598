"""Recognises what KubeRay 1.6 stored, so that a reader can say why it lists none of it."""

import contextlib

from collector.stores.base import Store, StoreError

# Its markers are `metadir/<cluster>_<namespace>/<session>`.
_MARKERS = "metadir/"


async def old_layout_note(store: Store) -> str:
    """A line for the user if the store holds such sessions, else an empty string."""
    with contextlib.suppress(StoreError):
        async for cluster in store.folders(_MARKERS):
            return (
                f"{store.location} holds sessions in the layout of KubeRay 1.6, such as "
                f"{_MARKERS}{cluster}; only the History Server of 1.6 reads those, and it does "
                "not read the layout of 1.7 and later, which this collector uses"
            )
    return ""

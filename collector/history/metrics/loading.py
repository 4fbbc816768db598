"""Fetches a session's metrics objects, and turns them into series."""

import asyncio
import contextlib
from collections.abc import Callable

from collector.format import layout
from collector.format.layout import SessionKeys
from collector.history import fetching
from collector.history.metrics.assembly import Assembler
from collector.history.metrics.series import Metrics
from collector.history.progress import Progress
from collector.history.unpacking import BrokenObject, inflated, sliced
from collector.stores.base import Entry, Store

Wanted = Callable[[str, str], bool]  # a family's name and type
Objects = dict[str, list[Entry]]  # node: its objects, oldest first

_MAX_PLAIN_BYTES = 256 * 2**20  # the daemon seals an object at 8 MiB


async def list_objects(store: Store, keys: SessionKeys) -> Objects:
    async def of(node: str) -> list[Entry]:
        found = await fetching.listed(store, keys.folder(node, layout.METRICS))
        return sorted((e for e in found if layout.is_segment(e.key)), key=lambda e: e.key)

    nodes = sorted(set(await fetching.folders(store, keys.prefix)) - {layout.ANSWERS})
    listed = await fetching.gathered(nodes, of)
    return {node: entries for node, entries in zip(nodes, listed, strict=True) if entries}


async def load(
    store: Store, objects: Objects, wanted: Wanted, progress: Progress | None = None
) -> Metrics:
    """The wanted families. What is damaged is counted and passed over."""
    assembler = Assembler(wanted)
    queue = [(node, entry) for node, entries in objects.items() for entry in entries]
    if progress:
        progress.expect(sum(entry.size for _, entry in queue))

    async def fetch(item: tuple[str, Entry]) -> tuple[str, Entry, bytes | None]:
        return *item, await fetching.read_if_there(store, item[1].key)

    fetches = fetching.in_order(queue, fetch, lambda item: item[1].size)
    async with contextlib.aclosing(fetches):
        async for node, entry, body in fetches:
            # In a thread, so that the replay server goes on answering.
            await asyncio.to_thread(_add, assembler, node, entry.key, body)
            if progress:
                progress.advance(entry.size)
    return assembler.metrics


def _add(assembler: Assembler, node: str, key: str, body: bytes | None) -> None:
    plain = bytearray()
    is_whole = body is not None
    try:
        for piece in (inflated if key.endswith(".gz") else sliced)(body or b""):
            plain += piece
            if len(plain) > _MAX_PLAIN_BYTES:
                raise BrokenObject("it unpacks to more than any daemon writes")
    except BrokenObject:
        is_whole = False
    if not is_whole:
        assembler.metrics.skipped["damaged objects"] += 1
        del plain[plain.rfind(b"\n") + 1 :]
    assembler.add(node, bytes(plain))

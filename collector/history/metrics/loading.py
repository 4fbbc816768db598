"""Fetches a session's metrics objects, and turns them into series."""

import asyncio
import contextlib
import zlib
from collections.abc import Callable, Sequence

from collector.format import layout
from collector.format.layout import SessionKeys
from collector.history.metrics.assembly import Assembler
from collector.history.metrics.series import Metrics
from collector.history.progress import Progress
from collector.stores.base import Entry, NotFound, Store

Wanted = Callable[[str, str], bool]  # a family's name and type
Objects = dict[str, list[Entry]]  # node: its objects, oldest first

_AT_ONCE = 8
_MAX_PLAIN_BYTES = 256 * 2**20  # the daemon seals an object at 8 MiB
_STEP_BYTES = 4096


async def list_objects(store: Store, keys: SessionKeys) -> Objects:
    gate = asyncio.Semaphore(_AT_ONCE)

    async def of(node: str) -> list[Entry]:
        async with gate:
            found = [entry async for entry in store.objects(keys.folder(node, layout.METRICS))]
        return sorted((e for e in found if layout.is_segment(e.key)), key=lambda e: e.key)

    nodes = sorted([name async for name in store.folders(keys.prefix) if name != layout.ANSWERS])
    listed = await asyncio.gather(*map(of, nodes))
    return {node: entries for node, entries in zip(nodes, listed, strict=True) if entries}


async def load(
    store: Store, objects: Objects, wanted: Wanted, progress: Progress | None = None
) -> Metrics:
    """The wanted families. What is damaged is counted and passed over."""
    assembler = Assembler(wanted)
    queue = [(node, entry) for node, entries in objects.items() for entry in entries]
    if progress:
        progress.expect(sum(entry.size for _, entry in queue))
    for start in range(0, len(queue), _AT_ONCE):
        batch = queue[start : start + _AT_ONCE]
        bodies = await asyncio.gather(*(_read(store, entry.key) for _, entry in batch))
        # In a thread, so that the replay server goes on answering.
        await asyncio.to_thread(_add, assembler, batch, bodies)
        if progress:
            progress.advance(sum(entry.size for _, entry in batch))
    return assembler.metrics


async def _read(store: Store, key: str) -> bytes | None:
    with contextlib.suppress(NotFound):
        return await store.read(key)
    return None


def _add(
    assembler: Assembler, batch: Sequence[tuple[str, Entry]], bodies: Sequence[bytes | None]
) -> None:
    for (node, entry), body in zip(batch, bodies, strict=True):
        plain, whole = body or b"", body is not None
        if body and entry.key.endswith(".gz"):
            plain, whole = _gunzip(body)
        if not whole:
            assembler.metrics.skipped["damaged objects"] += 1
            plain = plain[: plain.rfind(b"\n") + 1]
        assembler.add(node, plain)


def _gunzip(body: bytes) -> tuple[bytes, bool]:
    """All that can be unpacked, and whether that was everything."""
    pieces: list[bytes] = []
    size, whole = 0, False
    member = zlib.decompressobj(zlib.MAX_WBITS | 16)
    for start in range(0, len(body), _STEP_BYTES):
        data = body[start : start + _STEP_BYTES]
        while data:
            try:
                pieces.append(member.decompress(data))
            except zlib.error:
                return b"".join(pieces), False
            size += len(pieces[-1])
            if size > _MAX_PLAIN_BYTES:
                return b"".join(pieces), False
            data, whole = member.unused_data, member.eof
            if whole:
                member = zlib.decompressobj(zlib.MAX_WBITS | 16)
    return b"".join(pieces), whole

"""The content of stored logs, read by range: a log can be larger than memory."""

import re
from collections.abc import AsyncIterable, AsyncIterator

from collector.history import fetching
from collector.history.log_files import Extent
from collector.stores.base import Store

_FIRST_BYTES = 64 * 2**10
_PIECE_BYTES = 4 * 2**20
_COLOUR = re.compile(rb"\x1b\[[0-9;]+m")
_HALF_COLOUR = re.compile(rb"\x1b(\[[0-9;]{0,64})?\Z")


async def last_lines(store: Store, extents: list[Extent], lines: int) -> list[Extent]:
    """The part of the extents that holds their last so many lines."""
    step, at_end = _FIRST_BYTES, True
    for index in reversed(range(len(extents))):
        key, floor, end = extents[index]
        while end > floor:
            start = max(floor, end - step)
            piece = await fetching.read(store, key, start, end)
            if at_end:
                piece, at_end = piece.removesuffix(b"\n"), False
            if (found := piece.count(b"\n")) >= lines:
                cut = start + len(piece.rsplit(b"\n", lines)[0]) + 1
                return [extents[index]._replace(start=cut), *extents[index + 1 :]]
            lines, end, step = lines - found, start, min(4 * step, _PIECE_BYTES)
    return extents


async def content(store: Store, extents: list[Extent]) -> AsyncIterator[bytes]:
    for key, start, end in extents:
        for offset in range(start, end, _PIECE_BYTES):
            yield await fetching.read(store, key, offset, min(end, offset + _PIECE_BYTES))


async def without_colours(pieces: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    held = b""
    async for piece in pieces:
        piece = held + piece
        half = _HALF_COLOUR.search(piece, max(0, len(piece) - 70))
        held = half[0] if half else b""
        yield _COLOUR.sub(b"", piece[: len(piece) - len(held)])
    yield held

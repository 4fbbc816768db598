"""Reads a request's body."""

import asyncio

from aiohttp import StreamReader, web

from collector.rayio import dashboard

_STALL_SECONDS = 10


class Interrupted(Exception):
    """The sender went away or stalled before the end of the body."""


async def read_block(content: StreamReader, size: int) -> bytes:
    """Exactly `size` bytes, or fewer if the body ends before that."""
    try:
        async with asyncio.timeout(_STALL_SECONDS):
            return await dashboard.read_block(content, size)
    except (TimeoutError, ConnectionError, web.RequestPayloadError) as error:
        raise Interrupted from error

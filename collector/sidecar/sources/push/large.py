"""Spools a large batch block by block, as it arrives.

Ray cuts batches by count, so one can have a gigabyte. It waits 3 s for an answer, and then sends
the same batch again, for ever. Under a CPU limit, or with a full spool, a large batch needs several
such attempts. So each attempt passes over the blocks that earlier ones took, and then goes on.
"""

import asyncio
from dataclasses import dataclass, field

from aiohttp import StreamReader
from isal import isal_zlib
from msgspec import Raw

from collector.common.text import byte_size
from collector.rayio.events import batch
from collector.rayio.json_array import MAX_ELEMENT_BYTES
from collector.sidecar.intake import Intake
from collector.sidecar.ledger import Ledger
from collector.sidecar.sources.push.body import Interrupted, read_block
from collector.sidecar.spool import Spool

BLOCK_BYTES = 2**20
MAX_BATCH_BYTES = 2**30
# After this many attempts in a row that ended before they reached a new block, none will.
_MAX_FUTILE_ATTEMPTS = 5
_SMALLER_BATCHES = (
    "lower RAY_DASHBOARD_AGGREGATOR_AGENT_MAX_EVENT_SEND_BATCH_SIZE in Ray's container"
)


class SendAgain(Exception):
    """The batch cannot be taken now, but will be if it is sent again."""


@dataclass
class _Progress:
    """How far a batch has been taken."""

    length: int | None
    checksums: list[int] = field(default_factory=list)  # of each block that was split
    stream: batch.Stream = field(default_factory=batch.Stream)
    unspooled: list[Raw] = field(default_factory=list)  # events that the spool has yet to take
    is_split: bool = False  # whether no further block is wanted
    futile_attempts: int = 0


class LargeBatches:
    """Takes one batch at a time, and remembers only the last."""

    def __init__(self, intake: Intake, spool: Spool, ledger: Ledger) -> None:
        self._intake = intake
        self._spool = spool
        self._ledger = ledger
        self._lock = asyncio.Lock()
        self._last = _Progress(None)

    async def take(self, content: StreamReader, length: int | None) -> None:
        """Returns once each event is on disk or named as lost. The body may not be all read."""
        async with self._lock:
            block, last = await read_block(content, BLOCK_BYTES), self._last
            try:
                # A single block has no use for resuming, and two small batches may well be equal.
                if len(block) == BLOCK_BYTES and _begins_alike(last, length, block):
                    await self._resume(last, content)
                else:
                    self._last = _Progress(length)
                    self._split(self._last, block)
                await self._spool_the_rest(self._last, content)
            except (batch.BadBatch, SendAgain):
                self._last = _Progress(None)
                raise

    async def _resume(self, progress: _Progress, content: StreamReader) -> None:
        if progress.futile_attempts >= _MAX_FUTILE_ATTEMPTS:
            cause = "Ray's timeout ends each attempt too soon; raise the collector's CPU limit, or"
            self._give_up(progress, cause)
            return
        try:
            for checksum in progress.checksums[1:]:
                if isal_zlib.crc32(await read_block(content, BLOCK_BYTES)) != checksum:
                    raise SendAgain("the batch begins like the last one, but then differs")
        except Interrupted:
            progress.futile_attempts += 1
            raise

    async def _spool_the_rest(self, progress: _Progress, content: StreamReader) -> None:
        while True:
            if progress.unspooled:
                await self._spool.pace()
                self._intake.accept_each(progress.unspooled)
                progress.unspooled, progress.futile_attempts = [], 0
            if progress.is_split:
                return
            await asyncio.sleep(0)  # Reading never waits while the sender is ahead.
            block = await read_block(content, BLOCK_BYTES)
            if block and len(progress.checksums) * BLOCK_BYTES >= MAX_BATCH_BYTES:
                self._give_up(progress, f"a batch may have {byte_size(MAX_BATCH_BYTES)} at most;")
            else:
                self._split(progress, block)

    def _split(self, progress: _Progress, block: bytes) -> None:
        progress.is_split = len(block) < BLOCK_BYTES
        progress.unspooled = progress.stream.feed(block, is_last=progress.is_split)
        progress.checksums.append(isal_zlib.crc32(block))
        progress.futile_attempts = 0
        while progress.stream.left_out:
            hint = (
                f"one event may have {byte_size(MAX_ELEMENT_BYTES)} at most; "
                "look for a huge runtime_env or error message"
            )
            size = progress.stream.left_out.pop()
            self._ledger.lose("events_dropped", "a large event", size, hint=hint)

    def _give_up(self, progress: _Progress, cause: str) -> None:
        if not progress.is_split:
            progress.is_split, progress.stream = True, batch.Stream()
            size = max(0, (progress.length or 0) - len(progress.checksums) * BLOCK_BYTES)
            hint = f"{cause} {_SMALLER_BATCHES}"
            self._ledger.lose("events_dropped", "the end of a batch", size, hint=hint)


def _begins_alike(progress: _Progress, length: int | None, block: bytes) -> bool:
    return progress.length == length and progress.checksums[:1] == [isal_zlib.crc32(block)]

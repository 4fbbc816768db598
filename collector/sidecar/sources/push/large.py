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

from collector.common import clock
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
_MAX_KNOWN = 4  # each may hold one unfinished event
_ABANDONED_SECONDS = 30  # Ray pauses for 5 s at most between attempts
_SMALLER_BATCHES = (
    "lower RAY_DASHBOARD_AGGREGATOR_AGENT_MAX_EVENT_SEND_BATCH_SIZE in Ray's container"
)

# A batch is recognised by its length and the checksum of its first block.
_Name = tuple[int | None, int]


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
    tried_at: float = 0


class LargeBatches:
    """Reads one batch at a time. Several nodes may push to one port, so it remembers several."""

    def __init__(self, intake: Intake, spool: Spool, ledger: Ledger) -> None:
        self._intake = intake
        self._spool = spool
        self._ledger = ledger
        self._lock = asyncio.Lock()
        self._known: dict[_Name, _Progress] = {}

    async def take(self, content: StreamReader, length: int | None) -> None:
        """Returns once each event is on disk or named as lost. The body may not be all read."""
        had_to_wait = self._lock.locked()
        async with self._lock:
            block = await read_block(content, BLOCK_BYTES)
            name = length, isal_zlib.crc32(block)
            progress = self._known.get(name) or _Progress(length)
            # A single block has no use for resuming, and two small batches may well be equal.
            if len(block) == BLOCK_BYTES and name not in self._known:
                self._make_room()
                self._known[name] = progress
            try:
                if progress.checksums:
                    await self._resume(progress, content, had_to_wait=had_to_wait)
                else:
                    self._split(progress, block)
                await self._spool_the_rest(progress, content)
            except (batch.BadBatch, SendAgain):
                self._known.pop(name, None)
                raise
            finally:
                progress.tried_at = clock.now()

    def _make_room(self) -> None:
        """Forgetting a batch that is still being sent would make it start over again and again."""
        if len(self._known) < _MAX_KNOWN:
            return
        for name, each in self._known.items():
            is_done = each.is_split and not each.unspooled
            if is_done or clock.now() - each.tried_at > _ABANDONED_SECONDS:
                del self._known[name]
                return
        raise SendAgain(f"{_MAX_KNOWN} other large batches are being taken")

    async def _resume(
        self, progress: _Progress, content: StreamReader, *, had_to_wait: bool
    ) -> None:
        if progress.futile_attempts >= _MAX_FUTILE_ATTEMPTS:
            cause = "Ray's timeout ends each attempt too soon; raise the collector's CPU limit, or"
            self._give_up(progress, cause)
            return
        try:
            for checksum in progress.checksums[1:]:
                if isal_zlib.crc32(await read_block(content, BLOCK_BYTES)) != checksum:
                    raise SendAgain("the batch begins like an earlier one, but then differs")
        except Interrupted:
            # One that spent its time behind another batch might have got further alone.
            progress.futile_attempts += not had_to_wait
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

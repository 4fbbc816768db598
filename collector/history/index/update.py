"""One update of an index, from the objects that are new or have grown."""

import asyncio
import gzip
import io
import shutil
from collections import deque

import msgspec

from collector.history.index import cache, database, folding, parts
from collector.history.index.decoding import Bookmark, blocks_of, decode_object
from collector.history.index.history import History
from collector.history.index.saved import Folded, Index
from collector.history.index.schema import Event
from collector.history.index.staging import Batch
from collector.history.unpacking import BrokenObject
from collector.stores.base import Entry

# Batches grow with the session: small ones keep memory low, and large ones make fewer parts.
BATCH_BYTES = 24 * 2**20
_MAX_BATCH_BYTES = 128 * 2**20
# Each slice of a merge reads a little of every part, so they are merged before they are many.
MAX_PARTS = 96
_BLOCKS_BETWEEN_PAUSES = 16
_ENCODER = msgspec.json.Encoder()


class Update:
    """Python unpacks one batch of events while DuckDB folds the ones before.

    The old index is not changed, so an update that fails or is cancelled leaves it whole.
    """

    def __init__(self, index: Index, history: History) -> None:
        self._index = index
        self._history = history
        self._objects = dict(index.objects)
        self._batch = Batch()
        self._spare: list[Batch] = []  # folded, and ready to be filled again
        self._lives = io.BytesIO()  # the new events that are not about tasks, gzipped
        self._zipper: gzip.GzipFile | None = None
        self._batch_bytes = BATCH_BYTES
        self._folding: deque[tuple[asyncio.Task[None], Batch]] = deque()
        self._folded: list[parts.Part] = []
        self._merged: list[parts.Part] = []

    async def add(self, entry: Entry, content: bytes) -> None:
        """Raises `Rewritten`."""
        old = self._objects.get(entry.key) or Folded(0, 0, Bookmark())
        mark = msgspec.structs.replace(old.mark)
        new = self._objects[entry.key] = Folded(entry.size, entry.modified, mark, old.bad_lines)
        try:
            for count, block in enumerate(blocks_of(content, mark)):
                # A growing object often ends in half a line, which is read again once it has grown.
                is_final = block.endswith(b"\n")
                others, bad = self._batch.add(entry.key, block, is_suspect=not is_final)
                new.bad_lines += bad if is_final else 0
                new.bad_tail += 0 if is_final else bad
                if others:
                    self._keep(others)
                if self._batch.weight >= self._batch_bytes:
                    await self._start_folding()
                if count % _BLOCKS_BETWEEN_PAUSES == 0:
                    await asyncio.sleep(0)
        except BrokenObject as error:
            new.broken = str(error)

    async def finish(self, report: parts.Report) -> Index:
        tasks, lives = self._index.parts, self._index.lives
        # A session with no tasks gets an empty part, so that queries have a table to read.
        if self._batch.weight or not (tasks or self._folding):
            await self._start_folding()
        if self._folding:
            await self._wait(0)
            self._drop_spares()
            tasks = await parts.merge(tasks, [*self._merged, *self._folded], report)
        if self._zipper:
            self._zipper.close()
        if self._zipper or not lives:
            lives = await asyncio.to_thread(_extended, lives, self._lives.getvalue())
        assert tasks
        return Index(self._objects, tasks, lives)

    def cancel(self) -> None:
        self._batch.close()
        self._drop_spares()
        for task, batch in self._folding:
            batch.close()
            task.cancel()
            task.add_done_callback(lambda task: task.cancelled() or task.exception())

    def _keep(self, events: list[Event]) -> None:
        for event in events:
            self._history.add(event)
        self._zipper = self._zipper or gzip.GzipFile(None, "wb", 1, self._lives)
        self._zipper.write(_ENCODER.encode_lines(events))

    async def _start_folding(self) -> None:
        self._batch.finish()
        self._folding.append((asyncio.create_task(self._fold(self._batch)), self._batch))
        self._batch_bytes = min(self._batch_bytes + BATCH_BYTES // 6, _MAX_BATCH_BYTES)
        await self._wait(database.FOLDS_AT_ONCE)
        self._batch = self._spare.pop() if self._spare else Batch()

    async def _wait(self, left: int) -> None:
        while len(self._folding) > left:
            task, batch = self._folding[0]
            await task
            self._folding.popleft()
            batch.rewind()
            self._spare.append(batch)

    def _drop_spares(self) -> None:
        while self._spare:
            self._spare.pop().close()

    async def _fold(self, batch: Batch) -> None:
        result = await database.run(lambda connection: folding.fold(connection, batch), fold=True)
        self._folded.append(parts.Part(result.attempts, result.profiles, batch.weight))
        for key, count in result.bad_lines.items():
            self._objects[key].bad_lines += count
        if len(self._folded) >= MAX_PARTS:
            many, self._folded = self._folded, []
            self._merged.extend(await parts.sliced(many, lambda share: None))


async def add_events(history: History, content: bytes) -> None:
    """Adds events that are known to be good, while other requests are served."""
    for events in decode_object(content):
        for event in filter(None, events):
            history.add(event)
        await asyncio.sleep(0)


def _extended(old: cache.File | None, member: bytes) -> cache.File:
    file = cache.File()
    if old:
        shutil.copyfile(old.path, file.path)
    with open(file.path, "ab") as writer:
        writer.write(member)
    return file

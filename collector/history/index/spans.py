"""A session's spans. They are only ever read by task id, so they stay in the fold's runs."""

import asyncio
import heapq
from collections.abc import AsyncGenerator, Collection, Sequence

import msgspec

from collector.history.index import cache, database, folding, rows, runs
from collector.history.index.attempt import Span
from collector.history.index.runs import Run
from collector.history.values import hex_id

Key = tuple[str, int]
Batch = list[tuple[Key, list[Span]]]

# So much is read before other requests get their turn.
_BYTES_AT_A_TIME = 2**16
_LINE = msgspec.json.Decoder(rows.Spans)


async def read(stored: Sequence[Run], wanted: Collection[Key]) -> AsyncGenerator[Batch, None]:
    """Each span of these attempts once, by task id, and a few at a time."""
    if not wanted:
        return
    search = runs.Search(task_id for task_id, _ in wanted)
    key, seen, batch, size = ("", 0), set[int](), Batch(), 0
    # Not in a thread, which would wait for Python's lock after each small block.
    with database.failures():
        for line in heapq.merge(*(run.find(search) for run in stored)):
            found = _LINE.decode(line)
            if key != (found.task_id, found.attempt_number):
                key, seen = (found.task_id, found.attempt_number), set()
            if key in wanted:
                batch.append((key, _unseen(found, seen)))
            if (size := size + len(line)) >= _BYTES_AT_A_TIME:
                yield batch
                batch, size = [], 0
                await asyncio.sleep(0)
    yield batch


def _unseen(line: rows.Spans, seen: set[int]) -> list[Span]:
    spans, profile = [], line.profile
    process = profile.component_type, profile.component_id.hex()
    place = profile.node_ip_address, hex_id(line.node_id) or ""
    for span in profile.events:
        if (digest := hash((span, process))) not in seen:
            seen.add(digest)
            what = span.end_time, span.start_time, span.event_name, span.extra_data
            spans.append(Span(*what, *process, *place))
    return spans


def combined(stored: Sequence[Run]) -> tuple[Run, ...]:
    """Makes larger runs of the small ones, because each reading opens all of them."""
    least = folding.RUN_BYTES // 4
    small = [run for run in stored if sum(run.sizes) < least]
    if len(small) < 2:
        return tuple(stored)
    kept, lines, size = [run for run in stored if run not in small], list[bytes](), 0
    for run in small:
        for text in run.between("", runs.AFTER_EVERY_ID):
            lines += text.splitlines(keepends=True)
            size += len(text)
        if size >= least or run is small[-1]:
            kept.append(Run(cache.File.of(runs.packed(lines))))
            lines, size = [], 0
    return tuple(kept)

"""The Parquet files of a session's tasks, and how newly folded ones are merged into them."""

import bisect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from collector.history import fetching
from collector.history.index import cache, database, merging
from collector.history.index.database import Connection, literal, parquet
from collector.history.index.staging import WEIGHT_OF_TEXT

# The weight of the events behind one merge. About 40,000 plain tasks, which fit in DuckDB's memory.
SLICE_BYTES = 200 * 2**20
_TASK_BYTES = 5500  # of the events of a plain task
_SAMPLE_ROWS = 20_000
_AFTER_EVERY_ID = "g"

# Is told each share of a merge, from 0 to 1, as that is done.
Report = Callable[[float], None]


@dataclass(frozen=True)
class Part:
    """Attempts and their spans, sorted by task id. No id is below `low`, or reaches `high`."""

    attempts: cache.File
    profiles: cache.File
    weight: int  # of the events behind it, since the files' sizes say little about memory
    low: str = ""
    high: str = _AFTER_EVERY_ID


@dataclass(frozen=True)
class Parts:
    """`slices` divide the task ids among them. Rows of `recent` replace theirs, and add spans."""

    slices: tuple[Part, ...]
    recent: Part | None = None

    def __iter__(self) -> Iterator[Part]:
        yield from self.slices
        if self.recent:
            yield self.recent

    def within(self, first: str, last: str) -> "Parts":
        """Only the files that can hold the task ids from `first` to `last`."""
        slices = tuple(part for part in self.slices if part.low <= last and first < part.high)
        return Parts(slices or self.slices[:1], self.recent)


async def merge(old: Parts | None, new: list[Part], report: Report) -> Parts:
    """A large index is not rewritten for a few new events. They collect in `recent` first."""
    if old and old.recent:
        new = [*new, old.recent]
    if (
        old
        and len(slices := old.slices) > 1
        and await database.run(lambda c: _fits(c, slices, new))
    ):
        return Parts(slices, await database.run(lambda c: _recent(c, slices, new), fold=True))
    return Parts(await sliced([*(old.slices if old else ()), *new], report))


async def sliced(parts: list[Part], report: Report) -> tuple[Part, ...]:
    """Merges one range of task ids at a time, so that memory does not grow with the session."""
    weight = sum(part.weight for part in parts)
    # A small session is cut finer than it must be, so that it also needs less memory.
    count = max(math.ceil(weight / SLICE_BYTES), min(4 * weight // SLICE_BYTES, 4))
    borders = await database.run(lambda c: _borders(c, parts, count)) if count > 1 else []
    ranges = list(itertools.pairwise(["", *borders, _AFTER_EVERY_ID]))

    async def merged(ids: tuple[str, str]) -> Part:
        low, high = ids
        some = [part for part in parts if part.low < high and low < part.high]
        where = f"WHERE task_id >= {literal(low)} AND task_id < {literal(high)}"
        rows = f"{parquet(part.attempts for part in some)} {where}"
        spans = f"{parquet(part.profiles for part in some)} {where}"
        attempts = await database.run(lambda c: merging.merge_attempts(c, [rows]), fold=True)
        profiles = await database.run(lambda c: merging.merge_profiles(c, spans), fold=True)
        report(1 / len(ranges))
        return Part(attempts, profiles, weight // len(ranges), low, high)

    # No more are queued than can run, so that the folds of other sessions get their turn.
    slices = fetching.in_order(ranges, merged, at_once=database.FOLDS_AT_ONCE)
    return tuple([part async for part in slices])


def _borders(connection: Connection, parts: list[Part], count: int) -> list[str]:
    """The task ids that cut the rows into `count` ranges of equal weight.

    Heavy rows can lie close together, as all actors' creation tasks do. So this is a priority
    sample: a heavy row is sure to be in it, and a light one stands for those that are not.
    """
    sql = f"""
        SELECT task_id, {_TASK_BYTES} + {WEIGHT_OF_TEXT} * ({merging.TEXT_BYTES}) AS weight,
            weight / ((hash(task_id) >> 1) + 1) * 2 ** 63 AS priority
        FROM {parquet(part.attempts for part in parts)}
        ORDER BY priority DESC LIMIT {_SAMPLE_ROWS}"""
    sample = connection.execute(sql).fetchall()
    least = sample[-1][2] if len(sample) == _SAMPLE_ROWS else 0
    sample.sort()
    ends = list(itertools.accumulate(max(weight, least) for _, weight, _ in sample))
    places = (bisect.bisect(ends, ends[-1] * n / count) for n in range(1, count) if ends)
    return sorted({sample[place][0] for place in places})


def _fits(connection: Connection, slices: tuple[Part, ...], new: list[Part]) -> bool:
    """Whether one merge can take the new rows, with the long texts of those that they replace."""

    def rows(parts: Iterable[Part]) -> int:
        sql = f"SELECT count(*) FROM {parquet(part.attempts for part in parts)}"
        return int(connection.execute(sql).fetchall()[0][0])

    more = sum(part.weight for part in slices) / max(1, rows(slices)) - 3 * _TASK_BYTES
    return sum(part.weight for part in new) + rows(new) * max(0, more) < SLICE_BYTES


def _recent(connection: Connection, slices: tuple[Part, ...], new: list[Part]) -> Part:
    rows, older = (parquet(part.attempts for part in parts) for parts in (new, slices))
    touched = f"{older} older SEMI JOIN {rows} newer USING (task_id, attempt_number)"
    return Part(
        merging.merge_attempts(connection, [rows, touched]),
        merging.merge_profiles(connection, parquet(part.profiles for part in new)),
        sum(part.weight for part in new),
    )

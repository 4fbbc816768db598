"""Questions about a session's tasks, as SQL on the table `attempts`. `Attempt` has its columns."""

import contextlib
import functools
import math
import re
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from typing import Self

import msgspec

from collector.history import fetching
from collector.history.index import cache, database
from collector.history.index.attempt import Attempt, End, Span
from collector.history.index.database import Connection, Parameters, Row, parquet
from collector.history.index.parts import Parts
from collector.history.index.runs import Run
from collector.history.index.spans import Batch, Key
from collector.history.index.spans import read as read_spans

ORDER = "task_id, attempt_number DESC"
# A task that submits others has a span for each of them.
MAX_SPANS = 10_000
PAGE_ROWS = 2500
_ROW_BYTES = 2048
_WITH = re.compile(r"(?:\s|--.*\n)*WITH(?:\s+RECURSIVE)?\b", re.IGNORECASE)

_DEFAULTS = {
    "func_or_class_name": "coalesce(defined_function, '')",
    "language": "coalesce(defined_language, 'PYTHON')",
    "is_detached": "coalesce(defined_detached, false)",
    # It can be long, so the files hold no second copy of it.
    "error_message": """if(state = 'FAILED', if(end_source = 'span', span_traceback,
        substr(reported_error, strpos(reported_error, ' ') + 1)), NULL)""",
}
# Ray's GCS fails an attempt when its worker dies or its job ends, and sends no event about that.
_INFERRED = {
    "ended_ns": "coalesce(worker.ns, job.ns)",
    "end_source": "coalesce(worker.kind, job.kind)",
    "state": "if(coalesce(worker.ns, job.ns) IS NULL, state, 'FAILED')",
    "error_type": "if(coalesce(worker.ns, job.ns) IS NULL, NULL, 'WORKER_DIED')",
    "error_message": "coalesce(worker.message, job.message)",
}
# An attempt has both `end_source` and `ended_ns`, or neither. The first is quicker to read, and
# the second lets DuckDB skip row groups.
_ATTEMPTS = """
    SELECT {ended} FROM ({rows}) WHERE is_listed AND end_source IS NOT NULL
    UNION ALL
    SELECT {inferred} FROM ({rows})
    LEFT JOIN {ends} worker ON worker.kind = 'worker' AND worker.id = worker_id
    LEFT JOIN {ends} actor ON actor.kind = 'detached' AND actor.id = actor_id
    LEFT JOIN {ends} job ON job.kind = 'job'
        AND job.id = if(defined_detached OR actor.id IS NOT NULL, NULL, job_id)
    WHERE is_listed AND ended_ns IS NULL"""
# A row with long texts takes the room of several, so that a page's memory stays small.
_PAGES = f"""
    SELECT min(task_id), max(task_id), arg_min(attempt_number, place), count(*) FROM (
        SELECT *, sum(1 + text_bytes // {_ROW_BYTES}) OVER earlier - 1 AS place FROM (
            SELECT task_id, attempt_number, text_bytes FROM attempts WHERE {{where}} {{cut}})
        WINDOW earlier AS (ORDER BY {ORDER} ROWS UNBOUNDED PRECEDING))
    GROUP BY place // {{rows}} ORDER BY min(place)"""


class Tasks:
    """One version of the index. Its files last as long as this object.

    Values that come from a user belong in `parameters`, and in the SQL as `$name`.
    """

    def __init__(self, parts: Parts, spans: Sequence[Run], ends: cache.File) -> None:
        self._parts = parts
        self._spans = spans
        self._ends = ends

    @classmethod
    async def open(cls, parts: Parts, spans: Sequence[Run], ends: Sequence[End]) -> Self:
        def write(connection: Connection) -> cache.File:
            file, longest = cache.File(), 0
            with open(file.path, "wb") as lines:
                for end in ends:
                    longest = max(longest, lines.write(msgspec.json.encode(end) + b"\n"))
            columns = {"kind": "VARCHAR", "id": "VARCHAR", "ns": "BIGINT", "message": "VARCHAR"}
            rows = database.json_lines(file, columns, longest)
            return database.write_parquet(connection, f"FROM {rows}")

        return cls(parts, spans, await database.run(write))

    @property
    def paths(self) -> list[str]:
        """The files that `relation` reads."""
        return [self._ends.path, *(part.attempts.path for part in self._parts)]

    @functools.cached_property
    def relation(self) -> str:
        """The SELECT behind `attempts`, which works in any connection."""
        rows = f"FROM {parquet(part.attempts for part in self._parts.slices)}"
        if self._parts.recent:
            recent = parquet([self._parts.recent.attempts])
            rows += f" older ANTI JOIN {recent} newer USING (task_id, attempt_number)"
            rows += f" UNION ALL FROM {recent}"
        return _ATTEMPTS.format(
            ended=_columns(_DEFAULTS),
            inferred=_columns(_DEFAULTS | _INFERRED),
            rows=rows,
            ends=parquet([self._ends]),
        )

    async def query(self, sql: str, parameters: Parameters | None = None) -> list[Row]:
        # This is quicker to plan than a view.
        own = _WITH.match(sql)
        table = f"attempts AS NOT MATERIALIZED ({self.relation})"
        sql = f"{own[0]} {table}, {sql[own.end() :]}" if own else f"WITH {table} {sql}"
        return await database.run(lambda connection: connection.execute(sql, parameters).fetchall())

    async def select(
        self,
        where: str,
        parameters: Parameters | None = None,
        *,
        order: str = ORDER,
        limit: int = 1000,
    ) -> list[Attempt]:
        sql = f"FROM attempts WHERE {where} ORDER BY {order}, {ORDER} LIMIT {limit:d}"
        return [Attempt(*row) for row in await self.query(sql, parameters)]

    async def find(self, task_id: str, attempt_number: int) -> Attempt | None:
        task_id = task_id.lower()
        found = await self._within(task_id, task_id).select("task_id = $id", {"id": task_id})
        return next((each for each in found if each.attempt_number == attempt_number), None)

    async def pages(
        self, where: str, parameters: Parameters, *, skip: int = 0, limit: int | None = None
    ) -> AsyncGenerator[list[Attempt], None]:
        """Any number of attempts, a few at a time: by task id, and the latest attempt first."""

        async def page(bounds: Row) -> list[Attempt]:
            first, last, number, count = bounds
            return await self._within(first, last).select(
                f"""({where}) AND task_id BETWEEN $first AND $last
                AND (task_id != $first OR attempt_number <= $number)""",
                {**parameters, "first": first, "last": last, "number": number},
                limit=count,
            )

        # DuckDB reads the next page while the caller works on this one.
        bounds = await self._page_bounds(where, parameters, skip, limit)
        async with contextlib.aclosing(fetching.in_order(bounds, page, at_once=2)) as pages:
            async for attempts in pages:
                yield attempts

    async def _page_bounds(
        self, where: str, parameters: Parameters, skip: int, limit: int | None
    ) -> list[Row]:
        """Only keys are sorted. The wide rows of a page then come from a short range of ids."""
        cut = f"ORDER BY {ORDER} LIMIT {'ALL' if limit is None else int(limit)} OFFSET {skip:d}"
        where = f"({where}) AND task_id < $high"
        sql = _PAGES.format(where=where, cut=cut, rows=PAGE_ROWS)
        # A list seldom reaches past the first few slices, so the others are read only if it does.
        slices = self._parts.slices
        count = len(slices) if limit is None else 1
        while True:
            some = Tasks(Parts(slices[:count], self._parts.recent), (), self._ends)
            bounds = await some.query(sql, {**parameters, "high": slices[:count][-1].high})
            found = sum(row[-1] for row in bounds)
            if limit is None or found == limit or count >= len(slices):
                return bounds
            count = math.ceil(count * (1.25 * (skip + limit) / (skip + found) if found else 8))

    async def spans(self, attempts: Sequence[Attempt]) -> dict[Key, list[Span]]:
        """Up to `MAX_SPANS` for each attempt that has any, in the order in which they ended."""
        found: dict[Key, list[Span]] = defaultdict(list)
        async with contextlib.aclosing(self.all_spans(attempts)) as batches:
            async for batch in batches:
                for key, spans in batch:
                    found[key] += spans[: MAX_SPANS - len(found[key])]
        return {key: sorted(spans) for key, spans in found.items() if spans}

    def all_spans(self, attempts: Sequence[Attempt]) -> AsyncGenerator[Batch, None]:
        """Each span of the attempts once, a few at a time. An attempt may come several times."""
        return read_spans(self._spans, {attempt.key for attempt in attempts})

    def _within(self, first: str, last: str) -> "Tasks":
        return Tasks(self._parts.within(first, last), self._spans, self._ends)


def _columns(computed: dict[str, str]) -> str:
    return ", ".join(f"{computed.get(name, name)} AS {name}" for name in Attempt.__struct_fields__)

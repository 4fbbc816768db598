"""The SQL that combines folded rows into one for each attempt."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from collector.history.index import cache, database
from collector.history.index.attempt import STATES, TIME_COLUMNS
from collector.history.index.database import Connection
from collector.history.index.rows import Row
from collector.history.index.schema import LogInfo

_KEY = ("task_id", "attempt_number")
_FIELDS = {field.name: field for field in msgspec.structs.fields(Row)}
_LOG_FIELDS = msgspec.structs.fields(LogInfo)
_TYPES = {
    str: "VARCHAR",
    int: "INTEGER",
    str | None: "VARCHAR",
    int | None: "BIGINT",
    bool | None: "BOOLEAN",
    LogInfo | None: """STRUCT(stdoutFile VARCHAR, stderrFile VARCHAR, stdoutStart BIGINT,
        stdoutEnd BIGINT, stderrStart BIGINT, stderrEnd BIGINT)""",
}
# Each column, and where a `Row` has it.
_CELLS = {name: field.encode_name for name, field in _FIELDS.items() if name != "log"} | {
    "attempt_number": f"coalesce({_FIELDS['attempt_number'].encode_name}, 0)",
    **{field.name: f"{_FIELDS['log'].encode_name}.{field.encode_name}" for field in _LOG_FIELDS},
}
_COLUMNS = [name for name in _CELLS if name not in _KEY]
# Lines that lack a column's sign have no value for it.
SIGNS = {_FIELDS[name].encode_name.encode()[-1]: name for name in _COLUMNS if name in _FIELDS}

# A page of tasks holds whole row groups, so larger ones cost it memory.
_GROUP_ROWS = 6144
_LONG_TEXTS = ("reported_error", "span_traceback", "runtime_env", "call_site")
_TEXT_BYTES = " + ".join(f"coalesce(strlen({column}), 0)" for column in _LONG_TEXTS)

# What follows from the folded columns. Each step uses only earlier ones, or else DuckDB would copy
# whole expressions into one another.
_DERIVED = (
    f"""
    -- A task id is 8 bytes of its own, 12 of its actor's and 4 of its job's, so an attempt whose
    -- definition was lost still has a type, an actor and a job.
    coalesce(defined_type, CASE
        WHEN task_id LIKE repeat('f', 40) || '%' THEN 'DRIVER_TASK'
        WHEN task_id LIKE repeat('f', 16) || '%' THEN 'ACTOR_CREATION_TASK'
        WHEN task_id[17:40] = repeat('f', 24) THEN 'NORMAL_TASK'
        ELSE 'ACTOR_TASK' END) AS type,
    coalesce(defined_job, right(task_id, 8)) AS job_id,
    -- Export files have a custom name only in the span.
    coalesce(custom_name, span_name, defined_function, '') AS given_name,
    CASE {" ".join(f"WHEN {TIME_COLUMNS[s]} IS NOT NULL THEN '{s}'" for s in reversed(STATES))}
        ELSE 'NIL' END AS reported_state,
    -- Only a task's owner reports its end, and a driver started without Ray's flags sends nothing.
    CASE WHEN coalesce(failed_ns, finished_ns) IS NOT NULL THEN 'owner'
        WHEN defined_type IS NULL AND worker_end_ns IS NOT NULL THEN 'span' END AS end_source,
    {_TEXT_BYTES} AS text_bytes""",
    """
    if(type = 'ACTOR_TASK' AND repr_name IS NOT NULL
            AND given_name = coalesce(defined_function, ''),
        repr_name || '.' || split_part(given_name, '.', -1), given_name) AS name,
    if(type IN ('ACTOR_TASK', 'ACTOR_CREATION_TASK'),
        coalesce(defined_actor, if(trim(task_id[17:], 'f') = '', NULL, task_id[17:])),
        NULL) AS actor_id,
    if(end_source = 'span', worker_end_ns, coalesce(failed_ns, finished_ns)) AS ended_ns,
    if(end_source = 'span', if(span_traceback IS NULL, 'FINISHED', 'FAILED'),
        reported_state) AS state,
    -- Ray lists neither threads, which have only spans, nor a restarted actor's `__init__`.
    defined_type IS NOT NULL OR (reported_state != 'NIL' AND type != 'ACTOR_CREATION_TASK')
        AS is_listed""",
    """
    if(state = 'FAILED', if(end_source = 'span', 'TASK_EXECUTION_EXCEPTION',
        left(reported_error, strpos(reported_error, ' ') - 1)), NULL) AS error_type""",
)


class Source(NamedTuple):
    """Rows to merge, which may be the result of an earlier merge."""

    sql: str  # a FROM clause
    empty: frozenset[str] = frozenset()  # columns that are known to have no value


def rows_in(file: cache.File, longest: int, absent: Iterable[int]) -> Source:
    """A file of `Row` lines, none longer than `longest`. `absent` are the `SIGNS` that it lacks."""
    types = {field.encode_name: _TYPES[field.type] for field in _FIELDS.values()}
    cells = ", ".join(f"{cell} AS {name}" for name, cell in _CELLS.items())
    sql = f"(SELECT {cells} FROM {database.json_lines(file, types, longest)})"
    return Source(sql, frozenset(SIGNS[sign] for sign in absent))


def merge(connection: Connection, sources: list[Source]) -> cache.File:
    # A third of the columns are often empty, and grouping them would take a fifth of the time.
    empty = frozenset.intersection(*(source.empty for source in sources))
    filled = [column for column in _COLUMNS if column not in empty]
    columns = ", ".join([*_KEY, *filled])
    rows = " UNION ALL ".join(f"SELECT {columns} FROM {source.sql}" for source in sources)
    maxima = ", ".join([*_KEY, *(f"max({column}) AS {column}" for column in filled)])
    # Sorted before the other columns are added, so that those need not be moved.
    select = f"SELECT {maxima} FROM ({rows}) GROUP BY ALL ORDER BY task_id"
    cells = [f"NULL::{_TYPES[_FIELDS[c].type]} AS {c}" if c in empty else c for c in _CELLS]
    select = f"SELECT {', '.join(cells)} FROM ({select})"
    for step in _DERIVED:
        select = f"SELECT *, {step} FROM ({select})"
    select = f"SELECT * EXCLUDE (given_name, reported_state) FROM ({select})"
    return database.write_parquet(connection, select, group=_GROUP_ROWS)

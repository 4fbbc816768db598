"""The SQL that combines folded rows into one for each attempt."""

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

# A page of tasks holds whole row groups, so larger ones cost it memory.
_GROUP_ROWS = 6144
_LONG_TEXTS = ("reported_error", "span_traceback", "runtime_env", "call_site")
_TEXT_BYTES = " + ".join(f"coalesce(strlen({column}), 0)" for column in _LONG_TEXTS)

# What follows from the folded columns. A task id is 8 bytes of its own, 12 of its actor's and 4 of
# its job's, so an attempt whose definition was lost still has a type, an actor and a job.
_DERIVED = f"""
    coalesce(defined_type, CASE
        WHEN task_id LIKE repeat('f', 40) || '%' THEN 'DRIVER_TASK'
        WHEN task_id LIKE repeat('f', 16) || '%' THEN 'ACTOR_CREATION_TASK'
        WHEN task_id[17:40] = repeat('f', 24) THEN 'NORMAL_TASK'
        ELSE 'ACTOR_TASK' END) AS type,
    -- Export files have a custom name only in the span.
    coalesce(custom_name, span_name, defined_function, '') AS given_name,
    if(type = 'ACTOR_TASK' AND repr_name IS NOT NULL
            AND given_name = coalesce(defined_function, ''),
        repr_name || '.' || split_part(given_name, '.', -1), given_name) AS name,
    coalesce(defined_job, right(task_id, 8)) AS job_id,
    if(type IN ('ACTOR_TASK', 'ACTOR_CREATION_TASK'),
        coalesce(defined_actor, if(trim(task_id[17:], 'f') = '', NULL, task_id[17:])),
        NULL) AS actor_id,
    CASE {" ".join(f"WHEN {TIME_COLUMNS[s]} IS NOT NULL THEN '{s}'" for s in reversed(STATES))}
        ELSE 'NIL' END AS reported_state,
    -- Only a task's owner reports its end, and a driver started without Ray's flags sends nothing.
    CASE WHEN reported_state IN ('FAILED', 'FINISHED') THEN 'owner'
        WHEN defined_type IS NULL AND worker_end_ns IS NOT NULL THEN 'span' END AS end_source,
    if(end_source = 'span', worker_end_ns, coalesce(failed_ns, finished_ns)) AS ended_ns,
    if(end_source = 'span', if(span_traceback IS NULL, 'FINISHED', 'FAILED'),
        reported_state) AS state,
    if(state = 'FAILED', if(end_source = 'span', 'TASK_EXECUTION_EXCEPTION',
        left(reported_error, strpos(reported_error, ' ') - 1)), NULL) AS error_type,
    -- Ray lists neither threads, which have only spans, nor a restarted actor's `__init__`.
    defined_type IS NOT NULL OR (reported_state != 'NIL' AND type != 'ACTOR_CREATION_TASK')
        AS is_listed,
    {_TEXT_BYTES} AS text_bytes
"""


def rows_in(file: cache.File, longest: int) -> str:
    """A file of `Row` lines as a FROM clause. `longest` is at least the length of any of them."""
    types = {field.encode_name: _TYPES[field.type] for field in _FIELDS.values()}
    cells = ", ".join(f"{cell} AS {name}" for name, cell in _CELLS.items())
    return f"(SELECT {cells} FROM {database.json_lines(file, types, longest)})"


def merge(connection: Connection, sources: list[str]) -> cache.File:
    """`sources` are FROM clauses. Their rows may be the result of an earlier merge."""
    columns = ", ".join([*_KEY, *_COLUMNS])
    rows = " UNION ALL ".join(f"SELECT {columns} FROM {source}" for source in sources)
    maxima = ", ".join(f"max({column}) AS {column}" for column in _COLUMNS)
    grouped = f"SELECT task_id, attempt_number, {maxima} FROM ({rows}) GROUP BY ALL"
    # Sorted before the derived columns are added, so that those need not be moved.
    derived = f"SELECT *, {_DERIVED} FROM ({grouped} ORDER BY task_id)"
    select = f"SELECT * EXCLUDE (given_name, reported_state) FROM ({derived})"
    return database.write_parquet(connection, select, group=_GROUP_ROWS)

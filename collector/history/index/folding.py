"""The SQL that folds task events into one row an attempt.

Each column of an attempt is the maximum of what its events say. So neither their order nor repeats
change the result, and rows that were folded already can be folded again with newer ones.
"""

from collector.history.index import cache, database
from collector.history.index.attempt import STATES, TIME_COLUMNS
from collector.history.index.database import Connection
from collector.history.index.staging import Batch, Lines

# Small row groups let a query for a range of task ids skip most of a file.
_GROUP_ROWS = 4096

_FUNCTION = "STRUCT(className VARCHAR, functionName VARCHAR)"
_DESCRIPTOR = f"""STRUCT(pythonFunctionDescriptor {_FUNCTION}, javaFunctionDescriptor {_FUNCTION},
    cppFunctionDescriptor {_FUNCTION})"""
_DEFINED_TEXTS = """taskId taskType language taskName actorTaskName jobId actorId parentTaskId
    placementGroupId requiredResources serializedRuntimeEnv callSite labelSelector fallbackStrategy
"""
_DEFINITION = {
    "taskAttempt": "INTEGER",
    "taskFunc": _DESCRIPTOR,
    "actorFunc": _DESCRIPTOR,
    "isDetachedActor": "BOOLEAN",
} | dict.fromkeys(_DEFINED_TEXTS.split(), "VARCHAR")
_LIFECYCLE = {
    "taskAttempt": "INTEGER",
    "workerPid": "BIGINT",
    "stateTransitions": 'STRUCT(state VARCHAR, "timestamp" VARCHAR)[]',
    "rayErrorInfo": "STRUCT(errorMessage VARCHAR, errorType VARCHAR)",
    "taskLogInfo": """STRUCT(stdoutFile VARCHAR, stderrFile VARCHAR, stdoutStart BIGINT,
        stdoutEnd BIGINT, stderrStart BIGINT, stderrEnd BIGINT)""",
} | dict.fromkeys(["taskId", "nodeId", "workerId", "actorReprName"], "VARCHAR")
_FROM_SPANS = dict.fromkeys(["span_name", "span_traceback"], "VARCHAR") | dict.fromkeys(
    ["execute_start_ns", "execute_end_ns", "worker_start_ns", "worker_end_ns"], "BIGINT"
)
_PROFILE = {"task_id": "VARCHAR", "attempt_number": "INTEGER"} | dict.fromkeys(
    ["component_type", "component_id", "ip", "node_id", "spans"], "VARCHAR"
)


def _hex(column: str) -> str:
    return f"lower(hex(from_base64({column})))"


def _hex_unless_nil(column: str) -> str:
    # The base64 of bytes that are all 0xff.
    return f"if(regexp_full_match({column}, '/*(w==|8=)?'), NULL, {_hex(column)})"


_FUNCTION_NAME = """
    coalesce(taskFunc, actorFunc) AS descriptor,
    descriptor['pythonFunctionDescriptor'] AS python,
    coalesce(descriptor['javaFunctionDescriptor'], descriptor['cppFunctionDescriptor']) AS other,
    concat_ws('.',
        nullif(coalesce(split_part(python['className'], '.', -1), other['className']), ''),
        coalesce(split_part(python['functionName'], '.', -1), other['functionName'])) AS called"""
_DEFINED = {
    "func_or_class_name": "called",
    "custom_name": "nullif(coalesce(taskName, actorTaskName), called)",
    "defined_type": "taskType",
    "defined_language": "language",
    "defined_job": _hex_unless_nil("jobId"),
    "defined_actor": _hex_unless_nil("actorId"),
    "parent_task_id": _hex("parentTaskId"),
    "placement_group_id": _hex_unless_nil("placementGroupId"),
    "required_resources": "requiredResources",
    "label_selector": "labelSelector",
    "fallback_strategy": "fallbackStrategy",
    "runtime_env": "serializedRuntimeEnv",
    "call_site": "callSite",
    "defined_detached": "isDetachedActor",
}
_REPORTED = {
    "node_id": _hex_unless_nil("nodeId"),
    "worker_id": _hex_unless_nil("workerId"),
    "worker_pid": "if(workerPid > 0, workerPid, NULL)",
    "repr_name": "actorReprName",
    "reported_error": "rayErrorInfo",
    "stdout_file": "taskLogInfo.stdoutFile",
    "stderr_file": "taskLogInfo.stderrFile",
    **{
        f"{stream}_{side}": f"if(taskLogInfo.{stream}{side} >= 0, taskLogInfo.{stream}{side}, NULL)"
        for stream in ("stdout", "stderr")
        for side in ("start", "end")
    },
    **{column: f"if(step.state = '{state}', ns, NULL)" for state, column in TIME_COLUMNS.items()},
}
_FOLDED = [*_DEFINED, *_REPORTED, *_FROM_SPANS]

# What follows from the folded columns. A task id is 8 bytes of its own, 12 of its actor's and 4 of
# its job's, so an attempt whose definition was lost still has a type, an actor and a job.
_DERIVED = f"""
    coalesce(defined_type, CASE
        WHEN task_id LIKE repeat('f', 40) || '%' THEN 'DRIVER_TASK'
        WHEN task_id LIKE repeat('f', 16) || '%' THEN 'ACTOR_CREATION_TASK'
        WHEN task_id[17:40] = repeat('f', 24) THEN 'NORMAL_TASK'
        ELSE 'ACTOR_TASK' END) AS type,
    -- Export files have a custom name only in the span.
    coalesce(custom_name, span_name, func_or_class_name, '') AS given_name,
    if(type = 'ACTOR_TASK' AND repr_name IS NOT NULL
            AND given_name = coalesce(func_or_class_name, ''),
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
        reported_error.errorType), NULL) AS error_type,
    if(state = 'FAILED', if(end_source = 'span', span_traceback,
        reported_error.errorMessage), NULL) AS error_message,
    -- Ray lists neither threads, which have only spans, nor a restarted actor's `__init__`.
    defined_type IS NOT NULL OR (reported_state != 'NIL' AND type != 'ACTOR_CREATION_TASK')
        AS is_listed
"""


def fold(connection: Connection, batch: Batch) -> tuple[cache.File, cache.File]:
    """The batch's attempts, and its spans."""
    batch.flush()
    profiles = read(batch.profiles, _PROFILE | _FROM_SPANS)
    defined = ", ".join(f"{value} AS {name}" for name, value in _DEFINED.items())
    reported = ", ".join(f"max({value}) AS {name}" for name, value in _REPORTED.items())
    key = f"{_hex('taskId')} AS task_id, coalesce(taskAttempt, 0) AS attempt_number"
    rows = f"""
        SELECT {key}, {defined}
        FROM (SELECT *, {_FUNCTION_NAME} FROM {read(batch.definitions, _DEFINITION)})
        UNION ALL BY NAME
        SELECT {key}, {reported} FROM (
            SELECT *, epoch_ns(TRY_CAST(step.timestamp AS TIMESTAMP_NS)) AS ns FROM (
                SELECT *, unnest(coalesce(stateTransitions, [NULL])) AS step
                FROM {read(batch.lifecycles, _LIFECYCLE)}))
        GROUP BY taskId, taskAttempt
        UNION ALL BY NAME
        SELECT task_id, attempt_number, {", ".join(_FROM_SPANS)} FROM profiles"""
    connection.execute(f"CREATE TEMP TABLE profiles AS FROM {profiles}")
    try:
        return (
            _write(connection, _derived(rows)),
            _write(connection, f"SELECT {', '.join(_PROFILE)} FROM profiles"),
        )
    finally:
        connection.execute("DROP TABLE profiles")


def merge_attempts(connection: Connection, sources: list[str]) -> cache.File:
    """Folds the rows of these FROM clauses again."""
    columns = ", ".join(["task_id", "attempt_number", *_FOLDED])
    rows = " UNION ALL ".join(f"SELECT {columns} FROM {source}" for source in sources)
    return _write(connection, _derived(rows))


def merge_profiles(connection: Connection, source: str) -> cache.File:
    return _write(connection, f"FROM {source}")


def _derived(rows: str) -> str:
    maxima = ", ".join(f"max({column}) AS {column}" for column in _FOLDED)
    grouped = f"SELECT task_id, attempt_number, {maxima} FROM ({rows}) GROUP BY ALL"
    derived = f"SELECT *, {_DERIVED} FROM ({grouped})"
    return f"SELECT * EXCLUDE (given_name, reported_state) FROM ({derived})"


def _write(connection: Connection, select: str) -> cache.File:
    return database.write_parquet(connection, f"{select} ORDER BY task_id", group=_GROUP_ROWS)


def read(lines: Lines, columns: dict[str, str]) -> str:
    types = ", ".join(f"'{name}': '{kind}'" for name, kind in columns.items())
    return f"""read_json({database.literal(lines.file.path)}, columns = {{{types}}},
        format = 'newline_delimited', maximum_object_size = {lines.longest + 2**20},
        hive_partitioning = false)"""

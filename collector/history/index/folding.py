"""The SQL that turns a batch of task events into rows of attempts and of spans.

Each column of an attempt is the maximum of what its events say. So neither their order nor repeats
change the result, and `merging` can combine the rows of any batches in the same way.
"""

import contextlib
import json
from collections.abc import Mapping
from typing import NamedTuple

import duckdb

from collector.history.index import cache, database
from collector.history.index.attempt import TASK_SPAN, TIME_COLUMNS
from collector.history.index.database import Connection
from collector.history.index.staging import Batch, Payloads

_LIFECYCLE = dict.fromkeys(("taskId", "nodeId", "workerId", "actorReprName"), "VARCHAR") | {
    "taskAttempt": "INTEGER",
    "workerPid": "BIGINT",
    "stateTransitions": 'STRUCT(state VARCHAR, "timestamp" VARCHAR)[]',
    "rayErrorInfo": "STRUCT(errorMessage VARCHAR, errorType VARCHAR)",
    "taskLogInfo": """STRUCT(stdoutFile VARCHAR, stderrFile VARCHAR, stdoutStart BIGINT,
        stdoutEnd BIGINT, stderrStart BIGINT, stderrEnd BIGINT)""",
}
_PROFILE = {
    "nodeId": "VARCHAR",
    "taskProfileEvents": """STRUCT(taskId VARCHAR, attemptNumber INTEGER, profileEvents STRUCT(
        componentType VARCHAR, componentId VARCHAR, nodeIpAddress VARCHAR, events JSON))""",
}
_FUNCTION = "STRUCT(className VARCHAR, functionName VARCHAR)"
_DESCRIPTOR = f"""STRUCT(pythonFunctionDescriptor {_FUNCTION}, javaFunctionDescriptor {_FUNCTION},
    cppFunctionDescriptor {_FUNCTION})"""
_TEXTS = """taskId taskType language taskName actorTaskName jobId actorId parentTaskId
    placementGroupId serializedRuntimeEnv callSite"""
_DEFINITION = dict.fromkeys(_TEXTS.split(), "VARCHAR") | {
    "taskAttempt": "INTEGER",
    "taskFunc": _DESCRIPTOR,
    "actorFunc": _DESCRIPTOR,
    "requiredResources": "JSON",
    "labelSelector": "JSON",
    "fallbackStrategy": "JSON",
    "isDetachedActor": "BOOLEAN",
}
_SPANS = [
    {"eventName": "VARCHAR", "startTime": "BIGINT", "endTime": "BIGINT", "extraData": "VARCHAR"}
]


def _hex(column: str) -> str:
    return f"lower(hex(from_base64({column})))"


def _id(column: str) -> str:
    """NULL for a nil id, which is empty or all 0xff."""
    # `ltrim` is slow, and few ids need it.
    return f"""CASE WHEN {column} IN ('', 'w==', '8=') THEN NULL
        WHEN NOT starts_with({column}, '/') OR ltrim({column}, '/') NOT IN ('', 'w==', '8=')
        THEN {_hex(column)} END"""


def _key(task: str, attempt: str) -> str:
    return f"""if({task} != '' AND coalesce({attempt}, 0) >= 0, {_hex(task)}, error('no task'))
        AS task_id, coalesce({attempt}, 0) AS attempt_number"""


def _described(field: str) -> str:
    """The name of the function or of its class. Python's come with those of their modules."""
    python, java, cpp = (
        f"taskFunc.{each}FunctionDescriptor.{field}, actorFunc.{each}FunctionDescriptor.{field}"
        for each in ("python", "java", "cpp")
    )
    return f"coalesce(string_split(coalesce({python}), '.')[-1], {java}, {cpp})"


_DEFINED = {
    "defined_type": "coalesce(nullif(taskType, ''), default_type)",
    "defined_function": "called",
    "custom_name": "nullif(coalesce(nullif(taskName, ''), nullif(actorTaskName, '')), called)",
    "defined_language": "language",
    "defined_job": _id("jobId"),
    "defined_actor": _id("actorId"),
    "parent_task_id": f"nullif({_hex('parentTaskId')}, '')",
    "placement_group_id": _id("placementGroupId"),
    # Sorted, so that equal demands are equal texts. That is slow, and the usual demand has one key.
    "required_resources": r"""nullif(CASE
        WHEN regexp_full_match(requiredResources, '\{("\w+":\d{1,9}\.0)?\}')
        THEN CAST(requiredResources AS VARCHAR)
        ELSE CAST(to_json(map_from_entries(list_sort(list_filter(
            map_entries(CAST(requiredResources AS MAP(VARCHAR, DOUBLE))),
            lambda pair: pair.value BETWEEN 0 AND 1e30)))) AS VARCHAR) END, '{}')""",
    "label_selector": "nullif(CAST(labelSelector AS VARCHAR), '{}')",
    "fallback_strategy": "nullif(CAST(fallbackStrategy AS VARCHAR), '{}')",
    "runtime_env": "nullif(serializedRuntimeEnv, '')",
    "call_site": "nullif(callSite, '')",
    "defined_detached": "isDetachedActor",
}
_DEFINITIONS = f"""
    SELECT {_key("taskId", "taskAttempt")},
        {", ".join(f"{value} AS {name}" for name, value in _DEFINED.items())}
    FROM (
        SELECT *, concat_ws('.', nullif({_described("className")}, ''),
            {_described("functionName")}) AS called
        FROM (
            SELECT 'NORMAL_TASK' AS default_type, * FROM definitions
            UNION ALL SELECT 'ACTOR_TASK', * FROM actor_definitions))"""

_REPORTED = {
    "node_id": _id("nodeId"),
    "worker_id": _id("workerId"),
    "worker_pid": "if(workerPid > 0, workerPid, NULL)",
    "repr_name": "nullif(actorReprName, '')",
    # The type, a space and the message. As two columns, they could come from different errors.
    "reported_error": """if(rayErrorInfo IS NULL, NULL,
        concat(coalesce(rayErrorInfo.errorType, 'WORKER_DIED'), ' ', rayErrorInfo.errorMessage))""",
    "stdout_file": "nullif(taskLogInfo.stdoutFile, '')",
    "stderr_file": "nullif(taskLogInfo.stderrFile, '')",
    **{
        f"{stream}_{side}": f"nullif(taskLogInfo.{stream}{side}, -1)"
        for stream in ("stdout", "stderr")
        for side in ("start", "end")
    },
    **{column: f"if(state = '{state}', ns, NULL)" for state, column in TIME_COLUMNS.items()},
}
_LIFECYCLES = f"""
    SELECT {_key("taskId", "taskAttempt")},
        {", ".join(f"max({value}) AS {name}" for name, value in _REPORTED.items())}
    FROM (
        -- The cast would ignore a time zone.
        SELECT *, step.state AS state, epoch_ns(CAST(CASE WHEN step IS NULL THEN NULL
            WHEN ends_with(step.timestamp, 'Z') THEN step.timestamp
            ELSE error('not a time in UTC') END AS TIMESTAMP_NS)) AS ns
        FROM (
            SELECT * EXCLUDE (stateTransitions),
                stateTransitions[unnest(range(greatest(len(stateTransitions), 1))) + 1] AS step
            FROM lifecycles))
    GROUP BY taskId, taskAttempt"""

_PROFILES = f"""
    SELECT {_key("taskId", "attemptNumber")},
        coalesce(profileEvents.componentType, '') AS component_type,
        coalesce({_hex("profileEvents.componentId")}, '') AS component_id,
        coalesce(profileEvents.nodeIpAddress, '') AS ip,
        {_id("nodeId")} AS node_id,
        CAST(coalesce(profileEvents.events, '[]') AS VARCHAR) AS spans
    FROM (SELECT taskProfileEvents.*, nodeId FROM profiles)"""
_IS_WHOLE_RUN = f"starts_with(eventName, '{TASK_SPAN}')"
_FROM_SPANS = {
    "span_name": f"if({_IS_WHOLE_RUN}, nullif(eventName[{len(TASK_SPAN) + 1}:], ''), NULL)",
    "span_traceback": """if(starts_with(eventName, 'task:') AND contains(extraData, '"traceback"'),
        nullif(TRY_CAST(extraData AS JSON) ->> 'traceback', ''), NULL)""",
    "execute_start_ns": "if(eventName = 'task:execute', startTime, NULL)",
    "execute_end_ns": "if(eventName = 'task:execute', endTime, NULL)",
    "worker_start_ns": f"if({_IS_WHOLE_RUN}, startTime, NULL)",
    "worker_end_ns": f"if({_IS_WHOLE_RUN}, endTime, NULL)",
}
_SPAN_FACTS = f"""
    SELECT task_id, attempt_number,
        {", ".join(f"max({value}) AS {name}" for name, value in _FROM_SPANS.items())}
    FROM (
        SELECT task_id, attempt_number,
            unnest(json_transform(spans, '{json.dumps(_SPANS)}'), max_depth := 2)
        FROM folded_profiles)
    GROUP BY task_id, attempt_number"""

# DuckDB keeps this order of joins, which was measured to be the quickest.
_ATTEMPTS = f"""
    SELECT * FROM ({_LIFECYCLES})
    FULL JOIN ({_SPAN_FACTS}) USING (task_id, attempt_number)
    FULL JOIN ({_DEFINITIONS}) USING (task_id, attempt_number)"""

COLUMNS = [*_DEFINED, *_REPORTED, *_FROM_SPANS]


class Result(NamedTuple):
    attempts: cache.File
    profiles: cache.File
    bad_lines: Mapping[str, int]  # for each object


def fold(connection: Connection, batch: Batch) -> Result:
    """The batch must be finished."""
    with contextlib.suppress(duckdb.InvalidInputException, duckdb.ConversionException):
        return _fold(connection, batch, {})
    return _fold(connection, *batch.cleaned())


def _fold(connection: Connection, batch: Batch, bad_lines: Mapping[str, int]) -> Result:
    profiles = _write(connection, _PROFILES, profiles=_table(batch.profiles, _PROFILE))
    attempts = _write(
        connection,
        _ATTEMPTS,
        lifecycles=_table(batch.lifecycles, _LIFECYCLE),
        definitions=_table(batch.definitions, _DEFINITION),
        actor_definitions=_table(batch.actor_definitions, _DEFINITION),
        folded_profiles=database.parquet([profiles]),
    )
    return Result(attempts, profiles, bad_lines)


def _table(payloads: Payloads, columns: Mapping[str, str]) -> str:
    return database.json_lines(payloads.file, columns, payloads.longest)


def _write(connection: Connection, select: str, **tables: str) -> cache.File:
    named = ", ".join(f"{name} AS (FROM {table})" for name, table in tables.items())
    return database.write_parquet(connection, f"WITH {named} {select} ORDER BY task_id")

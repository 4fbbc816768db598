"""The SQL that turns a batch of events into rows of attempts, spans, and all other events.

Each column of an attempt is the maximum of what its events say. So neither their order nor repeats
change the result, and `merging` can combine the rows of any batches in the same way.
"""

import contextlib
import json
from typing import NamedTuple

import duckdb

from collector.history.index import cache, database, schema
from collector.history.index.attempt import TASK_SPAN, TIME_COLUMNS
from collector.history.index.database import Connection
from collector.history.index.staging import Batch, clean

# Wide structs are slow to store for events that lack them, so rarer payloads stay JSON at first.
_TASK_PAYLOADS = {
    "taskDefinitionEvent": "JSON",
    "actorTaskDefinitionEvent": "JSON",
    "taskLifecycleEvent": """STRUCT(taskId VARCHAR, taskAttempt INTEGER, nodeId VARCHAR,
        workerId VARCHAR, workerPid BIGINT, actorReprName VARCHAR,
        stateTransitions STRUCT(state VARCHAR, "timestamp" VARCHAR)[],
        rayErrorInfo STRUCT(errorMessage VARCHAR, errorType VARCHAR),
        taskLogInfo STRUCT(stdoutFile VARCHAR, stderrFile VARCHAR, stdoutStart BIGINT,
            stdoutEnd BIGINT, stderrStart BIGINT, stderrEnd BIGINT))""",
    "taskProfileEvents": """STRUCT(taskId VARCHAR, attemptNumber INTEGER, profileEvents STRUCT(
        componentType VARCHAR, componentId VARCHAR, nodeIpAddress VARCHAR, events JSON))""",
}
_ENVELOPE = ("eventType", "sourceType", "timestamp", "severity", "nodeId")
_OTHER_PAYLOADS = [
    name
    for name in schema.Event.__struct_encode_fields__
    if name not in _TASK_PAYLOADS and name not in _ENVELOPE
]
_EVENT = (
    dict.fromkeys(_ENVELOPE, "VARCHAR") | _TASK_PAYLOADS | dict.fromkeys(_OTHER_PAYLOADS, "JSON")
)

_FUNCTION = {"className": "VARCHAR", "functionName": "VARCHAR"}
_DESCRIPTOR = {f"{each}FunctionDescriptor": _FUNCTION for each in ("python", "java", "cpp")}
_TEXTS = """taskId taskType language taskName actorTaskName jobId actorId parentTaskId
    placementGroupId serializedRuntimeEnv callSite"""
_DEFINITION = dict.fromkeys(_TEXTS.split(), "VARCHAR") | {
    "taskAttempt": "INTEGER",
    "taskFunc": _DESCRIPTOR,
    "actorFunc": _DESCRIPTOR,
    "requiredResources": "MAP(VARCHAR, DOUBLE)",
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
    return f"if(ltrim({column}, '/') IN ('', 'w==', '8='), NULL, {_hex(column)})"


def _key(task: str, attempt: str) -> str:
    return f"""if({task} != '' AND coalesce({attempt}, 0) >= 0, {_hex(task)}, error('no task'))
        AS task_id, coalesce({attempt}, 0) AS attempt_number"""


_DEFINED = {
    "defined_type": "coalesce(nullif(taskType, ''), default_type)",
    "defined_function": "called",
    "custom_name": "nullif(coalesce(nullif(taskName, ''), nullif(actorTaskName, '')), called)",
    "defined_language": "language",
    "defined_job": _id("jobId"),
    "defined_actor": _id("actorId"),
    "parent_task_id": f"nullif({_hex('parentTaskId')}, '')",
    "placement_group_id": _id("placementGroupId"),
    # Sorted, so that equal demands are equal texts.
    "required_resources": """nullif(CAST(to_json(map_from_entries(list_sort(list_filter(
        map_entries(requiredResources), lambda pair: pair.value BETWEEN 0 AND 1e30)))) AS VARCHAR),
        '{}')""",
    "label_selector": "nullif(CAST(labelSelector AS VARCHAR), '{}')",
    "fallback_strategy": "nullif(CAST(fallbackStrategy AS VARCHAR), '{}')",
    "runtime_env": "nullif(serializedRuntimeEnv, '')",
    "call_site": "nullif(callSite, '')",
    "defined_detached": "isDetachedActor",
}
_DEFINITIONS = f"""
    SELECT {_key("taskId", "taskAttempt")}, {{columns}} FROM (
        SELECT *, coalesce(taskFunc, actorFunc) AS descriptor,
            descriptor['pythonFunctionDescriptor'] AS python,
            coalesce(descriptor['javaFunctionDescriptor'], descriptor['cppFunctionDescriptor'])
                AS other,
            concat_ws('.',
                nullif(coalesce(split_part(python['className'], '.', -1), other['className']), ''),
                coalesce(split_part(python['functionName'], '.', -1), other['functionName'])
            ) AS called
        FROM (
            SELECT if(taskDefinitionEvent IS NULL, 'ACTOR_TASK', 'NORMAL_TASK') AS default_type,
                unnest(json_transform(coalesce(taskDefinitionEvent, actorTaskDefinitionEvent),
                    '{json.dumps(_DEFINITION)}'))
            FROM events WHERE coalesce(taskDefinitionEvent, actorTaskDefinitionEvent) IS NOT NULL))
""".replace("{columns}", ", ".join(f"{value} AS {name}" for name, value in _DEFINED.items()))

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
            FROM (SELECT taskLifecycleEvent.* FROM events WHERE taskLifecycleEvent IS NOT NULL)))
    GROUP BY taskId, taskAttempt"""

_PROFILES = f"""
    SELECT {_key("taskId", "attemptNumber")},
        coalesce(profileEvents.componentType, '') AS component_type,
        coalesce({_hex("profileEvents.componentId")}, '') AS component_id,
        coalesce(profileEvents.nodeIpAddress, '') AS ip,
        {_id("nodeId")} AS node_id,
        CAST(coalesce(profileEvents.events, '[]') AS VARCHAR) AS spans
    FROM (SELECT taskProfileEvents.*, nodeId FROM events WHERE taskProfileEvents IS NOT NULL)"""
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
    SELECT {_key("taskId", "attemptNumber")},
        {", ".join(f"max({value}) AS {name}" for name, value in _FROM_SPANS.items())}
    FROM (
        SELECT taskProfileEvents.taskId, taskProfileEvents.attemptNumber,
            unnest(json_transform(taskProfileEvents.profileEvents.events, '{json.dumps(_SPANS)}'),
                max_depth := 2)
        FROM events WHERE taskProfileEvents IS NOT NULL)
    GROUP BY taskId, attemptNumber"""

_ATTEMPTS = f"""
    SELECT * FROM ({_LIFECYCLES})
    FULL JOIN ({_DEFINITIONS}) USING (task_id, attempt_number)
    FULL JOIN ({_SPAN_FACTS}) USING (task_id, attempt_number)"""
# A merge patch leaves out what is NULL. An event without a type is either bad or in snake_case.
_SORTED_OUT = f"""{", ".join(_TASK_PAYLOADS)},
    if(taskProfileEvents IS NULL, NULL, nodeId) AS nodeId,
    CASE WHEN eventType IS NULL THEN error('no type')
        WHEN coalesce({", ".join(_OTHER_PAYLOADS)}) IS NOT NULL THEN json_merge_patch('{{}}',
            to_json(struct_pack({", ".join([*_ENVELOPE, *_OTHER_PAYLOADS])})))
    END AS other_event"""
_OTHERS = "SELECT other_event FROM events WHERE other_event IS NOT NULL"

COLUMNS = [*_DEFINED, *_REPORTED, *_FROM_SPANS]


class Result(NamedTuple):
    attempts: cache.File
    profiles: cache.File
    others: list[bytes]  # the events that are not about tasks, as lines
    bad_lines: dict[str, int]  # for each object


class _BadLines(Exception):
    """Python refuses an event that DuckDB let pass. Only `cleaned` can tell whose it is."""


def fold(connection: Connection, batch: Batch) -> Result:
    batch.close()
    if not batch.has_huge_lines:
        with contextlib.suppress(
            duckdb.InvalidInputException, duckdb.ConversionException, _BadLines
        ):
            return _fold(connection, batch, {})
    return _fold(connection, *batch.cleaned())


def _fold(connection: Connection, batch: Batch, bad_lines: dict[str, int]) -> Result:
    events = database.json_lines(batch.file, _EVENT, batch.longest)
    connection.execute(f"CREATE TEMP TABLE events AS SELECT {_SORTED_OUT} FROM {events}")
    try:
        texts = connection.execute(_OTHERS).fetchall()
        others, bad = clean("\n".join(text for (text,) in texts).encode())
        if bad and not bad_lines:
            raise _BadLines
        attempts, profiles = _write(connection, _ATTEMPTS), _write(connection, _PROFILES)
        return Result(attempts, profiles, others, bad_lines)
    finally:
        connection.execute("DROP TABLE events")


def _write(connection: Connection, select: str) -> cache.File:
    # With small row groups, a merge can read just the range of task ids that it is working on.
    return database.write_parquet(connection, f"{select} ORDER BY task_id", group=2048)

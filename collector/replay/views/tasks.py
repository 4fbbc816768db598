"""Task attempts as the state API lists them."""

import re
from collections.abc import Iterable

import msgspec

from collector.history.index.attempt import Attempt
from collector.history.tables import Table
from collector.history.values import Json, dig, json_object, snake_keys

_RETRYABLE = [
    "task_id",
    "attempt_number",
    "name",
    "state",
    "job_id",
    "actor_id",
    "type",
    "func_or_class_name",
    "parent_task_id",
    "node_id",
    "worker_id",
    "worker_pid",
    "error_type",
]
_FILTERS = (*_RETRYABLE, "language", "placement_group_id", "is_debugger_paused")
_ESCAPE = re.compile(r"\x1b[^m]*m")
_ENV_DEFAULTS = {"setup_timeout_seconds": 600, "eager_install": True, "log_files": []}


def without_drivers(attempts: Iterable[Attempt]) -> list[Attempt]:
    return [attempt for attempt in attempts if attempt.type != "DRIVER_TASK"]


def milliseconds(ns: int | None) -> float | None:
    # Ray divides as floats. Integer division would sometimes differ from its result by one.
    return None if ns is None else ns // 1e6


def _row(attempt: Attempt, detail: bool) -> Json:
    row = {column: getattr(attempt, column) for column in _RETRYABLE}
    return row | _details(attempt) if detail else row


TASKS: Table[Attempt] = Table(_FILTERS, getattr, _row, numbers=("attempt_number", "worker_pid"))


def _details(attempt: Attempt) -> Json:
    definition, error = attempt.definition, attempt.error
    fallback = snake_keys(json_object(definition.fallback_strategy))
    return {
        "language": definition.language,
        "required_resources": dict(definition.resources),
        "runtime_env_info": _runtime_env(definition.runtime_env),
        "placement_group_id": attempt.placement_group_id,
        "events": [
            {"state": state, "created_ms": milliseconds(ns)} for state, ns in attempt.transitions()
        ],
        "profiling_data": _profiling_data(attempt),
        "creation_time_ms": milliseconds(attempt.times.get("PENDING_ARGS_AVAIL")),
        "start_time_ms": milliseconds(attempt.times.get("RUNNING")),
        "end_time_ms": milliseconds(attempt.ended),
        "task_log_info": _log_info(attempt),
        "error_message": _ESCAPE.sub("", error.error_message) if error else None,
        "is_debugger_paused": attempt.is_debugger_paused,
        "call_site": definition.call_site or None,
        "label_selector": dict(definition.label_selector),
        "fallback_strategy": {"options": []} | fallback,
    }


def _runtime_env(serialized: str) -> Json:
    config = dig(json_object(serialized), "config") if '"config"' in serialized else None
    return {
        "serialized_runtime_env": serialized,
        "runtime_env_config": _ENV_DEFAULTS | (config if isinstance(config, dict) else {}),
    }


def _profiling_data(attempt: Attempt) -> Json:
    spans = attempt.spans()
    if not spans:
        return {}
    # This shape has room for one process. The timeline keeps several apart.
    process = next((each for _, each in spans if each.id == attempt.worker), spans[-1][1])
    return {
        "component_type": process.type,
        "component_id": process.id.hex(),
        "node_ip_address": process.ip,
        "events": [
            {
                "start_time": span.start / 1e6,
                "end_time": span.end / 1e6,
                "extra_data": json_object(span.extra),
                "event_name": span.name,
            }
            for span, _ in spans
        ],
    }


def _log_info(attempt: Attempt) -> Json | None:
    if attempt.log is None:
        return None
    fields = msgspec.structs.asdict(attempt.log)
    return {name: value for name, value in fields.items() if value not in ("", -1)}

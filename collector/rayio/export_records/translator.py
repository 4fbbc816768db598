"""Gives each record its events, filled in from the records that came before it.

KubeRay's server needs that filling in. It is best effort, and uses only one node's recent records.
A task's custom name is always in its `task::<name>` span. Where that span and the definition
meet here, the definition carries the name, or else is repeated with it and a later timestamp.
"""

import base64
import contextlib
import hashlib
import math
from collections.abc import Iterator
from typing import Protocol

import msgspec

from collector.common.text import rfc3339
from collector.rayio.export_records import payloads, records
from collector.rayio.export_records.lru import LruBytes
from collector.rayio.export_records.payloads import Payload

_PAYLOAD_KEYS = {
    "TASK_DEFINITION_EVENT": "taskDefinitionEvent",
    "ACTOR_TASK_DEFINITION_EVENT": "actorTaskDefinitionEvent",
    "TASK_LIFECYCLE_EVENT": "taskLifecycleEvent",
    "TASK_PROFILE_EVENT": "taskProfileEvents",
    "ACTOR_DEFINITION_EVENT": "actorDefinitionEvent",
    "ACTOR_LIFECYCLE_EVENT": "actorLifecycleEvent",
    "NODE_DEFINITION_EVENT": "nodeDefinitionEvent",
    "NODE_LIFECYCLE_EVENT": "nodeLifecycleEvent",
    "DRIVER_JOB_DEFINITION_EVENT": "driverJobDefinitionEvent",
    "DRIVER_JOB_LIFECYCLE_EVENT": "driverJobLifecycleEvent",
}
_TASK_SPAN = "task::"
_SHORTEST_RECORD = 128
_MAX_NODES = 4096
_MIB = 2**20


class WorkerLogs(Protocol):
    """Facts that the records lack, and that can be read from a node's worker logs."""

    def worker_id(self, pid: int) -> str:
        """The id of the worker with this pid, in base64. It is empty if unknown."""

    def complete(self, pid: int, task: records.Task, info: records.LogInfo) -> None:
        """Fill in the files and start offsets, which Ray drops for a task of under a second."""


class Translator:
    """Translates the lines of one session on one node."""

    def __init__(self, session: str, node: str | None, logs: WorkerLogs | None = None) -> None:
        self._session = session
        self._node = ""
        with contextlib.suppress(ValueError):
            self._node = base64.b64encode(bytes.fromhex(node or "")).decode()
        self._logs = logs
        self._unnamed = LruBytes(8 * _MIB)  # attempt: the line with its definition
        self._names = LruBytes(2 * _MIB)  # task: its name and module
        self._errors = LruBytes(2 * _MIB)  # attempt: its error
        self._actors = LruBytes(_MIB)  # actor: its last state
        self._lives: dict[str, tuple[str, int, float]] = {}  # node: its address, start and end

    def translate(self, line: bytes, offset: int = 0, pid: int = 0) -> list[Payload]:
        """The events of the line at `offset` in the file of process `pid`. Raises `BadRecord`."""
        record = records.decode(line)
        match record:
            case records.TaskRecord():
                return list(self._task(record, line, pid))
            case records.ActorRecord():
                return list(self._actor(record, offset))
            case records.NodeRecord():
                return list(self._node_events(record))
            case records.JobRecord():
                return list(self._job(record))

    def _task(self, record: records.TaskRecord, line: bytes, pid: int) -> Iterator[Payload]:
        task = record.event_data
        attempt = f"{task.task_id} {task.attempt_number}"
        if task.profile_events and (found := _name_in(task.profile_events)):
            self._names.put(task.task_id, msgspec.json.encode(found))
            yield from self._renamed(task, *found)
        if task.task_info:
            if known := self._names.get(task.task_id):
                yield self._definition(record, *msgspec.json.decode(known))
            else:
                self._unnamed.put(attempt, line)
                yield self._definition(record)
        if updates := task.state_updates:
            # The owner reports a failure, often before the worker reports the start. KubeRay's
            # server would erase the error on reading that later event, so the error is repeated.
            if updates.error_info:
                self._errors.put(attempt, msgspec.json.encode(updates.error_info))
            elif error := self._errors.get(attempt):
                updates.error_info = msgspec.json.decode(error)
            if updates.task_log_info and self._logs and pid:
                self._logs.complete(pid, task, updates.task_log_info)
            yield self._event(
                record, "TASK_LIFECYCLE_EVENT", payloads.task_lifecycle(task, updates)
            )
        if profile := task.profile_events:
            yield self._event(record, "TASK_PROFILE_EVENT", payloads.task_profile(task, profile))

    def _renamed(self, task: records.Task, name: str, module: str) -> Iterator[Payload]:
        # An attempt that died with its worker has no span of its own.
        for number in range(max(0, task.attempt_number - 16), task.attempt_number + 1):
            if line := self._unnamed.pop(f"{task.task_id} {number}"):
                record = records.decode(line)
                assert isinstance(record, records.TaskRecord) and record.event_data.task_info
                if name != record.event_data.task_info.func_or_class_name:
                    yield self._definition(record, name, module)

    def _definition(self, record: records.TaskRecord, name: str = "", module: str = "") -> Payload:
        payload = payloads.task_definition(record.event_data, name, module)
        kind = "ACTOR_TASK_DEFINITION_EVENT" if "actorId" in payload else "TASK_DEFINITION_EVENT"
        # A definition with the real name is stamped 1 ns later, so it has its own id and wins.
        return self._event(record, kind, payload, 1 if name else 0)

    def _actor(self, record: records.ActorRecord, offset: int) -> Iterator[Payload]:
        actor = record.event_data
        state = f"{actor.state} {actor.node_id} {actor.pid} {actor.repr_name}".encode()
        before = self._actors.get(actor.actor_id)
        self._actors.put(actor.actor_id, state)
        if before is None:
            yield self._event(record, "ACTOR_DEFINITION_EVENT", payloads.actor_definition(actor))
        if before == state:
            return
        worker = ""
        if self._logs and actor.state == "ALIVE" and actor.node_id == self._node:
            worker = self._logs.worker_id(actor.pid)
        # Records are stamped in whole seconds, and readers sort by time. The place in the file
        # keeps one second's states in order, and adds under a millisecond.
        ns = record.timestamp * 10**9 + offset // _SHORTEST_RECORD % 10**6
        payload = payloads.actor_lifecycle(actor, ns, worker)
        yield self._event(record, "ACTOR_LIFECYCLE_EVENT", payload)

    def _node_events(self, record: records.NodeRecord) -> Iterator[Payload]:
        node = record.event_data
        start, end = _times(record, node.start_time_ms, node.end_time_ms)
        until = end if node.state == "DEAD" else math.inf
        self._lives[node.node_id] = node.node_manager_address, start, until
        if len(self._lives) > _MAX_NODES:
            del self._lives[min(self._lives, key=lambda known: self._lives[known][2])]
        yield self._event(record, "NODE_DEFINITION_EVENT", payloads.node_definition(node, start))
        yield self._event(record, "NODE_LIFECYCLE_EVENT", payloads.node_lifecycle(node, start, end))

    def _job(self, record: records.JobRecord) -> Iterator[Payload]:
        job = record.event_data
        start, end = _times(record, job.start_time, job.end_time)
        if not job.is_dead:
            nodes = [
                node
                for node, (address, born, died) in self._lives.items()
                if address == job.driver_ip_address and born <= start <= died
            ]
            payload = payloads.job_definition(job, nodes[0] if len(nodes) == 1 else "")
            yield self._event(record, "DRIVER_JOB_DEFINITION_EVENT", payload)
        payload = payloads.job_lifecycle(job, start, end)
        yield self._event(record, "DRIVER_JOB_LIFECYCLE_EVENT", payload)

    def _event(self, record: records.Record, kind: str, payload: Payload, ns: int = 0) -> Payload:
        digest = hashlib.sha224(f"{record.event_id} {kind} {ns}".encode()).digest()
        return {
            "eventId": base64.b64encode(digest).decode(),
            "sourceType": "CORE_WORKER" if isinstance(record, records.TaskRecord) else "GCS",
            "eventType": kind,
            "timestamp": rfc3339(record.timestamp * 10**9 + ns),
            "severity": "INFO",
            "message": "",
            "sessionName": self._session,
            "nodeId": self._node,
            _PAYLOAD_KEYS[kind]: payload,
        }


def _times(record: records.Record, start_ms: int, end_ms: int) -> tuple[int, int]:
    written_ms = record.timestamp * 1000
    start_ms = start_ms or written_ms
    return start_ms * 10**6, (end_ms or max(written_ms, start_ms + 1)) * 10**6


class _SpanData(msgspec.Struct):
    name: str = ""


def _name_in(profile: records.Profile) -> tuple[str, str] | None:
    """The task's name and its function's module, from the span that covers the whole task."""
    for span in profile.events:
        if span.event_name.startswith(_TASK_SPAN):
            try:
                function = msgspec.json.decode(span.extra_data, type=_SpanData).name
            except (msgspec.DecodeError, RecursionError):
                function = ""
            return span.event_name.removeprefix(_TASK_SPAN), function.rpartition(".")[0]
    return None

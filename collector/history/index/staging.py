"""Sorts decoded events by kind, and writes them to scratch files in the form that SQL reads.

Every event has passed `schema` by now, so DuckDB never meets a bad line or an odd value.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from collector.history.index import cache, schema
from collector.history.index.attempt import TASK_SPAN
from collector.history.values import hex_id, json_object

# DuckDB's buffers are a few times as large as the longest line.
_MAX_LINE_BYTES = 8 * 2**20
_BUFFER_BYTES = 256 * 2**10
# The keys of maps are sorted, so that equal maps are equal texts.
_ENCODER = msgspec.json.Encoder(order="deterministic")


class Lines:
    """A scratch file of JSON lines."""

    def __init__(self) -> None:
        self.file = cache.File()
        self.size = 0
        self.longest = 0
        self._buffer = bytearray()

    def add(self, items: Sequence[object]) -> int:
        """Returns how many were left out, for being too long or too deeply nested."""
        try:
            content = _ENCODER.encode_lines(items)
        except RecursionError:
            content = None
        if content is None or len(content) > _MAX_LINE_BYTES:
            return 1 if len(items) == 1 else sum(self.add([item]) for item in items)
        self._buffer += content
        self.size += len(content)
        self.longest = max(self.longest, len(content))
        if len(self._buffer) > _BUFFER_BYTES:
            self.flush()
        return 0

    def flush(self) -> None:
        with open(self.file.path, "ab") as file:
            file.write(self._buffer)
        self._buffer.clear()


class Batch:
    """Task events that wait to be folded together."""

    def __init__(self) -> None:
        self.definitions, self.lifecycles, self.profiles = Lines(), Lines(), Lines()

    @property
    def size(self) -> int:
        return self.definitions.size + self.lifecycles.size + self.profiles.size

    def add(self, events: Sequence[schema.Event | None]) -> tuple[list[schema.Event], int]:
        """Returns the events that are not about tasks, and the number of bad ones."""
        definitions, lifecycles, profiles, others = [], [], [], []
        bad = 0
        for event in events:
            if event is None:
                bad += 1
            elif lifecycle := event.task_lifecycle_event:
                lifecycles.append(lifecycle)
            elif profile := event.task_profile_events:
                profiles.append(_profile(profile, event.node_id))
            elif task := event.task_definition_event:
                definitions.append(task if task.task_type else _typed(task, "NORMAL_TASK"))
            elif task := event.actor_task_definition_event:
                definitions.append(task if task.task_type else _typed(task, "ACTOR_TASK"))
            else:
                others.append(event)
        bad += self.definitions.add(definitions)
        bad += self.lifecycles.add(lifecycles)
        bad += self.profiles.add(profiles)
        return others, bad

    def flush(self) -> None:
        for lines in (self.definitions, self.lifecycles, self.profiles):
            lines.flush()


def _typed(task: schema.TaskDefinition, kind: str) -> schema.TaskDefinition:
    return msgspec.structs.replace(task, task_type=kind)


class _Profile(msgspec.Struct, gc=False, omit_defaults=True):
    task_id: str
    attempt_number: int
    component_type: str
    component_id: str
    ip: str
    node_id: str | None
    # Spans are most of a session and no query looks into them, so they stay one text.
    spans: list[Any]
    span_name: str = ""
    span_traceback: str = ""
    execute_start_ns: int | None = None
    execute_end_ns: int | None = None
    worker_start_ns: int | None = None
    worker_end_ns: int | None = None


def _profile(event: schema.TaskProfile, emitter: bytes) -> _Profile:
    profile = event.profile_events
    row = _Profile(
        event.task_id.hex(),
        event.attempt_number,
        profile.component_type,
        profile.component_id.hex(),
        profile.node_ip_address,
        hex_id(emitter),
        [],
    )
    for span in profile.events:
        name, start, end = span.event_name, span.start_time, span.end_time
        row.spans.append((end, start, name, span.extra_data))
        if name == "task:execute":
            row.execute_start_ns, row.execute_end_ns = start, end
        elif name.startswith(TASK_SPAN):
            row.span_name = name.removeprefix(TASK_SPAN)
            row.worker_start_ns, row.worker_end_ns = start, end
        if '"traceback"' in span.extra_data and name.startswith("task:"):
            row.span_traceback = str(json_object(span.extra_data).get("traceback", ""))
    return row

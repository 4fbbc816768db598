"""The payloads of task events, in a scratch file for each kind, for DuckDB to read.

DuckDB reads bare payloads of one kind much faster than mixed events, and Python can cut them out
without decoding them. Python decodes them only for a batch that DuckDB has refused: to count and
drop the bad ones, and to bring the others into Ray's usual form.
"""

import contextlib
from collections import Counter
from collections.abc import Iterator

import msgspec
from msgspec import Raw

from collector.common.text import rfc3339
from collector.history.index import cache
from collector.history.index.decoding import decode_lines
from collector.history.index.schema import Event
from collector.history.values import BAD_JSON, LAST_NS, Json, parse_time

# DuckDB's buffers are a few times as large as the longest line.
_MAX_LINE_BYTES = 8 * 2**20
# Most of a usual event is never kept. What makes a payload longer, such as a traceback or a runtime
# environment, is kept whole, and is copied several times on its way through DuckDB.
WEIGHT_OF_TEXT = 15
_LONG_PROFILE_BYTES = 2048
_SPANS_IN_A_ROW = 12
_NULL_BYTES = len(b"null")


class _Uncut(msgspec.Struct, rename="camel", gc=False):
    event_type: str
    node_id: Raw = Raw(b'""')
    task_lifecycle_event: Raw = Raw()
    task_profile_events: Raw = Raw()
    task_definition_event: Raw = Raw()
    actor_task_definition_event: Raw = Raw()


class _Profile(msgspec.Struct, rename="camel", gc=False):
    """Spans need the id of the node that sent them, so they keep that much of their envelope."""

    node_id: Raw
    task_profile_events: Raw | Json
    event_type: str = ""


_ENCODER = msgspec.json.Encoder()
_UNCUT = msgspec.json.Decoder(_Uncut)
_WHOLE = msgspec.json.Decoder(Raw)


class Payloads:
    """JSON lines of one kind."""

    def __init__(self, as_event: bytes, usual_bytes: int) -> None:
        """`as_event` makes an event of a line again, which takes the place of its `%b`.

        `usual_bytes` is about the most that a line with no long text takes.
        """
        self.file = cache.File()
        self._as_event = as_event
        self._usual_bytes = usual_bytes
        self._blocks: list[tuple[str, int]] = []  # the key of each one's object, and its size
        self._writer = open(self.file.path, "wb", buffering=2**18)  # noqa: SIM115

    @property
    def longest(self) -> int:
        """No line is longer than this."""
        return max((size for _, size in self._blocks), default=0)

    def add(self, key: str, payloads: list[Raw | _Profile]) -> int:
        """Returns by how many bytes they are longer than usual."""
        if not payloads:
            return 0
        size = self._writer.write(_ENCODER.encode_lines(payloads))
        self._blocks.append((key, size))
        return max(0, size - self._usual_bytes * len(payloads))

    def finish(self) -> None:
        """Makes the file hold what was added, and nothing that an earlier batch left."""
        self._writer.truncate()

    def rewind(self) -> None:
        self._writer.seek(0)
        self._blocks.clear()

    def close(self) -> None:
        self._writer.close()

    def as_events(self) -> Iterator[tuple[str, bytes]]:
        """A few lines at a time, each time with the key of their object."""
        with open(self.file.path, "rb") as file:
            for key, size in self._blocks:
                lines = (bytes(line) for line in _WHOLE.decode_lines(file.read(size)))
                yield key, b"".join(self._as_event % line.replace(b"\n", b" ") for line in lines)


class Batch:
    def __init__(self) -> None:
        self.weight = 0  # the bytes of usual events that would take as much memory to fold
        self.lifecycles = Payloads(b'{"eventType":"","taskLifecycleEvent":%b}\n', 400)
        self.profiles = Payloads(b"%b\n", 1400)
        self.definitions = Payloads(b'{"eventType":"","taskDefinitionEvent":%b}\n', 700)
        self.actor_definitions = Payloads(b'{"eventType":"","actorTaskDefinitionEvent":%b}\n', 700)
        self._kinds = (self.lifecycles, self.profiles, self.definitions, self.actor_definitions)

    def add(self, key: str, block: bytes, *, is_suspect: bool = False) -> tuple[list[Event], int]:
        """Returns the events that are not about tasks, and the number of bad lines found so far."""
        if not is_suspect and len(block) <= _MAX_LINE_BYTES:
            with contextlib.suppress(*BAD_JSON):
                return self._cut(key, block)
        lines, bad = _clean(block)
        return [event for line in lines for event in self._cut(key, line)[0]], bad

    def finish(self) -> None:
        for kind in self._kinds:
            kind.finish()

    def rewind(self) -> None:
        """Empties the batch. Writing over its files takes less CPU than filling new ones."""
        self.weight = 0
        for kind in self._kinds:
            kind.rewind()

    def close(self) -> None:
        for kind in self._kinds:
            kind.close()

    def cleaned(self) -> tuple["Batch", Counter[str]]:
        """A batch that DuckDB will accept, and the number of bad lines in each object."""
        batch, bad = Batch(), Counter[str]()
        for kind in self._kinds:
            for key, block in kind.as_events():
                bad[key] += batch.add(key, block, is_suspect=True)[1]
        batch.close()
        return batch, bad

    def _cut(self, key: str, block: bytes) -> tuple[list[Event], int]:
        """Raises one of `BAD_JSON`, and adds nothing, unless all lines are events in camelCase."""
        found: tuple[list[Raw | _Profile], ...] = ([], [], [], [])
        lifecycles, profiles, definitions, actor_definitions = found
        places = []
        for place, event in enumerate(_UNCUT.decode_lines(block)):
            if len(payload := event.task_lifecycle_event) > _NULL_BYTES:
                lifecycles.append(payload)
            elif len(payload := event.task_profile_events) > _NULL_BYTES:
                if len(payload) < _LONG_PROFILE_BYTES:
                    profiles.append(_Profile(event.node_id, payload))
                else:
                    profiles += (_Profile(event.node_id, short) for short in _split(payload))
            elif len(payload := event.task_definition_event) > _NULL_BYTES:
                definitions.append(payload)
            elif len(payload := event.actor_task_definition_event) > _NULL_BYTES:
                actor_definitions.append(payload)
            else:
                places.append(place)
        longer = sum(kind.add(key, some) for kind, some in zip(self._kinds, found, strict=True))
        self.weight += len(block) + WEIGHT_OF_TEXT * longer
        if not places:
            return [], 0
        lines = _WHOLE.decode_lines(block)
        others = decode_lines(b"\n".join(lines[place] for place in places))
        good = [event for event in others if event and _has_valid_times(event)]
        return [event for event in good if _has_payload(event)], len(others) - len(good)


def _split(profile: Raw) -> list[Json]:
    """Profiles with a few of its spans each.

    A driver has a span for each task that it submits, and DuckDB holds thousands of rows at once.
    """
    outer = msgspec.json.decode(profile, type=dict[str, Raw])
    inner = msgspec.json.decode(outer.get("profileEvents", b"{}"), type=dict[str, Raw])
    spans = msgspec.json.decode(inner.get("events", b"[]"), type=list[Raw])
    lists = (spans[at : at + _SPANS_IN_A_ROW] for at in range(0, len(spans), _SPANS_IN_A_ROW))
    return [{**outer, "profileEvents": {**inner, "events": some}} for some in lists]


def _clean(block: bytes) -> tuple[list[bytes], int]:
    """The good lines in Ray's usual form, and the number of bad ones."""
    events = decode_lines(block)
    lines = [line for event in events if event and (line := _usual_form(event))]
    return lines, len(events) - len(lines)


def _usual_form(event: Event) -> bytes | None:
    replace = msgspec.structs.replace
    if not _has_valid_times(event):
        return None
    try:
        if task := event.task_lifecycle_event:
            steps = tuple(
                replace(step, timestamp=rfc3339(min(parse_time(step.timestamp), LAST_NS)))
                for step in task.state_transitions
            )
            event = replace(event, task_lifecycle_event=replace(task, state_transitions=steps))
        line = msgspec.json.encode(event) + b"\n"
    except (ValueError, RecursionError):
        return None
    return line if len(line) <= _MAX_LINE_BYTES else None


def _has_payload(event: Event) -> bool:
    """False for a type that replay does not know."""
    return any(isinstance(value, msgspec.Struct) for value in msgspec.structs.astuple(event))


def _has_valid_times(event: Event) -> bool:
    """Only the times that replay reads count."""
    times = [event.timestamp] if event.platform_event else []
    if (node := event.node_definition_event) and node.start_timestamp:
        times.append(node.start_timestamp)
    for payload in msgspec.structs.astuple(event):
        times += [step.timestamp for step in getattr(payload, "state_transitions", ())]
    try:
        for time in times:
            parse_time(time)
    except ValueError:
        return False
    return True

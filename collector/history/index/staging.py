"""Lines of events in a scratch file, for DuckDB to read.

Python is several times slower at decoding them, so it does that only for a batch that DuckDB has
refused: to count and drop the bad lines, and to bring the others into Ray's usual form.
"""

import msgspec

from collector.common.text import rfc3339
from collector.history.index import cache
from collector.history.index.decoding import decode_lines, whole_lines
from collector.history.index.schema import Event
from collector.history.values import LAST_NS, parse_time

# DuckDB's buffers are a few times as large as the longest line.
_MAX_LINE_BYTES = 8 * 2**20
_READ_BYTES = 2**16


class Batch:
    def __init__(self) -> None:
        self.file = cache.File()
        self.size = 0
        self.longest = 0  # no line is longer than this
        self._sizes: dict[str, int] = {}
        self._writer = open(self.file.path, "wb", buffering=2**20)  # noqa: SIM115

    def add(self, key: str, lines: bytes) -> None:
        """All lines of one object must be added before those of the next."""
        self._writer.write(lines)
        self._sizes[key] = self._sizes.get(key, 0) + len(lines)
        self.size += len(lines)
        self.longest = max(self.longest, len(lines))

    def close(self) -> None:
        self._writer.close()

    @property
    def has_huge_lines(self) -> bool:
        return self.longest > _MAX_LINE_BYTES

    def cleaned(self) -> tuple["Batch", dict[str, int]]:
        """A batch that DuckDB will accept, and the number of bad lines in each object."""
        batch, bad = Batch(), dict.fromkeys(self._sizes, 0)
        with open(self.file.path, "rb") as file:
            for key, size in self._sizes.items():
                pieces = (
                    file.read(min(left, _READ_BYTES)) for left in range(size, 0, -_READ_BYTES)
                )
                for block in whole_lines(pieces):
                    lines, count = clean(block)
                    bad[key] += count
                    for line in lines:
                        batch.add(key, line)
        batch.close()
        return batch, bad


def clean(block: bytes) -> tuple[list[bytes], int]:
    """The good lines in Ray's usual form, and the number of bad ones."""
    events = decode_lines(block)
    lines = [line for event in events if event and (line := _usual_form(event))]
    return lines, len(events) - len(lines)


def _usual_form(event: Event) -> bytes | None:
    replace = msgspec.structs.replace
    try:
        for time in _times(event):
            parse_time(time)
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


def _times(event: Event) -> list[str]:
    """The times in it that replay reads."""
    times = [event.timestamp] if event.platform_event else []
    if (node := event.node_definition_event) and node.start_timestamp:
        times.append(node.start_timestamp)
    for payload in msgspec.structs.astuple(event):
        times += [step.timestamp for step in getattr(payload, "state_transitions", ())]
    return times

"""How many seconds of a killed node's data our own reader lacks."""

import time
from collections import defaultdict
from pathlib import Path

import msgspec

from benchmarks.bucket import Bucket
from benchmarks.events import number_of
from benchmarks.process import RunFailed
from collector.format import layout

EVENTS = "events"


class Timeline:
    """When each log reached each size, and when each event was acknowledged."""

    def __init__(self) -> None:
        self._growth: defaultdict[str, list[tuple[float, int]]] = defaultdict(list)

    def note(self, name: str, amount: int) -> None:
        self._growth[name].append((time.monotonic(), amount))

    def seconds_lost(self, bucket: Bucket, logs: Path, killed_at: float) -> dict[str, float]:
        """For each name, the age at the kill of the oldest data that cannot be read."""
        stored: dict[str, int] = {}
        numbers = set()
        for key, data in bucket.as_readers_see_it():
            name = key.partition(f"/{layout.LOGS}/")[2]
            if name in self._growth:
                path = logs / name if (logs / name).exists() else logs / "old" / name
                if not path.read_bytes().startswith(data):
                    raise RunFailed(f"what is stored of {name} is no prefix of it")
                stored[name] = len(data)
            elif "_events/" in key:
                ids = (msgspec.json.decode(line)["eventId"] for line in data.splitlines())
                numbers |= set(map(number_of, ids))
        stored[EVENTS] = min(set(range(len(numbers) + 1)) - numbers)
        lost = {}
        for name, growth in self._growth.items():
            missing = (at for at, amount in growth if amount > stored.get(name, 0))
            lost[name] = max(0, killed_at - next(missing, killed_at))
        return lost

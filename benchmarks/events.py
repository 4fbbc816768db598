"""An endless series of recorded events with fresh ids, and a sender that acts as Ray does."""

import base64
import contextlib
import http.client
import json
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

ROOT = Path(__file__).parents[1]
RECORDING = ROOT / "tests" / "recordings" / "push"
# Stands where the recording has Ray's placeholder, so that redaction has work to do.
SECRET = b"benchmark-secret"

_NUMBER_WIDTH = 12
_NOISE_WIDTH = 25
# Real ids are random, and do not compress.
_NOISE = base64.b64encode(random.Random(0).randbytes(3 << 18))

Event = dict[str, Any]


def recorded() -> list[Event]:
    with (RECORDING / "batches.jsonl").open() as lines:
        return [event for line in lines for event in json.loads(line)]


def payload(event: Event) -> Event:
    return next(value for value in event.values() if isinstance(value, dict))


def number_of(event_id: str) -> int | None:
    """The place in its series of the event with this id; None for an event from elsewhere."""
    digits = event_id[:_NUMBER_WIDTH]
    return int(digits) if digits.isdecimal() else None


class Series:
    """Cycles through events that were encoded once. Each round has tasks of its own."""

    def __init__(self, keep: Callable[[Event], bool] = lambda _: True) -> None:
        tasks: dict[str, int] = {}
        self._templates: list[tuple[bytes, int]] = []
        for event in filter(keep, recorded()):
            event["eventId"] = "<event>"
            task = payload(event).get("taskId", "")
            # A driver's or an actor's creation task has no id of its own to renew.
            if renewed := bool(task and not task.startswith("////////")):
                payload(event)["taskId"] = "<task>" + task[8:]
            text = json.dumps(event).encode().replace(b"%", b"%%").replace(b"<redacted>", SECRET)
            text = text.replace(b"<event>", b"%b%bA==").replace(b"<task>", b"%b")
            index = tasks.setdefault(task, len(tasks)) if renewed else 0
            self._templates.append((text if renewed else text + b"%.0b", index))
        self.events_per_round, self.tasks_per_round = len(self._templates), len(tasks)

    def event(self, number: int) -> bytes:
        round_, place = divmod(number, self.events_per_round)
        template, task = self._templates[place]
        start = number * _NOISE_WIDTH % (len(_NOISE) - _NOISE_WIDTH)
        return template % (
            b"%0*d" % (_NUMBER_WIDTH, number),
            _NOISE[start : start + _NOISE_WIDTH],
            b"%08d" % (round_ * self.tasks_per_round + task),
        )

    def batch(self, first: int, count: int) -> bytes:
        return b"[%b]" % b", ".join(map(self.event, range(first, first + count)))


class Sender:
    """Posts a series in order, one batch at a time, and repeats a batch until it gets 200."""

    def __init__(self, port: int, series: Series) -> None:
        self.series = series
        self.acknowledged = 0
        self.refusals = 0
        self.first_refusal: int | None = None
        self.longest_wait = 0.0
        self.latencies: list[float] = []
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def send(self, total: int, batch_size: int, patience: float = 60) -> bool:
        """Send `total` more events. False if one batch was refused for `patience` seconds."""
        end = self.acknowledged + total
        while count := min(batch_size, end - self.acknowledged):
            body = self.series.batch(self.acknowledged, count)
            started = time.monotonic()
            while not self._post(body):
                self.longest_wait = max(self.longest_wait, time.monotonic() - started)
                if time.monotonic() - started > patience:
                    return False
                time.sleep(0.1)
            self.acknowledged += count
        return True

    def _post(self, body: bytes) -> bool:
        started = time.monotonic()
        with contextlib.suppress(OSError, http.client.HTTPException):
            headers = {"Content-Type": "application/json"}
            self._connection.request("POST", "/v1/events", body, headers)
            response = self._connection.getresponse()
            response.read()
            self.latencies.append(time.monotonic() - started)
            if response.status == 200:
                return True
            self.refusals += 1
            if self.first_refusal is None:
                self.first_refusal = self.acknowledged
        self._connection.close()
        return False

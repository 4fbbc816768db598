"""Whether the store works, and how long to leave it alone when it does not."""

import random

import structlog

from collector.common import own_log
from collector.common.text import byte_size
from collector.stores.base import Refused, StoreError

_FAILURES_IN_AN_OUTAGE = 3
_LONGEST_PAUSE = 15.0


def backoff(failures: int, limit: float) -> float:
    """Doubles with each failure. The jitter keeps a cluster's pods from returning together."""
    return min(limit, 0.25 * 2.0 ** min(failures, 20)) * random.uniform(0.5, 1)


class Health:
    def __init__(self, location: str) -> None:
        self._location = location
        self._failures = 0
        self._pauses = 0
        self.paused_until = 0.0

    @property
    def is_down(self) -> bool:
        """While so, one request at a time tries the store."""
        return self._failures >= _FAILURES_IN_AN_OUTAGE

    def succeeded(self) -> None:
        if self.is_down:
            structlog.get_logger().info("store_recovered", store=self._location)
            own_log.recovered("store_")
        self._failures = self._pauses = 0
        self.paused_until = 0.0

    def failed(self, error: StoreError, key: str, unsent: int, now: float, limit: float) -> None:
        refused = isinstance(error, Refused)
        if not refused:
            self._failures += 1
        # Requests that fail together count as one.
        if self.is_down and now >= self.paused_until:
            self._pauses += 1
            self.paused_until = now + backoff(self._pauses, min(limit, _LONGEST_PAUSE))
        structlog.get_logger().error(
            error.event,
            store=self._location,
            op=error.op,
            key=key if refused else None,
            error=error,
            unsent=byte_size(unsent),
            hint=f"{error.hint or 'check the store'}; data is kept on disk and sent later",
        )

"""When a log that is behind may be sent.

The first copy of a file must be paid for anyway. So the node's budget rations only repeats: the
requests, and the bytes sent again, that keep a growing object fresh.
"""

from collector.sidecar.mirror.item import Item, Priority

_REQUESTS_PER_SECOND = 10
_REPEATED_BYTES_PER_SECOND = 2**20
_BURST_SECONDS = 60
# Ray's own logs change without end. Between them they get this many sends in a push interval,
_CHATTER_SENDS = 2
# but none trails by more intervals than this, and a file's first sends are not counted.
_CHATTER_LAG = 5
_FREE_SENDS = 3


class _Bucket:
    def __init__(self, rate: float, burst: float) -> None:
        self._rate = rate
        self._burst = burst
        self._level = burst
        self._at = 0.0

    def has(self, amount: float, now: float) -> bool:
        self._level = min(self._burst, self._level + (now - self._at) * self._rate)
        self._at = now
        return self._level >= min(amount, self._burst)

    def take(self, amount: float) -> None:
        self._level = max(0.0, self._level - amount)


class Budget:
    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._requests = _Bucket(_REQUESTS_PER_SECOND, _REQUESTS_PER_SECOND * _BURST_SECONDS)
        self._bytes = _Bucket(
            _REPEATED_BYTES_PER_SECOND, _REPEATED_BYTES_PER_SECOND * _BURST_SECONDS
        )
        self._chatter = _Bucket(_CHATTER_SENDS / interval, _CHATTER_SENDS)
        self.binds = False

    def start_round(self) -> None:
        self.binds = False

    def admits(self, item: Item, repeated: int, lag: float, now: float) -> bool:
        """Charges for the send if so. Ask in order of rank: once one waits, the rest do."""
        if item.priority is Priority.RECORD or not item.sends:
            return True
        # Where a store cannot append, a large file is rewritten the less often the larger it is.
        if self.binds or (repeated > 8 * 2**20 and lag < repeated / _REPEATED_BYTES_PER_SECOND):
            return False
        restless = (
            item.priority is Priority.CHATTER
            and item.sends >= _FREE_SENDS
            and now - lag - item.sent_at < self._interval * _CHATTER_LAG
        )
        if restless and not self._chatter.has(1, now) and lag < self._interval * _CHATTER_LAG:
            return False
        if not (self._requests.has(1, now) and self._bytes.has(repeated, now)):
            self.binds = True
            return False
        self._requests.take(1)
        self._bytes.take(repeated)
        if restless:
            self._chatter.take(1)
        return True

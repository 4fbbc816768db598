"""Decides which items are sent now, and sends them."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

import structlog

from collector.sidecar.ledger import Ledger
from collector.sidecar.mirror.budget import Budget
from collector.sidecar.mirror.health import Health, backoff
from collector.sidecar.mirror.item import Item, Priority
from collector.sidecar.mirror.lanes import SMALL_BYTES, Lane, Lanes
from collector.stores.base import Refused, Store, StoreError

# Seconds of waiting that each priority starts behind, so that none starves.
_HANDICAP = {Priority.RECORD: -3600, Priority.OUTPUT: 0, Priority.CHATTER: 30}
_LONGEST_RETRY = 60.0
_STUCK_SECONDS = 5


@dataclass(slots=True)
class _Turn:
    since: float
    urgent: bool = False
    flushing: bool = False
    taken: bool = False  # queued, or being sent
    failures: int = 0
    retry_at: float = 0.0
    # What was asked for during the send.
    next: "_Turn | None" = None


class Mirror:
    """Sources say what is behind. Each `tick` starts the sends that are due."""

    def __init__(
        self,
        store: Store,
        interval: float,
        ledger: Ledger,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.store = store
        self.health = Health(store.location)
        self.budget = Budget(interval)
        self._interval = interval
        self._ledger = ledger
        self._clock = clock
        self._longest_retry = _LONGEST_RETRY
        self._behind: dict[Item, _Turn] = {}
        self._lanes = Lanes()
        self._running: dict[Item, tuple[asyncio.Task[bool], float]] = {}
        self._finished = asyncio.Event()

    @property
    def behind(self) -> list[Item]:
        return list(self._behind)

    @property
    def unsent(self) -> int:
        return sum(item.unsent for item in self._behind)

    @property
    def lag(self) -> float:
        """The age of the oldest byte that the store lacks."""
        now = self._clock()
        return now - min((turn.since for turn in self._behind.values()), default=now)

    def is_behind(self, item: Item) -> bool:
        return item in self._behind

    def is_sending(self, item: Item) -> bool:
        return item in self._running

    def want(self, item: Item, *, urgent: bool = False) -> None:
        """The item has changed. It is sent within the interval, or at once if urgent."""
        turn = self._behind.get(item)
        if turn is None:
            turn = self._behind[item] = _Turn(self._clock())
        elif item in self._running:
            turn.next = turn.next or _Turn(self._clock())
            turn.next.urgent |= urgent
            return
        turn.urgent |= urgent
        if urgent and not turn.taken and not turn.failures:
            self._queue(item, turn)
            self._launch()

    def drop(self, item: Item) -> None:
        """The item is gone. A send that has begun runs to its end."""
        self._behind.pop(item, None)

    def tick(self) -> None:
        now = self._clock()
        due = [
            (item, turn)
            for item, turn in self._behind.items()
            if not turn.taken
            and turn.retry_at <= now
            and (turn.urgent or (now - turn.since >= self._interval and not item.can_wait))
        ]
        self.budget.start_round()
        for item, turn in sorted(due, key=lambda pair: _rank(*pair)):
            if (
                turn.urgent
                or turn.failures
                or self.budget.admits(item, item.repeated(self.store), now - turn.since, now)
            ):
                self._queue(item, turn)
        self._launch()

    def hurry(self) -> None:
        """Shutdown has begun: send sooner, retry sooner, and give up on stuck requests."""
        now = self._clock()
        self._interval = min(self._interval, 2)
        self._longest_retry = 1
        self.health.paused_until = 0
        for turn in self._behind.values():
            turn.retry_at = 0
        for item, (task, started) in self._running.items():
            if (
                now - started > _STUCK_SECONDS
                and item.unsent + item.repeated(self.store) < SMALL_BYTES
            ):
                task.cancel()

    def send_now(self) -> None:
        """Start on all that is behind, whatever the interval and the budget."""
        for turn in self._behind.values():
            for each in filter(None, (turn, turn.next)):
                each.urgent = each.flushing = True
        self.tick()

    async def flush(self) -> None:
        """Send all that is behind now. Waits for as long as the store fails."""
        waiting = self.behind
        self.send_now()
        while waiting:
            await asyncio.sleep(0.1 if len(waiting) > 1000 else 0.02)
            self.tick()
            # Only the end is checked, so that a pass costs little with many items.
            while waiting and not self._is_flushing(waiting[-1]):
                waiting.pop()

    async def idle(self) -> None:
        """Wait until no send is under way."""
        while self._running:
            self._finished.clear()
            await self._finished.wait()

    async def stop(self, keep: Callable[[Item], bool] = lambda _: False) -> None:
        """Abandon items. Their sends are cancelled, which aborts unfinished uploads."""
        self._behind = {item: turn for item, turn in self._behind.items() if keep(item)}
        tasks = [task for item, (task, _) in self._running.items() if not keep(item)]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _is_flushing(self, item: Item) -> bool:
        return item in self._behind and self._behind[item].flushing

    def _queue(self, item: Item, turn: _Turn) -> None:
        turn.taken = True
        self._lanes.push(item, item.unsent + item.repeated(self.store), _rank(item, turn))

    def _launch(self) -> None:
        now = self._clock()
        while not (
            self.health.is_down and (self._is_probing(now) or now < self.health.paused_until)
        ):
            if (found := self._lanes.pop()) is None:
                return
            self._start(*found)

    def _is_probing(self, now: float) -> bool:
        return any(now - started < _STUCK_SECONDS for _, started in self._running.values())

    def _start(self, item: Item, lane: Lane) -> None:
        turn = self._behind.get(item)
        if turn is None or item in self._running:
            lane.busy -= 1
            if turn:
                turn.taken = False
            return

        def finished(task: asyncio.Task[bool]) -> None:
            lane.busy -= 1
            del self._running[item]
            error = None if task.cancelled() else task.exception()
            if not task.cancelled() and error is None and task.result():
                self._wrote(item)
            if self._behind.get(item) is turn:
                self._settle(item, turn, error, done=not task.cancelled() and error is None)
            self._finished.set()
            self._launch()

        task = asyncio.create_task(item.send(self.store))
        task.add_done_callback(finished)
        self._running[item] = (task, self._clock())

    def _wrote(self, item: Item) -> None:
        item.sends += 1
        item.sent_at = self._clock()
        if self.health.is_down:
            for turn in self._behind.values():
                turn.retry_at = 0
        self.health.succeeded()

    def _settle(self, item: Item, turn: _Turn, error: BaseException | None, *, done: bool) -> None:
        now = self._clock()
        following, turn.next, turn.taken = turn.next, None, False
        if done:
            del self._behind[item]
            if following:
                self._behind[item] = following
                self.want(item, urgent=following.urgent)
            return
        turn.urgent |= bool(following and following.urgent)
        if error is None:
            return
        turn.failures += 1
        turn.retry_at = now + backoff(turn.failures, self._longest_retry)
        if isinstance(error, StoreError):
            self._ledger.count("store_errors")
            self.health.failed(error, item.key, self.unsent, now, self._longest_retry)
        elif isinstance(error, OSError):
            structlog.get_logger().error(
                "read_failed", key=item.key, error=error, hint="check the volume; it is tried again"
            )
        else:
            structlog.get_logger().error("internal_error", key=item.key, exc_info=error)
        # A flush does not wait for what waiting will not mend.
        if turn.failures >= 3 and (isinstance(error, Refused) or not isinstance(error, StoreError)):
            turn.flushing = False


def _rank(item: Item, turn: _Turn) -> float:
    # One that keeps failing goes to the back, so that it is not the only one to try the store.
    return max(turn.since, turn.retry_at) + (0 if turn.failures > 2 else _HANDICAP[item.priority])

"""A value that is loaded on first use, and loaded again once it is too old."""

import asyncio
import math
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from collector.common import clock

Value = TypeVar("Value")


class Cached(Generic[Value]):
    """Callers share one load, which continues if they are cancelled. A failure is not cached."""

    def __init__(
        self, load: Callable[[], Coroutine[Any, Any, Value]], lifetime: Callable[[], float]
    ) -> None:
        self._load = load
        self._lifetime = lifetime
        self._task: asyncio.Task[Value] | None = None
        self._loaded_at = -math.inf

    @property
    def is_loading(self) -> bool:
        return self._task is not None and not self._task.done()

    async def get(self) -> Value:
        return await asyncio.shield(self.start())

    def start(self) -> asyncio.Task[Value]:
        if self._task is None or (self._task.done() and self._is_stale()):
            self._loaded_at = -math.inf
            self._task = asyncio.create_task(self._timed_load())
            # Reading the exception keeps asyncio from logging it when no caller waits any more.
            self._task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._task

    def expire(self) -> None:
        self._loaded_at = -math.inf

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()

    def _is_stale(self) -> bool:
        return clock.now() - self._loaded_at >= self._lifetime()

    async def _timed_load(self) -> Value:
        value = await self._load()
        self._loaded_at = clock.now()
        return value

"""Bodies and short cuts for tests of stores."""

import functools
import random

from collector.stores.base import BytesBody

MIB = 2**20


@functools.cache
def _noise():
    return random.Random(0).randbytes(20 * MIB)


def content(size, offset=0):
    """A body that every larger one with the same offset starts with."""
    return BytesBody(_noise()[offset : offset + size])


class WatchedBody:
    """Records reads, and calls `on_read(start, end)` before each."""

    def __init__(self, body, on_read=None):
        self.size = body.size
        self.reads = []
        self._body = body
        self._on_read = on_read

    def read(self, start, end):
        self.reads.append((start, end))
        if self._on_read:
            self._on_read(start, end)
        return self._body.read(start, end)


async def keys(store, prefix=""):
    return sorted([entry.key async for entry in store.objects(prefix)])


async def holds(store, key, body):
    # A bool, or pytest would try to show the difference between megabytes.
    return await store.read(key) == body.data


def first(count, matches, fault):
    """A `FaultProxy.intercept` that gives `fault` to the first `count` matching requests."""
    left = iter(range(count))
    return lambda request: fault if matches(request) and next(left, None) is not None else None

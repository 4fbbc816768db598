"""Queues by size, so that memory is bounded and no large upload holds up a small one."""

import heapq
import itertools
from dataclasses import dataclass, field

from collector.sidecar.mirror.item import Item, Priority
from collector.stores.base import PART_BYTES

SMALL_BYTES = 256 * 2**10


@dataclass
class Lane:
    slots: int
    busy: int = 0
    waiting: list[tuple[float, int, Item]] = field(default_factory=list)


class Lanes:
    def __init__(self) -> None:
        self._small, self._records, self._medium, self._large = self._all = (
            Lane(32),
            Lane(2),
            Lane(2),
            Lane(2),
        )
        self._order = itertools.count()

    def push(self, item: Item, size: int, rank: float) -> None:
        if size <= SMALL_BYTES:
            lane = self._small
        elif item.priority is Priority.RECORD:
            lane = self._records
        else:
            lane = self._medium if size <= PART_BYTES else self._large
        heapq.heappush(lane.waiting, (rank, next(self._order), item))

    def pop(self) -> tuple[Item, Lane] | None:
        """The best item that has a free slot. The caller frees the slot in its lane."""
        ready = [lane for lane in self._all if lane.waiting and lane.busy < lane.slots]
        if not ready:
            return None
        lane = min(ready, key=lambda lane: lane.waiting[0][0])
        lane.busy += 1
        return heapq.heappop(lane.waiting)[2], lane

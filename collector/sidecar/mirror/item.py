"""What the mirror sends."""

import enum
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass

from collector.stores.base import Store


class Priority(enum.IntEnum):
    RECORD = 0  # marker, manifest, events, snapshots, metrics
    OUTPUT = 1  # what drivers and workers print
    CHATTER = 2  # Ray's own logs


class Item(ABC):
    """Local data that belongs in one object."""

    __slots__ = ("priority", "sends", "sent_at")

    def __init__(self, priority: Priority) -> None:
        self.priority = priority
        self.sends = 0
        self.sent_at = 0.0

    @property
    @abstractmethod
    def key(self) -> str: ...

    @property
    @abstractmethod
    def unsent(self) -> int:
        """Bytes that the store lacks."""

    def repeated(self, store: Store) -> int:
        """Bytes that the store has, and that a send would carry again."""
        return 0

    @property
    def can_wait(self) -> bool:
        """Whether it had better wait beyond its turn. A flush sends it all the same."""
        return False

    @abstractmethod
    async def send(self, store: Store) -> bool:
        """Bring the object up to date, as of the call, and say whether that took a write.

        If this raises, it is called again.
        """


class FileChanged(Exception):
    """The file became shorter while it was being sent."""


@dataclass(frozen=True, slots=True)
class FileBody:
    """The start of an open file. It stays the same however the file grows or moves."""

    descriptor: int
    size: int

    def read(self, start: int, end: int) -> bytes:
        length = min(end, self.size) - start
        data = os.pread(self.descriptor, length, start)
        if len(data) != length:
            raise FileChanged
        return data

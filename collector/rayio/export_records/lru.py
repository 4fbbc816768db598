"""A cache that is bounded by its size in bytes."""

from collections import OrderedDict

_ENTRY_BYTES = 250  # about what Python spends on a key and its slot


class LruBytes:
    """Bytes by key. The entries that were put longest ago are forgotten first."""

    def __init__(self, max_bytes: int) -> None:
        self._room = max_bytes
        self._entries: OrderedDict[str, bytes] = OrderedDict()

    def get(self, key: str) -> bytes | None:
        return self._entries.get(key)

    def put(self, key: str, value: bytes) -> None:
        self.pop(key)
        self._entries[key] = value
        self._room -= _ENTRY_BYTES + len(key) + len(value)
        while self._room < 0:
            self.pop(next(iter(self._entries)))

    def pop(self, key: str) -> bytes | None:
        value = self._entries.pop(key, None)
        if value is not None:
            self._room += _ENTRY_BYTES + len(key) + len(value)
        return value

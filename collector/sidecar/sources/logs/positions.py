"""What the store has of each log. This is a cache: losing it costs requests, never data."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

import msgspec
from isal import isal_zlib

from collector.common import files

_BLOCK = 2**16
_BLOCKS = 256


class Position(msgspec.Struct, frozen=True, gc=False):
    name: str  # percent-encoded on disk, as it need not be UTF-8
    node: str
    inode: int
    size: int = 0
    mtime_ns: int = 0
    check: int = 0
    tag: str | None = None  # None if nothing of this file is stored yet


def checksum(descriptor: int, size: int) -> int:
    """Of a file's first `size` bytes: all of up to 16 MiB, and an even sample of more."""
    stride = max(_BLOCK, -(-size // _BLOCKS))
    check = 0
    for start in [*range(0, size, stride), max(0, size - _BLOCK)]:
        check = isal_zlib.crc32(os.pread(descriptor, min(_BLOCK, size - start), start), check)
    return check


class PositionFile:
    """One position a line, and the last one for a name holds. The first line names the store."""

    def __init__(self, path: Path, store: str) -> None:
        self._path = path
        self._header = msgspec.json.encode({"store": store}) + b"\n"
        self.lines = 0

    def load(self) -> list[Position]:
        positions = {}
        with contextlib.suppress(OSError), open(files.open_regular(self._path), "rb") as file:
            for line in file if file.readline() == self._header else ():
                with contextlib.suppress(ValueError):
                    position = msgspec.json.decode(line, type=Position)
                    name = os.fsdecode(unquote_to_bytes(position.name))
                    positions[name] = msgspec.structs.replace(position, name=name)
        self.rewrite(positions.values())
        return list(positions.values())

    def add(self, position: Position) -> None:
        self.lines += 1
        try:
            with open(self._path, "ab") as file:
                file.write((b"" if file.tell() else self._header) + _line(position))
        except OSError:
            self._give_up()

    def rewrite(self, positions: Iterable[Position]) -> None:
        lines = [_line(position) for position in positions]
        self.lines = len(lines)
        try:
            files.replace(self._path, b"".join([self._header, *lines]))
        except OSError:
            self._give_up()

    def _give_up(self) -> None:
        # No positions are better than stale ones, and this frees space for events.
        with contextlib.suppress(OSError):
            self._path.unlink()


def _line(position: Position) -> bytes:
    quoted = msgspec.structs.replace(position, name=quote(os.fsencode(position.name)))
    return msgspec.json.encode(quoted) + b"\n"

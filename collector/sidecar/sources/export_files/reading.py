"""Whole lines from one export file and its rotated generations."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from collector.common import files

CHUNK_BYTES = 128 * 1024
MAX_LINE_BYTES = 4 * 2**20
_HEAD_BYTES = 4096


class ReadOffset(msgspec.Struct, array_like=True):
    offset: int  # everything before it is in the spool
    size: int  # of the file, when it was last seen


@dataclass(slots=True)
class Chunk:
    """What follows a position in one generation."""

    generation: str
    start: int
    end: int
    lines: list[bytes]
    fault: str = ""  # if set, there is one line, and this says why it cannot be a record


@dataclass(slots=True)
class RotatingFile:
    """A file that Ray appends to, with the backups that it was renamed to.

    A generation is known by its first line, which holds a random id. Unlike a name or an inode,
    that survives rotation and copying, and is not reused.
    """

    path: Path
    pid: int = 0  # of the process that writes a task file
    backups: list[Path] = field(default_factory=list)  # oldest first
    positions: dict[str, ReadOffset] = field(default_factory=dict)
    present: set[str] = field(default_factory=set)  # the generations that the last read found
    stamp: tuple[int, int, int] | None = None

    def has_changed(self) -> bool:
        try:
            status = os.lstat(self.path)
            stamp = (status.st_ino, status.st_size, status.st_mtime_ns)
        except OSError:
            stamp = None
        before, self.stamp = self.stamp, stamp
        return stamp != before and (before is not None or bool(stamp and stamp[1]))

    def next_chunk(self) -> Chunk | None:
        """The oldest unread lines, if there are any. Moves no offset. Raises `OSError`."""
        present = set()
        first = None
        for path in [*self.backups, self.path]:
            try:
                descriptor = files.open_regular(path)
            except FileNotFoundError:
                continue
            try:
                if generation := self._identify(descriptor):
                    present.add(generation)
                    first = first or self._read(descriptor, generation, path is not self.path)
            finally:
                os.close(descriptor)
        self.present = present
        return first

    def _identify(self, descriptor: int) -> str | None:
        line, newline, _ = os.pread(descriptor, _HEAD_BYTES, 0).partition(b"\n")
        if not newline and len(line) < _HEAD_BYTES:
            return None
        generation = hashlib.sha256(line).hexdigest()[:16]
        size = os.fstat(descriptor).st_size
        position = self.positions.setdefault(generation, ReadOffset(0, size))
        position.size = size
        if not 0 <= position.offset <= size:
            position.offset = 0
        return generation

    def _read(self, descriptor: int, generation: str, is_backup: bool) -> Chunk | None:
        position = self.positions[generation]
        start = position.offset
        if start == position.size:
            return None
        data = os.pread(descriptor, CHUNK_BYTES, start)
        if start and os.pread(descriptor, 1, start - 1) != b"\n":
            # The rest of a line that was rejected for its length.
            skipped = data.find(b"\n") + 1 or len(data)
            return Chunk(generation, start, start + skipped, []) if skipped else None
        if b"\n" not in data and len(data) == CHUNK_BYTES:
            data = os.pread(descriptor, MAX_LINE_BYTES, start)
            data = data[: data.find(b"\n") + 1 or None]
        if cut := data.rfind(b"\n") + 1:
            return Chunk(generation, start, start + cut, data[: cut - 1].split(b"\n"))
        end = start + len(data)
        if len(data) == MAX_LINE_BYTES:
            return Chunk(generation, start, end, [data[:CHUNK_BYTES]], "the line is over 4 MiB")
        if data and is_backup:
            return Chunk(generation, start, end, [data], "the file was rotated in mid-line")
        return None  # Ray is in the middle of this line.

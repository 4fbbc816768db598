"""Which of a session's export files have something to read, and how far each was read."""

import contextlib
import os
import re
import time
from collections import deque
from pathlib import Path

import msgspec
import structlog

from collector.common import files
from collector.sidecar.sources.export_files.reading import ReadOffset, RotatingFile

# Ray names a backup `.log.1`; the logging library's own way is `.1.log`.
_NAME = re.compile(
    r"(event_EXPORT_(?:NODE|DRIVER_JOB|ACTOR|TASK(?:_(\d+))?))(?:\.(\d+))?\.log(?:\.(\d+))?"
)
# Every worker that ever ran leaves a file. Each scan checks the files that changed in the last
# `_ACTIVE_SCANS` scans, and only this many of the idle ones, in rotation.
IDLE_FILES_PER_SCAN = 250
_ACTIVE_SCANS = 60
_CLOCK_GRAIN_NS = 2 * 10**9
_MAX_STATE_BYTES = 32 * 2**20


class ExportFolder:
    def __init__(self, path: Path, state: Path) -> None:
        self.path = path
        self.waiting: dict[str, RotatingFile] = {}  # in the order in which they are read
        self._state = state
        self._saved = _load(state)
        self._is_saved = True
        self._families: dict[str, RotatingFile] = {}
        self._names: set[str] = set()
        self._rotation: deque[str] = deque()
        self._active: dict[str, int] = {}  # name: the last scan that saw it change
        self._scans = 0
        self._listed: int | None = None

    @property
    def unread(self) -> int:
        positions = (p for family in self.waiting.values() for p in family.positions.values())
        return sum(position.size - position.offset for position in positions)

    def scan(self, *, everywhere: bool) -> None:
        """Add the files that have changed to `waiting`."""
        self._scans += 1
        new = self._list()
        self._active = {n: t for n, t in self._active.items() if t > self._scans - _ACTIVE_SCANS}
        names = [*new, *self._active]
        known = len(self._rotation)
        for _ in range(known if everywhere else min(known, IDLE_FILES_PER_SCAN)):
            names.append(self._rotation[0])
            self._rotation.rotate(-1)
        for name in dict.fromkeys(names):
            family = self._families[name]
            has_changed = family.has_changed()
            if has_changed:
                self.waiting[name] = family
            # The few files that have no pid are written by the head, for as long as it lives.
            if not family.pid or (self._scans > 1 and (has_changed or name in new)):
                self._active[name] = self._scans

    def advance(self, family: RotatingFile, generation: str, offset: int) -> None:
        family.positions[generation].offset = offset
        self._is_saved = False

    def forget_missing(self, family: RotatingFile) -> int:
        """Drop the generations that are gone, and return how many of their bytes were unread."""
        gone = family.positions.keys() - family.present
        if not gone:
            return 0
        if self._listed != (mtime := files.mtime_ns(self.path)) and mtime is not None:
            # While files are being renamed, one can seem to be gone. Check again in the next scan.
            family.stamp = (0, 0, 0)
            return 0
        self._is_saved = False
        return sum(p.size - p.offset for p in map(family.positions.pop, gone))

    def save(self) -> None:
        if self._is_saved:
            return
        positions = {name: f.positions for name, f in self._families.items() if f.positions}
        # Without positions, a restart repeats events, which readers know by their ids.
        with contextlib.suppress(OSError):
            files.replace(self._state, msgspec.json.encode(positions))
            self._is_saved = True

    def _list(self) -> dict[str, RotatingFile]:
        """Bring the families up to date with the folder, and return the new ones."""
        mtime = files.mtime_ns(self.path)
        if mtime is None or mtime == self._listed:
            return {}
        try:
            names = set(os.listdir(self.path))
        except OSError as error:
            warn_unreadable(self.path, error)
            return {}
        # A second change within one tick of the file system's clock would not show.
        self._listed = mtime if abs(time.time_ns() - mtime) > _CLOCK_GRAIN_NS else None
        added, self._names = names - self._names, names
        # Nodes come before jobs, which are placed on them, and both before the many tasks.
        matches = filter(None, map(_NAME.fullmatch, added))
        new = {}
        for match in sorted(matches, key=lambda match: ("NODE" not in match[0], match[0])):
            name = f"{match[1]}.log"
            if name not in self._families:
                positions = self._saved.pop(name, {})
                family = RotatingFile(self.path / name, int(match[2] or 0), positions=positions)
                self._families[name] = new[name] = family
                self._rotation.append(name)
            if match[0] != name:
                family = self.waiting[name] = self._families[name]
                backups = {*family.backups, self.path / match[0]}
                family.backups = sorted(backups, key=_age, reverse=True)
        return new


def warn_unreadable(path: Path, error: OSError) -> None:
    structlog.get_logger().warning(
        "export_file_unreadable",
        path=path,
        error=error.strerror,
        hint=f"it must be a plain file or folder that uid {os.geteuid()} may read",
    )


def _age(path: Path) -> int:
    match = _NAME.fullmatch(path.name)
    return int(match[3] or match[4]) if match else 0


def _load(state: Path) -> dict[str, dict[str, ReadOffset]]:
    try:
        data = files.read_start(state, _MAX_STATE_BYTES)
        return msgspec.json.decode(data, type=dict[str, dict[str, ReadOffset]])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return {}

"""One log, and how its object is brought up to date."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from typing import Protocol

from collector.common import files
from collector.format import layout
from collector.sidecar.mirror import FileBody, FileChanged, Item, Mirror, Priority
from collector.sidecar.sources.logs.holds import Holds
from collector.sidecar.sources.logs.positions import Position, checksum
from collector.stores.base import Conflict, Denied, NotFound, Store, Stored

_CHATTER = re.compile(
    r"(debug_state|raylet|gcs_server|dashboard|monitor|log_monitor|runtime_env_agent"
    r"|ray_client_server|python-core-)[^/]*(?<!\.err)"
)
# A second write within this long of the first may leave the mtime as it was.
_MTIME_GRAIN_NS = 50_000_000
_OVERLAP = 2**16


class Home(Protocol):
    """What a file needs of its folder."""

    root: str
    keys: layout.SessionKeys
    mirror: Mirror
    holds: Holds

    def stored(self, file: "LogFile", position: Position, sent: int) -> None: ...
    def may_overwrite(self, file: "LogFile", status: os.stat_result) -> bool: ...
    def overwritten(self, file: "LogFile", size: int) -> None: ...
    def unreadable(self, path: str, error: OSError) -> None: ...


class LogFile(Item):
    """Stands for one key. The file behind it changes when Ray rotates or recreates it."""

    __slots__ = (
        "_home",
        "doubt",
        "held",
        "inode",
        "mtime_ns",
        "name",
        "node",
        "path",
        "position",
        "previous",
        "recheck",
        "scan",
        "size",
    )

    def __init__(self, home: Home, position: Position) -> None:
        is_chatter = _CHATTER.fullmatch(position.name)
        super().__init__(Priority.CHATTER if is_chatter else Priority.OUTPUT)
        self._home = home
        self.name = self.path = position.name
        self.node = position.node
        self.position = position
        # As the last scan saw it.
        self.inode, self.size, self.mtime_ns = position.inode, position.size, position.mtime_ns
        self.scan = 0
        self.recheck = True  # The next scan must look at it, changed or not.
        self.doubt = True  # The store may have taken a write that we have no record of.
        self.held: int | None = None
        self.previous: LogFile | None = None  # the generation before this one

    @property
    def key(self) -> str:
        return self._home.keys.log(self.node, self.name)

    @property
    def unsent(self) -> int:
        return self.size - self.position.size if self.size > self.position.size else self.size

    @property
    def is_stored(self) -> bool:
        at = self.position
        return at.tag is not None and (at.size, at.mtime_ns) == (self.size, self.mtime_ns)

    @property
    def can_wait(self) -> bool:
        # Its object is the only copy of the previous generation until that has its own.
        return self.previous is not None and self._home.mirror.is_behind(self.previous)

    def repeated(self, store: Store) -> int:
        at = self.position
        if at.tag is None or self.size <= at.size or store.can_append(Stored(at.size, at.tag)):
            return 0
        return at.size

    def release(self) -> None:
        self._home.holds.release(self.held)
        self.held = None

    def continues(self, earlier: Position) -> bool:
        """Whether this file starts with the bytes that were stored as `earlier`."""
        with contextlib.suppress(OSError), self._open() as descriptor:
            return self.size >= earlier.size and checksum(descriptor, earlier.size) == earlier.check
        return False

    async def send(self, store: Store) -> bool:
        self.previous = None
        for _ in range(3):
            try:
                with self._open() as descriptor:
                    return await self._send(store, descriptor)
            except FileChanged:
                continue
            except PermissionError as error:
                self._home.unreadable(self.path, error)
                break
            except (FileNotFoundError, NotADirectoryError):
                break
        # The next scan finds where it went, or names its loss.
        self.recheck = True
        return False

    @contextlib.contextmanager
    def _open(self) -> Iterator[int]:
        path = f"{self._home.root}/{self.path}"
        if self.held is None and os.lstat(path).st_ino != self.inode:
            raise FileNotFoundError(path)
        descriptor = files.open_regular(path) if self.held is None else os.dup(self.held)
        try:
            if os.fstat(descriptor).st_ino != self.inode:
                raise FileNotFoundError(path)
            yield descriptor
        finally:
            os.close(descriptor)

    async def _send(self, store: Store, descriptor: int) -> bool:
        before, status = self.position, os.fstat(descriptor)
        size = status.st_size
        is_recent = abs(time.time_ns() - status.st_mtime_ns) < _MTIME_GRAIN_NS
        check = checksum(descriptor, size)
        stored = None if before.tag is None else Stored(before.size, before.tag)
        is_intact = size >= before.size and before.check == (
            check if size == before.size else checksum(descriptor, before.size)
        )
        if stored and not is_intact and not self._home.may_overwrite(self, status):
            raise FileNotFoundError(self.path)
        # With a new mtime and no new bytes, a sample does not prove that nothing changed.
        is_same = is_intact and size == before.size and before.mtime_ns in (0, status.st_mtime_ns)
        body, sent = FileBody(descriptor, size), 0
        wrote = not (stored and is_same and not self.doubt)
        if stored is None or wrote:
            self.doubt = True
            grown_from = stored if is_intact and size > before.size else None
            stored, sent = await _write(store, self.key, body, grown_from)
        if self.position is not before:
            return wrote  # Another file took the name meanwhile.
        if before.tag is not None and not is_intact:
            self._home.overwritten(self, before.size)
        self.doubt = False
        self.size, self.mtime_ns = size, status.st_mtime_ns
        # Without an mtime the position matches no scan, so the file is compared once more.
        mtime_ns = 0 if is_recent else status.st_mtime_ns
        self.recheck = is_recent
        position = Position(self.name, self.node, self.inode, size, mtime_ns, check, stored.tag)
        self._home.stored(self, position, sent)
        after = os.fstat(descriptor)
        if (after.st_size, after.st_mtime_ns) == (size, status.st_mtime_ns):
            self.release()
        else:
            self.size = after.st_size
            self._home.mirror.want(self)
        return wrote


async def _write(
    store: Store, key: str, body: FileBody, grown_from: Stored | None
) -> tuple[Stored, int]:
    """The new object, and how many bytes went to the store."""
    if grown_from and store.can_append(grown_from):
        try:
            return await store.append(key, body, grown_from), body.size - grown_from.size
        except Conflict:
            # A write whose answer was lost may have landed. Ask the store where we are.
            with contextlib.suppress(Conflict, NotFound, Denied):
                found = await store.stat(key)
                start = max(0, found.size - _OVERLAP)
                if grown_from.size < found.size <= body.size and body.read(
                    start, found.size
                ) == await store.read(key, start, found.size):
                    if found.size == body.size:
                        return found, 0
                    return await store.append(key, body, found), body.size - found.size
    return await store.put(key, body), body.size

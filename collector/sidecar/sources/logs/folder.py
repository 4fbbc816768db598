"""One session's log folder: which file belongs under which name."""

import asyncio
import os
import time
from dataclasses import dataclass

import structlog

from collector.format import layout
from collector.rayio.session_folder import SessionFolder
from collector.sidecar.ledger import Ledger
from collector.sidecar.mirror import Mirror
from collector.sidecar.sources.logs.file import LogFile
from collector.sidecar.sources.logs.holds import Holds
from collector.sidecar.sources.logs.positions import Position, PositionFile
from collector.sidecar.sources.logs.walk import walk

_OLD = "old/"
_FILES_PER_TURN = 500


@dataclass(frozen=True, slots=True)
class _Displaced:
    """A file that another has pushed from its name."""

    position: Position
    held: int | None
    unsent: int
    scan: int


class LogFolder:
    def __init__(
        self,
        session: SessionFolder,
        keys: layout.SessionKeys,
        positions: PositionFile,
        mirror: Mirror,
        holds: Holds,
        ledger: Ledger,
    ) -> None:
        self.root = str(session.logs)
        self.session = session
        self.keys = keys
        self.mirror = mirror
        self.holds = holds
        self.changed_at = 0.0  # Unix time
        self.blocked: dict[str, str] = {}  # unreadable paths, and why
        self._positions = positions
        self._ledger = ledger
        self._scan = 0
        self._first_node = session.nodes[0]
        self._files: dict[str, LogFile] = {}
        self._generations: dict[tuple[str, int], LogFile] = {}
        self._rotating: set[str] = set()
        self._displaced: list[_Displaced] = []
        self._missing: list[LogFile] = []
        for position in positions.load():
            self._add(position)

    @property
    def rotates(self) -> bool:
        return bool(self._rotating)

    @property
    def is_unsettled(self) -> bool:
        """Whether another scan has more to do, even if nothing changes."""
        return bool(self._displaced) or any(
            file.recheck and file.path not in self.blocked for file in self._files.values()
        )

    @property
    def deleted(self) -> list[LogFile]:
        """Files that exist only through our descriptor, oldest first."""
        return [file for file in self._missing if file.held is not None]

    async def scan(self) -> None:
        """Tell the mirror of every file that has changed."""
        if self.session.nodes[0] != self._first_node:
            # The id that we had assumed has given way to the real one.
            self._first_node = self.session.nodes[0]
            self.close()
        self._scan += 1
        self.blocked = {path: why for path, why in self.blocked.items() if path[-1] != "/"}
        for count, (path, status) in enumerate(walk(self.root, self.unreadable), 1):
            file = self._files.get(path.removeprefix(_OLD))
            if (
                file is not None
                and not file.recheck
                and file.mtime_ns == status.st_mtime_ns
                and file.size == status.st_size
                and file.inode == status.st_ino
                and file.path == path
            ):
                file.scan = self._scan
            else:
                self._observe(path, status)
            if count % _FILES_PER_TURN == 0:
                await asyncio.sleep(0)
        self._account_for_the_missing()
        if self._positions.lines > 2 * len(self._files) + 1000:
            self._positions.rewrite(file.position for file in self._files.values())

    def close(self) -> None:
        for file in list(self._files.values()):
            self._forget(file)
        while self._displaced:
            self.holds.release(self._displaced.pop().held)

    def give_up(self, file: LogFile, kind: str, hint: str) -> None:
        self._lose(kind, file.name, file.node, file.unsent, hint)
        self._forget(file)

    def stored(self, file: LogFile, position: Position, sent: int) -> None:
        if file.position.tag is None:
            self._ledger.count("log_files", session=self.session.name, node=file.node)
        self._ledger.count("log_bytes_sent", sent, session=self.session.name, node=file.node)
        self.blocked.pop(file.path, None)
        file.position = position
        if self._files.get(file.name) is file:
            self._positions.add(position)

    def may_overwrite(self, file: LogFile, status: os.stat_result) -> bool:
        # A restarted raylet rewrites files, maybe since the last scan.
        self.session.refresh()
        return self.session.owner(status.st_mtime_ns) == file.node

    def overwritten(self, file: LogFile, size: int) -> None:
        self._lose_content(file.name, file.node, size)

    def unreadable(self, path: str, error: OSError) -> None:
        self.blocked[path] = error.strerror or str(error)
        structlog.get_logger().error(
            "log_unreadable",
            path=f"{self.root}/{path}",
            error=error.strerror,
            hint=f"the collector runs as uid {os.geteuid()}; give it Ray's runAsUser",
        )

    def _observe(self, path: str, status: os.stat_result) -> None:
        name = self._name(path, status)
        base = layout.rotated_from(name)
        file = self._generation(base, path, status) if base else self._live(name, status)
        has_changed = (file.size, file.mtime_ns) != (status.st_size, status.st_mtime_ns)
        if has_changed or not file.scan:
            at = min(status.st_mtime_ns / 1e9, time.time())
            self.changed_at = max(self.changed_at, at)
            self._ledger.saw_data(at, session=self.session.name, node=file.node)
        file.path = file.name if path == file.name else path
        file.size, file.mtime_ns = status.st_size, status.st_mtime_ns
        must_look = has_changed or file.recheck
        file.scan, file.recheck = self._scan, False
        if must_look and not file.is_stored:
            self._want(file, is_backup=bool(base))

    def _want(self, file: LogFile, *, is_backup: bool) -> None:
        if file.held is None:
            file.held = self.holds.take(f"{self.root}/{file.path}", file.inode, is_backup=is_backup)
        self.mirror.want(file, urgent=is_backup)

    def _name(self, path: str, status: os.stat_result) -> str:
        """Ray moves dead workers' logs to `old/`, while its events name them as they were."""
        name = path.removeprefix(_OLD)
        if name == path or path in self._files:
            return path
        other = self._files.get(name)
        is_taken = other and other.scan == self._scan and other.inode != status.st_ino
        return path if is_taken else name

    def _live(self, name: str, status: os.stat_result) -> LogFile:
        node = self.session.owner(status.st_mtime_ns)
        file = self._files.get(name)
        # A backup's inode can only come back here once that backup is gone.
        self._generations.pop((name, status.st_ino), None)
        if file and file.node != node:
            self._forget(file)
            file = None
        if file is None:
            return self._add(Position(name, node, status.st_ino))
        if file.inode != status.st_ino:
            unsent = 0 if file.is_stored else file.unsent
            self._displaced.append(_Displaced(file.position, file.held, unsent, self._scan))
            file.held, file.inode, file.recheck = None, status.st_ino, True
            file.position = Position(name, node, status.st_ino)
            self._positions.add(file.position)
        return file

    def _generation(self, base: str, path: str, status: os.stat_result) -> LogFile:
        """A backup keeps its first name as it moves along, and if its writer adds a last line."""
        file = self._generations.get((base, status.st_ino))
        if file and file.held is None and file.mtime_ns != status.st_mtime_ns:
            known_path, known_size = file.path, file.size
            file.path, file.size = path, status.st_size
            if not (0 < file.position.size < file.size and file.continues(file.position)):
                file.path, file.size = known_path, known_size
                file = None  # The inode was reused.
        if file is None:
            file = self._add_generation(base, status)
        return file

    def _add_generation(self, base: str, status: os.stat_result) -> LogFile:
        name = layout.generation_name(base, status.st_mtime_ns, status.st_ino)
        node = self.session.owner(status.st_mtime_ns)
        file = self._files.get(name) or self._add(Position(name, node, status.st_ino))
        if live := self._files.get(base):
            live.previous = file
        return file

    def _add(self, position: Position) -> LogFile:
        file = self._files[position.name] = LogFile(self, position)
        if generation := layout.parse_generation(position.name):
            base, file.mtime_ns, _ = generation
            self._generations[base, position.inode] = file
            self._rotating.add(base)
        return file

    def _forget(self, file: LogFile) -> None:
        self.mirror.drop(file)
        file.release()
        self.blocked.pop(file.path, None)
        self._files.pop(file.name, None)
        generation = layout.parse_generation(file.name)
        if generation and self._generations.get((generation[0], file.inode)) is file:
            del self._generations[generation[0], file.inode]

    def _account_for_the_missing(self) -> None:
        """A rename can hide a file from one scan, so only one that two have missed is gone."""
        unseen = [file for file in self._files.values() if file.scan != self._scan]
        self._missing = []
        if not (unseen or self._displaced):
            return
        present = {file.inode: file for file in self._files.values() if file.scan == self._scan}

        def has_moved(position: Position) -> bool:
            found = present.get(position.inode)
            return found is not None and found.name != position.name and found.continues(position)

        displaced, self._displaced = self._displaced, []
        for old in displaced:
            if has_moved(old.position):
                self.holds.release(old.held)
            elif old.scan == self._scan:
                self._displaced.append(old)
            else:
                self._rescue(old)
        for file in unseen:
            file.recheck = file.scan == self._scan - 1
            if file.recheck or self.mirror.is_sending(file):
                continue
            if file.held is not None:
                self._missing.append(file)
                self.mirror.want(file, urgent=True)
            elif file.is_stored or not file.scan or _has_all(file) or has_moved(file.position):
                self._forget(file)
            else:
                self.give_up(file, "log_deleted", "it was deleted before it could be stored")

    def _rescue(self, old: _Displaced) -> None:
        """The file is under no name now. If it rotated away, others may have gone unseen."""
        name, node = old.position.name, old.position.node
        if old.held is not None and name in self._rotating:
            status = os.fstat(old.held)
            file = self._add_generation(name, status)
            file.release()
            file.held, file.size, file.scan = old.held, status.st_size, self._scan - 2
            self.mirror.want(file, urgent=True)
            self._lose_content(name, node, 0)
            return
        self.holds.release(old.held)
        if old.position.size + old.unsent:
            self._lose_content(name, node, old.position.size + old.unsent)

    def _lose_content(self, name: str, node: str, size: int) -> None:
        if name in self._rotating:
            hint = "it rotates faster than it can be followed; raise RAY_ROTATION_BACKUP_COUNT"
            self._lose("log_rotated_away", name, node, size, hint)
        elif not name.startswith("debug_state"):  # Ray rewrites these by design.
            hint = "its writer replaced it, so the object now has only the new content"
            self._lose("log_overwritten", name, node, size, hint)

    def _lose(self, kind: str, name: str, node: str, size: int, hint: str) -> None:
        what = f"{layout.LOGS}/{layout.log_name(name)}"
        self._ledger.lose(kind, what, size, session=self.session.name, node=node, hint=hint)


def _has_all(file: LogFile) -> bool:
    return file.position.tag is not None and file.position.size == file.size

"""Scans each session's log folder, as often as is worth it."""

import time

from collector.format import layout
from collector.rayio.session_folder import SessionFolder, SessionFolders
from collector.sidecar.ledger import Ledger
from collector.sidecar.mirror import Mirror
from collector.sidecar.sources.logs.folder import LogFolder
from collector.sidecar.sources.logs.holds import Holds
from collector.sidecar.sources.logs.positions import PositionFile
from collector.sidecar.spool import Spool

# Scans take at most this share of a core, until that would leave them too far apart.
_SCAN_SHARE = 0.003
_LONGEST_GAP = 4.0
_OLD_SESSION_GAP = 60.0


class LogTailer:
    def __init__(
        self,
        sessions: SessionFolders,
        spool: Spool,
        mirror: Mirror,
        ledger: Ledger,
        holds: Holds | None = None,
    ) -> None:
        self._sessions = sessions
        self._spool = spool
        self._mirror = mirror
        self._ledger = ledger
        self._holds = holds or Holds()
        self._folders: dict[SessionFolder, LogFolder] = {}
        self._due: dict[SessionFolder, float] = {}

    @property
    def changed_at(self) -> float:
        return max((folder.changed_at for folder in self._folders.values()), default=0.0)

    @property
    def is_unsettled(self) -> bool:
        return any(folder.is_unsettled for folder in self._folders.values())

    async def poll(self, *, force: bool = True) -> None:
        """Scan the folders that are due, or all of them."""
        for session in self._sessions.known():
            if not session.node or not (session.exists or session in self._folders):
                continue
            if force or time.monotonic() >= self._due.get(session, 0):
                folder = self._folders.get(session) or self._open(session)
                started = time.process_time()
                await folder.scan()
                self._due[session] = time.monotonic() + self._gap(
                    folder, time.process_time() - started
                )
        self._cap_deleted()

    def name_unreadable(self, session: SessionFolder) -> None:
        """Call when the session is being closed: what is unreadable now stays so."""
        folder = self._folders.get(session)
        for path, why in folder.blocked.items() if folder else ():
            what = f"{layout.LOGS}/{layout.log_name(path.rstrip('/')) if path != './' else ''}"
            hint = f"{why}; give the collector Ray's runAsUser"
            self._ledger.lose("log_unreadable", what, session=session.name, hint=hint)

    def close(self) -> None:
        for folder in self._folders.values():
            folder.close()

    def _open(self, session: SessionFolder) -> LogFolder:
        name = f"positions-{session.node}.jsonl" if session.is_leftover else "positions.jsonl"
        positions = PositionFile(
            self._spool.state_path(session.name, name), self._mirror.store.location
        )
        keys = layout.SessionKeys(self._spool.cluster, session.name)
        folder = LogFolder(session, keys, positions, self._mirror, self._holds, self._ledger)
        self._folders[session] = folder
        return folder

    def _gap(self, folder: LogFolder, cost: float) -> float:
        is_still = time.time() - folder.changed_at > _OLD_SESSION_GAP
        if is_still and folder.session is not self._sessions.current:
            return _OLD_SESSION_GAP
        # A rotating log must be seen before its last backup goes.
        return 0 if folder.rotates and not is_still else min(_LONGEST_GAP, cost / _SCAN_SHARE)

    def _cap_deleted(self) -> None:
        """A deleted file takes up the pod's disk for as long as we hold it."""
        held = [(file, folder) for folder in self._folders.values() for file in folder.deleted]
        total = sum(file.size for file, _ in held)
        for file, folder in sorted(held, key=lambda pair: pair[0].mtime_ns):
            if total > self._holds.deleted_bytes and not self._mirror.is_sending(file):
                total -= file.size
                hint = "Ray deleted it while the store was behind, and no more can be held"
                folder.give_up(file, "log_deleted", hint)

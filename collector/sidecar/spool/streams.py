"""Streams of JSON lines, cut into segments."""

import asyncio
import contextlib
import itertools
import os
import time
from pathlib import Path

import structlog

from collector.common import own_log
from collector.common.text import byte_size
from collector.format import layout
from collector.rayio.session_folder import SessionFolders
from collector.settings import Settings
from collector.sidecar.ledger import Ledger
from collector.sidecar.mirror import Mirror
from collector.sidecar.spool.recovery import find_segments
from collector.sidecar.spool.segment import PENDING, Address, Segment

_SEGMENT_BYTES = 8 * 2**20
# An open segment is sent whole each time, so one of this size is sealed instead.
_RESEND_BYTES = 2**20
_METRICS_SECONDS = 3600
_SHED_METRICS_AT = 0.8


class SpoolUnavailable(Exception):
    """Nothing was written. The cause has been logged; try again later."""


def spool_root(settings: Settings) -> Path:
    return settings.data_dir / "spool" / f"{settings.cluster_namespace}_{settings.cluster_name}"


class Spool:
    def __init__(
        self, settings: Settings, sessions: SessionFolders, mirror: Mirror, ledger: Ledger
    ) -> None:
        self.cluster = settings.cluster
        self.root = spool_root(settings)
        self.compress = settings.event_compression_enabled
        self.limit = settings.event_max_disk_mb * 2**20
        self.unsent = 0
        self._sessions = sessions
        self._mirror = mirror
        self._ledger = ledger
        self._max_age = settings.event_rotation_interval
        self._max_size = min(
            _SEGMENT_BYTES, settings.event_max_file_size_mb * 2**20, self.limit // 4
        )
        self._segments: dict[Segment, None] = {}
        self._open: dict[tuple[Address, bool], Segment] = {}
        self._early_ns = itertools.count(time.time_ns())
        self._last_ns = time.time_ns() + 10**6
        self._is_failing = False
        self._drained = asyncio.Event()

    @property
    def pending(self) -> list[Segment]:
        """Segments that wait to learn their session or node."""
        return [segment for segment in self._segments if not segment.address.is_known]

    def state_path(self, session: str, name: str) -> Path:
        """Where a source may keep its positions. The folder may not exist yet."""
        return self.root / session / name

    def recover(self) -> None:
        for address, created_ns in find_segments(self.root):
            segment = Segment(self, address, created_ns)
            try:
                segment.repair()
            except OSError as error:
                self._lose(segment, "spool_unreadable", f"{error.strerror}; check its owner")
                continue
            self._last_ns = max(self._last_ns, created_ns)
            self._segments[segment] = None
            self.unsent += segment.size
            self._seal(segment)

    def append(
        self,
        session: str | None,
        stream: str,
        data: bytes,
        node: str | None = None,
        *,
        early: bool = False,
    ) -> None:
        """Write whole lines. Early ones sort before all others of this run."""
        if self.unsent >= self.limit * _SHED_METRICS_AT:
            self._shed_metrics()
            if stream == layout.METRICS and self.unsent >= self.limit * _SHED_METRICS_AT:
                self._lose_metrics(session, node, len(data))
                return
        address = self._resolve(Address(session or PENDING, node or PENDING, stream))
        start = 0
        try:
            while start < len(data):
                start = self._write(address, early, data, start)
        except OSError as error:
            self._is_failing = True
            structlog.get_logger().error(
                "spool_unwritable",
                path=self.root,
                error=error.strerror,
                hint=f"free space or let uid {os.geteuid()} write there, or move "
                "RAY_COLLECTOR_EVENT_DATA_DIR; Ray keeps its events until then",
            )
            raise SpoolUnavailable(f"the spool cannot be written: {error.strerror}") from error
        if self._is_failing:
            self._is_failing = False
            structlog.get_logger().info("spool_recovered")
            own_log.recovered("spool_")

    def require_room(self) -> None:
        """Call before a batch. One that starts below the cap is taken whole."""
        if self.unsent >= self.limit:
            self._shed_metrics()
        if self.unsent >= self.limit:
            structlog.get_logger().error(
                "spool_full",
                unsent=byte_size(self.unsent),
                hint="mend the store or raise RAY_COLLECTOR_EVENT_MAX_DISK_MB; "
                "Ray holds 100,000 events meanwhile",
            )
            raise SpoolUnavailable("unsent events have reached RAY_COLLECTOR_EVENT_MAX_DISK_MB")

    async def pace(self) -> None:
        """Slow a sender that outruns a healthy store, so that it need not be refused."""
        fill = self.unsent / self.limit
        if fill < 0.5 or self._mirror.health.is_down:
            return
        for segment in self._open.values():
            self._announce(segment, urgent=True)
        with contextlib.suppress(TimeoutError):
            # Ray gives up on an answer after 3 s.
            async with asyncio.timeout(2.5 if fill >= 1 else 0.15 * (fill - 0.5)):
                while self.unsent >= self.limit * (1 if fill >= 1 else 0.5):
                    self._drained.clear()
                    await self._drained.wait()

    def tend(self, *, final: bool = False) -> None:
        """File what can now be filed, and seal what is old."""
        for segment in self.pending:
            address = self._resolve(segment.address)
            if address != segment.address:
                self._seal(segment)
                try:
                    segment.move(address)
                except OSError:
                    segment.address = address  # It can still be sent from where it is.
                self._announce(segment, urgent=True)
        now = time.time_ns()
        for segment in list(self._open.values()):
            is_metrics = segment.address.stream == layout.METRICS
            age = (now - segment.created_ns) / 1e9
            if final or age >= (_METRICS_SECONDS if is_metrics else self._max_age):
                self._seal(segment)

    def sending(self, segment: Segment) -> None:
        if segment.size >= _RESEND_BYTES and segment.address.stream != layout.METRICS:
            self._close(segment)

    def sent(self, segment: Segment, size: int) -> None:
        if segment in self._segments:
            self.unsent -= size - segment.stored
            segment.stored = size
            self._drained.set()
            if segment.sealed and not segment.unsent:
                self._discard(segment)

    def vanished(self, segment: Segment) -> None:
        if segment.unsent and segment in self._segments:
            self._lose(
                segment, "spool_deleted", "keep cleaners out of RAY_COLLECTOR_EVENT_DATA_DIR"
            )
        self._discard(segment)

    def _resolve(self, address: Address) -> Address:
        if address.is_known:
            return address
        is_named = address.session != PENDING
        session = self._sessions.named(address.session) if is_named else self._sessions.current
        if session is None:
            return address
        return Address(session.name, session.node or PENDING, address.stream)

    def _write(self, address: Address, early: bool, data: bytes, start: int) -> int:
        """Write as many lines as fit in the open segment, and return where they end."""
        segment = self._open.get((address, early)) or self._create(address, early)
        end = data.rfind(b"\n", start, start + self._max_size - segment.size) + 1
        if not end and not segment.size:
            end = data.find(b"\n", start) + 1 or len(data)  # A line is never cut.
        if end:
            try:
                segment.write(memoryview(data)[start:end])
            except OSError as error:
                if not segment.size:
                    self._discard(segment)
                elif isinstance(error, FileNotFoundError):
                    self.vanished(segment)
                    return start
                else:
                    self._seal(segment)  # Sending it frees its space.
                raise
            self.unsent += end - start
            self._announce(segment)
        if end < len(data) or segment.size >= self._max_size:
            self._seal(segment)
        return end or start

    def _create(self, address: Address, early: bool) -> Segment:
        # Names must sort by arrival, even if the clock steps back.
        self._last_ns = max(self._last_ns + 1, time.time_ns())
        created_ns = next(self._early_ns) if early else self._last_ns
        segment = self._open[address, early] = Segment(self, address, created_ns)
        self._segments[segment] = None
        return segment

    def _announce(self, segment: Segment, *, urgent: bool = False) -> None:
        if segment.unsent and segment.address.is_known:
            self._mirror.want(segment, urgent=urgent)

    def _close(self, segment: Segment) -> None:
        if not segment.sealed:
            segment.sealed = True
            self._open = {key: other for key, other in self._open.items() if other is not segment}

    def _seal(self, segment: Segment) -> None:
        self._close(segment)
        if segment.unsent:
            self._announce(segment, urgent=True)
        else:
            self._discard(segment)

    def _discard(self, segment: Segment) -> None:
        if segment in self._segments:
            self._close(segment)
            del self._segments[segment]
            self.unsent -= segment.unsent
            segment.stored = segment.size
            segment.remove()
            if not self._mirror.is_sending(segment):
                self._mirror.drop(segment)

    def _shed_metrics(self) -> None:
        for segment in list(self._segments):
            if self.unsent < self.limit * _SHED_METRICS_AT:
                return
            if segment.address.stream == layout.METRICS and not self._mirror.is_sending(segment):
                if segment.unsent:
                    self._lose_metrics(
                        segment.address.session, segment.address.node, segment.unsent
                    )
                self._discard(segment)

    def _lose_metrics(self, session: str | None, node: str | None, size: int) -> None:
        hint = "the spool is nearly full; mend the store or raise RAY_COLLECTOR_EVENT_MAX_DISK_MB"
        node = None if node == PENDING else node
        self._ledger.lose("metrics_dropped", "metrics", size, session=session, node=node, hint=hint)

    def _lose(self, segment: Segment, kind: str, hint: str) -> None:
        address = segment.address
        session, node = (address.session, address.node) if address.is_known else (None, None)
        self._ledger.lose(
            kind, address.stream, segment.unsent, session=session, node=node, hint=hint
        )

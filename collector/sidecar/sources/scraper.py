"""Scrapes this node's Ray metrics port into the spool."""

import asyncio
import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, AsyncIterator

import msgspec
import structlog

from collector.common import own_log
from collector.format import layout, scrape_line
from collector.rayio.dashboard import BLOCK_BYTES, FetchError, RayClient, TooLarge
from collector.rayio.session_folder import SessionFolder, SessionFolders
from collector.settings import Settings
from collector.sidecar.ledger import Ledger
from collector.sidecar.spool import Spool, SpoolUnavailable

MAX_ANSWER_BYTES = 256 * 2**20
MAX_LINE_BYTES = 4 * 2**20
_TIMEOUT_SECONDS = 10
_FAMILIES_PER_YIELD = 32


async def fetch(client: RayClient, port: int) -> AsyncGenerator[bytes, None]:
    """A scrape as texts of whole lines, each of about 1 MiB. Raises `FetchError`."""
    blocks = client.blocks(f"http://localhost:{port}/metrics", MAX_ANSWER_BYTES, _TIMEOUT_SECONDS)
    unfinished = b""
    async with contextlib.aclosing(blocks):
        async for block in blocks:
            # A line that is longer than a block is cut, and so counted as a bad one.
            end = (len(block) == BLOCK_BYTES and block.rfind(b"\n") + 1) or len(block)
            yield unfinished + block[:end]
            unfinished = block[end:]


async def families_at(
    client: RayClient, port: int, cutter: scrape_line.Cutter
) -> AsyncIterator[scrape_line.Family]:
    """Scrape the port, and give what the cutter keeps. Raises `FetchError`."""
    async with contextlib.aclosing(fetch(client, port)) as texts:
        async for text in texts:
            cutter.go_on(text)
            for number, family in enumerate(cutter, 1):
                yield family
                # Yield to the event loop, so that pushed events are not kept waiting.
                if number % _FAMILIES_PER_YIELD == 0 or len(family.series) > 100:
                    await asyncio.sleep(0)


class Scraper:
    def __init__(
        self,
        settings: Settings,
        sessions: SessionFolders,
        client: RayClient,
        spool: Spool,
        ledger: Ledger,
    ) -> None:
        self._sessions = sessions
        self._client = client
        self._spool = spool
        self._ledger = ledger
        self._matches = scrape_line.Matcher(scrape_line.globs(settings.metrics_match))
        self._has_own_globs = bool(settings.metrics_match)
        self._problems: set[str] = set()  # those logged since the last good scrape
        self._failures = 0

    async def scrape(self, *, final: bool = False) -> None:
        """One scrape. A failure is counted, logged once, and costs only this scrape."""
        session = self._sessions.current
        if session is None:
            return
        port = session.metrics_port()
        if not port or not 0 < port < 2**16:
            hint = "Ray names none in its session folder; start it with --metrics-export-port"
            self._failed(session, "metrics_port_unknown", hint=hint, transient=True)
            return
        time_ms = time.time_ns() // 10**6
        cutter = scrape_line.Cutter(b"", self._matches)
        try:
            families = await self._encode(session, families_at(self._client, port, cutter))
        except FetchError as error:
            if final and not error.status:
                return  # Ray got the same signal, and its agent goes first.
            hint = error.hint or "events and logs go on; RAY_COLLECTOR_METRICS_INTERVAL=0 ends this"
            if isinstance(error, TooLarge):
                hint = f"{error}; have Ray export fewer series, with RAY_metric_cardinality_level"
                self._lose(session, "a whole scrape", error.size, hint)
            self._failed(session, "metrics_scrape_failed", str(error), hint, not error.status)
            return
        if not cutter.seen:
            hint = f"check that port {port} is Ray's metrics port"
            self._failed(session, "metrics_scrape_failed", "the answer holds no metrics", hint)
            return
        self._failures = 0
        if cutter.bad_lines:
            self._ledger.count("metrics_lines_skipped", cutter.bad_lines, session=session.name)
            self._warn_once(
                "metrics_lines_skipped", count=cutter.bad_lines, hint="the rest is kept"
            )
        # A Ray that has just started has none of the default families yet.
        elif not families and self._has_own_globs:
            hint = "RAY_COLLECTOR_METRICS_MATCH takes globs for whole names, such as ray_data_*"
            self._warn_once("metrics_match_nothing", families=cutter.seen, hint=hint)
        elif self._problems:
            self._problems.clear()
            own_log.recovered("metrics_")
            structlog.get_logger().info("metrics_recovered")
        # An empty scrape is kept too: it tells a reader that the series before it have ended.
        with contextlib.suppress(SpoolUnavailable):
            line = scrape_line.line(time_ms, families)
            self._spool.append(session.name, layout.METRICS, line, session.node)
            self._ledger.count("metrics_scrapes", session=session.name)
            return
        self._lose(session, "metrics", len(line), "the spool cannot be written")

    async def _encode(
        self, session: SessionFolder, families: AsyncIterator[scrape_line.Family]
    ) -> list[bytes]:
        """The families as JSON. If they are too much for one line, the largest are left out."""
        pieces: defaultdict[str, list[bytes]] = defaultdict(list)
        sizes: Counter[str] = Counter()
        dropped: Counter[str] = Counter()
        total = 0
        async for family in families:
            piece = msgspec.json.encode(family)
            if family.name in dropped:
                dropped[family.name] += len(piece)
            else:
                pieces[family.name].append(piece)
                sizes[family.name] += len(piece)
                total += len(piece)
            while total > MAX_LINE_BYTES:
                [(name, size)] = sizes.most_common(1)
                dropped[name] = size
                total -= size
                del pieces[name], sizes[name]
        for name, size in dropped.items():
            hint = "a scrape keeps 4 MiB at most; narrow RAY_COLLECTOR_METRICS_MATCH"
            self._lose(session, name, size, hint)
        return [piece for family_pieces in pieces.values() for piece in family_pieces]

    def _failed(
        self,
        session: SessionFolder,
        event: str,
        error: str = "",
        hint: str = "",
        transient: bool = False,
    ) -> None:
        if session.raylet == "gone":
            return
        self._ledger.count("metrics_errors", session=session.name)
        self._failures += 1
        # The port is silent for a moment whenever Ray starts or stops.
        if self._failures > 1 or not transient:
            self._warn_once(event, error=error, hint=hint)

    def _warn_once(self, event: str, **facts: object) -> None:
        problem = f"{event} {facts['hint']}"
        if problem not in self._problems:
            self._problems.add(problem)
            structlog.get_logger().warning(event, **facts)

    def _lose(self, session: SessionFolder, what: str, size: int, hint: str) -> None:
        self._ledger.lose("metrics_dropped", what, size, session=session.name, hint=hint)

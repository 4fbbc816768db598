"""Reads a session's event objects into its history."""

import asyncio
import contextlib
from collections.abc import Iterable

from collector.format import layout
from collector.history import fetching
from collector.history.index.decoding import decode_object
from collector.history.index.history import History
from collector.history.problems import Problems
from collector.history.progress import Progress
from collector.history.unpacking import BrokenObject
from collector.stores.base import Entry, NotFound, Store, StoreError

# After this many failures in a row it is the store that is broken, and not some objects.
_MAX_FAILURES = 20


class Loader:
    """Each `load` reads only what is new or has grown; reading an event twice does no harm."""

    def __init__(self, store: Store, keys: layout.SessionKeys, problems: Problems) -> None:
        self.history = History()
        self.progress: Progress | None = None
        self._store = store
        self._keys = keys
        self._problems = problems
        self._done: dict[str, Entry] = {}
        self._settled = True

    async def load(self, nodes: Iterable[str]) -> History:
        streams = (layout.NODE_EVENTS, layout.JOB_EVENTS)
        prefixes = [self._keys.folder(node, stream) for node in nodes for stream in streams]
        listings = await fetching.gathered(prefixes, lambda at: fetching.listed(self._store, at))
        entries = [each for found in listings for each in found if layout.is_segment(each.key)]
        due = [entry for entry in entries if self._done.get(entry.key) != entry]
        try:
            with Progress(f"reading {self._keys.name}") as self.progress:
                self.progress.expect(sum(entry.size for entry in due))
                await self._read(due, min(_MAX_FAILURES, len(entries)), self.progress)
        finally:
            self.progress = None
        if not self._settled:
            await asyncio.to_thread(self.history.settle)
            self._settled = True
        return self.history

    async def _read(self, entries: list[Entry], max_failures: int, progress: Progress) -> None:
        failures = 0
        fetches = fetching.in_order(entries, self._fetch, lambda entry: entry.size)
        async with contextlib.aclosing(fetches):
            async for entry, content in fetches:
                if isinstance(content, StoreError):
                    self._problems.report(entry.key, broken=str(content))
                    failures += not isinstance(content, NotFound)
                    if failures >= max_failures:
                        raise content
                else:
                    failures = 0
                    await self._fold(entry.key, content)
                    self._done[entry.key] = entry
                progress.advance(entry.size)

    async def _fetch(self, entry: Entry) -> tuple[Entry, bytes | StoreError]:
        try:
            # In one piece: an object that is rewritten as it grows may differ between two reads.
            return entry, await fetching.read(self._store, entry.key)
        except StoreError as error:
            return entry, error

    async def _fold(self, key: str, content: bytes) -> None:
        self._settled = False
        bad_lines, broken = 0, ""
        try:
            for events in decode_object(content):
                for event in events:
                    if event is None:
                        bad_lines += 1
                        continue
                    try:
                        self.history.add(event)
                    except ValueError:
                        bad_lines += 1
                await asyncio.sleep(0)
        except BrokenObject as error:
            broken = str(error)
        self._problems.report(key, bad_lines=bad_lines, broken=broken)

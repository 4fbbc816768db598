"""One stored session. Each part is read when first asked for, and again when it is old."""

from collections.abc import Callable, Coroutine
from datetime import timedelta
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import msgspec

from collector.format import layout
from collector.history import fetching
from collector.history.cached import Cached
from collector.history.index.history import History
from collector.history.index.loading import Loader
from collector.history.problems import Problems
from collector.history.summary import Summary, summarize
from collector.history.values import BAD_JSON
from collector.stores.base import Entry, Store

GROWING_SECONDS = 10.0
# Even a session that has ended can change: a later collector may finish its upload.
STILL_SECONDS = 300.0
_RECENTLY = timedelta(minutes=15)

Value = TypeVar("Value")


class Session:
    def __init__(self, store: Store, keys: layout.SessionKeys) -> None:
        self.store = store
        self.keys = keys
        self.problems = Problems()
        self.loader = Loader(store, keys, self.problems)
        self._parts: dict[str, Cached[Any]] = {}
        self._growing = True
        self._log_files = 0

    @property
    def weight(self) -> int:
        """About how many things it holds in memory."""
        return len(self.loader.history) + self._log_files

    async def part(self, name: str, load: Callable[[], Coroutine[Any, Any, Value]]) -> Value:
        """The cached result of `load`. Each name is kept, so never take one from a request."""
        if name not in self._parts:
            self._parts[name] = Cached(load, self._lifetime)
        value: Value = await self._parts[name].get()
        return value

    def close(self) -> None:
        for part in self._parts.values():
            part.cancel()

    async def summary(self) -> Summary:
        return await self.part("summary", self._summarize)

    async def history(self) -> History:
        return await self.part("history", self._load_history)

    async def logs(self, node: str) -> dict[str, Entry]:
        """A node's log objects, by their path below its log folder."""
        if node not in (await self.summary()).nodes:
            return {}

        async def load() -> dict[str, Entry]:
            prefix = self.keys.folder(node, layout.LOGS)
            entries = await fetching.listed(self.store, prefix)
            self._log_files = max(self._log_files, len(entries))
            return {entry.key.removeprefix(prefix): entry for entry in entries}

        return await self.part(f"logs of {node}", load)

    async def raw_answer(self, uri: str) -> bytes | None:
        """The stored answer to a URI, in whatever order its query is."""
        key = await self._answer_key(uri)
        if key is None:
            return None
        return await self.part(key, lambda: fetching.read_if_there(self.store, key))

    async def answer(self, uri: str) -> Any:
        """The same as JSON, or None if there is none or it is broken."""
        key, content = await self._answer_key(uri), await self.raw_answer(uri)
        if key is None or content is None:
            return None
        try:
            value = msgspec.json.decode(content)
        except BAD_JSON:
            self.problems.report(key, broken="the stored answer is not JSON")
            return None
        self.problems.report(key)
        return value

    async def _answer_key(self, uri: str) -> str | None:
        async def load() -> dict[tuple[object, ...], str]:
            prefix = self.keys.answers
            entries = await fetching.listed(self.store, prefix)
            entries.sort(key=lambda entry: entry.modified)
            return {_identity(entry.key.removeprefix(prefix)): entry.key for entry in entries}

        return (await self.part("answers", load)).get(_identity(layout.answer_name(uri)))

    async def _summarize(self) -> Summary:
        summary = await summarize(self.store, self.keys)
        for node in summary.nodes:
            broken = "the manifest is malformed" if node in summary.unreadable else ""
            self.problems.report(self.keys.manifest(node), broken=broken)
        last = summary.last_data
        self._growing = summary.ending == "running" or not last or summary.now - last < _RECENTLY
        return summary

    async def _load_history(self) -> History:
        summary = await self.summary()
        summary.check_format()
        return await self.loader.load(summary.nodes)

    def _lifetime(self) -> float:
        return GROWING_SECONDS if self._growing else STILL_SECONDS


def _identity(name: str) -> tuple[object, ...]:
    path, _, query = name.partition("?")
    pairs = [(key, text.replace("/", "__")) for key, text in parse_qsl(query, True)]
    # By key alone: the values of a repeated key pair up with another's, as filters do.
    return path.removesuffix("__"), *sorted(pairs, key=lambda pair: pair[0])

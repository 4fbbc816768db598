"""The sessions of a store, of which a few are kept in memory."""

from collections import OrderedDict

from collector.format.layout import SessionKeys
from collector.history import catalog
from collector.history.cached import Cached
from collector.history.directory import Directory
from collector.history.session import Session
from collector.stores.base import Store

MAX_SESSIONS = 8
MAX_WEIGHT = 500_000  # task attempts, mostly: about 650 MiB
LIST_SECONDS = 5.0


class Library:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.directory = Directory(store)
        self._listing = Cached(self._list, lambda: LIST_SECONDS)
        self._known: dict[str, list[SessionKeys]] = {}
        self._open: OrderedDict[SessionKeys, Session] = OrderedDict()

    async def sessions(self) -> dict[SessionKeys, str]:
        """Every session with its address, newest first."""
        return await self._listing.get()

    async def matching(self, address: str) -> list[SessionKeys]:
        """More than one where clusters differ only by their owner."""
        if address not in self._known:
            await self.sessions()
        return self._known.get(address, [])

    def open(self, keys: SessionKeys) -> Session:
        session = self._open.pop(keys, None) or Session(self.store, keys)
        self._open[keys] = session
        self.trim()
        return session

    def trim(self) -> None:
        """Forget the sessions unused for longest. Requests that hold one still get their answer."""
        while len(self._open) > MAX_SESSIONS or (
            len(self._open) > 1 and sum(each.weight for each in self._open.values()) > MAX_WEIGHT
        ):
            self._open.popitem(last=False)

    def close(self) -> None:
        self._listing.cancel()
        self.directory.close()
        for session in self._open.values():
            session.close()

    async def _list(self) -> dict[SessionKeys, str]:
        sessions = await catalog.list_sessions(self.store)
        self._known = {}
        for keys in sessions:
            for address in (catalog.short_address(keys), catalog.owned_address(keys)):
                self._known.setdefault(address, []).append(keys)
        return catalog.addresses(sessions)

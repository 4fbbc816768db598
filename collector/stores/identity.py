"""Runs the vendors' credential libraries, and keeps their tokens fresh."""

import asyncio
import concurrent.futures
import importlib.util
import logging
import threading
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from collector.stores import transport
from collector.stores.remote import no_credentials
from collector.stores.transport import Response

_T = TypeVar("_T")

# GKE's metadata server hands out the same token until it has five minutes left.
RENEW_SECONDS = 180.0
_PAUSE_SECONDS = 10.0

# These log tracebacks and whole answers from token servers. Our errors say the same, scrubbed.
for _library in ("aiobotocore.credentials", "azure.identity", "google.auth"):
    logging.getLogger(_library).addHandler(logging.NullHandler())
    logging.getLogger(_library).propagate = False


def require(module: str) -> None:
    """Raise `ModuleNotFoundError` if the module is missing, without the cost of importing it."""
    if importlib.util.find_spec(module) is None:
        raise ModuleNotFoundError(name=module)


async def in_background(work: Callable[[], _T]) -> _T:
    """Like `to_thread`, but work that hangs does not keep the process from exiting."""
    future: concurrent.futures.Future[_T] = concurrent.futures.Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


@dataclass(frozen=True, repr=False)
class Token:
    text: str
    expires: float  # Unix seconds


class Bearer:
    """Keeps a bearer token fresh. `fetch` must not cache, as it also replaces a rejected token."""

    def __init__(self, fetch: Callable[[], Awaitable[Token]], hint: str) -> None:
        self._fetch = fetch
        self._hint = hint
        self._token: Token | None = None
        self._renew_at = 0.0
        self._lock = asyncio.Lock()

    async def send(self, op: str, request: Callable[[str], Awaitable[Response]]) -> Response:
        """Calls `request` with an Authorization header, and with a new one if that is rejected."""
        token = await self._current(op)
        response = await request(f"Bearer {token.text}")
        if response.status != 401:
            return response
        if self._token is token:
            self._token = None
        return await request(f"Bearer {(await self._current(op)).text}")

    async def _current(self, op: str) -> Token:
        if self._token and time.time() < self._renew_at:
            return self._token
        try:
            # The timeout includes the wait for the lock, so callers do not each hang in turn.
            async with asyncio.timeout(transport.STALL_SECONDS), self._lock:
                if not self._token or time.time() >= self._renew_at:
                    self._token = await self._fetch()
                    self._schedule_renewal(self._token)
                return self._token
        except Exception as error:  # The libraries raise whatever their files and programs do.
            # Renewal starts early, so a short outage of the token server stops nothing.
            if self._token and time.time() < self._token.expires:
                self._schedule_renewal(self._token)
                return self._token
            raise no_credentials(error, op, self._hint) from None

    def _schedule_renewal(self, token: Token) -> None:
        soonest = min(time.time() + _PAUSE_SECONDS, token.expires)
        self._renew_at = max(token.expires - RENEW_SECONDS, soonest)

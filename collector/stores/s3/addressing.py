"""Finds out whether a server takes the bucket in the path or in the host name."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from collector.stores.base import Conflict, NotFound, Refused, StoreError
from collector.stores.remote import BadCredentials, Retryable
from collector.stores.s3.errors import NeedsVirtualHost
from collector.stores.s3.target import Style

_T = TypeVar("_T")


class Addressing:
    """Until either style has worked, a request refused in the first is repeated in the other."""

    def __init__(self, preferred: Style, fallback: Style | None) -> None:
        self._preferred = preferred
        self._fallback = fallback

    async def send(self, request: Callable[[Style], Awaitable[_T]]) -> _T:
        preferred, fallback = self._preferred, self._fallback
        try:
            return await self._attempt(request, preferred)
        except (BadCredentials, Conflict, NotFound, Refused, Retryable):
            raise  # These say nothing against the style.
        except StoreError as error:
            if not fallback:
                raise
            refusal = error
        try:
            return await self._attempt(request, fallback)
        except StoreError as error:
            # Most often the fallback's host name does not exist. Saying that would hide the real
            # cause, such as a missing permission.
            if isinstance(refusal, NeedsVirtualHost) or isinstance(error, NotFound):
                raise
        raise refusal

    async def _attempt(self, request: Callable[[Style], Awaitable[_T]], style: Style) -> _T:
        answer = await request(style)
        if self._fallback:
            self._preferred, self._fallback = style, None
        return answer

"""Refuses the query parameters that a route would otherwise ignore."""

from aiohttp import web

from collector.history.errors import BadParameter

# Ray's clients send the first two with any request, and `_` is how browsers defeat caches.
_HARMLESS = ("timeout", "server_timeout_multiplier", "_")


def only(request: web.Request, *known: str) -> None:
    for name in request.query:
        if name not in known and name not in _HARMLESS:
            takes = f"use {', '.join(known)}" if known else "this route takes none"
            raise BadParameter(f"unknown parameter {name!r}; {takes}")

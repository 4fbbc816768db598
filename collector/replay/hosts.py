"""Which host names the server answers to.

This is not a login. It stops DNS rebinding: a web page whose own name is made to resolve to
127.0.0.1 could otherwise read every log through the browser of someone who runs a replay.
"""

import ipaddress
import re
from collections.abc import Iterable

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from collector.replay.routing import failure

HEALTH = "/healthz"

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::\d*)?")


def host_name(text: str) -> str | None:
    """The name in `name` or `name:port`, in the form that is compared. None if it is neither."""
    found = _HOST.fullmatch(text.lower())
    return (found[1] or found[2]).removesuffix(".") if found else None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"


def only(allowed: Iterable[str]) -> Middleware:
    """Refuses a request unless its Host header is one of these names, or means this machine."""
    names = frozenset(allowed)

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        name = host_name(request.headers.get("Host", "localhost")) or ""
        # A kubelet probes by the pod's address, which nobody knows in advance.
        if name in names or is_loopback(name) or request.path == HEALTH:
            return await handler(request)
        return failure(403, f"this server does not answer to {name!r}; see --allowed-host")

    return check

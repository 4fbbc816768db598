"""`POST /v1/events`: Ray's event push."""

import asyncio
import contextlib
import ipaddress

import structlog
from aiohttp import web

from collector.common.text import byte_size
from collector.rayio.events.batch import MAX_BYTES, BadBatch, BatchTooLarge
from collector.sidecar.intake import Intake
from collector.sidecar.ledger import Ledger
from collector.sidecar.spool import Spool, SpoolUnavailable

# Bodies that may be larger than this are read one at a time, to bound memory.
_ORDINARY_BYTES = 2 * 2**20
_STALL_SECONDS = 10


class EventReceiver:
    def __init__(self, intake: Intake, spool: Spool, ledger: Ledger, *, allow_remote: bool) -> None:
        self._intake = intake
        self._spool = spool
        self._ledger = ledger
        self._allow_remote = allow_remote
        self._large = asyncio.Lock()

    async def handle(self, request: web.Request) -> web.Response:
        """200 means on disk. Ray retries any other answer for ever, so bad events get 200 too."""
        if not (self._allow_remote or _is_loopback(request.remote)):
            return self._refuse(
                403,
                "events are taken from loopback only",
                "have Ray send to localhost, or set RAY_COLLECTOR_EVENTS_ALLOW_REMOTE=true",
            )
        length = request.content_length
        is_ordinary = (
            length is not None
            and length <= _ORDINARY_BYTES
            and "Content-Encoding" not in request.headers
        )
        try:
            await self._spool.pace()
            async with contextlib.nullcontext() if is_ordinary else self._large:
                self._intake.accept(await _read(request))
        except BatchTooLarge as error:
            return self._refuse(413, str(error), "send smaller batches")
        except BadBatch as error:
            return self._refuse(400, str(error), "only Ray should post to this port")
        except SpoolUnavailable as error:
            self._ledger.count("batches_refused")
            return web.Response(status=503, text=f"{error}\n", headers={"Retry-After": "5"})
        return web.Response()

    def _refuse(self, status: int, reason: str, hint: str) -> web.Response:
        self._ledger.count("batches_refused")
        structlog.get_logger().warning("batch_refused", status=status, reason=reason, hint=hint)
        return web.Response(status=status, text=f"{reason}\n")


async def _read(request: web.Request) -> bytes | bytearray:
    content = request.content
    if (request.content_length or 0) > MAX_BYTES:
        raise _too_large()
    body = bytearray()
    try:
        while not content.is_eof():
            async with asyncio.timeout(_STALL_SECONDS):
                body += await content.readany()
            if len(body) > MAX_BYTES:
                raise _too_large()
        body += content.read_nowait()
    except (TimeoutError, ConnectionError, web.RequestPayloadError) as error:
        raise BadBatch("the body did not arrive whole") from error
    if len(body) > MAX_BYTES:
        raise _too_large()
    return body


def _too_large() -> BatchTooLarge:
    return BatchTooLarge(f"the body is over {byte_size(MAX_BYTES)}")


def _is_loopback(peer: str | None) -> bool:
    if peer in ("127.0.0.1", "::1"):
        return True
    try:
        return ipaddress.ip_address((peer or "").removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False

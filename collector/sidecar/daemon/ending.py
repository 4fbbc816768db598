"""The last pass, the manifests after it, and the verdict."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import structlog

from collector.common.text import byte_size
from collector.sidecar.daemon.loops import survive
from collector.sidecar.daemon.parts import Parts
from collector.sidecar.ledger import is_whole

_NAMED = 5


@contextlib.asynccontextmanager
async def until(deadline: float | None, job: str) -> AsyncIterator[None]:
    """Run a step until the loop's clock reaches the deadline, and go on whatever happens."""
    with survive(job), contextlib.suppress(TimeoutError):
        async with asyncio.timeout_at(deadline):
            yield


async def write_manifests(parts: Parts, deadline: float | None) -> bool:
    """Give up on what is still behind, store the manifests, and say whether all is stored."""
    if parts.exports and parts.exports.unread:
        hint = "there was no time or room to turn them into events"
        parts.ledger.lose("export_unread", "logs/export_events", parts.exports.unread, hint=hint)
    mirror, manifests = parts.mirror, parts.manifests.keys
    left = [item for item in mirror.behind if item.key not in manifests]
    parts.manifests.finish(left)
    manifests = parts.manifests.keys
    left = [item for item in mirror.behind if item.key not in manifests]
    async with until(deadline, "manifests"):
        abandoned = set(left)
        await asyncio.gather(mirror.stop(lambda item: item not in abandoned), mirror.flush())
    return _verdict(parts, [(item.key, item.unsent) for item in left + mirror.behind])


def _verdict(parts: Parts, unsent: list[tuple[str, int]]) -> bool:
    unsent += [(str(segment.path), segment.size) for segment in parts.spool.pending]
    losses, totals = parts.ledger.losses, parts.ledger.totals
    logger = structlog.get_logger()
    if not unsent and is_whole(losses):
        logger.info(
            "stopped",
            state="complete",
            events=totals["events_accepted"],
            logs=totals["log_files"],
            store=parts.mirror.store.location,
        )
        return True
    unsent.sort(key=lambda pair: -pair[1])
    logger.error(
        "stopped",
        state="incomplete",
        unsent_objects=len(unsent) or None,
        unsent=byte_size(sum(size for _, size in unsent)) if unsent else None,
        largest=", ".join(key for key, _ in unsent[:_NAMED]),
        lost=", ".join(f"{loss.kind} {loss.what}" for loss in losses[:_NAMED]),
        hint="see the errors above; a collector on the same volume sends what is unsent",
    )
    return False

"""Multipart uploads. One that fails is aborted, since the store bills its parts until then."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from collector.stores.base import PART_BYTES, Body, Stored, StoreError
from collector.stores.remote import (
    CannotAppend,
    Unsupported,
    briefly,
    if_allowed,
    needed_to_append,
    spans,
    with_retries,
)
from collector.stores.transport import Slice, byte_range

Call = Callable[..., Awaitable[dict[str, Any]]]
Span = tuple[int, int]

MAX_PARTS = 10_000
MIN_PART_BYTES = 5 * 2**20
COPY_BYTES = 2**30  # S3 allows 5 GiB, but a retry repeats the whole part.
_SLOWEST_COPY = 4 * 2**20  # bytes a second


def plan(kept: int, size: int) -> tuple[list[Span], list[Span]]:
    """The ranges to copy from the first `kept` bytes, and the ranges to send."""
    count = min(-(-kept // COPY_BYTES), MAX_PARTS // 2)
    # The copies are of equal size, since a short last one could be too small for a part.
    copies = [(kept * index // count, kept * (index + 1) // count) for index in range(count)]
    return copies, spans(kept, size, max(PART_BYTES, -((kept - size) // (MAX_PARTS - count))))


class Uploads:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._active: set[str] = set()
        # Names whose leftover uploads, such as those of a killed process, have been aborted.
        self._swept: set[str] = set()
        # Uploads still to abort, as name and id. An id of None stands for all uploads of the name.
        self._pending_aborts: list[tuple[str, str | None]] = []

    async def write(self, name: str, body: Body, base: Stored | None = None) -> Stored:
        """Store `body`. Its start is not sent if the store can copy it from the object `base`."""
        self._active.add(name)
        try:
            if name not in self._swept:
                await self._sweep(name)
            opening = asyncio.ensure_future(self._call("CreateMultipartUpload", Key=name))
            try:
                # Cancelling this request would lose the id that an abort needs.
                upload = (await asyncio.shield(opening))["UploadId"]
                stored = await self._fill({"Key": name, "UploadId": upload}, body, base)
            except BaseException:
                await self._abandon(name, opening)
                raise
        finally:
            self._active.discard(name)
        await self.retry_aborts()
        return stored

    async def retry_aborts(self) -> None:
        """Try again the aborts that failed."""
        if self._pending_aborts:
            async with briefly():
                # Aborting all uploads of a name that is being written would abort that write too.
                while due := [p for p in self._pending_aborts if p[0] not in self._active]:
                    await self._abort_pending(due[0])

    async def _fill(self, upload: dict[str, str], body: Body, base: Stored | None) -> Stored:
        copies, sends = plan(base.size if base else 0, body.size)
        tags: list[str] = []
        if base:
            for span in copies:
                tags.append(await self._copy(upload, len(tags) + 1, span, base))
        for span in sends:
            part = {"PartNumber": len(tags) + 1, "body": Slice(body, *span)}
            tags.append((await self._step("UploadPart", **upload, **part))["ETag"])
        parts = [{"PartNumber": number, "ETag": tag} for number, tag in enumerate(tags, 1)]
        try:
            done = await self._step(
                "CompleteMultipartUpload",
                **upload,
                MultipartUpload={"Parts": parts},
                work_seconds=body.size / _SLOWEST_COPY / 8,
            )
        except Unsupported as error:
            if base:  # Some servers want all parts to be of one size.
                raise CannotAppend(str(error), op=error.op) from error
            raise
        return Stored(body.size, done["ETag"])

    async def _copy(self, upload: dict[str, str], number: int, span: Span, base: Stored) -> str:
        with needed_to_append():
            answer = await self._step(
                "UploadPartCopy",
                **upload,
                PartNumber=number,
                CopySourceRange=byte_range(*span),
                CopySourceIfMatch=base.tag,
                work_seconds=(span[1] - span[0]) / _SLOWEST_COPY,
            )
        # A server that knows no part copies may take the request for an empty part.
        if not (tag := answer.get("CopyPartResult", {}).get("ETag")):
            raise CannotAppend("the part was not copied", op="UploadPartCopy")
        return str(tag)

    async def _step(self, op: str, **params: Any) -> dict[str, Any]:
        return await with_retries(lambda: self._call(op, **params))

    async def _abandon(self, name: str, opening: asyncio.Future[dict[str, Any]]) -> None:
        pending: tuple[str, str | None] = name, None
        self._pending_aborts.append(pending)
        async with briefly():
            with contextlib.suppress(StoreError):
                upload = (await opening)["UploadId"]
                self._pending_aborts.remove(pending)
                self._pending_aborts.append(pending := (name, upload))
            # One entry for a name is enough, however long an outage lasts.
            self._pending_aborts = list(dict.fromkeys(self._pending_aborts))
            await self._abort_pending(pending)

    async def _abort_pending(self, pending: tuple[str, str | None]) -> None:
        name, upload = pending
        self._pending_aborts.remove(pending)
        try:
            await (self._abort(name, upload) if upload else self._sweep(name))
        except BaseException:
            self._pending_aborts.append(pending)
            raise

    async def _sweep(self, name: str) -> None:
        found: list[str] = []
        page: dict[str, str] = {}
        with if_allowed():
            while True:
                answer = await self._call("ListMultipartUploads", Prefix=name, **page)
                found += [u["UploadId"] for u in answer.get("Uploads", []) if u["Key"] == name]
                if not (answer.get("IsTruncated") and answer.get("NextKeyMarker") == name):
                    break
                page = {"KeyMarker": name, "UploadIdMarker": answer["NextUploadIdMarker"]}
        for upload in found:
            await self._abort(name, upload)
        self._swept.add(name)

    async def _abort(self, name: str, upload: str) -> None:
        with if_allowed():
            await self._call("AbortMultipartUpload", Key=name, UploadId=upload)

"""The store contract, in S3's operations."""

import asyncio
import contextlib
import importlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

import structlog

from collector.stores.base import PART_BYTES, Body, Conflict, Entry, NotFound, Stored, StoreError
from collector.stores.remote import Keys
from collector.stores.s3.errors import NoBucket
from collector.stores.s3.multipart import MIN_PART_BYTES, CopyRefused, Uploads
from collector.stores.s3.target import Target
from collector.stores.transport import Response, Slice, byte_range

if TYPE_CHECKING:
    from collector.stores.s3.client import Client

log = structlog.get_logger()


class S3Store:
    def __init__(self, target: Target, root: str) -> None:
        self._target = target
        self._keys = Keys(root)
        self._client: Client | None = None
        self._loading = asyncio.Lock()
        self._uploads = Uploads(self._call)
        self._copies_work = True
        self.location = self._keys.location(target.vendor.lower(), target.bucket)

    async def put(self, key: str, body: Body) -> Stored:
        name = self._keys.name(key)
        try:
            stored = await self._put(name, body)
        except NoBucket:
            stored = await self._put_in_new_bucket(name, body)
        await self._uploads.settle()
        return stored

    def can_append(self, stored: Stored) -> bool:
        return self._copies_work and stored.size >= MIN_PART_BYTES

    async def append(self, key: str, body: Body, stored: Stored) -> Stored:
        if not self.can_append(stored):
            return await self.put(key, body)
        try:
            grown = await self._uploads.write(self._keys.name(key), body, stored)
        except NoBucket:
            return await self.put(key, body)
        except CopyRefused as refusal:
            return await self._rewrite(key, body, stored, refusal)
        await self._uploads.settle()
        return grown

    async def stat(self, key: str) -> Stored:
        answer = await self._call("HeadObject", Key=self._keys.name(key))
        return Stored(answer["ContentLength"], answer["ETag"])

    async def read(self, key: str, start: int = 0, end: int | None = None) -> bytes:
        if end is not None and end <= start:
            await self.stat(key)
            return b""
        wanted = {"Range": byte_range(start, end)} if start or end else {}
        try:
            answer = await self._call("GetObject", Key=self._keys.name(key), **wanted)
        except Conflict:  # The range starts past the end.
            return b""
        response: Response = answer["Body"]
        return response.part(start, end)

    async def objects(self, prefix: str) -> AsyncIterator[Entry]:
        async for page in self._pages(Prefix=self._keys.prefix(prefix)):
            for item in page.get("Contents", []):
                if not item["Key"].endswith("/"):
                    modified = item["LastModified"].timestamp()
                    yield Entry(self._keys.key(item["Key"]), item["Size"], modified)

    async def folders(self, prefix: str) -> AsyncIterator[str]:
        parent = self._keys.prefix(prefix)
        async for page in self._pages(Prefix=parent, Delimiter="/"):
            for item in page.get("CommonPrefixes", []):
                if name := item["Prefix"][len(parent) : -1]:
                    yield name

    async def delete(self, key: str) -> None:
        with contextlib.suppress(NotFound):
            await self._call("DeleteObject", Key=self._keys.name(key))

    async def close(self) -> None:
        if self._client:
            try:
                await self._uploads.settle()
            finally:
                await self._client.close()

    async def _put(self, name: str, body: Body) -> Stored:
        if body.size > PART_BYTES:
            return await self._uploads.write(name, body)
        answer = await self._call("PutObject", Key=name, body=Slice(body))
        return Stored(body.size, answer["ETag"])

    async def _put_in_new_bucket(self, name: str, body: Body) -> Stored:
        failure = None
        try:
            await self._call("CreateBucket")
        except StoreError as error:
            failure = error  # Another node may have been quicker.
        try:
            return await self._put(name, body)
        except NoBucket as error:
            raise failure or StoreError(str(error), op=error.op, hint=error.hint) from None

    async def _rewrite(self, key: str, body: Body, old: Stored, refusal: CopyRefused) -> Stored:
        """Send everything, and stop copying unless only this object was at fault."""
        # Without the right to list, a missing source is denied too.
        was_intact = await self._peek(key) == old
        stored = await self.put(key, body)
        if self._copies_work and (was_intact or await self._peek(key) is None):
            self._copies_work = False
            log.warning(
                "store_cannot_append",
                error=str(refusal),
                hint="growing files are sent whole, and so less often; "
                + (refusal.hint if "grant" in refusal.hint else "the store lacks UploadPartCopy"),
            )
        return stored

    async def _peek(self, key: str) -> Stored | None:
        try:
            return await self.stat(key)
        except StoreError:
            return None

    async def _pages(self, **params: str) -> AsyncIterator[dict[str, Any]]:
        with contextlib.suppress(NoBucket):
            while True:
                page = await self._call("ListObjectsV2", **params)
                yield page
                if not page.get("IsTruncated"):
                    return
                params["ContinuationToken"] = page["NextContinuationToken"]

    async def _call(
        self, op: str, body: Slice | None = None, work_seconds: float = 0, **params: Any
    ) -> dict[str, Any]:
        if self._client is None:
            async with self._loading:
                # At 200m CPU the import takes seconds, in which events must still be accepted.
                module = await asyncio.to_thread(importlib.import_module, f"{__package__}.client")
            self._client = self._client or module.Client(self._target)
        if op == "UploadPartCopy":
            params["CopySource"] = {"Bucket": self._target.bucket, "Key": params["Key"]}
        return await self._client.call(op, params, body, work_seconds)

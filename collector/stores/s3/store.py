"""The store contract, in S3's operations."""

import importlib
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from collector.stores.base import PART_BYTES, Body, Stored, StoreError
from collector.stores.identity import in_background
from collector.stores.objects import Page, RemoteStore
from collector.stores.remote import understood
from collector.stores.s3.addressing import Addressing
from collector.stores.s3.listing import parse_page
from collector.stores.s3.multipart import MIN_PART_BYTES, Uploads
from collector.stores.s3.target import ENCRYPTING, Style, Target
from collector.stores.transport import Response, Slice

if TYPE_CHECKING:
    from collector.stores.s3.client import Client

# A response that lacks this field came from some other server, such as a login page.
_REQUIRED_FIELD = {
    "CompleteMultipartUpload": "ETag",
    "CreateMultipartUpload": "UploadId",
    "HeadObject": "ETag",
    "PutObject": "ETag",
    "UploadPart": "ETag",
}


class S3Store(RemoteStore):
    min_append_bytes = MIN_PART_BYTES

    def __init__(self, target: Target, root: str) -> None:
        super().__init__(target.vendor.lower(), target.bucket, root)
        self._target = target
        self._addressing = Addressing(target.addressing, target.fallback_addressing)
        self._clients: dict[Style, Client] = {}
        self._uploads = Uploads(self._call)

    async def close(self) -> None:
        try:
            await self._uploads.retry_aborts()
        finally:
            for client in list(self._clients.values()):
                await client.close()

    async def _put(self, name: str, body: Body) -> Stored:
        if body.size > PART_BYTES:
            return await self._uploads.write(name, body)
        answer = await self._call("PutObject", Key=name, body=Slice(body))
        await self._uploads.retry_aborts()
        return Stored(body.size, answer["ETag"])

    async def _append(self, name: str, body: Body, stored: Stored) -> Stored:
        return await self._uploads.write(name, body, stored)

    async def _create_bucket(self) -> None:
        if self._target.is_directory_bucket:
            hint = "create the directory bucket, or correct S3_BUCKET and S3_REGION"
            raise StoreError(f"{self._target.bucket} does not exist", op="CreateSession", hint=hint)
        await self._call("CreateBucket")

    async def _stat(self, name: str) -> Stored:
        answer = await self._call("HeadObject", Key=name)
        with understood("HeadObject", self._target.address_hint):
            return Stored(answer["ContentLength"], answer["ETag"])

    async def _get(self, name: str, wanted: str | None) -> Response:
        params: dict[str, Any] = {"Range": wanted} if wanted else {}
        response: Response = (await self._call("GetObject", Key=name, **params))["Body"]
        return response

    async def _page(self, prefix: str, delimiter: str, token: str | None) -> Page:
        given = {"Prefix": prefix, "Delimiter": delimiter, "ContinuationToken": token}
        params: dict[str, Any] = {name: value for name, value in given.items() if value}

        async def request(style: Style) -> Page:
            answer = await (await self._client(style)).call("ListObjectsV2", params)
            with understood("ListObjectsV2", self._target.address_hint):
                return parse_page(answer["Body"].body)

        return await self._addressing.send(request)

    async def _delete(self, name: str) -> None:
        await self._call("DeleteObject", Key=name)

    async def _call(
        self, op: str, body: Slice | None = None, work_seconds: float = 0, **params: Any
    ) -> dict[str, Any]:
        if op == "UploadPartCopy":
            params["CopySource"] = {"Bucket": self._target.bucket, "Key": params["Key"]}
        if op in ENCRYPTING:
            params.update(self._target.encryption)

        async def request(style: Style) -> dict[str, Any]:
            answer = await (await self._client(style)).call(op, params, body, work_seconds)
            if op in _REQUIRED_FIELD and _REQUIRED_FIELD[op] not in answer:
                message = f"not an S3 answer: it has no {_REQUIRED_FIELD[op]}"
                raise StoreError(message, op=op, hint=self._target.address_hint)
            return answer

        return await self._addressing.send(request)

    async def _client(self, style: Style) -> "Client":
        if style not in self._clients:
            # At 200m CPU the import takes seconds, in which events must still be accepted.
            module = await in_background(lambda: importlib.import_module(f"{__package__}.client"))
            if style not in self._clients:
                self._clients[style] = module.Client(replace(self._target, addressing=style))
        return self._clients[style]

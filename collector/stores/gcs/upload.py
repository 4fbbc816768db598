"""Sends a range of a body to GCS as one object."""

import json

from collector.stores.base import PART_BYTES, Body, Stored, StoreError
from collector.stores.gcs.api import ADDRESS_HINT, Api, version
from collector.stores.remote import briefly, understood, with_retries
from collector.stores.transport import Response, Slice

_OP = "objects.insert"
BINARY = "application/octet-stream"


async def upload(api: Api, name: str, body: Body, start: int = 0) -> Stored:
    if body.size - start > PART_BYTES:
        opened = await api.post(_OP, api.upload_url("resumable", name), {"contentType": BINARY})
        with understood(_OP, ADDRESS_HINT):
            session = _Session(api, opened.headers["Location"], body, start)
        return await session.run()
    if body.size > start:
        url = api.upload_url("media", name)
        response = await api.send(_OP, "POST", url, {"Content-Type": BINARY}, Slice(body, start))
    else:
        response = await _upload_nothing(api, name)
    return version(_OP, response)


async def _upload_nothing(api: Api, name: str) -> Response:
    # GCS takes an empty media upload, but gcp-storage-emulator does not.
    form = (
        f"--part\r\nContent-Type: application/json\r\n\r\n{json.dumps({'name': name})}\r\n"
        f"--part\r\nContent-Type: {BINARY}\r\n\r\n\r\n--part--"
    )
    headers = {"Content-Type": "multipart/related; boundary=part"}
    return await api.send(_OP, "POST", api.upload_url("multipart", name), headers, form.encode())


class _Session:
    """A resumable upload. Nothing of it is visible until its last byte has arrived."""

    def __init__(self, api: Api, url: str, body: Body, start: int) -> None:
        self._api = api
        self._url = url
        self._body = body
        self._start = start
        self._size = body.size - start
        # How many bytes GCS has kept. It is None after a failure, until we have asked.
        self._kept: int | None = 0

    async def run(self) -> Stored:
        try:
            while (response := await with_retries(self._advance)).status == 308:
                pass
        except BaseException:
            async with briefly():
                await self._api.send(_OP, "DELETE", self._url)
            raise
        return version(_OP, response)

    async def _advance(self) -> Response:
        kept, self._kept = self._kept, None
        if kept is None:
            response = await self._put("*", b"")
            if response.status != 308:
                return response
            kept = _kept(response)
        end = min(kept + PART_BYTES, self._size)
        piece = Slice(self._body, self._start + kept, self._start + end)
        response = await self._put(f"{kept}-{end - 1}", piece)
        if response.status == 308:
            # GCS may keep less than it was sent.
            self._kept = _kept(response)
            if not kept < self._kept < self._size:
                raise StoreError("the upload does not advance", op=_OP, hint=ADDRESS_HINT)
        return response

    async def _put(self, span: str, piece: Slice | bytes) -> Response:
        headers = {"Content-Range": f"bytes {span}/{self._size}"}
        return await self._api.send(_OP, "PUT", self._url, headers, piece)


def _kept(response: Response) -> int:
    with understood(_OP, ADDRESS_HINT):
        span = response.headers.get("Range")
        return int(span.rpartition("-")[2]) + 1 if span else 0

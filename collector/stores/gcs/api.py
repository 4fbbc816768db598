"""Authorised requests to GCS, and what its errors mean."""

import contextlib
import json
import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

from collector.common.secrets import safe_message
from collector.stores.base import Denied, Immutable, NotFound, Refused, Stored, StoreError
from collector.stores.identity import Bearer, Token, in_background
from collector.stores.remote import (
    BAD_NAME_HINT,
    BUSY_HINT,
    IMMUTABLE_HINT,
    BadCredentials,
    NoBucket,
    Retryable,
    classify_status,
    understood,
)
from collector.stores.transport import Response, Slice, Transport

ADDRESS_HINT = "check the network's path to storage.googleapis.com, and STORAGE_EMULATOR_HOST"
_CREDENTIALS_HINT = (
    "check the service account's Workload Identity, or set GOOGLE_APPLICATION_CREDENTIALS"
)
_PERMISSIONS = {
    "buckets.insert": "storage.buckets.create",
    "objects.compose": "storage.objects.get",
    "objects.insert": "storage.objects.create and storage.objects.delete",
}
# Google documents a reason for each, but an object under a hold can also get plain `forbidden`.
_IMMUTABLE = re.compile(
    r"retentionPolicyNotMet|objectUnderActiveHold|retention policy|under active [\w-]+ hold"
)


class Api:
    def __init__(self, endpoint: str, bucket: str, *, anonymous: bool = False) -> None:
        self.bucket = bucket
        self._endpoint = endpoint
        self._transport = Transport(ADDRESS_HINT)
        self._project = os.environ.get("GOOGLE_CLOUD_PROJECT") or ("any" if anonymous else None)
        self._bearer = None
        if not anonymous:
            self._bearer = Bearer(lambda: in_background(self._fetch_token), _CREDENTIALS_HINT)

    def object_url(self, name: str, verb: str = "", **query: str) -> str:
        return self._url(f"/storage/v1/b/{self.bucket}/o/{quote(name, safe='')}{verb}", query)

    def list_url(self, **query: str) -> str:
        return self._url(f"/storage/v1/b/{self.bucket}/o", query)

    def upload_url(self, kind: str, name: str) -> str:
        query = {"uploadType": kind, "name": name}
        return self._url(f"/upload/storage/v1/b/{self.bucket}/o", query)

    async def create_bucket(self) -> None:
        if not self._project:
            hint = "create the bucket, correct GCS_BUCKET, or set GOOGLE_CLOUD_PROJECT"
            raise StoreError(f"{self.bucket} does not exist", op="buckets.insert", hint=hint)
        url = self._url("/storage/v1/b", {"project": self._project})
        await self.post("buckets.insert", url, {"name": self.bucket})

    async def post(self, op: str, url: str, document: Mapping[str, Any]) -> Response:
        headers = {"Content-Type": "application/json"}
        return await self.send(op, "POST", url, headers, json.dumps(document).encode())

    async def send(
        self,
        op: str,
        method: str,
        url: str,
        headers: Mapping[str, str] | None = None,
        body: Slice | bytes = b"",
    ) -> Response:
        """A successful answer, or the 308 by which a resumable upload asks for more."""

        async def request(authorization: str = "") -> Response:
            proof = {"Authorization": authorization} if authorization else {}
            return await self._transport.send(op, method, url, {**(headers or {}), **proof}, body)

        response = await (self._bearer.send(op, request) if self._bearer else request())
        if response.status < 300 or (response.status == 308 and method == "PUT"):
            return response
        text = said = response.body.decode(errors="replace")
        with contextlib.suppress(ValueError, TypeError, KeyError):
            said = str(json.loads(text)["error"]["message"])
        kind, hint = self._classify(op, method, response.status, text)
        raise kind(safe_message(f"{response.status}: {said}"), op=op, hint=hint)

    async def close(self) -> None:
        await self._transport.close()

    def _url(self, path: str, query: Mapping[str, str]) -> str:
        given = urlencode({key: value for key, value in query.items() if value}, quote_via=quote)
        return f"{self._endpoint}{path}?{given}".removesuffix("?")

    def _classify(
        self, op: str, method: str, status: int, text: str
    ) -> tuple[type[StoreError], str]:
        if status == 401:
            return BadCredentials, _CREDENTIALS_HINT
        if status == 403 and _IMMUTABLE.search(text):
            return Immutable, IMMUTABLE_HINT
        if status == 403 and "ratelimitexceeded" in text.lower():
            return Retryable, BUSY_HINT
        if status == 403:
            needed = _PERMISSIONS.get(op, f"storage.{op}")
            hint = f"grant {needed} on {self.bucket} to the pod's service account"
            return Denied, f"create the bucket, or {hint}" if op == "buckets.insert" else hint
        if status in (404, 410) and method == "PUT":
            return StoreError, "the upload's session has ended, and a new one will start"
        if status == 404 and op in ("objects.insert", "objects.list"):
            return NoBucket, f"create the bucket {self.bucket}, or correct GCS_BUCKET"
        if status == 404:
            return NotFound, ""
        if status == 400 and "object name" in text.lower():
            return Refused, BAD_NAME_HINT
        return classify_status(status, ADDRESS_HINT)

    def _fetch_token(self) -> Token:
        # Imported here, in a thread, since Google's library takes a while to load.
        from collector.stores.gcs.credentials import find_token

        token, project = find_token()
        self._project = self._project or project
        return token


def version(op: str, response: Response) -> Stored:
    with understood(op, ADDRESS_HINT):
        resource = json.loads(response.body)
        return Stored(int(resource["size"]), str(resource["generation"]))

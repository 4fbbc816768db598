"""aiobotocore builds, signs and parses requests; our transport carries them.

Importing this module takes a while, so the store does it at its first call.
"""

import asyncio
import contextvars
import os
import time
from dataclasses import dataclass
from typing import Any

from aiobotocore.awsrequest import AioAWSResponse
from botocore import xform_name
from botocore.awsrequest import AWSPreparedRequest
from botocore.exceptions import ClientError

from collector.common.secrets import safe_message
from collector.stores import transport
from collector.stores.base import StoreError
from collector.stores.remote import BadCredentials, no_credentials
from collector.stores.s3.errors import NeedsDigest, explain
from collector.stores.s3.login import Login, log_in
from collector.stores.s3.shortcut import Shortcut
from collector.stores.s3.target import Target
from collector.stores.transport import Response, Slice, Transport


@dataclass
class _Exchange:
    """One call. botocore is never shown the body, since it would read it in threads and hash it."""

    op: str
    params: dict[str, Any]
    body: Slice | None
    work_seconds: float
    sent: bool = False
    # An error response to the shortcut. botocore parses it as if it had sent the request itself.
    refusal: Response | None = None
    response: Response | None = None


class _ReadResponse(AioAWSResponse):
    """A response of our transport, as the handler of botocore's `before-send` event returns it."""

    def __init__(self, url: str, response: Response, body: bytes | None = None) -> None:
        headers: Any = {name.lower(): value for name, value in response.headers.items()}
        super().__init__(url, response.status, headers, raw=None)
        self._body = response.body if body is None else body

    @property
    async def content(self) -> bytes:  # type: ignore[override]
        return self._body


_exchange: contextvars.ContextVar[_Exchange] = contextvars.ContextVar("exchange")


class Client:
    def __init__(self, target: Target) -> None:
        self._target = target
        ca_bundle = os.environ.get("AWS_CA_BUNDLE", "").strip()
        self._transport = Transport(target.address_hint, ca_bundle)
        # botocore would take either bundle for its own requests, so we do too.
        self._credentials_transport = Transport(
            "check the network's path to STS, HTTPS_PROXY and NO_PROXY",
            ca_bundle or os.environ.get("REQUESTS_CA_BUNDLE", "").strip(),
        )
        self._login: Login | None = None
        self._logging_in = asyncio.Lock()
        self._shortcut: Shortcut | None = None
        self._needs_digest = False

    async def call(
        self, op: str, params: dict[str, Any], body: Slice | None = None, work_seconds: float = 0
    ) -> dict[str, Any]:
        """botocore's answer. `Body` is the transport's `Response`."""
        while True:
            login = await self._log_in(op)
            has_worked = login.has_worked
            if body and self._needs_digest:
                params = {**params, "ContentMD5": body.md5()}
            try:
                async with login.in_use():
                    answer = await self._call(login, _Exchange(op, params, body, work_seconds))
            except BadCredentials:
                login.expires = 0
                # If these credentials used to work, newer ones are probably waiting: try again.
                if not has_worked:
                    raise
            except NeedsDigest:
                if not body or "ContentMD5" in params:
                    raise
                self._needs_digest = True
            else:
                login.has_worked = True
                return answer

    async def close(self) -> None:
        if self._login:
            await self._login.retire()
            self._login = None
        await self._credentials_transport.close()
        await self._transport.close()

    async def _call(self, login: Login, exchange: _Exchange) -> dict[str, Any]:
        token = _exchange.set(exchange)
        try:
            return await self._take_shortcut(login, exchange) or await self._ask(login, exchange)
        except Exception as error:
            if isinstance(error, StoreError) or (exchange.body and error is exchange.body.failure):
                raise
            raise self._explain(error, exchange) from None
        finally:
            _exchange.reset(token)

    async def _take_shortcut(self, login: Login, exchange: _Exchange) -> dict[str, Any] | None:
        shortcut, op, body = self._shortcut, exchange.op, exchange.body
        if op != "PutObject" or self._needs_digest or not (shortcut and body and login.credentials):
            return None
        credentials = await login.credentials.get_frozen_credentials()
        url, headers = shortcut.sign(exchange.params["Key"], credentials)
        response = await self._transport.send(op, "PUT", url, headers, body)
        if response.status == 200 and "ETag" in response.headers:
            return {"ETag": response.headers["ETag"]}
        exchange.refusal = response
        return None

    async def _ask(self, login: Login, exchange: _Exchange) -> dict[str, Any]:
        params = {"Bucket": self._target.bucket, **exchange.params}
        if exchange.body:
            params["ContentLength"] = exchange.body.size
        region = login.client.meta.region_name
        if exchange.op == "CreateBucket" and self._target.vendor == "S3" and region != "us-east-1":
            params["CreateBucketConfiguration"] = {"LocationConstraint": region}
        answer = await getattr(login.client, xform_name(exchange.op))(**params)
        return {**answer, "Body": exchange.response}

    async def _send(self, request: AWSPreparedRequest, **_: object) -> AioAWSResponse:
        exchange = _exchange.get()
        exchange.sent = True
        headers = _headers(request)
        made: Any = request.body or b""
        body = exchange.body if request.method == "PUT" and exchange.body else made
        response = exchange.refusal or await self._transport.send(
            exchange.op, request.method, request.url, headers, body, exchange.work_seconds
        )
        exchange.response, exchange.refusal = response, None
        if exchange.op == "PutObject" and response.status == 200:
            self._shortcut = Shortcut.learn(exchange.params["Key"], request.url, headers)
        if exchange.op == "ListObjectsV2" and response.status == 200:
            # The store parses the page itself.
            return _ReadResponse(request.url, response, b"<ListBucketResult/>")
        return _ReadResponse(request.url, response)

    async def _send_for_credentials(
        self, request: AWSPreparedRequest, **_: object
    ) -> AioAWSResponse:
        """botocore's own HTTP client knows neither SSL_CERT_FILE nor Go's rules for NO_PROXY."""
        body: Any = request.body or b""
        data = body.encode() if isinstance(body, str) else body
        try:
            response = await self._credentials_transport.send(
                "credentials", request.method, request.url, _headers(request), data
            )
        except StoreError as error:
            raise no_credentials(error, error.op, error.hint) from None
        return _ReadResponse(request.url, response)

    def _explain(self, error: Exception, exchange: _Exchange) -> StoreError:
        if not exchange.sent:
            return no_credentials(error, exchange.op, self._target.credentials_hint)
        if not isinstance(error, ClientError):
            if exchange.response and exchange.response.status >= 400:  # A proxy's error page
                said = exchange.response.body.decode(errors="replace")
                return explain(self._target, exchange.op, exchange.response.status, "", said)
            message = f"not an S3 answer: {safe_message(error)}"
            return StoreError(message, op=exchange.op, hint=self._target.address_hint)
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        details = error.response.get("Error", {})
        code, message = details.get("Code") or "", details.get("Message") or ""
        if code == "NoSuchBucket" and details.get("BucketName") not in (None, self._target.bucket):
            # The server has taken the start of the key for the bucket.
            hint = "the store needs the bucket in the path: set S3FORCE_PATH_STYLE=true"
            return StoreError(f"{code}: {details.get('BucketName')}", op=exchange.op, hint=hint)
        return explain(self._target, exchange.op, status, code, message)

    async def _log_in(self, op: str) -> Login:
        if self._login and self._login.expires > time.time():
            return self._login
        try:
            # The timeout includes the wait for the lock, so callers do not each hang in turn.
            async with asyncio.timeout(transport.STALL_SECONDS), self._logging_in:
                if self._login is None or self._login.expires <= time.time():
                    if self._login:
                        await self._login.retire()
                    self._login = await log_in(self._target, self._send, self._send_for_credentials)
                return self._login
        except Exception as error:  # Providers raise whatever their files and programs do.
            raise no_credentials(error, op, self._target.credentials_hint) from None


def _headers(request: AWSPreparedRequest) -> dict[str, str]:
    return {
        name: value.decode() if isinstance(value, bytes) else value
        for name, value in request.headers.items()
        if name != "Expect"
    }

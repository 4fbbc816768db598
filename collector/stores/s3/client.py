"""aiobotocore builds, signs and parses requests; our transport carries them.

Importing this module takes a while, so the store does it at its first call.
"""

import asyncio
import contextvars
import math
import os
import time
from dataclasses import dataclass
from typing import Any

from aiobotocore.awsrequest import AioAWSResponse
from aiobotocore.config import AioConfig
from aiobotocore.session import AioSession
from botocore import xform_name
from botocore.awsrequest import AWSPreparedRequest
from botocore.exceptions import ClientError
from botocore.loaders import create_loader

from collector.stores import transport
from collector.stores.base import StoreError
from collector.stores.remote import scrub
from collector.stores.s3.errors import BadCredentials, explain
from collector.stores.s3.target import Target
from collector.stores.transport import Response, Slice, Transport

_NO_RETRIES: Any = {"total_max_attempts": 1, "mode": "standard"}


@dataclass
class _Exchange:
    """One call. Bodies pass by botocore, which would read them in threads, and hash them."""

    op: str
    body: Slice | None
    work_seconds: float
    sent: bool = False
    response: Response | None = None


_exchange: contextvars.ContextVar[_Exchange] = contextvars.ContextVar("exchange")


@dataclass
class _Login:
    """A botocore client, which is bound to the credentials that it found when it was made."""

    client: Any
    credentials: Any
    expires: float
    has_worked: bool = False


class Client:
    def __init__(self, target: Target) -> None:
        _tidy_environment()
        self._target = target
        self._transport = Transport(target.address_hint, os.environ.get("AWS_CA_BUNDLE"))
        self._loader = create_loader()
        self._login: _Login | None = None
        self._logging_in = asyncio.Lock()

    async def call(
        self, op: str, params: dict[str, Any], body: Slice | None = None, work_seconds: float = 0
    ) -> dict[str, Any]:
        """botocore's answer. For GetObject, `Body` is the transport's `Response`."""
        while True:
            login = await self._log_in(op)
            try:
                answer = await self._call(login, _Exchange(op, body, work_seconds), params)
            except BadCredentials:
                login.expires = 0
                # Credentials that used to work have probably been replaced already.
                if not login.has_worked:
                    raise
            else:
                login.has_worked = True
                return answer

    async def close(self) -> None:
        await self._transport.close()

    async def _call(
        self, login: _Login, exchange: _Exchange, params: dict[str, Any]
    ) -> dict[str, Any]:
        op, body = exchange.op, exchange.body
        params = {"Bucket": self._target.bucket, **params}
        if op == "CreateBucket" and (region := login.client.meta.region_name) != "us-east-1":
            params["CreateBucketConfiguration"] = {"LocationConstraint": region}
        if body:
            params["ContentLength"] = body.size
        token = _exchange.set(exchange)
        try:
            answer: dict[str, Any] = await getattr(login.client, xform_name(op))(**params)
        except Exception as error:
            if isinstance(error, StoreError) or (body and error is body.failure):
                raise
            raise self._explain(error, exchange) from None
        finally:
            _exchange.reset(token)
        return answer | {"Body": exchange.response}

    def _explain(self, error: Exception, exchange: _Exchange) -> StoreError:
        if not exchange.sent:
            return self._no_credentials(error, exchange.op)
        if not isinstance(error, ClientError):
            message = f"not an S3 answer: {scrub(error)}"
            return StoreError(message, op=exchange.op, hint=self._target.address_hint)
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        said = error.response.get("Error", {})
        code, message = said.get("Code") or "", said.get("Message") or ""
        return explain(self._target, exchange.op, status, code, message)

    def _no_credentials(self, error: Exception, op: str) -> StoreError:
        message = f"no credentials: {scrub(error) or type(error).__name__}"
        return BadCredentials(message, op=op, hint=self._target.credentials_hint)

    async def _send(self, request: AWSPreparedRequest, **_: object) -> AioAWSResponse:
        exchange = _exchange.get()
        exchange.sent = True
        headers = {
            name: value.decode() if isinstance(value, bytes) else value
            for name, value in request.headers.items()
            if name != "Expect"
        }
        made: Any = request.body or b""
        body = exchange.body if request.method == "PUT" and exchange.body else made
        exchange.response = response = await self._transport.send(
            exchange.op, request.method, request.url, headers, body, exchange.work_seconds
        )
        lower = {name.lower(): value for name, value in response.headers.items()}
        return AioAWSResponse(request.url, response.status, lower, _Read(response.body))

    async def _log_in(self, op: str) -> _Login:
        try:
            # The bound covers the wait for the lock, or hung logins would add up.
            async with asyncio.timeout(transport.STALL_SECONDS), self._logging_in:
                if self._login is None or self._login.expires <= time.time():
                    self._login = await self._new_login()
                return self._login
        except StoreError:
            raise
        except Exception as error:  # Providers raise whatever their files and programs do.
            raise self._no_credentials(error, op) from None

    async def _new_login(self) -> _Login:
        target = self._target
        session = AioSession()
        session.register_component("data_loader", self._loader)
        # This one is for the clients that fetch credentials.
        half = transport.STALL_SECONDS / 2
        session.set_default_client_config(
            AioConfig(connect_timeout=half, read_timeout=half, retries=_NO_RETRIES)
        )
        expires = math.inf
        if target.credentials:
            key = await target.credentials()
            session.set_credentials(key.access_key, key.secret_key, key.token)
            expires = key.expires
        config = AioConfig(
            signature_version="s3v4",
            s3={"addressing_style": target.addressing, "payload_signing_enabled": False},
            parameter_validation=False,
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        # With a wrong region, S3 names the right one, and botocore goes there from then on.
        region = target.region or os.environ.get("AWS_REGION")
        region = region or session.get_config_variable("region") or "us-east-1"
        async with session.create_client(
            "s3", region_name=region, endpoint_url=target.endpoint, config=config
        ) as client:
            # Leaving closes only the client's own connection pool, which we never use.
            client.meta.events.register("before-send.s3", self._send)
        return _Login(client, await session.get_credentials(), expires)


@dataclass
class _Read:
    """A response that has been read to its end."""

    data: bytes

    async def read(self) -> bytes:
        return self.data


def _tidy_environment() -> None:
    # botocore takes an empty AWS_PROFILE or AWS_DEFAULT_REGION at its word, and a Secret made
    # with `echo` ends in a newline.
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        if value := os.environ[name].strip():
            os.environ[name] = value
        else:
            del os.environ[name]

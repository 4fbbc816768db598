"""Makes a botocore client, with whatever credentials can be found now."""

import math
import os
from dataclasses import dataclass
from typing import Any

from aiobotocore.config import AioConfig
from aiobotocore.session import AioSession
from botocore.loaders import Loader

from collector.stores import transport
from collector.stores.s3.target import Target


@dataclass
class Login:
    """A client is bound to the source of credentials that it found when it was made."""

    client: Any
    credentials: Any
    expires: float
    has_worked: bool = False


async def log_in(target: Target, loader: Loader) -> Login:
    _tidy_environment()
    session = AioSession()
    session.register_component("data_loader", loader)
    # These defaults also reach the clients that fetch credentials.
    patience = transport.STALL_SECONDS / 2
    session.set_default_client_config(
        AioConfig(
            connect_timeout=patience,
            read_timeout=patience,
            retries={"total_max_attempts": 1, "mode": "standard"},
        )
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
    # Given a wrong region, S3 names the right one, and botocore goes there from then on.
    region = target.region or os.environ.get("AWS_REGION")
    region = region or session.get_config_variable("region") or "us-east-1"
    # Leaving closes only the client's own connection pool, which we never use.
    async with session.create_client(
        "s3", region_name=region, endpoint_url=target.endpoint, config=config
    ) as client:
        return Login(client, await session.get_credentials(), expires)


def _tidy_environment() -> None:
    # botocore takes an empty AWS_PROFILE or AWS_DEFAULT_REGION at its word, and a Secret made
    # with `echo` ends in a newline.
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        if value := os.environ[name].strip():
            os.environ[name] = value
        else:
            del os.environ[name]

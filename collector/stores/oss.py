"""Alibaba Cloud OSS, through its S3-compatible API."""

import logging
import os
import re
import time
from typing import Any

from collector.settings import SettingsError, StoreSettings
from collector.stores.identity import RENEW_SECONDS, in_background, require
from collector.stores.remote import bucket_name, endpoint_url, region_name
from collector.stores.s3.store import S3Store
from collector.stores.s3.target import AccessKey, Target

require("alibabacloud_credentials")
# The library gives this logger a handler of its own, and logs what the token server says.
logging.getLogger("credentials").disabled = True

_ALIYUN = re.compile(r"(https?://)(?:s3\.)?oss-([a-z0-9-]+?)(-internal)?\.aliyuncs\.com")
# The default chain does not say when its keys expire, and renews them 15 minutes before.
_UNDATED_SECONDS = 600


def create(settings: StoreSettings) -> S3Store:
    return S3Store(locate(settings), settings.storage_root_dir)


def locate(settings: StoreSettings) -> Target:
    bucket = bucket_name(settings.oss_bucket, "OSS_BUCKET")
    region = region_name(settings.oss_region, "OSS_REGION").removeprefix("oss-")
    if not (settings.oss_endpoint or region):
        raise SettingsError("OSS_REGION or OSS_ENDPOINT must be set")
    endpoint = endpoint_url(settings.oss_endpoint or f"oss-{region}.aliyuncs.com", "OSS_ENDPOINT")
    if known := _ALIYUN.fullmatch(endpoint):
        # KubeRay's users have the address of the native API.
        endpoint = f"{known[1]}s3.oss-{known[2]}{known[3] or ''}.aliyuncs.com"
        region = region or known[2]
    return Target(
        bucket=bucket,
        endpoint=endpoint,
        region=region or "us-east-1",
        addressing="virtual",
        vendor="OSS",
        address_hint="check OSS_ENDPOINT, OSS_REGION and the network",
        credentials_hint=(
            "check that RRSA sets ALIBABA_CLOUD_ROLE_ARN, ALIBABA_CLOUD_OIDC_PROVIDER_ARN and "
            "ALIBABA_CLOUD_OIDC_TOKEN_FILE and that the role trusts the service account, "
            "or check ALIBABA_CLOUD_ACCESS_KEY_ID and ALIBABA_CLOUD_ACCESS_KEY_SECRET"
        ),
        credentials=lambda: in_background(_fetch_key),
    )


def _fetch_key() -> AccessKey:
    from alibabacloud_credentials import provider  # type: ignore[import-untyped]

    source: Any
    if _variable("OIDC_TOKEN_FILE"):
        source = provider.OIDCRoleArnCredentialsProvider(
            role_arn=_variable("ROLE_ARN"),
            oidc_provider_arn=_variable("OIDC_PROVIDER_ARN"),
            oidc_token_file_path=_variable("OIDC_TOKEN_FILE"),
            sts_endpoint=_variable("STS_ENDPOINT"),
        )
    elif _variable("ACCESS_KEY_ID"):
        # The chain has these too, but takes a trailing newline as part of the key.
        key = _variable("ACCESS_KEY_ID"), _variable("ACCESS_KEY_SECRET")
        return AccessKey(*key, _variable("SECURITY_TOKEN") or None, float("inf"))
    else:
        source = provider.DefaultCredentialsProvider()
    found = source.get_credentials()
    expires = found.get_expiration() or time.time() + _UNDATED_SECONDS
    return AccessKey(
        found.get_access_key_id(),
        found.get_access_key_secret(),
        found.get_security_token(),
        expires - RENEW_SECONDS,
    )


def _variable(name: str) -> str:
    return os.environ.get(f"ALIBABA_CLOUD_{name}", "").strip()

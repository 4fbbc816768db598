"""Amazon S3, and servers with the same API."""

import math
import os
import re
from dataclasses import replace
from urllib.parse import urlsplit

from collector.settings import SettingsError, StoreSettings
from collector.stores.remote import bucket_name, endpoint_url, region_name
from collector.stores.s3.store import S3Store
from collector.stores.s3.target import AccessKey, Target


def create(settings: StoreSettings) -> S3Store:
    scheme = "http" if settings.s3_disable_ssl else "https"
    endpoint = settings.s3_endpoint
    target = Target(
        bucket=bucket_name(settings.s3_bucket, "S3_BUCKET"),
        endpoint=endpoint_url(endpoint, "S3_ENDPOINT", scheme=scheme) if endpoint else None,
        region=region_name(settings.s3_region, "S3_REGION"),
        addressing="auto",
        encryption=_encryption(settings),
    )
    target = _with_addressing(target, settings.s3_force_path_style)
    return S3Store(_with_old_keys(target), settings.storage_root_dir)


def _with_addressing(target: Target, force_path_style: bool | None) -> Target:
    if force_path_style is False or target.is_directory_bucket:
        return replace(target, addressing="virtual")
    if force_path_style:
        return replace(target, addressing="path")
    # An IP address has no subdomains, and in Kubernetes BUCKET.minio would name some other Service.
    host = urlsplit(target.endpoint or "").hostname or ""
    if re.search(r"\.[a-z]", host):
        return replace(target, fallback_addressing="virtual")
    return target


def _encryption(settings: StoreSettings) -> dict[str, str]:
    kind, key = settings.s3_sse, settings.s3_sse_kms_key_id
    if not key:
        return {"ServerSideEncryption": kind} if kind else {}
    if kind == "AES256":
        raise SettingsError("RAY_COLLECTOR_S3_SSE_KMS_KEY_ID needs RAY_COLLECTOR_S3_SSE=aws:kms")
    return {"ServerSideEncryption": kind or "aws:kms", "SSEKMSKeyId": key}


def _with_old_keys(target: Target) -> Target:
    """Uses the key in the variables of KubeRay 1.6, unless AWS's own variables hold one."""
    names = ("AWS_S3ID", "AWS_S3SECRET", "AWS_S3TOKEN", "AWS_ACCESS_KEY_ID")
    key, secret, token, newer_key = (os.environ.get(name, "").strip() for name in names)
    if newer_key or not (key or secret):
        return target
    if not (key and secret):
        raise SettingsError("set both AWS_S3ID and AWS_S3SECRET, or neither")

    async def credentials() -> AccessKey:
        return AccessKey(key, secret, token or None, math.inf)

    hint = "check AWS_S3ID and AWS_S3SECRET, or unset them to use the service account's role"
    return replace(target, credentials=credentials, credentials_hint=hint)

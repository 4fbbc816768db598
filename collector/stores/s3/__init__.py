"""Amazon S3, and servers with the same API."""

from collector.settings import StoreSettings
from collector.stores.remote import bucket_name, endpoint_url, region_name
from collector.stores.s3.store import S3Store
from collector.stores.s3.target import Target


def create(settings: StoreSettings) -> S3Store:
    scheme = "http" if settings.s3_disable_ssl else "https"
    endpoint = settings.s3_endpoint
    target = Target(
        bucket=bucket_name(settings.s3_bucket, "S3_BUCKET"),
        endpoint=endpoint_url(endpoint, "S3_ENDPOINT", scheme=scheme) if endpoint else None,
        region=region_name(settings.s3_region, "S3_REGION"),
        addressing="path" if settings.s3_force_path_style else "auto",
    )
    return S3Store(target, settings.storage_root_dir)

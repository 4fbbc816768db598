"""Where an S3 client sends its requests, and the hints for its errors."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

# Where the bucket goes in a URL. With a custom endpoint, botocore's `auto` means the path.
Style = Literal["auto", "path", "virtual"]
# The operations that decide how an object is encrypted.
ENCRYPTING = ("PutObject", "CreateMultipartUpload")


@dataclass(frozen=True, repr=False)
class AccessKey:
    access_key: str
    secret_key: str
    token: str | None
    expires: float  # Unix seconds


@dataclass(frozen=True)
class Target:
    bucket: str
    endpoint: str | None
    region: str
    addressing: Style
    # Tried when the first style is refused, until either has worked.
    fallback_addressing: Style | None = None
    # botocore's parameters for server-side encryption.
    encryption: Mapping[str, str] = field(default_factory=dict)
    # The prefix of this vendor's variables and, in lower case, of its permissions and URLs.
    vendor: str = "S3"
    address_hint: str = "check S3_ENDPOINT, S3DISABLE_SSL, S3FORCE_PATH_STYLE and the network"
    credentials_hint: str = (
        "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the service account's role "
        "(AWS_ROLE_ARN, AWS_WEB_IDENTITY_TOKEN_FILE)"
    )
    # Replaces AWS's default chain. It is asked again when its key expires or is rejected.
    credentials: Callable[[], Awaitable[AccessKey]] | None = None

    @property
    def is_directory_bucket(self) -> bool:
        """Whether it is S3 Express, which has a signature, sessions and host names of its own."""
        return self.bucket.endswith(("--x-s3", "--xa-s3"))

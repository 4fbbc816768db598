"""PutObject without botocore's client, which spends most of a small upload's CPU time.

A node can hold thousands of small files at shutdown, and has 200m CPU to send them. The
shortcut repeats a request that botocore has made with success, for another key.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials
from yarl import URL

# Other schemes, such as that of directory buckets, stay with botocore.
_SCOPE = re.compile(r"AWS4-HMAC-SHA256 Credential=\S+/([^/]+)/s3/aws4_request")
_ENCRYPTION = "x-amz-server-side-encryption"


class _Signer(S3SigV4Auth):
    """Leaves the body out of the signature, so that it is read only once, as it is sent."""

    def payload(self, request: AWSRequest) -> str:
        return "UNSIGNED-PAYLOAD"


@dataclass(frozen=True)
class Shortcut:
    bucket_url: str
    region: str
    headers: dict[str, str]  # those that are the same for every key

    @classmethod
    def learn(cls, name: str, url: str, headers: Mapping[str, str]) -> "Shortcut | None":
        scope = _SCOPE.match(headers.get("Authorization", ""))
        if scope and url.endswith(quote(name)):
            same = {k: v for k, v in headers.items() if k.lower().startswith(_ENCRYPTION)}
            # Without this header, botocore spends a quarter of each signature on finding the host.
            same["Host"] = URL(url, encoded=True).host_port_subcomponent or ""
            return cls(url.removesuffix(quote(name)), scope[1], same)
        return None

    def sign(self, name: str, credentials: ReadOnlyCredentials) -> tuple[str, dict[str, str]]:
        """The URL and headers that store `name`."""
        url = self.bucket_url + quote(name)
        request = AWSRequest("PUT", url, self.headers)
        _Signer(credentials, "s3", self.region).add_auth(request)
        return url, dict(request.headers.items())

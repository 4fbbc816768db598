"""Stand-ins on loopback for GCS, Azure and OSS. Each has `port` and `env`, like an `S3Server`."""

import base64
import contextlib
import hmac
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

from tests.support.processes import free_port, missing
from tests.support.s3 import ACCESS_KEY, SECRET_KEY, http_server

ACCOUNT = "testaccount"
ACCOUNT_KEY = base64.b64encode(SECRET_KEY.encode()).decode()


@dataclass(frozen=True)
class GcsServer:
    port: int

    def env(self, bucket, port=None):
        return {
            "STORAGE_BACKEND": "gcs",
            "GCS_BUCKET": bucket,
            "STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port or self.port}",
        }


@dataclass(frozen=True)
class AzureServer:
    port: int

    def url(self, port=None):
        return f"http://127.0.0.1:{port or self.port}/{ACCOUNT}"

    def env(self, bucket, port=None):
        account = f"AccountName={ACCOUNT};AccountKey={ACCOUNT_KEY};BlobEndpoint={self.url(port)};"
        return {
            "STORAGE_BACKEND": "azureblob",
            "AZURE_STORAGE_CONTAINER": bucket,
            "AZURE_STORAGE_CONNECTION_STRING": account,
        }

    def signature(self, permissions="rwdlc"):
        """A shared access signature for the whole account."""
        fields = {
            "sp": permissions,
            "ss": "b",
            "srt": "sco",
            "st": "",
            "se": "2099-01-01T00:00:00Z",
        }
        fields |= {"sip": "", "spr": "", "sv": "2019-12-12"}
        text = "\n".join([ACCOUNT, *fields.values(), ""])
        digest = hmac.digest(SECRET_KEY.encode(), text.encode(), "sha256")
        return urlencode({k: v for k, v in fields.items() if v} | {"sig": base64.b64encode(digest)})


@dataclass(frozen=True)
class OssServer:
    """A MinIO, reached as an HTTP proxy so that BUCKET.localhost needs no look-up."""

    port: int

    def env(self, bucket, port=None):
        return {
            "STORAGE_BACKEND": "aliyunoss",
            "OSS_BUCKET": bucket,
            "OSS_ENDPOINT": f"http://localhost:{self.port}",
            "OSS_REGION": "cn-hangzhou",
            "ALIBABA_CLOUD_ACCESS_KEY_ID": ACCESS_KEY,
            "ALIBABA_CLOUD_ACCESS_KEY_SECRET": SECRET_KEY,
            "ALIBABA_CLOUD_ECS_METADATA_DISABLED": "true",
            "http_proxy": f"http://127.0.0.1:{port or self.port}",
            "no_proxy": "127.0.0.1",
        }


@contextlib.contextmanager
def gcs_server(folder):
    port = free_port()
    command = [_program("gcp-storage-emulator"), "start", "--in-memory", "--quiet"]
    command += ["--host", "127.0.0.1", "--port", port]
    with http_server(command, Path(folder) / "gcs.log", port, "/", cwd=folder):
        yield GcsServer(port)


@contextlib.contextmanager
def azurite_server(folder):
    port = free_port()
    command = [_program("azurite-blob"), "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    command += ["--inMemoryPersistence", "--blobHost", "127.0.0.1", "--blobPort", port]
    env = {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}
    with http_server(command, Path(folder) / "azurite.log", port, "/", env, cwd=folder):
        yield AzureServer(port)


def _program(name):
    return (
        shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name) or missing(name)
    )

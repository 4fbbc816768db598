"""The storage account to use, and the credentials for it."""

import base64
import hmac
import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from collector.settings import SettingsError, StoreSettings
from collector.stores import transport
from collector.stores.identity import Token, in_background
from collector.stores.remote import endpoint_url

_STRING = "AZURE_STORAGE_CONNECTION_STRING"
_URL = "AZURE_STORAGE_ACCOUNT_URL"
# What `UseDevelopmentStorage=true` stands for. Microsoft publishes this key; it guards nothing.
_AZURITE = {
    "accountname": "devstoreaccount1",
    "accountkey": "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq"
    "/K1SZFPTOtr/KBHBeksoGMGw==",
    "blobendpoint": "http://127.0.0.1:10000/devstoreaccount1",
}
_SIGNED_HEADERS = (
    "content-encoding content-language content-length content-md5 content-type date "
    "if-modified-since if-match if-none-match if-unmodified-since range"
)
_HINTS = {
    "connection_string": f"check the key or the signature in {_STRING}, and the node's clock",
    "workload_identity": "check the pod's label azure.workload.identity/use, and the federated "
    "credential behind AZURE_CLIENT_ID, AZURE_TENANT_ID and AZURE_FEDERATED_TOKEN_FILE",
    "default": "give the pod a workload or managed identity, or set AZURE_CLIENT_ID, "
    "AZURE_TENANT_ID and AZURE_CLIENT_SECRET; on a laptop, run `az login`",
}


@dataclass(frozen=True)
class Account:
    url: str
    mode: str
    name: str = ""
    key: bytes = field(default=b"", repr=False)
    signature: str = field(default="", repr=False)  # A shared access signature, as a query

    @property
    def hint(self) -> str:
        return _HINTS[self.mode]

    def shared_key(
        self, method: str, url: str, query: Mapping[str, str], headers: Mapping[str, str]
    ) -> str:
        """The Authorization header, for headers whose names are in lower case."""
        lines = [method, *(headers.get(name, "") for name in _SIGNED_HEADERS.split())]
        lines += [f"{name}:{headers[name]}" for name in sorted(headers) if name.startswith("x-ms-")]
        lines.append(f"/{self.name}{urlsplit(url).path}")
        lines += [f"{name}:{query[name]}" for name in sorted(query)]
        digest = hmac.digest(self.key, "\n".join(lines).encode(), "sha256")
        return f"SharedKey {self.name}:{base64.b64encode(digest).decode()}"

    async def fetch_token(self) -> Token:
        identity: Any = await in_background(lambda: importlib.import_module("azure.identity.aio"))
        if self.mode == "workload_identity":
            kind = identity.WorkloadIdentityCredential
        else:
            kind = identity.DefaultAzureCredential
        timeout = transport.STALL_SECONDS / 2
        # A new credential each time: one that is kept holds on to old tokens and token files.
        source = kind(connection_timeout=timeout, read_timeout=timeout, retry_total=1)
        async with source:
            token = await source.get_token("https://storage.azure.com/.default")
        return Token(token.token, token.expires_on)


def read_account(settings: StoreSettings) -> Account:
    secret = settings.azure_connection_string
    mode = settings.azure_auth_mode or ("connection_string" if secret else "default")
    if mode == "connection_string":
        if not secret:
            raise SettingsError(f"AZURE_STORAGE_AUTH_MODE={mode} needs {_STRING}")
        return _parse(secret.get_secret_value())
    if not settings.azure_account_url:
        if settings.azure_auth_mode:
            raise SettingsError(f"AZURE_STORAGE_AUTH_MODE={mode} needs {_URL}")
        raise SettingsError(f"{_STRING} or {_URL} must be set")
    url = endpoint_url(settings.azure_account_url, _URL)
    if url.startswith("http:") and urlsplit(url).hostname not in ("127.0.0.1", "localhost", "::1"):
        raise SettingsError(f"{_URL}: expected https, since a token is sent with each request")
    return Account(url, mode)


def _parse(text: str) -> Account:
    """Parses a connection string. It is a secret, so no error repeats any part of it."""
    pairs = (item.partition("=") for item in text.split(";"))
    values = {name.strip().lower(): value.strip() for name, _, value in pairs}
    if values.get("usedevelopmentstorage", "").lower() == "true":
        values = _AZURITE | values
    name, address = values.get("accountname", ""), values.get("blobendpoint")
    if not (name or address):
        raise SettingsError(f"{_STRING}: expected AccountName or BlobEndpoint in it")
    scheme = values.get("defaultendpointsprotocol", "https").lower()
    suffix = values.get("endpointsuffix", "core.windows.net")
    url = endpoint_url(address or f"{name}.blob.{suffix}", _STRING, scheme=scheme)
    if name and values.get("accountkey"):
        try:
            key = base64.b64decode(values["accountkey"], validate=True)
        except ValueError:
            raise SettingsError(f"{_STRING}: its AccountKey is cut short or not base64") from None
        return Account(url, "connection_string", name, key)
    if signature := values.get("sharedaccesssignature", "").removeprefix("?"):
        return Account(url, "connection_string", signature=signature)
    raise SettingsError(f"{_STRING}: expected AccountName and AccountKey, or SharedAccessSignature")

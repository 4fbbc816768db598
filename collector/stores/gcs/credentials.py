"""Gets a token through Google's Application Default Credentials."""

import calendar
import functools
import math
import ssl
from typing import Any

import google.auth
import requests
from google.auth.transport.requests import Request

from collector.stores import transport
from collector.stores.identity import Token

_SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"


class _SystemTrust(requests.adapters.HTTPAdapter):
    """Trusts what OpenSSL does, SSL_CERT_FILE included, on top of the bundle of `requests`."""

    def init_poolmanager(self, *args: Any, **options: Any) -> None:
        super().init_poolmanager(*args, **options, ssl_context=ssl.create_default_context())

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        return super().proxy_manager_for(proxy, **options, ssl_context=ssl.create_default_context())


def find_token() -> tuple[Token, str | None]:
    """A new token, and its project. The search is repeated, so a replaced key file is seen."""
    with requests.Session() as session:
        session.mount("https://", _SystemTrust())
        request: Any = functools.partial(Request(session), timeout=transport.STALL_SECONDS / 2)
        found: Any
        found, project = google.auth.default(scopes=[_SCOPE], request=request)
        found.refresh(request)
    expires = calendar.timegm(found.expiry.timetuple()) if found.expiry else math.inf
    return Token(found.token, expires), project

"""Parsers for the values that settings take. Each error says what is expected."""

import re
from typing import Annotated
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, BeforeValidator

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_TERM = re.compile(rf"({_NUMBER})({'|'.join(_UNITS)})")
_MAX_SECONDS = 2**63 / 1e9  # Go's limit
_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_DNS_NAME = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")


def parse_duration(value: object) -> float:
    """Seconds, from Go's form (`1m30s`) or a bare number."""
    text = str(value).strip().removeprefix("+")
    if re.fullmatch(_NUMBER, text):
        text += "s"
    if not text or _TERM.sub("", text):
        raise ValueError("expected a duration such as 30s, 1m30s or 500ms")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in _TERM.findall(text))
    if seconds > _MAX_SECONDS:
        raise ValueError("expected a shorter duration")
    return seconds


def parse_bool(value: object) -> bool:
    text = str(value).strip().lower()
    if text not in ("1", "t", "true", "0", "f", "false"):
        raise ValueError("expected true or false")
    return text in ("1", "t", "true")


def parse_list(value: object) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, (item.strip() for item in str(value).split(",")))))


def is_dashboard_uri(uri: str) -> bool:
    """Whether the URI can only name a path on the dashboard itself."""
    path = unquote(uri.partition("?")[0])
    return (
        re.fullmatch(r"/[!-~]+", uri) is not None
        and not path.startswith("//")
        and not re.search(r"[\\#]", uri)
        and not {".", ".."} & set(path.split("/"))
    )


def is_http_address(address: str) -> bool:
    """Whether it is a URL that paths can be added to."""
    try:
        parts = urlsplit(address)
        has_place = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return False
    return bool(has_place) and not re.search(r"[\s?#]", address)


def _positive(seconds: float) -> float:
    if seconds <= 0:
        raise ValueError("expected a duration above zero")
    return seconds


def _dns_name(name: str) -> str:
    if len(name) > 253 or not _DNS_NAME.fullmatch(name):
        raise ValueError("expected a Kubernetes name: lower-case letters, digits, '-' and '.'")
    return name


def _prefix(text: str) -> str:
    levels = [level for level in text.split("/") if level not in ("", ".")]
    if ".." in levels:
        raise ValueError("expected a key prefix without '..'")
    return "/".join(levels)


def _http_address(text: str) -> str:
    address = text if "://" in text else f"http://{text}"
    if not is_http_address(address):
        raise ValueError("expected an address such as http://localhost:8265")
    return address.rstrip("/")


AnyCase = BeforeValidator(lambda value: str(value).lower())
Bool = Annotated[bool, BeforeValidator(parse_bool)]
Duration = Annotated[float, BeforeValidator(parse_duration)]
Interval = Annotated[Duration, AfterValidator(_positive)]
DnsName = Annotated[str, AfterValidator(_dns_name)]
KeyPrefix = Annotated[str, AfterValidator(_prefix)]
HttpAddress = Annotated[str, AfterValidator(_http_address)]

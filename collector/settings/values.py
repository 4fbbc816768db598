"""Parsers for the values that settings take. Each error says what is expected."""

import math
import re
from typing import Annotated, Literal
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

_UNITS = {
    name: seconds
    for seconds, names in {
        1e-9: "ns",
        1e-6: "us µs μs",
        1e-3: "ms msec millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
    }.items()
    for name in names.split()
}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_TERM = re.compile(rf"({_NUMBER}) *({'|'.join(sorted(_UNITS, key=len, reverse=True))}) *")
_SIZE = re.compile(rf"({_NUMBER}) *([kmgt])(i?)b?")
_TRUE = ("1", "t", "true", "y", "yes", "on")
_FALSE = ("0", "f", "false", "n", "no", "off")
_ENCRYPTIONS = {"aes256": "AES256", "sse-s3": "AES256", "kms": "aws:kms", "sse-kms": "aws:kms"}
_MAX_SECONDS = 2**63 / 1e9  # Go's limit
_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_DNS_NAME = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")


def parse_duration(value: object) -> float:
    """Seconds, from Go's form (`1m30s`), from words (`5 min`) or from a bare number."""
    text = str(value).strip().lower().removeprefix("+")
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
    if text not in _TRUE + _FALSE:
        raise ValueError("expected true or false")
    return text in _TRUE


def parse_megabytes(value: object) -> object:
    """Whole megabytes, from a size with a unit (`1Gi`, `500 MB`). A bare number is kept."""
    text = str(value).strip().lower()
    if size := _SIZE.fullmatch(text):
        megabytes = float(size[1]) * (1024 if size[3] else 1000) ** ("kmgt".index(size[2]) - 1)
        if megabytes < 2**53:
            return math.ceil(megabytes)
    if re.search("[a-z]", text):
        raise ValueError("expected a number of megabytes, or a size such as 500Mi or 1Gi")
    return value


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
Megabytes = Annotated[int, Field(ge=1), BeforeValidator(parse_megabytes)]
Encryption = Annotated[
    Literal["AES256", "aws:kms", "aws:kms:dsse"],
    BeforeValidator(lambda text: _ENCRYPTIONS.get(text.lower(), text.lower())),
]
Interval = Annotated[Duration, AfterValidator(_positive)]
DnsName = Annotated[str, AfterValidator(_dns_name)]
KeyPrefix = Annotated[str, AfterValidator(_prefix)]
HttpAddress = Annotated[str, AfterValidator(_http_address)]

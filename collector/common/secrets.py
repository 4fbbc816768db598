"""Keeps credentials out of log lines and error messages."""

import os
import re
from collections.abc import Mapping

# Hiding a very short value would garble lines, and would show what the value is.
_SHORTEST = 6
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|_KEY|CONNECTION_STRING|^AWS_S3ID)$|^(AWS|AZURE|ALIBABA|OSS).*KEY(_ID)?$"
)
_CREDENTIAL = re.compile(
    r"(?<=://)[^/@\s]+(?=@)"  # the user and password of a URL
    r"|(?:(?<=AccountKey=)|(?<=sig=)|(?<=Signature=)|(?<=token=)|(?<=Bearer ))[^&;\s'\"]+"
    r"|(?-i:eyJ)[\w-]{8,}[\w.-]*",  # a JSON web token
    re.IGNORECASE,
)

_secrets: set[str] = set()


def keep_secret(value: str) -> None:
    """Have `scrub` hide this value from now on."""
    if len(value) >= _SHORTEST:
        _secrets.add(value)


def keep_secrets(environ: Mapping[str, str]) -> None:
    """Have `scrub` hide the value of every variable that is named like a credential."""
    for name, value in environ.items():
        if _SECRET_NAME.search(name):
            keep_secret(value.strip())


def scrub(text: str) -> str:
    """The text with known secrets, and anything shaped like a credential, replaced by `***`."""
    # Longest first, since one secret can be a part of another.
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return _CREDENTIAL.sub("***", text)


def safe_message(said: object) -> str:
    """One short line of what a server or a library said, without any credential that it echoes."""
    keep_secrets(os.environ)
    return " ".join(scrub(str(said)).split())[:400]

"""Hides the values of `env_vars`, wherever Ray repeats them: in JSON, in JSON strings, in text."""

import json
import re

import msgspec
from msgspec import Raw

PLACEHOLDER = "<redacted>"
_NAMES = ("env_vars", "envVars")
_HIDDEN = Raw(msgspec.json.encode(PLACEHOLDER))
_MAX_DEPTH = 48
# A mapping in a command line or a Python repr. An unclosed one is hidden to the end of the text.
_IN_TEXT = re.compile(
    r"""(env(?:_v|V)ars\\*["']?\s*+[:=]\s*+)"""
    r"""\{(?:"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|[^}])*+\}?""",
    re.DOTALL,
)
_object = msgspec.json.Decoder(dict[str, Raw]).decode
_array = msgspec.json.Decoder(list[Raw]).decode
_encode = msgspec.json.encode


def mentions(data: bytes) -> bool:
    return b"env_vars" in data or b"envVars" in data


def count_mentions(data: bytes) -> int:
    count = 0
    for name in (b"env_vars", b"envVars"):
        # On long data, `rfind` is three times as fast as `find` and `count`.
        end = len(data)
        while (end := data.rfind(name, 0, end)) >= 0:
            count += 1
    return count


def redact(data: bytes) -> bytes:
    """The data with every value hidden. JSON stays JSON; data with nothing to hide is unchanged."""
    return _document(data, 0)


def _document(data: bytes, depth: int) -> bytes:
    if not mentions(data):
        return data
    try:
        value = data.strip()
        hidden = _value(value, depth)
        return data if hidden == value else hidden
    except (ValueError, RecursionError):
        pass
    try:
        # Python writes NaN and lone surrogates, which strict parsers refuse.
        loose = json.loads(data.decode(errors="replace"), parse_constant=lambda _: None)
        return _value(json.dumps(loose, ensure_ascii=False).encode(errors="replace"), depth)
    except (ValueError, RecursionError):
        text = _IN_TEXT.sub(rf'\1"{PLACEHOLDER}"', data.decode(errors="surrogateescape"))
        return text.encode(errors="surrogateescape")


def _value(data: bytes, depth: int) -> bytes:
    """Opens only the parts that mention the name, so a large answer costs little memory."""
    if not mentions(data):
        return data
    if depth > _MAX_DEPTH:
        return bytes(_HIDDEN)
    if data.startswith(b"{"):
        fields = _object(data)
        hidden = {
            name: _variables(raw) if name in _NAMES else Raw(_value(bytes(raw), depth + 1))
            for name, raw in fields.items()
        }
        return data if hidden == fields else _encode(hidden)
    if data.startswith(b"["):
        items = _array(data)
        kept = [Raw(_value(bytes(raw), depth + 1)) for raw in items]
        return data if kept == items else _encode(kept)
    text = msgspec.json.decode(data, type=str).encode()
    clean = _document(text, depth + 1)
    return data if clean == text else _encode(clean.decode())


def _variables(raw: Raw) -> Raw:
    data = bytes(raw)
    if not data.startswith(b"{"):
        return raw if data in (b"null", b"[]", b'""') else _HIDDEN
    variables = _object(data)
    hidden = dict.fromkeys(variables, _HIDDEN)
    return raw if hidden == variables else Raw(_encode(hidden))

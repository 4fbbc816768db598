"""Hides secrets wherever Ray repeats them: in JSON, in JSON strings and in text.

The secrets are the values of `env_vars`, and the user info and signed query values of URLs. Only
the places that hold one are decoded and rewritten, so a large input costs little time or memory.
"""

import io
import json
import re
import sys
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Raw

PLACEHOLDER = b"<redacted>"
_HIDDEN = b'"%b"' % PLACEHOLDER
_KEYS = (b'"env_vars"', b'"envVars"')
_MAX_DEPTH = 16  # of JSON within a string within JSON

# The name with a colon or equals sign after it, however often it has been escaped.
_ASSIGNMENT = re.compile(rb"""env(?:_v|V)ars[\\"']*+(?:[nrt\s\\])*+[:=]""")
# A mapping in a command line or a Python repr. An unclosed one is hidden to the end of the text.
_IN_TEXT = re.compile(
    rb"""env(?:_v|V)ars\\*["']?\s*+[:=]\s*+"""
    rb"""(\{(?:"(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?|[^}])*+\}?)""",
    re.DOTALL,
)
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
# A quote inside a string has a backslash before it, and one that opens a string never has.
_UP_TO_LAST_OPENING_QUOTE = re.compile(rb'.*"(?<!\\")', re.DOTALL)
_COLON = re.compile(rb"\s*+:\s*+")
_SCALAR = re.compile(rb"%b|[\w.+-]++" % _STRING.pattern)
_NEXT_BRACKET = re.compile(rb'(?:[^"{}\[\]]++|%b)*+.' % _STRING.pattern)

# These patterns never split an escape or pass a quote, so they work on JSON without decoding it.
_USER_INFO = re.compile(
    rb"""://(
        # A user and a password. People leave a slash in the password as it is, but digits and
        # then a slash are a port.
        (?:[^\s"\\<>/?\#:\[]++|\\++u\w{4})*+ : (?!\d++(?:[/?\#,]))
        (?:[^\s"\\<>@:]++|:(?!//)|\\++u\w{4})*+ (?:@[^\s"\\<>@/?\#]*+(?=@))*+
        # A token alone. After these schemes it is a login name or an Azure container instead.
      | (?<!ssh://)(?<!abfs://)(?<!abfss://)(?<!wasb://)(?<!wasbs://)
        (?:[^\s"\\<>/?\#]|\\++u\w{4})+
    )@""",
    re.VERBOSE,
)
_QUERY = re.compile(rb'\?[\w.%-]++=(?:[^\s"\\]|\\++u0026)*+')
_SIGNED_VALUE = re.compile(
    rb"(?:[?&;]|\\u0026)(?:sig|[\w.-]{0,40}"
    rb"(?:signature|credential|token|secret|password|passwd|key|keyid|auth))="
    rb"""([^\s"'\\<&;#]++)""",
    re.IGNORECASE,
)

# The start and end of a stretch of the input, and what replaces it.
_Edit = tuple[int, int, bytes]


def redact(data: bytes) -> bytes:
    """The data with each secret hidden. JSON stays JSON. Data that has none is unchanged."""
    data = _redact_variables(data, 0)  # Rebinding frees a large input before the next copy.
    return redact_urls(data)


def redact_urls(data: bytes) -> bytes:
    """The URL half of `redact`. It is fast, and also takes several lines of JSON at once."""
    if b"@" in data:
        data = _edited(data, ((*m.span(1), PLACEHOLDER) for m in _USER_INFO.finditer(data)))
    if b"?" in data:
        queries = (query.span() for query in _QUERY.finditer(data))
        values = (value for span in queries for value in _SIGNED_VALUE.finditer(data, *span))
        data = _edited(data, ((*value.span(1), PLACEHOLDER) for value in values))
    return data


def count_mentions(data: bytes) -> int:
    """How often the name `env_vars` occurs, in either spelling."""
    count = 0
    for name in (b"env_vars", b"envVars"):
        # On long data, `rfind` is three times as fast as `find` and `count`.
        end = len(data)
        while (end := data.rfind(name, 0, end)) >= 0:
            count += 1
    return count


def _redact_variables(data: bytes, depth: int) -> bytes:
    if not _ASSIGNMENT.search(data):
        return data
    if depth > _MAX_DEPTH:
        return PLACEHOLDER
    if _is_json(data):
        return _edited(data, _edits_in_json(data, depth))
    return _edited(data, ((*match.span(1), _HIDDEN) for match in _IN_TEXT.finditer(data)))


def _is_json(data: bytes) -> bool:
    def is_valid(text: bytes) -> bool:
        try:
            msgspec.json.decode(text, type=Raw)
        except (ValueError, RecursionError):
            return False
        return True

    # Python writes NaN, Infinity and lone surrogates, which strict parsers refuse.
    return is_valid(data) or (
        data[:64].lstrip().startswith((b"{", b"[", b'"'))
        and is_valid(data.replace(b"NaN", b"0").replace(b"Infinity", b"0").replace(b"ud", b"u0"))
    )


def _edits_in_json(data: bytes, depth: int) -> Iterator[_Edit]:
    """In JSON the name is always inside a string: either a key, or text with a mapping in it."""
    end = 0
    while found := _ASSIGNMENT.search(data, end):
        start = _end_of(_UP_TO_LAST_OPENING_QUOTE, data, end, found.start()) - 1
        end = _end_of(_STRING, data, start)
        if data.startswith(_KEYS, start) and (colon := _COLON.match(data, end)):
            start, end = colon.end(), _end_of_value(data, colon.end())
            if hidden := _hidden_values(data[start:end]):
                yield start, end, hidden
        else:
            text = _unquoted(memoryview(data)[start:end])
            if (clean := _redact_variables(text, depth + 1)) != text:
                yield start, end, _quoted(clean)


def _end_of(pattern: re.Pattern[bytes], data: bytes, start: int, limit: int = sys.maxsize) -> int:
    match = pattern.match(data, start, limit)
    assert match  # The data is valid JSON.
    return match.end()


def _end_of_value(data: bytes, start: int) -> int:
    if data[start] not in b"{[":
        return _end_of(_SCALAR, data, start)
    end, depth = start + 1, 1
    while depth:
        end = _end_of(_NEXT_BRACKET, data, end)
        depth += 1 if data[end - 1] in b"{[" else -1
    return end


def _hidden_values(value: bytes) -> bytes | None:
    """The mapping with its names only, or None if it has nothing to hide."""
    if value in (b"null", b"[]", b'""'):
        return None
    try:
        variables = msgspec.json.decode(value, type=dict[str, Raw])
    except (ValueError, RecursionError):
        return _HIDDEN
    hidden = dict.fromkeys(variables, Raw(_HIDDEN))
    return None if hidden == variables else msgspec.json.encode(hidden)


def _unquoted(string: memoryview) -> bytes:
    try:
        text = msgspec.json.decode(string, type=str)
    except ValueError:
        text = json.loads(str(string, errors="replace"))
    return text.encode(errors="replace")


def _quoted(text: bytes) -> bytes:
    # Latin-1 passes the bytes through. Real decoding would take four times the memory as soon as
    # the text holds one emoji.
    return json.dumps(text.decode("latin-1"), ensure_ascii=False).encode("latin-1")


def _edited(data: bytes, edits: Iterable[_Edit]) -> bytes:
    result, view, done = io.BytesIO(), memoryview(data), 0
    for start, end, replacement in edits:
        result.writelines((view[done:start], replacement))
        done = end
    if not done:
        return data
    result.write(view[done:])
    return result.getvalue()

"""The events in one object: JSON lines or a JSON array, gzipped or not, in either key style."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from collector.history.index.schema import Event
from collector.history.unpacking import BrokenObject, sliced, unpacked
from collector.history.values import BAD_JSON
from collector.rayio.events.casing import to_camel

_BLOCK_EVENTS = 500
_MAX_LINE_BYTES = 128 * 2**20
_MAX_ARRAY_BYTES = 2**30

# Not strict, because Ray writes 64-bit integers as strings.
_DECODER = msgspec.json.Decoder(Event, strict=False)


def decode_object(data: bytes) -> Iterator[Sequence[Event | None]]:
    """Short lists of events, with None for a bad line. Raises `BrokenObject` where it must stop."""
    pieces = unpacked(data)
    first = next((piece for piece in pieces if piece.strip()), b"")
    pieces = itertools.chain([first], pieces)
    if first.lstrip().startswith(b"["):
        whole = _joined(pieces)
        try:
            items = msgspec.json.decode(whole, type=list[msgspec.Raw])
        except BAD_JSON:
            # It may as well be JSON lines, of which the first is bad.
            if b"\n{" not in whole:
                raise BrokenObject("the JSON array is cut short or malformed") from None
            pieces = sliced(whole)
        else:
            for start in range(0, len(items), _BLOCK_EVENTS):
                yield [_decode(item) for item in items[start : start + _BLOCK_EVENTS]]
            return
    for block in _whole_lines(pieces):
        yield _decode_lines(block)


def _decode_lines(block: bytes) -> Sequence[Event | None]:
    try:
        return _DECODER.decode_lines(block)
    except BAD_JSON:
        return [_decode(line) for line in block.split(b"\n") if line and not line.isspace()]


def _decode(line: bytes | msgspec.Raw) -> Event | None:
    try:
        return _DECODER.decode(line)
    except BAD_JSON:
        pass
    # KubeRay stores the snake_case that Ray can be told to send.
    try:
        return msgspec.convert(to_camel(msgspec.json.decode(line)), Event, strict=False)
    except BAD_JSON:
        return None


def _joined(pieces: Iterable[bytes]) -> bytes:
    whole = bytearray()
    for piece in pieces:
        whole += piece
        if len(whole) > _MAX_ARRAY_BYTES:
            raise BrokenObject("the JSON array is larger than 1 GiB")
    return bytes(whole)


def _whole_lines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    unfinished = bytearray()
    for piece in pieces:
        lines, newline, rest = piece.rpartition(b"\n")
        if newline:
            yield b"".join((unfinished, lines))
            unfinished.clear()
        unfinished += rest
        if len(unfinished) > _MAX_LINE_BYTES:
            raise BrokenObject("a line is longer than 128 MiB")
    yield bytes(unfinished)

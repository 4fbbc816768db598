"""Cuts a POST body into its events, without building them."""

import contextlib
import itertools

import msgspec
from msgspec import Raw

MAX_BYTES = 64 * 2**20
MAX_EVENTS = 100_000
# Up to this many commas, a list of every element is small whatever the body holds.
_FEW_COMMAS = 500_000
_elements = msgspec.json.Decoder(list[Raw]).decode


class BadBatch(Exception):
    """The body as a whole cannot be read."""


class BatchTooLarge(BadBatch):
    pass


def split(body: bytes | bytearray) -> list[Raw]:
    """Each element of the JSON array, on one line."""
    try:
        if len(body) > 4 * _FEW_COMMAS and body.count(b",") > _FEW_COMMAS:
            _count(body)
        if b"\n" in body or b"\r" in body:
            body = msgspec.json.format(body, indent=-1)
        elements = _elements(body)
    except RecursionError as error:
        raise BadBatch("the body is nested too deeply") from error
    except ValueError as error:
        raise BadBatch(f"the body is not a JSON array: {error}") from error
    if len(elements) > MAX_EVENTS:
        raise _too_many()
    return elements


def _count(body: bytes | bytearray) -> None:
    """Stop at the limit: 64 MiB of `[0,0,…]` would take gigabytes to hold as a list."""
    counter = itertools.count(1)

    class Counted(msgspec.Struct):
        def __post_init__(self) -> None:
            if next(counter) > MAX_EVENTS:
                raise _too_many()

    try:
        msgspec.json.decode(body, type=list[Counted])
    except msgspec.ValidationError as error:
        with contextlib.suppress(msgspec.ValidationError):
            # Passes for an object, which the caller then refuses for what it is.
            msgspec.json.decode(body, type=Counted)
            return
        raise BatchTooLarge(f"a batch this large may hold only objects: {error}") from error


def _too_many() -> BatchTooLarge:
    return BatchTooLarge(f"a batch may hold {MAX_EVENTS} events at most")

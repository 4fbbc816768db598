"""Cuts a POST body into its events, without building them."""

import msgspec
from msgspec import Raw

from collector.rayio.json_array import Splitter

MAX_EVENTS = 100_000  # in one call
_elements = msgspec.json.Decoder(list[Raw]).decode


class BadBatch(Exception):
    """The body cannot be read."""


class BatchTooLarge(BadBatch):
    """It has more elements for its size than a batch of real events can have."""


def split(body: bytes) -> list[Raw]:
    """Each element of the JSON array, on one line."""
    try:
        if _has_line_breaks(body):
            body = msgspec.json.format(body, indent=-1)
        return _checked(_elements(body))
    except RecursionError as error:
        raise BadBatch("the body is nested too deeply") from error
    except ValueError as error:
        raise _not_an_array(error) from error


class Stream:
    """As `split`, for a body that is too large to hold, and so comes in blocks."""

    def __init__(self) -> None:
        self._splitter = Splitter()
        self._has_begun = False

    @property
    def left_out(self) -> list[int]:
        """The size of each event that was too large."""
        return self._splitter.left_out

    def feed(self, block: bytes, *, is_last: bool) -> list[Raw]:
        """The events that this block completes."""
        if not self._has_begun:
            block = block.lstrip()
            if not block.startswith(b"["):
                raise _not_an_array("it does not begin with a bracket")
            block, self._has_begun = block[1:], True
        try:
            pieces = self._splitter.feed(block, is_last=is_last)
        except ValueError as error:
            raise _not_an_array(error) from error
        if rest := self._splitter.rest:
            if rest.strip():
                raise _not_an_array("something follows its closing bracket")
            rest.clear()
        events: list[Raw] = []
        for piece in pieces:
            events += split(piece.text) if _has_line_breaks(piece.text) else piece.elements
        return _checked(events)


def _has_line_breaks(text: bytes) -> bool:
    return b"\n" in text or b"\r" in text


def _checked(elements: list[Raw]) -> list[Raw]:
    if len(elements) > MAX_EVENTS:
        raise BatchTooLarge(f"the body has over {MAX_EVENTS} elements too small to be events")
    return elements


def _not_an_array(cause: object) -> BadBatch:
    return BadBatch(f"the body is not a JSON array: {cause}")

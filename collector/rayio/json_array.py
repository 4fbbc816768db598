"""Cuts a JSON array into its elements as its bytes arrive, so that it is never held whole."""

import re
from dataclasses import dataclass

import msgspec
from msgspec import Raw

MAX_ELEMENT_BYTES = 8 * 2**20
_MAX_DEPTH = 10_000

_IN_STRING = rb'(?:[^"\\]++|\\.)*+'
_REST_OF_STRING = re.compile(_IN_STRING, re.DOTALL)
# Each passes over what cannot end an element: between the elements, and within one.
_BETWEEN = re.compile(rb'(?:[^"{}\[\],]++|"%b")*+' % _IN_STRING, re.DOTALL)
_WITHIN = re.compile(rb'(?:[^"{}\[\]]++|"%b")*+' % _IN_STRING, re.DOTALL)
_FIRST_KEY = re.compile(rb'\[\s*+(\{\s*+"\w{1,64}")')
_decode = msgspec.json.Decoder(list[Raw]).decode


@dataclass(frozen=True, slots=True)
class Piece:
    """Consecutive whole elements."""

    text: bytes  # as a JSON array of their own
    elements: list[Raw]


class Splitter:
    """Takes what follows an array's opening bracket. Raises `ValueError` where that is no JSON.

    It holds at most one unfinished element. One over `MAX_ELEMENT_BYTES` is left out.
    """

    def __init__(self) -> None:
        self.rest: bytearray | None = None  # what follows the closing bracket, once that has come
        self.left_out: list[int] = []  # the size of each element that was too large
        self._buffer = bytearray(b"[")
        self._is_first = True
        self._discarded = 0  # bytes of the unfinished element, if it is being left out
        # How far `_scan` has come, and what it is inside of there.
        self._position = 1
        self._depth = 0
        self._in_string = False

    def feed(self, block: bytes, *, is_last: bool = False) -> list[Piece]:
        """The elements that this block completes."""
        if self.rest is not None:
            self.rest += block
            return []
        self._buffer += block
        pieces = self._cut_by_guess(len(self._buffer) - len(block))
        # Only the scan finds the array's end, so that may be noticed one block late.
        if is_last or not pieces:
            pieces += self._cut_by_scan()
        if is_last and self.rest is None:
            raise ValueError("it ends before its closing bracket")
        return pieces

    def _cut_by_guess(self, new_from: int) -> list[Piece]:
        """The fast way: cut before the last object that begins as the first one does.

        The guess is safe, because what precedes the comma parses as an array only if the comma
        is really between two elements.
        """
        buffer = self._buffer
        first = None if self._discarded else _FIRST_KEY.match(buffer)
        # An element that has grown this much needs its size checked, which the scan does.
        if not first or len(buffer) > MAX_ELEMENT_BYTES:
            return []
        start = buffer.rfind(first[1], max(new_from, first.end()))
        comma = buffer.rfind(b",", first.end(), max(start, 0))
        try:
            return [self._take(comma)] if comma > 0 else []
        except ValueError:
            return []

    def _cut_by_scan(self) -> list[Piece]:
        """The exact way, which follows every string and bracket, and is ten times slower."""
        pieces, cut = [], 0
        while (end := self._scan()) and self.rest is None:
            size = self._discarded + end - cut - 1
            is_closing = self._buffer[end] != ord(",")
            if size > MAX_ELEMENT_BYTES:  # Only the first element of a block can be so large.
                self.left_out.append(size)
                self._drop(end)
            elif is_closing:
                pieces.append(self._take(end, may_be_empty=self._is_first))
            else:
                cut = end
            if is_closing:
                self.rest, cut = self._buffer[1:], 0
                del self._buffer[1:]
        if cut:
            scanned = self._position - cut, self._depth, self._in_string
            pieces.append(self._take(cut))
            self._position, self._depth, self._in_string = scanned
        if self._discarded + len(self._buffer) - 1 > MAX_ELEMENT_BYTES:
            self._discarded += self._position - 1
            del self._buffer[1 : self._position]
            self._position = 1
        return pieces

    def _scan(self) -> int:
        """The place of the next comma or bracket that ends an element, or 0 if none has come."""
        buffer = self._buffer
        while True:
            within = _REST_OF_STRING if self._in_string else _WITHIN if self._depth else _BETWEEN
            passed = within.match(buffer, self._position)
            assert passed  # These patterns also match nothing.
            self._position = at = passed.end()
            if at == len(buffer) or buffer[at] == ord("\\"):  # The block ends within an escape.
                return 0
            self._position += 1
            if buffer[at] == ord('"'):
                self._in_string = not self._in_string
            elif buffer[at] in b"{[":
                self._depth += 1
                if self._depth > _MAX_DEPTH:
                    raise ValueError("it is nested too deeply")
            elif self._depth:
                self._depth -= 1
            elif buffer[at] == ord("}"):
                raise ValueError("a closing brace matches nothing")
            else:
                return at

    def _take(self, end: int, *, may_be_empty: bool = False) -> Piece:
        text = b"".join((memoryview(self._buffer)[:end], b"]"))
        try:
            elements = _decode(text)
        except RecursionError as error:
            raise ValueError("it is nested too deeply") from error
        if not (elements or may_be_empty):
            raise ValueError("a comma has no element beside it")
        self._drop(end)
        return Piece(text, elements)

    def _drop(self, end: int) -> None:
        """Forget all up to and including this comma or bracket."""
        del self._buffer[1 : end + 1]
        self._position, self._depth, self._in_string = 1, 0, False
        self._is_first, self._discarded = False, 0

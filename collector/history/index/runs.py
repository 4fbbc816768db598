"""A run is a file of JSON lines, sorted by task id, of which any range is quick to read.

Each line starts with `{"id":"` and its task id, of 8 digits or more. The file has the size of a
table, the table, and then the lines in small blocks. A block has a mark for each line, which is the
start of its id, and then the compressed lines. A search unpacks only blocks with the right marks.
"""

import bisect
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import msgspec
from isal import isal_zlib

AFTER_EVERY_ID = "g"

_START = b'{"id":"'
_MARK_BYTES = 8
_MARK = slice(len(_START), len(_START) + _MARK_BYTES)
_BLOCK_BYTES = 32 * 2**10
_BLOCKS_AT_ONCE = 8
_SIZE_BYTES = 4


class Table(msgspec.Struct, gc=False):
    """Each list has an item for each block."""

    ids: list[str]  # of its first line
    lines: list[int]
    sizes: list[int]  # of its lines
    ends: list[int]  # in the file, counted from the end of the table


class Damaged(OSError):
    """The file is not as it was written."""


_TABLE = msgspec.msgpack.Decoder(Table)


def packed(lines: list[bytes]) -> bytes:
    """The content of a run with these lines, which end without a newline."""
    lines.sort()
    table, blocks, first, end = Table([], [], [], []), [], 0, 0
    offsets = [0, *itertools.accumulate(map(len, lines))]
    while first < len(lines):
        after = max(first + 1, bisect.bisect(offsets, offsets[first] + _BLOCK_BYTES) - 1)
        some = lines[first:after]
        text = b"\n".join([*some, b""])
        blocks.append(b"".join([line[_MARK] for line in some]) + isal_zlib.compress(text, 1))
        table.ids.append(_id_of(some[0]).decode())
        table.lines.append(len(some))
        table.sizes.append(len(text))
        table.ends.append(end := end + len(blocks[-1]))
        first = after
    head = msgspec.msgpack.encode(table)
    return b"".join([len(head).to_bytes(_SIZE_BYTES), head, *blocks])


def table_of(path: str) -> Table:
    with open(path, "rb") as file:
        return _table(file)


def between(path: str, low: str, high: str) -> Iterator[bytes]:
    """The lines from the id `low` to just before `high`, a few at a time."""
    for _, body, is_outer in _blocks(path, low, high):
        text = _inflated(path, body)
        yield text[_place(text, low) : _place(text, high)] if is_outer else text


class Search:
    """For the lines of some task ids, of which there is at least one."""

    def __init__(self, task_ids: Iterable[str]) -> None:
        self._ids = {task_id.encode() for task_id in task_ids}
        self._range = min(self._ids).decode(), max(self._ids).decode() + "0"
        marks = b"".join(task_id[:_MARK_BYTES] for task_id in self._ids)
        self._marks = set(memoryview(marks).cast("Q"))

    def lines(self, path: str) -> Iterator[bytes]:
        for marks, body, _ in _blocks(path, *self._range):
            if not self._marks.isdisjoint(marks):
                lines = _inflated(path, body).split(b"\n")
                marked = itertools.compress(lines, map(self._marks.__contains__, marks))
                lines = [line for line in marked if _id_of(line) in self._ids]
                yield from lines


def _id_of(line: bytes) -> bytes:
    return line[len(_START) : line.index(b'"', len(_START))]


def _blocks(path: str, low: str, high: str) -> Iterator[tuple[memoryview, memoryview, bool]]:
    """The marks and the body of each block in the range, and whether it may reach beyond that.

    Little is held in between, and no open file, since a reader may be in a thousand runs at once.
    """
    with open(path, "rb") as file:
        table, start = _table(file), file.tell()
    first = max(0, bisect.bisect_left(table.ids, low) - 1)
    after = bisect.bisect_left(table.ids, high)
    counts, offsets = table.lines[first:after], [0, *table.ends][first : after + 1]
    del table
    for group in range(0, len(counts), _BLOCKS_AT_ONCE):
        ends = offsets[group : group + _BLOCKS_AT_ONCE + 1]
        with open(path, "rb", buffering=0) as file:
            data = memoryview(os.pread(file.fileno(), ends[-1] - ends[0], start + ends[0]))
        for number, (begin, end) in enumerate(itertools.pairwise(ends), group):
            block, cut = data[begin - ends[0] : end - ends[0]], _MARK_BYTES * counts[number]
            yield block[:cut].cast("Q"), block[cut:], number in (0, len(counts) - 1)


def _table(file: BinaryIO) -> Table:
    size, whole = int.from_bytes(file.read(_SIZE_BYTES)), os.fstat(file.fileno()).st_size
    try:
        table = _TABLE.decode(file.read(min(size, whole)))
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise Damaged(f"{file.name} is damaged") from None
    if file.tell() + sum(table.ends[-1:]) != whole:
        raise Damaged(f"{file.name} is cut short")
    return table


def _inflated(path: str, body: memoryview) -> bytes:
    try:
        return isal_zlib.decompress(body, bufsize=2 * _BLOCK_BYTES)
    except isal_zlib.error:  # type: ignore[misc]  # its stub has the wrong type
        raise Damaged(f"{path} is damaged") from None


def _place(text: bytes, task_id: str) -> int:
    """Where the first line starts whose id is not below this one."""
    low, high, key = 0, len(text), _START + task_id.encode()
    while low < high:
        start = text.rfind(b"\n", 0, (low + high) // 2) + 1
        if text[start : start + len(key)] < key:
            low = text.index(b"\n", start) + 1
        else:
            high = start
    return low

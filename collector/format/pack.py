"""A pack: one object of a node's journal, with new bytes of many files. See docs/stored-format.md.

RAYPACK1 | the index's length, 4 bytes | the index, gzipped JSON | blocks, each gzipped
"""

import struct
from collections.abc import Iterable
from typing import Protocol

import msgspec
from isal import isal_zlib

from collector.format import layout

# A piece carries the checksum of this many bytes before it, which ties it to its file.
CHECK_BYTES = 256
PIECE_BYTES = 2**20

_MAGIC = b"RAYPACK1"
_FRONT = struct.Struct(f">{len(_MAGIC)}sI")
_GZIP = 31
# Small pieces share a block, since they compress far better together.
_BLOCK_BYTES = 128 * 2**10
_MAX_INDEX_BYTES = 128 * 2**20
_MAX_FILE_BYTES = 2**46


class BadPack(Exception):
    """The pack is torn, damaged or no pack at all."""


class Piece(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A range of a file, and where its bytes are."""

    offset: int
    length: int
    check: int
    # On the wire, an empty name means the pack of this index, and `block` then counts from the
    # index's end. `decode` fills both in.
    pack: str
    block: int
    block_size: int
    start: int  # within the block, once it is unpacked

    @property
    def end(self) -> int:
        return self.offset + self.length


class Record(msgspec.Struct, array_like=True, gc=False):
    """What the journal says of one file."""

    path: str
    # A file that is rewritten gets a new generation, which cancels the pieces of the one before.
    generation: int = 0
    # How many bytes of this generation the plain object holds. None if it holds other content.
    checkpoint: int | None = 0
    size: int = 0  # where the last piece ends
    pieces: list[Piece] = []
    checksum: int = 0  # lets a restarted collector tell whether the file has only grown
    full_size: int = 0  # set for a file that is of no use in part, such as a JSON answer

    @property
    def is_checkpointed(self) -> bool:
        """Whether the plain object has all that the journal has."""
        return self.checkpoint is not None and self.checkpoint >= self.size


class Index(msgspec.Struct, omit_defaults=True):
    records: list[Record] = []
    # The rest is only in packs of level 0, so that the newest of those leads a reader to all else.
    chain: list[str] = []  # the packs that make up the journal before this one, oldest first
    # For each top folder with bytes that no checkpoint holds, the time of the first such pack.
    since: dict[str, int] = {}
    manifest: msgspec.Raw = msgspec.Raw()


class Readable(Protocol):
    def read(self, start: int, end: int) -> bytes: ...


class Builder:
    """Collects pieces, and compresses them as they come."""

    def __init__(self) -> None:
        self._blocks: list[bytes] = []
        self._packed = 0
        self._block = bytearray()
        self._in_block: list[tuple[Record, int, int, int, int]] = []

    @property
    def size(self) -> int:
        """An upper bound on the bytes of the blocks so far."""
        return self._packed + len(self._block)

    def add(self, record: Record, source: Readable, offset: int, end: int) -> None:
        """`record.pieces` gains the piece by the time that `finish` returns."""
        before, data = source.read(max(0, offset - CHECK_BYTES), offset), source.read(offset, end)
        if len(self._block) + len(data) > _BLOCK_BYTES:
            self._end_block()
        self._in_block.append((record, offset, len(data), check(before), len(self._block)))
        self._block += data
        if len(self._block) >= _BLOCK_BYTES:
            self._end_block()

    def _end_block(self) -> None:
        if self._in_block:
            block = gzipped(self._block)
            for record, offset, length, checked, start in self._in_block:
                record.pieces.append(
                    Piece(offset, length, checked, "", self._packed, len(block), start)
                )
            self._blocks.append(block)
            self._packed += len(block)
            self._block, self._in_block = bytearray(), []

    def finish(self, index: Index) -> bytes:
        self._end_block()
        encoded = gzipped(msgspec.json.encode(index))
        return b"".join([_FRONT.pack(_MAGIC, len(encoded)), encoded, *self._blocks])


def check(before: bytes) -> int:
    return isal_zlib.crc32(before[-CHECK_BYTES:])


def gzipped(data: bytes | bytearray) -> bytes:
    return isal_zlib.compress(data, 1, _GZIP)


def index_end(front: bytes) -> int:
    """How many of a pack's first bytes `decode` needs."""
    if len(front) < _FRONT.size or not front.startswith(_MAGIC):
        raise BadPack("it does not start like a pack")
    length: int = _FRONT.unpack_from(front)[1]
    return _FRONT.size + length


def decode(name: str, front: bytes) -> Index:
    """The index of the pack that starts with these bytes."""
    end = index_end(front)
    try:
        index = msgspec.json.decode(_gunzip(front[_FRONT.size : end], _MAX_INDEX_BYTES), type=Index)
    except (ValueError, RecursionError) as error:
        raise BadPack(f"its index is malformed ({error})") from None
    for record in index.records:
        record.pieces = [placed(piece, name, end) for piece in record.pieces]
    names = {piece.pack for record in index.records for piece in record.pieces}.union(index.chain)
    if not (all(map(layout.is_pack_name, names)) and all(map(_is_sound, index.records))):
        raise BadPack("its index names an impossible file or pack")
    return index


def placed(piece: Piece, name: str, blocks_start: int) -> Piece:
    """The piece with its full address, if it lies in the pack of this name."""
    if piece.pack:
        return piece
    return msgspec.structs.replace(piece, pack=name, block=blocks_start + piece.block)


def unpack(block: bytes) -> bytes:
    return _gunzip(block, PIECE_BYTES)


def fold(records: Iterable[Record]) -> dict[str, Record]:
    """One record for each file, from its records in the order of their writing."""
    files: dict[str, Record] = {}
    for record in records:
        known = files.get(record.path)
        if known is None or known.generation != record.generation:
            files[record.path] = msgspec.structs.replace(record, pieces=list(record.pieces))
            continue
        known.pieces += record.pieces
        if record.size >= known.size:
            known.size, known.checksum = record.size, record.checksum
        if record.checkpoint is not None:
            known.checkpoint = max(record.checkpoint, known.checkpoint or 0)
    return files


def _is_sound(record: Record) -> bool:
    return (
        layout.is_journaled(record.path)
        and 0 <= record.size < _MAX_FILE_BYTES
        and (record.checkpoint or 0) >= 0
        and all(
            min(piece.offset, piece.length, piece.block, piece.block_size, piece.start) >= 0
            and max(piece.length, piece.block_size // 2) <= PIECE_BYTES
            for piece in record.pieces
        )
    )


def _gunzip(data: bytes, limit: int) -> bytes:
    member = isal_zlib.decompressobj(_GZIP)
    try:
        plain = member.decompress(data, limit + 1)
    except isal_zlib.error as error:  # type: ignore[misc]  # its stub has the wrong type
        raise BadPack(f"it is damaged ({error})") from None
    if not member.eof:
        raise BadPack("it is cut short")
    return plain

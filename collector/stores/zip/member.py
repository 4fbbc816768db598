"""Reads any range of one member of a zip file.

`zipfile` inflates a member from its start for every backward seek, and the end of a log is read
backwards. So this keeps copies of the inflater along the way, and resumes from the nearest one.
"""

import dataclasses
import os
import struct
import threading
import zipfile
import zlib

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_SIGNATURE = b"PK\x03\x04"
_ENCRYPTED = 0x1
_INPUT_BYTES = 64 * 2**10
_OUTPUT_BYTES = 2**20
# A saved position takes about 100 KiB.
_MAX_POSITIONS = 64
_MIN_SPACING = 4 * 2**20


class Damaged(Exception):
    """The member cannot be read."""


@dataclasses.dataclass
class _Position:
    inflater: "zlib._Decompress"
    packed: int = 0
    unpacked: int = 0
    crc: int = 0

    def copy(self) -> "_Position":
        return dataclasses.replace(self, inflater=self.inflater.copy())


class Member:
    def __init__(self, descriptor: int, info: zipfile.ZipInfo) -> None:
        self._descriptor = descriptor
        self._info = info
        self._start = self._find_data()
        self._lock = threading.Lock()
        self._saved = [_Position(zlib.decompressobj(-zlib.MAX_WBITS))]
        self._latest = self._saved[0]
        self._spacing = max(_MIN_SPACING, info.file_size // _MAX_POSITIONS)

    def read(self, start: int, end: int) -> bytes:
        """The range must be inside the size that the archive declares."""
        if self._info.compress_type == zipfile.ZIP_STORED:
            content = self._packed(start, end - start)
            if len(content) < end - start:
                raise Damaged("it is cut short")
            if len(content) == self._info.file_size:
                self._check(zlib.crc32(content))
            return content
        with self._lock:
            return self._inflate(start, end)

    def _inflate(self, start: int, end: int) -> bytes:
        usable = (each for each in (*self._saved, self._latest) if each.unpacked <= start)
        position, pieces = max(usable, key=lambda each: each.unpacked).copy(), []
        while position.unpacked < end:
            skipped = max(0, start - position.unpacked)
            pieces.append(
                self._step(position, min(_OUTPUT_BYTES, end - position.unpacked))[skipped:]
            )
            if position.unpacked >= self._saved[-1].unpacked + self._spacing:
                self._saved.append(position.copy())
        if end == self._info.file_size:
            self._check(position.crc)
        self._latest = position
        return b"".join(pieces)

    def _step(self, position: _Position, most: int) -> bytes:
        packed = self._packed(position.packed, _INPUT_BYTES)
        try:
            piece = position.inflater.decompress(packed, most)
        except zlib.error as error:
            raise Damaged(f"its data is damaged ({error})") from None
        if not piece and (not packed or position.inflater.eof):
            raise Damaged("it is cut short")
        position.packed += len(packed) - len(position.inflater.unconsumed_tail)
        position.unpacked += len(piece)
        position.crc = zlib.crc32(piece, position.crc)
        return piece

    def _packed(self, offset: int, length: int) -> bytes:
        length = max(0, min(length, self._info.compress_size - offset))
        return os.pread(self._descriptor, length, self._start + offset) if length else b""

    def _check(self, crc: int) -> None:
        if crc != self._info.CRC:
            raise Damaged("its checksum is wrong")

    def _find_data(self) -> int:
        info = self._info
        if info.flag_bits & _ENCRYPTED:
            raise Damaged("it is encrypted")
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Damaged("it is compressed with a method other than deflate")
        if not 0 <= info.header_offset <= os.fstat(self._descriptor).st_size - _LOCAL_HEADER.size:
            raise Damaged("its header is outside the file")
        header = os.pread(self._descriptor, _LOCAL_HEADER.size, info.header_offset)
        signature, name_length, extra_length = _LOCAL_HEADER.unpack(header)
        if signature != _SIGNATURE:
            raise Damaged("its header is damaged")
        return info.header_offset + _LOCAL_HEADER.size + int(name_length + extra_length)

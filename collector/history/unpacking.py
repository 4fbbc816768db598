"""The content of a stored object in small pieces, whether it is gzipped or not."""

from collections.abc import Iterator

from isal import isal_zlib

# The events of a piece this small fit in memory that Python's allocator reuses. With 512 KiB it
# asks the system for memory again and again, and loading takes twice as long.
_BLOCK_BYTES = 64 * 2**10
_GZIP = b"\x1f\x8b"
_GZIP_WINDOW = 31


class BrokenObject(Exception):
    """The rest of the object cannot be read."""


def unpacked(data: bytes) -> Iterator[bytes]:
    """Gives all that comes before any damage, and then raises `BrokenObject`."""
    return inflated(data) if data.startswith(_GZIP) else sliced(data)


def sliced(data: bytes) -> Iterator[bytes]:
    return (data[start : start + _BLOCK_BYTES] for start in range(0, len(data), _BLOCK_BYTES))


def inflated(data: bytes) -> Iterator[bytes]:
    """All gzip members, in bounded pieces. What comes before damage is still given."""
    member = None
    try:
        for rest in sliced(data):
            piece = b""
            while rest or piece:
                member = member or isal_zlib.decompressobj(_GZIP_WINDOW)
                yield (piece := member.decompress(rest, _BLOCK_BYTES))
                if member.eof:
                    rest, piece = member.unused_data, b""
                    member = None
                else:
                    rest = member.unconsumed_tail
    except isal_zlib.error as error:  # type: ignore[misc]  # its stub has the wrong type
        raise BrokenObject(f"the gzip data is damaged ({error})") from None
    if member is not None:
        raise BrokenObject("the gzip data is cut short")

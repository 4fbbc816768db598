"""Small records that must outlive the process, in a file that is only appended to."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Generic, TypeVar
from urllib.parse import quote, unquote_to_bytes

import msgspec

from collector.common import files


class Named(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    name: str  # percent-encoded on disk, as it need not be UTF-8


Line = TypeVar("Line", bound=Named)


class StateFile(Generic[Line]):
    """One record a line, and the last one for a name holds. A bare name removes its record.

    The first line names the store, since what one store has says nothing about another.
    """

    def __init__(self, path: Path, store: str, kind: type[Line]) -> None:
        self._path = path
        self._header = msgspec.json.encode({"store": store}) + b"\n"
        self._kind: Any = kind | str
        self._lines = 0

    def read(self) -> Iterator[tuple[str, Line | None]]:
        """Every line in order, with None for a removal. Call it before the first write."""
        line, is_ours = b"\n", False
        with contextlib.suppress(OSError), open(files.open_regular(self._path), "rb") as file:
            is_ours = file.readline() == self._header
            for line in file if is_ours else ():
                self._lines += 1
                try:
                    found = msgspec.json.decode(line, type=self._kind)
                except ValueError:
                    continue
                if isinstance(found, str):
                    yield _unquoted(found), None
                else:
                    name = _unquoted(found.name)
                    yield name, msgspec.structs.replace(found, name=name)
        if not is_ours:
            self._discard()
        elif not line.endswith(b"\n"):
            self._append([b"\n"])  # A crash cut the last line, which must not spoil the next.

    def load(self) -> list[Line]:
        return [record for record in dict(self.read()).values() if record is not None]

    def write(self, changes: Iterable[Line | str]) -> None:
        """Add records, and remove those of the bare names."""
        if lines := [_line(change) for change in changes]:
            self._append(lines)

    def is_bloated(self, records: int) -> bool:
        return self._lines > 2 * records + 1000

    def rewrite(self, records: Iterable[Line]) -> None:
        def lines() -> Iterator[bytes]:
            yield self._header
            for record in records:
                self._lines += 1
                yield _line(record)

        self._lines = 0
        try:
            files.replace(self._path, lines())
        except OSError:
            self._discard()

    def _append(self, lines: list[bytes]) -> None:
        self._lines += len(lines)
        # This runs once for each log that is stored, and `open` would take twice as long.
        try:
            try:
                descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND)
            except FileNotFoundError:
                files.replace(self._path, [self._header, *lines])
                return
            try:
                rest = b"".join(lines)
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
            finally:
                os.close(descriptor)
        except OSError:
            self._discard()

    def _discard(self) -> None:
        # On a full disk, no records are better than stale ones, and this frees space for events.
        with contextlib.suppress(OSError):
            self._path.unlink()


def _line(change: Named | str) -> bytes:
    if isinstance(change, str):
        return msgspec.json.encode(_quoted(change)) + b"\n"
    return msgspec.json.encode(msgspec.structs.replace(change, name=_quoted(change.name))) + b"\n"


def _quoted(name: str) -> str:
    return name if name.isascii() and "%" not in name else quote(os.fsencode(name))


def _unquoted(name: str) -> str:
    return os.fsdecode(unquote_to_bytes(name))

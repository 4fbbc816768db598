"""One file of JSON lines, which becomes one object."""

import asyncio
import contextlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from isal import isal_zlib

from collector.common import files
from collector.format import layout
from collector.sidecar.mirror import FileBody, FileChanged, Item, Priority
from collector.stores.base import Body, BytesBody, Store

# Stands in a path for a session or node that is not known yet. No safe name starts with `_`.
PENDING = "_pending"
_STEP = 2**20
_GZIP = 31


@dataclass(frozen=True, slots=True)
class Address:
    session: str
    node: str
    stream: str

    @property
    def is_known(self) -> bool:
        return PENDING not in (self.session, self.node)


class Keeper(Protocol):
    """What a segment needs of the spool."""

    root: Path
    cluster: layout.Cluster
    compress: bool

    def sending(self, segment: "Segment") -> None: ...
    def sent(self, segment: "Segment", size: int) -> None: ...
    def vanished(self, segment: "Segment") -> None: ...


class Segment(Item):
    __slots__ = ("_keeper", "address", "created_ns", "path", "sealed", "size", "stored")

    def __init__(self, keeper: Keeper, address: Address, created_ns: int) -> None:
        super().__init__(Priority.RECORD)
        self._keeper = keeper
        self.address = address
        self.created_ns = created_ns
        self.path = self._path_for(address)
        self.size = 0
        self.stored = 0
        self.sealed = False

    @property
    def key(self) -> str:
        keys = layout.SessionKeys(self._keeper.cluster, self.address.session)
        return keys.segment(
            self.address.node, self.address.stream, self.created_ns, gzip=self._is_compressed
        )

    @property
    def unsent(self) -> int:
        return self.size - self.stored

    def repeated(self, store: Store) -> int:
        return self.stored

    def write(self, data: bytes | memoryview) -> None:
        """Add whole lines, or nothing. Raises `OSError`."""
        flags = os.O_WRONLY
        if not self.size:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            flags |= os.O_CREAT | os.O_EXCL
        descriptor = os.open(self.path, flags, 0o644)
        try:
            written = 0
            while written < len(data):
                written += os.pwrite(descriptor, memoryview(data)[written:], self.size + written)
        except OSError:
            with contextlib.suppress(OSError):
                os.ftruncate(descriptor, self.size)
            raise
        finally:
            os.close(descriptor)
        self.size += len(data)

    def repair(self) -> None:
        """Take up a file from an earlier run, less a line that a crash cut short."""
        self.sealed = True
        with open(files.open_regular(self.path), "rb") as file:
            end = os.fstat(file.fileno()).st_size
            while end and not self.size:
                start = max(0, end - 2**16)
                cut = os.pread(file.fileno(), end - start, start).rfind(b"\n")
                self.size = start + cut + 1 if cut >= 0 else 0
                end = start

    def move(self, address: Address) -> None:
        path = self._path_for(address)
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path.rename(path)
        self.path, self.address = path, address

    def remove(self) -> None:
        # A file that cannot be removed is only sent once more, after a restart.
        with contextlib.suppress(OSError):
            self.path.unlink()
            for folder in self.path.relative_to(self._keeper.root).parents[:-1]:
                (self._keeper.root / folder).rmdir()

    async def send(self, store: Store) -> bool:
        self._keeper.sending(self)
        try:
            with open(files.open_regular(self.path), "rb", buffering=0) as file:
                plain = FileBody(file.fileno(), self.size)
                await store.put(self.key, await _gzip(plain) if self._is_compressed else plain)
        except (FileNotFoundError, NotADirectoryError, FileChanged):
            self._keeper.vanished(self)
            return False
        self._keeper.sent(self, plain.size)
        return True

    @property
    def _is_compressed(self) -> bool:
        return self._keeper.compress or self.address.stream == layout.METRICS

    def _path_for(self, address: Address) -> Path:
        folder = self._keeper.root / address.session / address.node / address.stream
        return folder / f"{self.created_ns}.jsonl"


async def _gzip(body: Body) -> Body:
    compressor = isal_zlib.compressobj(1, wbits=_GZIP)
    pieces = []
    for start in range(0, body.size, _STEP):
        pieces.append(compressor.compress(body.read(start, min(start + _STEP, body.size))))
        await asyncio.sleep(0)
    return BytesBody(b"".join([*pieces, compressor.flush()]))

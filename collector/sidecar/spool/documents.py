"""Objects that are replaced whole: markers, manifests and the dashboard's answers."""

import contextlib
import hashlib
from pathlib import Path

import msgspec

from collector.common import files
from collector.rayio import endpoints
from collector.sidecar.mirror import Item, Mirror, Priority
from collector.stores.base import BytesBody, Denied, NotFound, Store

_FOLDER = "_documents"


class _Header(msgspec.Struct):
    """The first line of a document's file."""

    key: str
    # The store may hold datasets from a run whose spool is gone.
    merge_stored: bool = False


class Document(Item):
    __slots__ = ("_digest", "_folder", "_header", "_held", "_size")

    def __init__(self, folder: Path, key: str) -> None:
        super().__init__(Priority.RECORD)
        self._folder = folder
        self._header = _Header(key)
        self._digest = b""
        self._size = 0
        self._held: bytes | None = None  # in memory only while the disk refuses it

    @property
    def key(self) -> str:
        return self._header.key

    @property
    def unsent(self) -> int:
        return self._size

    def load(self) -> bytes | None:
        if self._held is not None:
            return self._held
        for suffix in ("unsent", "sent"):
            with contextlib.suppress(OSError, ValueError):
                header, _, body = self._path(suffix).read_bytes().partition(b"\n")
                self._header = msgspec.json.decode(header, type=_Header)
                return body
        return None

    def write(self, body: bytes, *, merge_stored: bool = False) -> bool:
        """Whether the content is new."""
        digest = hashlib.sha256(body).digest()
        if digest == self._digest:
            return False
        self._digest, self._size = digest, len(body)
        self._header.merge_stored |= merge_stored
        self._persist(body)
        return True

    async def send(self, store: Store) -> bool:
        stored = None
        if self._header.merge_stored:
            stored = b""
            with contextlib.suppress(NotFound, Denied):
                stored = await store.read(self.key)
        body = self.load()
        if body is None:
            self._digest = b""  # Someone removed its file, so the next save must write it again.
            return False
        if stored is not None:
            body = endpoints.merge_datasets(stored, body)
            self._header.merge_stored = False
            self._digest = b""
            self.write(body)
        digest = self._digest
        await store.put(self.key, BytesBody(body))
        if digest == self._digest and self._held is None:
            with contextlib.suppress(OSError):
                self._path("unsent").replace(self._path("sent"))
        return True

    def _persist(self, body: bytes) -> None:
        try:
            files.replace(self._path("unsent"), msgspec.json.encode(self._header) + b"\n" + body)
            self._held = None
        except OSError:
            self._held = body
            # After a restart, an older copy must not overwrite this one in the store.
            with contextlib.suppress(OSError):
                self._path("unsent").replace(self._path("sent"))

    def _path(self, suffix: str) -> Path:
        return self._folder / f"{hashlib.sha256(self.key.encode()).hexdigest()[:32]}.{suffix}"


def stored_document(spool_root: Path, key: str) -> bytes | None:
    """The last content that a daemon saved, for another process."""
    return Document(spool_root / _FOLDER, key).load()


class Documents:
    """The last content of each key stays on disk, so that a restart can build on it."""

    def __init__(self, spool_root: Path, mirror: Mirror) -> None:
        self._folder = spool_root / _FOLDER
        self._mirror = mirror
        self._documents: dict[str, Document] = {}

    def recover(self) -> None:
        for entry in files.children(self._folder):
            if entry.name.endswith(".unsent"):
                first_line = files.read_start(Path(entry.path), 8192).partition(b"\n")[0]
                with contextlib.suppress(ValueError):
                    key = msgspec.json.decode(first_line, type=_Header).key
                    if (body := self.load(key)) is not None:
                        self.save(key, body)

    def load(self, key: str) -> bytes | None:
        return self._get(key).load()

    def save(self, key: str, body: bytes) -> bool:
        """Have the body stored at once, unless it is unchanged. Returns whether it was new."""
        return self._write(key, body, merge_stored=False)

    def save_datasets(self, key: str, body: bytes) -> bool:
        """As `save`, but datasets of earlier answers stay."""
        before = self.load(key)
        merged = endpoints.merge_datasets(before, body) if before else body
        return self._write(key, merged, merge_stored=before is None)

    def _write(self, key: str, body: bytes, *, merge_stored: bool) -> bool:
        document = self._get(key)
        is_new = document.write(body, merge_stored=merge_stored)
        if is_new:
            self._mirror.want(document, urgent=True)
        return is_new

    def _get(self, key: str) -> Document:
        if key not in self._documents:
            self._documents[key] = Document(self._folder, key)
        return self._documents[key]

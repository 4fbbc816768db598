"""The packs that make up a node's journal now, with a copy of their indexes on disk.

The copy is a cache. Without it a collector starts a new journal, and readers combine the two.
"""

import contextlib
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from collector.common import files
from collector.format import layout, pack
from collector.format.pack import BadPack, Record
from collector.sidecar.state_file import Named, StateFile

_ID = "id"


class _Id(Named, frozen=True):
    journal: str


class Chain:
    def __init__(self, folder: Path, store: str) -> None:
        self.folder = folder
        self.names: list[str] = []  # oldest first, so levels never rise along it
        self._indexes: dict[str, bytes] = {}  # still compressed, to save memory
        self._on_disk: set[str] = set()
        self._id_file = StateFile(folder / "id.jsonl", store, _Id)
        self.journal = self._load() or str(time.time_ns() // 10**6)
        self._last_ms = max(map(layout.pack_time, self.names), default=0)

    def new_name(self, level: int) -> str:
        """Names rise even if the clock steps back, since readers start from the highest."""
        self._last_ms = max(self._last_ms + 1, time.time_ns() // 10**6)
        return layout.pack_name(self._last_ms, level)

    def records(self, names: list[str]) -> Iterator[Record]:
        for name in names:
            yield from pack.decode(name, self._indexes[name]).records

    def add(self, name: str, content: bytes) -> None:
        """A pack of level 0 is stored, and with it the chain that it names."""
        self.names.append(name)
        self._indexes[name] = content[: pack.index_end(content)]
        try:
            self._save()
        except OSError:
            self._discard()

    def replace(self, merged: list[str], name: str, content: bytes) -> None:
        """Readers learn of this from the next pack of level 0."""
        start = self.names.index(merged[0])
        self.names[start : start + len(merged)] = [name]
        self._indexes[name] = content[: pack.index_end(content)]
        for old in merged:
            del self._indexes[old]

    def _save(self) -> None:
        if not (self.folder / "id.jsonl").exists():
            self._on_disk.clear()
            self._id_file.write([_Id(_ID, self.journal)])
        # In this order, a crash leaves the newest pack of level 0 with all that it names.
        for name in self.names:
            if name not in self._on_disk:
                files.replace(self.folder / f"{name}.index", self._indexes[name])
        for name in self._on_disk.difference(self.names):
            (self.folder / f"{name}.index").unlink(missing_ok=True)
        self._on_disk = set(self.names)

    def _load(self) -> str | None:
        found = {entry.name.removesuffix(".index") for entry in files.children(self.folder)}
        self._on_disk = set(filter(layout.is_pack_name, found))
        with contextlib.suppress(OSError, BadPack, ValueError):
            [saved] = self._id_file.load()
            newest = max(
                (n for n in self._on_disk if not layout.pack_level(n)), key=layout.pack_time
            )
            names = [*pack.decode(newest, self._read(newest)).chain, newest]
            indexes = {name: self._read(name) for name in names}
            for name, index in indexes.items():
                pack.decode(name, index)
            self.names, self._indexes = names, indexes
            return saved.journal
        self._discard()
        return None

    def _read(self, name: str) -> bytes:
        return (self.folder / f"{name}.index").read_bytes()

    def _discard(self) -> None:
        self._on_disk.clear()
        shutil.rmtree(self.folder, ignore_errors=True)

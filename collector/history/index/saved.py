"""A session's index as it is kept in the cache: its files, and which objects they hold."""

import asyncio
import os
from dataclasses import dataclass, field

import duckdb
import msgspec

from collector import __version__
from collector.history.index import cache, database
from collector.history.index.decoding import Bookmark
from collector.history.index.parts import Part, Parts
from collector.history.index.runs import Run

# Raise this with any change to what the files hold.
_FORMAT = 7
_CONTENTS = "contents"


class Folded(msgspec.Struct, array_like=True, gc=False):
    """The version of an object that the index holds, and what was wrong with it."""

    size: int
    modified: float
    mark: Bookmark
    bad_lines: int = 0  # up to the mark
    bad_tail: int = 0  # and past it, in a last line that may yet be finished
    broken: str = ""


@dataclass(frozen=True)
class Index:
    objects: dict[str, Folded] = field(default_factory=dict)
    parts: Parts | None = None
    spans: tuple[Run, ...] = ()
    # The events that are not about tasks, as gzipped JSON lines.
    lives: cache.File | None = None

    @property
    def files(self) -> list[cache.File]:
        files = [*(part.attempts for part in self.parts or ()), *(run.file for run in self.spans)]
        return [*files, self.lives] if self.lives else files

    @property
    def is_intact(self) -> bool:
        """False once someone has deleted the cache."""
        return all(os.path.exists(file.path) for file in self.files)


class _Contents(msgspec.Struct):
    objects: dict[str, Folded]
    parts: list[tuple[str, int, str, str, bool]]
    has_recent: bool
    spans: list[str]
    lives: str


def folder_of(location: str, prefix: str) -> cache.Folder:
    return cache.Folder(f"events-{_FORMAT}", __version__, location, prefix)


def save(folder: cache.Folder, index: Index) -> None:
    assert index.parts and index.lives
    parts = [(p.attempts.name, p.weight, p.low, p.high, p.all_ended) for p in index.parts]
    spans = [run.file.name for run in index.spans]
    contents = _Contents(index.objects, parts, bool(index.parts.recent), spans, index.lives.name)
    files, kept = {file.name: file for file in index.files}, set(folder.names())
    # An index that is larger than the cache would push out every other, and then go itself.
    if sum(os.path.getsize(file.path) for file in files.values()) > cache.size_limit():
        return
    for name in files.keys() - kept:
        folder.keep(name, files[name])
    folder.write(_CONTENTS, msgspec.msgpack.encode(contents))
    for name in kept - files.keys() - {_CONTENTS}:
        folder.remove(name)


async def restore(folder: cache.Folder) -> Index:
    """An empty index, if any of the saved one is missing or damaged."""
    try:
        index = await asyncio.to_thread(_read, folder)
        paths = ", ".join(database.literal(part.attempts.path) for part in index.parts or ())
        await database.run(lambda c: c.execute(f"FROM parquet_file_metadata([{paths}])").fetchall())
    except (OSError, msgspec.DecodeError, duckdb.Error, database.IndexFailure):
        return Index()
    return index


def _read(folder: cache.Folder) -> Index:
    def get(name: str) -> cache.File:
        if file := folder.get(name):
            return file
        raise FileNotFoundError(name)

    contents = msgspec.msgpack.decode(folder.read(_CONTENTS) or b"", type=_Contents)
    parts = [Part(get(part[0]), *part[1:]) for part in contents.parts]
    recent = parts.pop() if contents.has_recent else None
    spans = tuple(Run(get(name)) for name in contents.spans)
    return Index(contents.objects, Parts(tuple(parts), recent), spans, get(contents.lives))

"""A list on disk of the segments in the spool, so that a restart notices one that is gone."""

from collections.abc import Collection
from pathlib import Path

from collector.sidecar.spool.segment import Address, Segment
from collector.sidecar.state_file import Named, StateFile


class _Entry(Named, frozen=True):
    """Its name is its stream and creation time, which stay the same when the file is moved."""

    session: str
    node: str
    stream: str


class Register:
    def __init__(self, spool_root: Path, store: str) -> None:
        self._file = StateFile(spool_root / "segments.jsonl", store, _Entry)

    def missing(self, found: list[tuple[Address, int]]) -> list[Address]:
        """Where each segment belonged that an earlier run left, and that is not among these."""
        present = {f"{address.stream}/{created_ns}" for address, created_ns in found}
        gone = [entry for entry in self._file.load() if entry.name not in present]
        self._file.write(entry.name for entry in gone)
        return [Address(entry.session, entry.node, entry.stream) for entry in gone]

    def add(self, segment: Segment) -> None:
        self._file.write([_entry(segment)])

    def remove(self, segment: Segment) -> None:
        self._file.write([_entry(segment).name])

    def compact(self, segments: Collection[Segment]) -> None:
        if self._file.is_bloated(len(segments)):
            self._file.rewrite(map(_entry, segments))


def _entry(segment: Segment) -> _Entry:
    address = segment.address
    return _Entry(
        f"{address.stream}/{segment.created_ns}", address.session, address.node, address.stream
    )

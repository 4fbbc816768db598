"""Keeps all of a job's datasets, although Ray remembers only the last 1,000.

The job's stored answer holds the newest ones. Its size is bounded, because it is replaced at every
change. The others are appended to a stream, which readers merge with the answer.
"""

import msgspec
from msgspec import Raw

from collector.format import layout
from collector.rayio import endpoints
from collector.sidecar.spool import Spool

KEPT_BYTES = 2 * 2**20


class Division:
    """Divides the datasets of one poll between the job's stored answer and its stream."""

    def __init__(self, spool: Spool, session: str, job: str, streamed_before: set[int]) -> None:
        self.names: set[str] = set()
        # Hashes of what the stream holds. Given to the next poll, they keep it from repeating that.
        self.streamed: set[int] = set()
        self._streamed_before = streamed_before
        self._spool = spool
        self._session = session
        self._stream = layout.dataset_stream(job)
        self._kept: list[Raw] = []
        self._room = KEPT_BYTES

    @property
    def answer(self) -> bytes:
        return msgspec.json.encode(endpoints.Datasets(self._kept))

    def add(self, answer: bytes) -> None:
        """Take the datasets not taken yet. Raises `ValueError` and `SpoolUnavailable`."""
        lines = []
        for dataset in msgspec.json.decode(answer, type=endpoints.Datasets).datasets:
            if (name := endpoints.dataset_name(dataset)) in self.names:
                continue
            self.names.add(name)
            if len(dataset) <= self._room:
                self._room -= len(dataset)
                self._kept.append(dataset.copy())
                continue
            line = bytes(dataset).replace(b"\n", b" ") + b"\n"
            self.streamed.add(hash(line))
            if hash(line) not in self._streamed_before:
                lines.append(line)
        if lines:
            self._spool.require_room()
            self._spool.append(self._session, self._stream, b"".join(lines))

"""Open descriptors that keep unsent logs readable after Ray deletes them."""

import contextlib
import os
from pathlib import Path

from collector.common import files


class Holds:
    """Bounded in number. Some are kept for rotated files, which are the next to be deleted."""

    def __init__(self, deleted_bytes: int = 2**30) -> None:
        self.deleted_bytes = deleted_bytes
        # The rest of the process's limit is for uploads, the spool and Ray's connections.
        self._limit = min(384, (files.open_limit() - 48) // 2)
        self._count = 0

    @property
    def is_scarce(self) -> bool:
        """Whether a log that the journal has whole should make room for those that it lacks."""
        return self._count > self._limit // 2

    def take(self, path: Path | str, inode: int, *, is_backup: bool) -> int | None:
        if self._count < (self._limit if is_backup else self._limit * 2 // 3):
            with contextlib.suppress(OSError):
                descriptor = files.open_regular(path)
                if os.fstat(descriptor).st_ino == inode:
                    self._count += 1
                    return descriptor
                os.close(descriptor)
        return None

    def release(self, descriptor: int | None) -> None:
        if descriptor is not None:
            self._count -= 1
            os.close(descriptor)

"""Small, safe ways to touch files in folders that others write to."""

import contextlib
import errno
import os
import resource
import stat
from collections.abc import Iterable
from pathlib import Path


def open_regular(path: str | Path) -> int:
    """A descriptor for reading. Never follows a link at the end, and never waits on a pipe."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "not a regular file", str(path))
    return descriptor


def open_limit() -> int:
    """How many files and sockets the process may have open at once."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 2**20 if limit == resource.RLIM_INFINITY else limit


def read_start(path: Path, limit: int) -> bytes:
    """The first bytes of a file, or none if it cannot be read."""
    try:
        with open(open_regular(path), "rb") as file:
            return file.read(limit)
    except OSError:
        return b""


def children(folder: Path) -> list[os.DirEntry[str]]:
    """A folder's entries by name, or none if it cannot be listed."""
    try:
        return sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return []


def mtime_ns(path: str | Path) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None


def replace(path: Path, data: bytes | Iterable[bytes]) -> None:
    """Write a file so that a crash leaves the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines([data] if isinstance(data, bytes) else data)
        partial.replace(path)
    except BaseException:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise

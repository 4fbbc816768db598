"""Whether files count as the container's memory, and how much of that it may use."""

import math
import os
from pathlib import Path

from collector.common import files

MOUNTS = Path("/proc/self/mountinfo")
# Where a container finds its own limit, with cgroups of version 2 and of version 1.
LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def backs(folder: Path) -> bool:
    """Whether the folder's files are held in memory, as in an `emptyDir` with `medium: Memory`."""
    device = folder.stat().st_dev
    number = f"{os.major(device)}:{os.minor(device)}".encode()
    for line in files.read_start(MOUNTS, 2**22).splitlines():
        mount, _, kind = line.partition(b" - ")
        if mount.split()[2:3] == [number]:
            return kind.startswith((b"tmpfs ", b"ramfs "))
    return False


def limit() -> float:
    """In bytes. It is infinite if none is set."""
    texts = (files.read_start(path, 32).strip() for path in LIMITS)
    return next((int(text) for text in texts if text.isdigit()), math.inf)

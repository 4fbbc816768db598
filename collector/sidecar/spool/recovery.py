"""Finds the segments that an earlier run left."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from collector.sidecar.spool.segment import Address

_NAME = r"[A-Za-z0-9_][A-Za-z0-9._-]*"
_SEGMENT = re.compile(rf"({_NAME})/({_NAME})/([a-z_]+(?:/[0-9a-f]+)?)/([0-9]{{1,19}})\.jsonl")


def find_segments(root: Path) -> Iterator[tuple[Address, int]]:
    """Each one's address and creation time."""
    for folder, _, names in os.walk(root):
        for name in sorted(names):
            if match := _SEGMENT.fullmatch(os.path.relpath(os.path.join(folder, name), root)):
                yield Address(match[1], match[2], match[3]), int(match[4])

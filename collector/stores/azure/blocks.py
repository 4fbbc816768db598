"""Which blocks a blob keeps as it grows, and which are sent."""

import base64
import itertools
import os
from dataclasses import dataclass

from collector.stores.base import PART_BYTES
from collector.stores.remote import spans

MAX_BLOCKS = 50_000
# Each append adds a block, and both fetches and sends the list of all blocks. To keep that list
# short, a run of small blocks at the end is sent again as one block. Only blocks of one size class
# are merged, so a byte is resent at most once for each class.
SIZE_CLASSES = (4 * 2**20, 128 * 2**10, 4 * 2**10, 0)
MERGE_COUNT = 32
# All ids of a blob must have one length.
_ID_CHARACTERS = 16


@dataclass(frozen=True, slots=True)
class Block:
    id: str
    size: int


def new_id() -> str:
    # Ids are random, so that a request that timed out cannot arrive late and replace a newer block.
    return base64.b64encode(os.urandom(6).hex().encode()).decode()


def plan(committed: list[Block], size: int) -> tuple[list[Block], list[tuple[int, int]]]:
    """The blocks to keep, and the ranges to send after them for a blob of `size` bytes."""
    if committed and len(committed[0].id) == _ID_CHARACTERS:
        kept = committed[: len(committed) - _to_merge(committed)]
        sends = spans(sum(block.size for block in kept), size, PART_BYTES)
        if kept and len(kept) + len(sends) <= MAX_BLOCKS:
            return kept, sends
    # Half of the list stays free, for the blob to grow into.
    return [], spans(0, size, max(PART_BYTES, -(-size // (MAX_BLOCKS // 2))))


def _to_merge(blocks: list[Block]) -> int:
    """How many of the last blocks to send again."""
    for upper, lower in itertools.pairwise(SIZE_CLASSES):
        run = list(itertools.takewhile(upper.__gt__, (block.size for block in reversed(blocks))))
        if sum(size >= lower for size in run) >= MERGE_COUNT:
            return len(run)
    return 0

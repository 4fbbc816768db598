"""Merges packs into one of the next level, so that a reader has few to open however old the node.

The bytes come from the local files, and not from the store, which the role may not be able to read.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Iterator, Mapping

import msgspec

from collector.format import layout, pack
from collector.format.pack import Builder, Index, Piece, Record
from collector.sidecar.mirror.chain import Chain
from collector.sidecar.mirror.item import Gone, Item

# With 20, a week of packs 5 s apart is four levels, and a chain of at most 72.
FAN_IN = 20
# A piece this large is worth a request of its own, so it stays where it is and is only pointed to.
_LARGE_PIECE_BYTES = pack.PIECE_BYTES // 2


class Merge:
    """Too much for one pack is written in parts. Only the last has an index, which covers all."""

    def __init__(
        self,
        chain: Chain,
        names: list[str],
        open_files: Mapping[str, Record],
        items: Mapping[str, Item],
        size_limit: int,
    ) -> None:
        self.names = names
        self.level = layout.pack_level(names[0]) + 1
        self._items = items
        self.size_limit = size_limit
        self._records: list[Record] = []
        self._to_copy: deque[tuple[Record, list[Piece]]] = deque()
        self._part: bytes | None = None
        self._packs = set(names)
        closed = []
        for record in pack.fold(chain.records(names)).values():
            self._packs.update(piece.pack for piece in record.pieces)
            now = open_files.get(record.path)
            if now and now.generation == record.generation:
                self._plan(record, now.checkpoint)
            elif record.is_checkpointed:
                closed.append(msgspec.structs.replace(record, pieces=[]))
        if closed:
            # "The plain object has it all" needs saying only where an older pack says otherwise.
            older = {r.path for r in chain.records(chain.names[: chain.names.index(names[0])])}
            self._records += [record for record in closed if record.path in older]

    @property
    def is_done(self) -> bool:
        return not self._to_copy and self._part is None

    @property
    def superseded(self) -> set[str]:
        """The packs that nothing will point to once the merge is published."""
        return self._packs - {piece.pack for record in self._records for piece in record.pieces}

    async def next_part(self) -> bytes:
        """The same again until `stored` is called."""
        if self._part is None:
            builder = Builder()
            while self._to_copy and (
                not builder.size or builder.size + _length(self._to_copy[0][1]) <= self.size_limit
            ):
                self._copy(builder, *self._to_copy.popleft())
                await asyncio.sleep(0)
            self._part = builder.finish(Index([] if self._to_copy else self._records))
        return self._part

    def stored(self, name: str) -> None:
        base, self._part = pack.index_end(self._part or b""), None
        for record in self._records:
            record.pieces = [pack.placed(piece, name, base) for piece in record.pieces]

    def _plan(self, record: Record, checkpoint: int | None) -> None:
        needed = [piece for piece in record.pieces if piece.end > (checkpoint or 0)]
        longest = min(pack.PIECE_BYTES, self.size_limit)
        large = min(_LARGE_PIECE_BYTES, longest)
        record.checkpoint = checkpoint
        record.pieces = [piece for piece in needed if piece.length >= large]
        small = sorted((p for p in needed if p.length < large), key=lambda piece: piece.offset)
        self._to_copy.extend((record, run) for run in _runs(small, longest))
        self._records.append(record)

    def _copy(self, builder: Builder, record: Record, run: list[Piece]) -> None:
        start, end = run[0].offset, run[0].offset + _length(run)
        if item := self._items.get(record.path):
            with contextlib.suppress(Gone, OSError), item.open() as body:
                if item.generation == record.generation and body.size >= end:
                    builder.add(record, body, start, end)
                    return
        # The file is gone or rewritten, so the packs that hold these bytes have to stay.
        record.pieces += run


def _runs(pieces: list[Piece], longest: int) -> Iterator[list[Piece]]:
    """Pieces that follow each other with no gap, and so can become one."""
    run: list[Piece] = []
    for piece in pieces:
        if run and (piece.offset > run[-1].end or piece.end - run[0].offset > longest):
            yield run
            run = []
        run.append(piece)
    if run:
        yield run


def _length(run: list[Piece]) -> int:
    return max(piece.end for piece in run) - run[0].offset

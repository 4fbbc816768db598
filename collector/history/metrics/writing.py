"""Writes rows of samples as one Parquet file."""

import itertools
import os
from collections.abc import Iterable, Iterator

import msgspec

from collector.history.index import cache, database
from collector.history.metrics.assembly import Row

_PARQUET_END = b"PAR1"
_ROW_GROUP = 2048
_FETCHED_ROWS = 256
_COLUMNS = {
    field.name: "BIGINT" if field.type is int else "VARCHAR"
    for field in msgspec.structs.fields(Row)
}


class PartWriter:
    """Puts the rows in order of family, so that a query for a few can skip most of the file.

    The rows wait on disk, and only their places are sorted. DuckDB's own sort would need more
    than twice their size in memory.
    """

    def __init__(self) -> None:
        self._lines = cache.File()
        self._places: list[tuple[str, int, int]] = []  # family, offset, length

    def add(self, rows: Iterable[Row]) -> None:
        encoder = msgspec.json.Encoder()
        with open(self._lines.path, "ab") as file:
            for family, members in itertools.groupby(rows, lambda row: row.family):
                while some := list(itertools.islice(members, _FETCHED_ROWS)):
                    self._places.append(
                        (family, file.tell(), file.write(encoder.encode_lines(some)))
                    )

    def finish(self, connection: database.Connection) -> cache.File:
        ordered = cache.File()
        with open(self._lines.path, "rb") as source, open(ordered.path, "wb") as target:
            for _, offset, length in sorted(self._places):
                target.write(os.pread(source.fileno(), length, offset))
        path = database.literal(ordered.path)
        select = f"FROM read_ndjson({path}, columns = {_COLUMNS}, hive_partitioning = false)"
        return database.write_parquet(connection, select, group=_ROW_GROUP)


def is_whole(part: cache.File) -> bool:
    """False if someone deleted the cache, or a power failure cut the file short."""
    try:
        with open(part.path, "rb") as file:
            file.seek(-len(_PARQUET_END), os.SEEK_END)
            return file.read() == _PARQUET_END
    except OSError:
        return False


def rows_of(connection: database.Connection, part: cache.File) -> Iterator[Row]:
    result = connection.execute(f"FROM {database.parquet([part])}")
    while rows := result.fetchmany(_FETCHED_ROWS):
        yield from itertools.starmap(Row, rows)

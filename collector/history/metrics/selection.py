"""What `--match` chooses."""

from collections.abc import Iterable, Sequence

from collector.format.scrape_line import Matcher
from collector.history.metrics.series import Series

_PARTS = ("_bucket", "_count", "_sum")


class Selection:
    """Globs that name whole families, or single parts of a histogram such as its `_count`."""

    def __init__(self, globs: Sequence[str]) -> None:
        self._matches = Matcher(globs)
        self._names_buckets = Matcher(glob for glob in globs if "bucket" in glob)

    def wants(self, family: str, kind: str) -> bool:
        parts = _PARTS if kind in ("histogram", "summary") else ()
        return self._matches(family, kind) or any(self._matches(family + part) for part in parts)

    def of(self, series: Iterable[Series], *, buckets: bool) -> list[Series]:
        """The matching series, sorted. Without `buckets`, a bucket needs a glob that names it."""
        chosen = [
            one
            for one in series
            if (self._matches(one.family, one.type) or self._matches(one.name))
            and (buckets or one.name != f"{one.family}_bucket" or self._names_buckets(one.name))
        ]
        return sorted(chosen, key=lambda one: (one.family, one.node))

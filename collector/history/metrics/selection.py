"""What `--match` chooses."""

from collections.abc import Iterable, Sequence

from collector.format.scrape_line import Matcher
from collector.history.metrics.reading import Metric


def matching(catalog: Iterable[Metric], globs: Sequence[str], *, buckets: bool) -> list[Metric]:
    """A glob names whole families, or single parts of a histogram such as its `_count`.

    Without `buckets`, a histogram's buckets are chosen only by a glob that names them.
    """
    matches, names_buckets = Matcher(globs), Matcher(glob for glob in globs if "bucket" in glob)
    return [
        one
        for one in catalog
        if (matches(one.family, one.type) or matches(one.name))
        and (buckets or one.name != f"{one.family}_bucket" or names_buckets(one.name))
    ]


def names(chosen: Iterable[Metric]) -> set[str]:
    return {one.name for one in chosen}

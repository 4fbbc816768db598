"""Short titles for series."""

from collections import Counter, defaultdict

from collector.common.text import printable
from collector.history.metrics.series import Labels, Series

_IDS = {"node": 8, "WorkerId": 8}  # how much of each is shown
# Ray puts these on every series, with one value for the whole session.
_CONSTANT = ("SessionName", "Version", "otel_scope_")
_IMPLIED_BY_NODE = ("IsHeadNode", "NodeAddress")


class Titles:
    """A title has the labels that tell a series from the others of its metric, so add all first.

    A metric with a single series keeps its labels, which are all that says what it is about.
    """

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._first: dict[str, Labels] = {}
        self._differing: dict[str, set[str]] = defaultdict(set)

    def add(self, one: Series) -> None:
        labels = _with_node(one)
        first = self._first.setdefault(one.name, labels)
        self._differing[one.name].update(key for key, _ in labels.items() ^ first.items())
        self.counts[one.name] += 1

    def of(self, one: Series) -> str:
        shown = ", ".join(f"{k}={v[: _IDS.get(k)]}" for k, v in self._shown(one).items() if v)
        return printable(f"{one.name}{{{shown}}}" if shown else one.name)

    def order(self, one: Series) -> tuple[str, list[str], float]:
        """A key for sorting, which puts a histogram's buckets in the order of their bounds."""
        try:
            bound = float(one.labels.get("le", 0))
        except ValueError:
            bound = 0
        return one.name, [value for key, value in self._shown(one).items() if key != "le"], bound

    def _shown(self, one: Series) -> Labels:
        if self.counts[one.name] == 1:
            return {k: v for k, v in one.labels.items() if not k.startswith(_CONSTANT)}
        keys, labels = self._differing[one.name], _with_node(one)
        if "node" in keys:
            keys = keys.difference(_IMPLIED_BY_NODE)
        return {key: labels.get(key, "") for key in sorted(keys)}


def _with_node(one: Series) -> Labels:
    return {"node": one.node, **one.labels}

"""Series of samples, and the arithmetic on them."""

import bisect
import itertools
import math
import operator
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

Times = Sequence[int]  # Unix milliseconds, rising
Values = Sequence[float]
Labels = dict[str, str]


@dataclass(slots=True, eq=False)
class Series:
    """One series of one node."""

    family: str
    type: str
    help: str
    name: str  # the family's, or with `_bucket`, `_count` or `_sum`
    labels: Labels
    node: str
    # Packed arrays, one pair for each stored object. Equal ones are shared between series.
    chunks: list[tuple[bytes, bytes]] = field(default_factory=list)
    ordered: bool = True

    @property
    def is_cumulative(self) -> bool:
        return self.type in ("counter", "histogram") or self.name != self.family

    def samples(self) -> tuple[Times, Values]:
        """The raw samples. If two have the same time, the first is kept, as in Prometheus."""
        times = array("q", b"".join(chunk[0] for chunk in self.chunks))
        values = array("d", b"".join(chunk[1] for chunk in self.chunks))
        if self.ordered:
            return times, values
        unique = sorted(dict(zip(reversed(times), reversed(values), strict=True)).items())
        return array("q", [time for time, _ in unique]), array("d", [value for _, value in unique])

    def curve(self) -> "Curve":
        """The finite samples. After a reset, a counter continues from its earlier value."""
        times, values = self.samples()
        if not math.isfinite(sum(values)):
            finite = list(map(math.isfinite, values))
            times = list(itertools.compress(times, finite))
            values = list(itertools.compress(values, finite))
        drops = resets(values) if self.is_cumulative else []
        return Curve(times, carried(values, drops), len(drops))


@dataclass(frozen=True, slots=True)
class Curve:
    times: Times
    values: Values
    resets: int = 0

    def at(self, time: float) -> float:
        """The last value at or before the time, or 0 if there is none."""
        index = bisect.bisect_right(self.times, time)
        return self.values[index - 1] if index else 0.0

    @property
    def last(self) -> float:
        return self.values[-1] if self.values else 0.0

    @property
    def last_rise(self) -> int:
        """When a counter last increased. Ray keeps reporting it after its worker has died."""
        return self.times[bisect.bisect_left(self.values, self.values[-1])]


@dataclass(slots=True)
class Metrics:
    """What was read of a session."""

    series: list[Series] = field(default_factory=list)
    scrapes: dict[str, list[int]] = field(default_factory=dict)  # node: its scrapes' times
    skipped: Counter[str] = field(default_factory=Counter)  # what could not be read: how many

    @property
    def span(self) -> tuple[int, int]:
        times = [times for times in self.scrapes.values() if times]
        return min(map(min, times)), max(map(max, times))


def resets(values: Values) -> list[int]:
    """The indexes at which a counter fell, which means that its process restarted."""
    return list(itertools.compress(itertools.count(1), map(operator.gt, values, values[1:])))


def carried(values: Values, drops: Sequence[int]) -> Values:
    """The values as if the counter had not been reset at these places."""
    if not drops:
        return values
    result = array("d", values[: drops[0]])
    for start, end in itertools.pairwise([*drops, len(values)]):
        carry = result[-1]
        result.extend(value + carry for value in values[start:end])
    return result


def points(series: Iterable[Series]) -> list[list[Series]]:
    """Groups the parts of each histogram or summary. Any other series is a group of one."""
    groups: dict[object, list[Series]] = defaultdict(list)
    for one in series:
        own = {"histogram": "le", "summary": "quantile"}.get(one.type)
        labels = tuple(item for item in one.labels.items() if item[0] != own)
        groups[one.family, one.node, labels].append(one)
    return list(groups.values())

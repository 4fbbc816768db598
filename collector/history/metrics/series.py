"""Series of samples, and the arithmetic on them."""

import bisect
import itertools
import math
import operator
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

Times = Sequence[int]  # Unix milliseconds, rising
Values = Sequence[float]
Labels = dict[str, str]


@dataclass(frozen=True, slots=True, eq=False)
class Series:
    """One series of one node, with its samples as they were scraped."""

    family: str
    type: str
    name: str  # the family's, or with `_bucket`, `_count` or `_sum`
    labels: Labels
    node: str
    times: Times
    values: Values

    @property
    def is_cumulative(self) -> bool:
        return self.type in ("counter", "histogram") or self.name != self.family

    def samples(self) -> tuple[Times, Values]:
        return self.times, self.values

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


def in_time_order(times: Times, values: Values) -> tuple[list[int], list[float]]:
    """Sorts samples. If two have the same time, the first is kept, as in Prometheus."""
    unique = dict(zip(reversed(times), reversed(values), strict=True))
    ordered = sorted(unique)
    return ordered, [unique[time] for time in ordered]


def rate(curve: Curve, steps: int | None = None) -> Curve:
    """A counter's increase per second up to each scrape, smoothed to about `steps` levels."""
    times, values = curve.times, curve.values
    if len(times) < 2:
        return Curve([], [])
    # Workers report on their own schedule, so a busy counter can be equal in two or three scrapes.
    # Its increase is spread over those, and only a longer stretch without one is a pause.
    rises = list(itertools.compress(itertools.count(1), map(operator.ne, values, values[1:])))
    pauses = [after - 1 for before, after in itertools.pairwise([0, *rises]) if after - before > 3]
    marks = sorted({0, *rises, *pauses})
    thinned = marks[:: math.ceil(len(marks) / steps)] if steps else marks
    rates: list[float] = []
    for a, b in itertools.pairwise(sorted({*thinned, marks[-1], len(times) - 1})):
        rates += [1000 * (values[b] - values[a]) / (times[b] - times[a])] * (b - a)
    return Curve(times[1:], rates)


def summed(curves: Iterable[Curve]) -> Curve:
    """The sum at each scrape. The curves must be of one node, so that their times agree."""
    # Most curves have the very same times, and adding those as whole lists is much quicker.
    alike: dict[bytes, Curve] = {}
    for curve in curves:
        key = array("q", curve.times).tobytes()
        if other := alike.get(key):
            curve = Curve(curve.times, list(map(operator.add, other.values, curve.values)))
        alike[key] = curve
    if len(alike) == 1:
        return alike.popitem()[1]
    sums: dict[int, float] = defaultdict(float)
    for curve in alike.values():
        for time, value in zip(curve.times, curve.values, strict=True):
            sums[time] += value
    times = sorted(sums)
    return Curve(times, [sums[time] for time in times])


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

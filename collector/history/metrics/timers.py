"""What a Ray histogram can say about durations."""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from collector.history.metrics.series import Series, carried, resets


@dataclass(frozen=True, slots=True)
class Timing:
    """Seconds spent in a step. The truth lies between `low` and `high`."""

    count: float = 0
    total: float = 0
    low: float = 0
    high: float = 0
    guessed: float = 0  # the part of `total` that the lowest bucket accounts for

    def __add__(self, other: "Timing") -> "Timing":
        return Timing(*(getattr(self, name) + getattr(other, name) for name in self.__slots__))

    @property
    def is_resolved(self) -> bool:
        """False if most of the time is in the lowest bucket. Only `high` is reliable then."""
        return self.guessed <= self.total / 2


def timing(group: Sequence[Series]) -> Timing:
    """The count and the time that one histogram recorded over its whole life.

    Since it moved to OpenTelemetry, Ray adds to `_sum` not a duration but the middle of its bucket.
    """
    parts = {one.name.removeprefix(one.family): one for one in group}
    if "_count" not in parts or "_sum" not in parts:
        return Timing()
    times, counts = parts["_count"].samples()
    drops = resets(counts)

    def last(series: Series) -> float:
        # Restarts are found in the count, since a sum or a bucket need not fall at a restart.
        own_times, values = series.samples()
        value = carried(values, drops)[-1] if own_times == times else math.nan
        return value if math.isfinite(value) else series.curve().last

    count, total = last(parts["_count"]), last(parts["_sum"])
    exact = Timing(count, total, total, total)
    try:
        buckets = sorted((float(s.labels["le"]), last(s)) for s in group if "le" in s.labels)
    except ValueError:
        return exact
    if len(buckets) < 2:
        return exact
    uppers, cumulative = zip(*buckets, strict=True)
    inside = list(map(operator.sub, cumulative, (0, *cumulative)))
    lowers = (0, *uppers[:-1])
    middles = [*((a + b) / 2 for a, b in itertools.pairwise(lowers)), 2 * lowers[-1]]

    def weighed(values: Sequence[float]) -> float:
        return sum(n * value for n, value in zip(inside, values, strict=True) if n)

    if not math.isclose(weighed(middles), total, rel_tol=1e-6):
        return exact
    return Timing(count, total, weighed(lowers), weighed(uppers), inside[0] * middles[0])

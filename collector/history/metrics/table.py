"""The table of series."""

import bisect
import itertools
from collections.abc import Iterator, Sequence

from collector.common.text import printable
from collector.history.metrics import display
from collector.history.metrics.series import Curve, Metrics, Series

_BARS = "▁▂▃▄▅▆▇█"
_ASCII_BARS = "_.:-=+*#"
_WIDTH = 24
_IDS = {"node": 8, "WorkerId": 8}  # how much of each is shown


def lines(metrics: Metrics, series: Sequence[Series], *, ascii_only: bool = False) -> Iterator[str]:
    start, end = metrics.span
    scrapes = [len(times) for times in metrics.scrapes.values()]
    yield (
        f"{len(series)} series from {len(scrapes)} node{'s' * (len(scrapes) != 1)}, "
        f"{display.moment(start)} to {display.moment(end)}"
    )
    yield ""
    width, bars = min(_WIDTH, max(scrapes)), _ASCII_BARS if ascii_only else _BARS
    rows = [["LAST", "MIN", "MAX", "OVER TIME", "SERIES"]]
    for one, title in titled(series):
        curve = one.curve()
        if curve.resets:
            title += f"  (carried over {curve.resets} reset{'s' * (curve.resets != 1)})"
        figures = ["-"] * 3
        if values := curve.values:
            figures = [display.number(v) for v in (values[-1], min(values), max(values))]
        rows.append([*figures, sparkline(curve, start, end, width, bars), title])
    # The titles are not padded: one long one would make every line wrap.
    padded = display.columns([[*row[:-1], "|"] for row in rows], ">>><<")
    for line, row in zip(padded, rows, strict=True):
        yield line[:-1] + row[-1]


def titled(series: Sequence[Series]) -> Iterator[tuple[Series, str]]:
    """The sorted series with titles, which show only the labels that differ within a metric."""
    for name, group in itertools.groupby(sorted(series, key=_name), key=_name):
        members = [(one, {"node": one.node, **one.labels}) for one in group]
        keys = sorted({key for _, labels in members for key in labels})
        telling = [key for key in keys if len({labels.get(key) for _, labels in members}) > 1]
        if "node" in telling:
            telling = [key for key in telling if key not in ("IsHeadNode", "NodeAddress")]
        members.sort(key=lambda member: _order(member[1], telling))
        for one, labels in members:
            shown = ", ".join(f"{k}={labels[k][: _IDS.get(k)]}" for k in telling if k in labels)
            yield one, printable(f"{name}{{{shown}}}" if shown else name)


def sparkline(curve: Curve, start: int, end: int, width: int, bars: str = _BARS) -> str:
    """The highest value in each slice of the session; a blank outside the series' life."""
    if not curve.values:
        return ""
    low, high = min(curve.values), max(curve.values)
    edges = [start + (end + 1 - start) * index / width for index in range(width + 1)]
    cuts = [bisect.bisect_left(curve.times, edge) for edge in edges]
    marks = []
    for first, last in itertools.pairwise(cuts):
        if last == 0 or first == len(curve.values):
            marks.append(" ")
            continue
        peak = max(curve.values[first:last], default=curve.values[first - 1])
        # The values are halved first, because `high - low` can overflow a float.
        height = (peak / 2 - low / 2) / ((high / 2 - low / 2) or 1)
        marks.append(bars[round(height * (len(bars) - 1))])
    return "".join(marks)


def _name(series: Series) -> str:
    return series.name


def _order(labels: dict[str, str], keys: list[str]) -> tuple[list[str], float]:
    try:
        bound = float(labels.get("le", 0))
    except ValueError:
        bound = 0
    return [labels.get(key, "") for key in keys if key != "le"], bound

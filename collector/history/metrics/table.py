"""The table of series."""

import bisect
import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from collector.common.text import counted
from collector.history.metrics import display, selection
from collector.history.metrics.reading import Metric, Metrics
from collector.history.metrics.series import Curve, Series
from collector.history.metrics.titles import Titles

_BARS = "▁▂▃▄▅▆▇█"
_ASCII_BARS = "_.:-=+*#"
_WIDTH = 24
_HEADINGS = ("LAST", "MIN", "MAX", "OVER TIME")
_FIGURE_WIDTH = 9  # as in 5.036e-05


def lines(metrics: Metrics, chosen: Sequence[Metric], *, ascii_only: bool) -> Iterator[str]:
    """Each family is printed as soon as it has been read, so the columns have fixed widths."""

    def padded(cells: Sequence[str]) -> str:
        figures = "  ".join(cell.rjust(_FIGURE_WIDTH) for cell in cells[:3])
        return f"{figures}  {cells[3].ljust(max(len(_HEADINGS[3]), _width(metrics)))}  "

    yield heading(metrics, chosen)
    yield ""
    yield padded(_HEADINGS) + "SERIES"
    series = metrics.series(selection.names(chosen))
    for _, family in itertools.groupby(series, lambda one: one.family):
        titles, rows = Titles(), list[tuple[Series, str, int]]()
        for one in family:
            titles.add(one)
            curve, figures = one.curve(), ["-"] * 3
            if values := curve.values:
                figures = [display.number(v) for v in (values[-1], min(values), max(values))]
            cells = padded([*figures, sparkline(curve, metrics, ascii_only)])
            rows.append((dataclasses.replace(one, times=(), values=()), cells, curve.resets))
        for one, cells, resets in sorted(rows, key=lambda row: titles.order(row[0])):
            note = f"  (carried over {counted(resets, 'reset')})" if resets else ""
            yield cells + titles.of(one) + note


def heading(metrics: Metrics, chosen: Sequence[Metric]) -> str:
    start, end = map(display.moment, metrics.span)
    nodes = counted(len(metrics.scrapes), "node")
    return f"{sum(one.series for one in chosen):,} series from {nodes}, {start} to {end}"


def sparkline(curve: Curve, metrics: Metrics, ascii_only: bool) -> str:
    """The highest value in each slice of the session; a blank outside the series' life."""
    if not curve.values:
        return ""
    (start, end), width = metrics.span, _width(metrics)
    bars = _ASCII_BARS if ascii_only else _BARS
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


def _width(metrics: Metrics) -> int:
    return min(_WIDTH, metrics.most_scrapes)

"""Samples as CSV and as JSON."""

import functools
import math
from collections.abc import Collection, Iterable, Iterator

import msgspec

from collector.format.scrape_line import spell
from collector.history.metrics import display
from collector.history.metrics.reading import Metrics
from collector.history.metrics.series import Series

_OWN_COLUMNS = ("time", "value", "metric", "node")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def csv_text(metrics: Metrics, names: Collection[str]) -> Iterator[str]:
    """One row for each sample, and one column for each label."""
    keys = metrics.label_keys(names)
    yield csv_row([*_OWN_COLUMNS, *(f"label_{k}" if k in _OWN_COLUMNS else k for k in keys)])
    moment = functools.lru_cache(2**15)(display.moment)
    for one in metrics.series(names):
        rest = csv_row([one.name, one.node, *(one.labels.get(key, "") for key in keys)])
        samples = zip(*one.samples(), strict=True)
        yield "".join([f"{moment(time)},{spell(value)},{rest}" for time, value in samples])


def csv_row(cells: Iterable[str | float | None]) -> str:
    """Text is quoted, and text that a spreadsheet would run gets an apostrophe before it."""
    return ",".join(map(_csv_cell, cells)) + "\n"


def _csv_cell(cell: str | float | None) -> str:
    if not isinstance(cell, str):
        return "" if cell is None else repr(cell)
    return '"' + "'" * _is_formula(cell) + cell.replace('"', '""') + '"'


def _is_formula(cell: str) -> bool:
    # Every histogram has the bound `+Inf`. It is harmless, and must stay readable as a number.
    return cell != "+Inf" and cell.lstrip(" ").startswith(_FORMULA_STARTS)


def json_text(series: Iterable[Series]) -> Iterator[str]:
    """An array with one series a line."""
    before = "[\n"
    for one in series:
        samples = [
            (time / 1000, value if math.isfinite(value) else spell(value))
            for time, value in zip(*one.samples(), strict=True)
        ]
        fields = {"metric": one.name, "type": one.type, "node": one.node, "labels": one.labels}
        yield before + msgspec.json.encode(fields | {"samples": samples}).decode()
        before = ",\n"
    yield "[]\n" if before == "[\n" else "\n]\n"

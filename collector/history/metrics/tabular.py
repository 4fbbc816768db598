"""Samples as CSV and as JSON."""

import csv
import functools
import io
import math
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from collector.format.scrape_line import spell
from collector.history.metrics import display
from collector.history.metrics.series import Series

_OWN_COLUMNS = ("time", "value", "metric", "node")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def csv_text(series: Sequence[Series]) -> Iterator[str]:
    """One row for each sample, and one column for each label."""
    keys = sorted({key for one in series for key in one.labels})
    yield csv_row([*_OWN_COLUMNS, *(f"label_{k}" if k in _OWN_COLUMNS else k for k in keys)])
    moment = functools.cache(display.moment)
    for one in series:
        rest = csv_row([one.name, one.node, *(one.labels.get(key, "") for key in keys)])
        samples = zip(*one.samples(), strict=True)
        yield "".join([f"{moment(time)},{spell(value)},{rest}" for time, value in samples])


def csv_row(cells: Iterable[str | float | None]) -> str:
    """Text is quoted, and text that a spreadsheet would run gets an apostrophe before it."""
    row = io.StringIO()
    csv.writer(row, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerow(
        f"'{cell}" if isinstance(cell, str) and _is_formula(cell) else cell for cell in cells
    )
    return row.getvalue()


def _is_formula(cell: str) -> bool:
    # Every histogram has the bound `+Inf`. It is harmless, and must stay readable as a number.
    return cell != "+Inf" and cell.lstrip(" ").startswith(_FORMULA_STARTS)


def json_text(series: Sequence[Series]) -> Iterator[str]:
    """An array with one series a line."""
    for index, one in enumerate(series):
        samples = [
            (time / 1000, value if math.isfinite(value) else spell(value))
            for time, value in zip(*one.samples(), strict=True)
        ]
        fields = {"metric": one.name, "type": one.type, "node": one.node, "labels": one.labels}
        yield (",\n" if index else "[\n") + msgspec.json.encode(
            fields | {"samples": samples}
        ).decode()
    yield "\n]\n" if series else "[]\n"

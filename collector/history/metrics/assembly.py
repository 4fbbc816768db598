"""Turns stored scrapes, which are rows, into series, which are columns.

A family's series seldom change between scrapes. They are parsed when they do, and in between
only whole rows of values are copied, so the cost is by family and not by sample.
"""

import re
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated

import msgspec
from prometheus_client.parser import text_string_to_metric_families

from collector.history.metrics.series import Metrics, Series

_METRIC_NAME = re.compile(r"[a-zA-Z_:][a-zA-Z0-9_:]*")
_LABEL_NAME = re.compile(r"(?!__)[a-zA-Z_][a-zA-Z0-9_]*")
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_NO_LABELS = msgspec.Raw(b"{}")


class _Family(msgspec.Struct, gc=False):
    """`scrapes.Family`, with its bulk left unparsed."""

    name: str
    type: str
    series: msgspec.Raw
    values: msgspec.Raw
    labels: msgspec.Raw = _NO_LABELS
    help: str = ""


class _Scrape(msgspec.Struct, gc=False):
    time_ms: Annotated[int, msgspec.Meta(ge=0, lt=2**43)]
    families: list[_Family]


_SCRAPE = msgspec.json.Decoder(_Scrape)
_VALUES = msgspec.json.Decoder(list[float], strict=False)


@dataclass(slots=True)
class _Rows:
    """Consecutive scrapes of a family that have the same series."""

    family: _Family
    columns: list[Series | None]
    times: "array[int]" = field(default_factory=lambda: array("q"))
    values: "array[float]" = field(default_factory=lambda: array("d"))


class Assembler:
    def __init__(self, wanted: Callable[[str, str], bool]) -> None:
        self.metrics = Metrics()
        self._wanted = wanted
        self._verdicts: dict[tuple[str, str], bool] = {}
        self._parsed: dict[str, tuple[str, dict[str, str]] | None] = {}
        self._by_text: dict[tuple[str, str, bytes], dict[str, Series | None]] = {}
        self._by_labels: dict[object, Series] = {}
        self._latest: dict[Series, int] = {}
        self._shared: dict[bytes, bytes] = {}
        self._open: dict[Series, tuple[array[int], array[float]]] = {}

    def add(self, node: str, plain: bytes) -> None:
        """Take in one object's lines."""
        scrapes: dict[int, _Scrape] = {}
        for line in plain.split(b"\n"):
            try:
                if line and not line.isspace():
                    scrape = _SCRAPE.decode(line)
                    scrapes.setdefault(scrape.time_ms, scrape)
            except _UNREADABLE:
                self.metrics.skipped["unreadable scrapes"] += 1
        self.metrics.scrapes.setdefault(node, []).extend(sorted(scrapes))
        rows: dict[str, _Rows] = {}
        for time in sorted(scrapes):
            self._add_scrape(node, scrapes[time], rows)
        for rest in rows.values():
            self._transpose(rest)
        for series, arrays in self._open.items():
            times, values = (self._shared.setdefault(b, b) for b in (a.tobytes() for a in arrays))
            if not series.chunks:
                self.metrics.series.append(series)
            series.chunks.append((times, values))
        self._open.clear()

    def _add_scrape(self, node: str, scrape: _Scrape, rows: dict[str, _Rows]) -> None:
        previous, piece = "", 0
        for family in scrape.families:
            kind = (family.name, family.type)
            if (wanted := self._verdicts.get(kind)) is None:
                wanted = self._verdicts[kind] = self._wanted(*kind)
            if not wanted:
                continue
            previous, piece = family.name, piece + 1 if family.name == previous else 0
            slot = f"{family.name} {piece}" if piece else family.name
            run = rows.get(slot)
            try:
                if not run or (
                    run.family.series != family.series or run.family.labels != family.labels
                ):
                    columns = self._columns(node, family)
                    if run:
                        self._transpose(run)
                    run = rows[slot] = _Rows(family, columns)
                values = _VALUES.decode(family.values)
            except _UNREADABLE:
                run = None
            if run and len(values) == len(run.columns):
                run.times.append(scrape.time_ms)
                run.values.fromlist(values)
            else:
                self.metrics.skipped["unreadable families"] += 1

    def _transpose(self, rows: _Rows) -> None:
        if not rows.times:
            return
        for index, series in enumerate(rows.columns):
            if series is None:
                continue
            if self._latest.get(series, -1) >= rows.times[0]:
                series.ordered = False
            self._latest[series] = rows.times[-1]
            if (arrays := self._open.get(series)) is None:
                arrays = self._open[series] = (array("q"), array("d"))
            arrays[0].extend(rows.times)
            arrays[1].extend(rows.values[index :: len(rows.columns)])

    def _columns(self, node: str, family: _Family) -> list[Series | None]:
        texts = msgspec.json.decode(family.series, type=list[str])
        shared = msgspec.json.decode(family.labels, type=dict[str, str])
        known = self._by_text.setdefault((node, family.name, bytes(family.labels)), {})
        for text in texts:
            if text not in known:
                known[text] = self._series(node, family, shared, text)
        return [known[text] for text in texts]

    def _series(
        self, node: str, family: _Family, shared: dict[str, str], text: str
    ) -> Series | None:
        whole = family.name + text
        if whole not in self._parsed:
            self._parsed[whole] = _parse(whole)
        name, own = self._parsed[whole] or ("", {})
        labels = {key: value for key, value in sorted((shared | own).items()) if value}
        names_fit = _METRIC_NAME.fullmatch(name) and _METRIC_NAME.fullmatch(family.name)
        if not names_fit or not all(map(_LABEL_NAME.fullmatch, labels)):
            self.metrics.skipped["unreadable series"] += 1
            return None
        series = Series(family.name, family.type, family.help, name, labels, node)
        return self._by_labels.setdefault((node, name, *labels.items()), series)


def _parse(series: str) -> tuple[str, dict[str, str]] | None:
    try:
        [family] = text_string_to_metric_families(f"{series} 0\n")
        [sample] = family.samples
    except (ValueError, IndexError):
        return None
    return sample.name, sample.labels

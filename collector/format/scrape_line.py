"""The stored form of a scrape: one JSON line. See docs/metrics.md.

Writing cuts Prometheus text into families, series and values, and leaves the series as text:
a real parser takes several times a scrape's whole CPU budget, so only the reader runs one.
"""

import fnmatch
import math
import re
from collections.abc import Iterable, Iterator

import msgspec

# Beyond Ray's libraries, these are what Ray's Grafana dashboards ask a node for.
DEFAULT_MATCH = (
    "ray_rllib_*",
    "ray_data_*",
    "ray_serve_*",
    "ray_vllm_*",
    "ray_sglang_*",
    "ray_train_*",
    "ray_node_*",
    "ray_tpu_*",
    "ray_tasks",
    "ray_actors",
    "ray_resources",
    "ray_placement_groups",
    "ray_object_store_memory",
    "ray_memory_manager_worker_eviction_total",
    "ray_cluster_*_nodes",
    "ray_component_cpu_percentage",
    "ray_component_rss_bytes",
    "ray_component_shared_bytes",
    "ray_component_[gn]pu_*",
)
PIECE_BYTES = 256 * 1024

_HEADER = re.compile(rb"# (HELP|TYPE) ([a-zA-Z_:][\w:]*) ?([^\r\n]*)")
# Matches only labels whose value has no quote, comma or brace. Such a label can be found by a
# plain text search, with no risk of a match that spans two labels.
_PLAIN_LABEL = re.compile(r'[{,]([a-zA-Z_]\w*)="([^"\\,{}\n]*)"(?=[,}])', re.ASCII)
_SUFFIXES = {"histogram": ("_bucket", "_count", "_sum"), "summary": ("", "_count", "_sum")}


class Family(msgspec.Struct, omit_defaults=True):
    """Samples of one metric. A large family is stored as several, with one name."""

    name: str
    type: str
    series: list[str]  # what follows the name in Prometheus text, less the shared labels
    values: list[float | str]  # a string only for NaN, Inf and -Inf
    labels: dict[str, str] = {}  # shared by every series
    help: str = ""


def globs(setting: Iterable[str]) -> list[str]:
    """What RAY_COLLECTOR_METRICS_MATCH means. The word `default` stands for the default globs."""
    words = list(setting) or ["default"]
    return [glob for word in words for glob in (DEFAULT_MATCH if word == "default" else [word])]


class Matcher:
    """Globs for family names. A counter matches with or without its `_total`."""

    def __init__(self, globs: Iterable[str]) -> None:
        self._pattern = re.compile("|".join(fnmatch.translate(glob) for glob in globs) or "(?!)")

    def __call__(self, name: str, kind: str = "") -> bool:
        names = [name, name.removesuffix("_total")] if kind == "counter" else [name]
        return any(self._pattern.match(spelling) for spelling in names)


class Cutter:
    """Cuts one scrape into the families that match, a bounded piece at a time.

    A large scrape can come in several texts of whole lines: iterate, call `go_on`, and repeat.
    """

    def __init__(self, text: bytes, matches: Matcher) -> None:
        self.seen = 0  # families, kept or not
        self.bad_lines = 0
        self._text = text
        self._matches = matches
        # The family that is being read, its HELP and TYPE, and whether `seen` counts it.
        self._name = b""
        self._facts: dict[bytes, bytes] = {}
        self._is_counted = False

    def go_on(self, text: bytes) -> None:
        self._text = text

    def __iter__(self) -> Iterator[Family]:
        text = self._text
        for name, kind, description, start, end in self._blocks():
            self.seen += not self._is_counted
            self._is_counted = True
            if not self._matches(name, kind):
                continue
            while start < end:
                stop = text.find(b"\n", start + PIECE_BYTES, end) + 1 or end
                family = Family(name, kind, [], [], {}, description)
                self._fill(family, text[start:stop].decode(errors="replace"))
                start = stop
                if family.series:
                    yield family

    def _blocks(self) -> Iterator[tuple[str, str, str, int, int]]:
        """Each family's name, type and help, and where its samples are. Reads only comments."""
        text = self._text
        at = 0
        while at < len(text):
            start = at
            if text.startswith(b"#", at):
                if header := _HEADER.match(text, at):
                    if header[2] != self._name:
                        self._name, self._facts, self._is_counted = header[2], {}, False
                    self._facts[header[1]] = header[3]
                start = text.find(b"\n", at) + 1 or len(text)
            at = text.find(b"\n#", max(0, start - 1)) + 1 or len(text)
            if self._name and start < at:
                kind = self._facts.get(b"TYPE", b"untyped").decode(errors="replace").strip()
                description = self._facts.get(b"HELP", b"").decode(errors="replace")
                yield self._name.decode(), kind, description, start, at

    def _fill(self, family: Family, block: str) -> None:
        # A last line with no newline was cut off, perhaps in the middle of its number.
        whole, _, cut = block.rpartition("\n")
        self.bad_lines += bool(cut.strip())
        suffixes = _SUFFIXES.get(family.type, ("",))
        names = tuple(family.name + suffix + mark for suffix in suffixes for mark in "{ ")
        for line in whole.split("\n"):
            if not line.strip():
                continue
            end = line.rfind("}") + 1 or line.find(" ")
            try:
                value = float(line[end:].split()[0])
            except (ValueError, IndexError):
                end = 0
            if end <= 0 or not line.startswith(names):
                self.bad_lines += 1
                continue
            family.series.append(line[len(family.name) : end])
            family.values.append(value if math.isfinite(value) else spell(value).lstrip("+"))
        if family.series:
            _share_labels(family)


def _share_labels(family: Family) -> None:
    """Move the labels that all series have in common, which are most of Ray's text."""
    # With a comma before each label, the first is like any other.
    text = "\n".join([series.replace("{", "{,", 1) for series in family.series])
    for label, value in _PLAIN_LABEL.findall(family.series[0]):
        pair = f',{label}="{value}"'
        if text.count(pair) == len(family.series):
            text = text.replace(pair, "")
            if value:  # to Prometheus, an empty label is no label
                family.labels[label] = value
    family.series = [_tidy(series) for series in text.split("\n")]


def _tidy(series: str) -> str:
    suffix, _, labels = series.partition("{")
    labels = labels.lstrip(",")
    return suffix if labels in ("", "}") else f"{suffix}{{{labels}"


def spell(value: float) -> str:
    """A number as Prometheus writes it."""
    if math.isfinite(value):
        return repr(value)
    return "NaN" if math.isnan(value) else "+Inf" if value > 0 else "-Inf"


def line(time_ms: int, families: Iterable[bytes]) -> bytes:
    """A scrape, from families that are already JSON."""
    return b'{"time_ms":%d,"families":[%b]}\n' % (time_ms, b",".join(families))

"""Samples as OpenMetrics text, for Prometheus to backfill."""

import itertools
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from collector.format.scrape_line import spell
from collector.history.metrics import selection
from collector.history.metrics.reading import Metric, Metrics
from collector.history.metrics.series import Labels, Series, points

_RESERVED = {
    "counter": ("_total", "_created"),
    "histogram": ("_bucket", "_count", "_sum", "_created"),
}


def text(metrics: Metrics, chosen: Sequence[Metric], cluster: str) -> Iterator[str]:
    """The document, in pieces."""
    for name, kind, members in _families(metrics, chosen):
        yield f"# TYPE {name} {kind}\n"
        # The stored help is Prometheus text, which escapes all that OpenMetrics does but quotes.
        if description := members[0].help.replace("\\\\", "\\").replace("\\n", "\n"):
            yield f"# HELP {name} {_escape(description)}\n"
        for group in _groups(metrics, kind, members):
            # OpenMetrics wants a histogram ordered by time, and only then by bucket.
            lines = [_lines(one, cluster) for one in sorted(group, key=_place)]
            yield from map("".join, zip(*lines, strict=True))
    yield "# EOF\n"


def target_labels(series: Series, cluster: str) -> Labels:
    """Its labels, plus those that Prometheus would add. Ray's dashboards select by those."""
    labels = {"ray_io_cluster": cluster, **series.labels, "instance": series.node}
    if "instance" in series.labels:
        labels["exported_instance"] = series.labels["instance"]
    return dict(sorted(labels.items()))


def _families(
    metrics: Metrics, chosen: Sequence[Metric]
) -> Iterator[tuple[str, str, list[Metric]]]:
    """Each family's name, type and series.

    Prometheus refuses a whole file for one family that breaks the rules of its type, so such a
    family is written with the type `unknown`.
    """
    stored: dict[str, list[Metric]] = defaultdict(list)
    for one in chosen:
        stored[one.family].append(one)
    claims = Counter(n for members in stored.values() for n in _claims(members))
    untyped: dict[str, list[Metric]] = defaultdict(list)
    for family, members in sorted(stored.items()):
        kind = members[0].type
        is_alone = all(claims[name] == 1 for name in _claims(members))
        if is_alone and all(one.type == kind for one in members) and _is_valid(metrics, members):
            yield family.removesuffix("_total") if kind == "counter" else family, kind, members
        else:
            for one in members:
                untyped[one.name].append(one)
    for name, members in untyped.items():
        yield name, "unknown", members


def _claims(members: list[Metric]) -> set[str]:
    """The sample names that OpenMetrics reserves for this family."""
    first = members[0]
    base = first.family.removesuffix("_total") if first.type == "counter" else first.family
    reserved = (base + suffix for suffix in _RESERVED.get(first.type, ()))
    return {base, *reserved, *(one.name for one in members)}


def _groups(metrics: Metrics, kind: str, members: list[Metric]) -> Iterator[list[Series]]:
    """Reads the series: those of one histogram together, and any other alone."""
    series = metrics.series(selection.names(members))
    if kind != "histogram":
        return ([one] for one in series)
    nodes = itertools.groupby(series, lambda one: one.node)
    return (group for _, of_node in nodes for group in points(of_node))


def _is_valid(metrics: Metrics, members: list[Metric]) -> bool:
    kind = members[0].type
    if kind == "histogram":
        return all(map(_is_histogram, _groups(metrics, kind, members)))
    if any(one.name != one.family for one in members):
        return False
    if kind == "counter":
        name = members[0].name
        return name.endswith("_total") and all(map(_is_natural, metrics.series([name])))
    return kind == "gauge"


def _is_natural(series: Series) -> bool:
    values = series.samples()[1]
    return min(values) >= 0 and not math.isnan(sum(values))


def _is_histogram(group: list[Series]) -> bool:
    group = sorted(group, key=_place)
    suffixes = [one.name.removeprefix(one.family) for one in group]
    if len(group) < 3 or suffixes != ["_bucket"] * (len(group) - 2) + ["_count", "_sum"]:
        return False
    bounds = [_place(one)[1] for one in group[:-2]]
    if group[-3].labels.get("le") != "+Inf" or not all(map(operator.lt, bounds, bounds[1:])):
        return False
    times, values = zip(*(one.samples() for one in group), strict=True)
    return (
        bounds[0] >= 0
        and all(other == times[0] for other in times)
        and all(map(_is_natural, group))
        and all(all(map(float.is_integer, counts)) for counts in values[:-1])
        and all(all(map(operator.le, a, b)) for a, b in itertools.pairwise(values[:-2]))
        and values[-3] == values[-2]
    )


def _place(series: Series) -> tuple[str, float]:
    try:
        return series.name, float(series.labels.get("le", 0))
    except ValueError:
        return series.name, -math.inf


def _lines(series: Series, cluster: str) -> Iterator[str]:
    labels = ",".join(f'{k}="{_escape(v)}"' for k, v in target_labels(series, cluster).items())
    head = f"{series.name}{{{labels}}}"
    return (
        f"{head} {spell(value)} {time // 1000}.{time % 1000:03d}\n"
        for time, value in zip(*series.samples(), strict=True)
    )


def _escape(value: str) -> str:
    return value.replace("\\", "\\\\").replace("\n", "\\n").replace('"', '\\"')

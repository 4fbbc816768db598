"""What `collector metrics` shows first: the cluster's load, and which metrics there are."""

from collections import defaultdict
from collections.abc import Iterator

from collector.common.text import byte_size
from collector.history.metrics import charts, display, table
from collector.history.metrics.charts import Measure
from collector.history.metrics.reading import Metric, Metrics
from collector.history.metrics.series import Curve

_POINTS = 1000
_EXAMPLES = 3


def _reserved(name: str) -> Measure:
    where = {"Name": name, "State": "USED"}
    return Measure(f"{name}s reserved", "count", charts.RESOURCES.metric, where=where)


_MEASURES = (
    charts.CPU,
    _reserved("CPU"),
    charts.MEMORY,
    charts.MEMORY_TOTAL,
    charts.GPU,
    _reserved("GPU"),
    charts.GPU_MEMORY,
    charts.OBJECT_STORE,
    charts.SPILLED,
    charts.RLLIB_SAMPLED,
)
_UNITS = {"percent": "%", "count": "", "per second": "/s"}


def lines(metrics: Metrics, *, ascii_only: bool) -> Iterator[str]:
    yield table.heading(metrics, metrics.catalog)
    for rows, align in ((_load(metrics, ascii_only), "<>><"), (_groups(metrics.catalog), "<>><")):
        if len(rows) > 1:
            yield ""
            yield from display.columns(rows, align)
    yield ""
    yield "For single series, add --match with a name or a glob. --match '*' shows them all."


def _load(metrics: Metrics, ascii_only: bool) -> list[list[str]]:
    rows = [["ALL NODES", "MEAN", "PEAK", "OVER TIME"]]
    for measure in _MEASURES:
        for line in charts.of_cluster(metrics, measure, _POINTS):
            figures = sum(line.means) / len(line.means), max(line.values)
            rows.append(
                [
                    measure.title,
                    *(_figure(figure, measure.unit) for figure in figures),
                    table.sparkline(Curve(line.times, line.values), metrics, ascii_only),
                ]
            )
    return rows


def _figure(value: float, unit: str) -> str:
    return byte_size(value) if unit == "bytes" else display.number(value) + _UNITS[unit]


def _groups(catalog: list[Metric]) -> list[list[str]]:
    """The metrics by the first two words of their names, as in `ray_data_*`."""
    groups: dict[str, list[Metric]] = defaultdict(list)
    for one in catalog:
        groups["_".join(one.family.split("_")[:2])].append(one)
    rows = [["STORED", "METRICS", "SERIES", "SUCH AS"]]
    for prefix, members in groups.items():
        families = sorted({one.family for one in members})
        rests = [family.removeprefix(prefix).lstrip("_") for family in families if family != prefix]
        glob = f"{prefix}*" if prefix in families else f"{prefix}_*"
        rows.append(
            [
                glob if families[1:] else families[0],
                f"{len(families):,}",
                f"{sum(one.series for one in members):,}",
                ", ".join(sorted(rests, key=len)[:_EXAMPLES]) if families[1:] else "",
            ]
        )
    return rows

"""What Ray's dashboard would have asked a Prometheus, or a living node."""

import bisect
import copy
import math
import re
from collections import OrderedDict, defaultdict
from datetime import datetime
from typing import Any

from collector.format.layout import SessionKeys
from collector.history.metrics.loading import Objects, list_objects, load
from collector.history.metrics.series import Metrics, Series
from collector.history.values import dig, objects_in
from collector.stores.base import Entry, Store

_DATA_COLUMNS = {
    "ray_data_output_rows": ("max",),
    "ray_data_spilled_bytes": ("max",),
    "ray_data_current_bytes": ("value", "max"),
    "ray_data_cpu_usage_cores": ("value", "max"),
    "ray_data_gpu_usage_cores": ("value", "max"),
    "ray_data_memory_usage_bytes": ("value", "max"),
}
_NODE_GAUGES = {
    f"ray_node_{name}"
    for name in ("cpu_utilization", "cpu_count", "mem_total", "mem_available", "mem_used")
}
_LOOKBACK_MS = 5 * 60 * 1000  # Prometheus's
_CREATED = re.compile(r"-(\d+)\.jsonl(?:\.gz)?$")
_CACHED_SESSIONS = 8

# Family, dataset and operator (None for the whole dataset): its "value" and "max".
_Totals = dict[tuple[str, str, str | None], dict[str, float]]
_cache: OrderedDict[tuple[str, str], tuple[Objects, _Totals]] = OrderedDict()


async def fill_datasets(store: Store, keys: SessionKeys, answer: Any) -> Any:
    """A copy of a parsed `api/data/datasets/<job>` answer, its zeros filled from the metrics.

    Anything that is no such answer comes back as it is. Raises `StoreError`.
    """
    if not objects_in(dig(answer, "datasets")):
        return answer
    totals = await _data_totals(store, keys)
    answer = copy.deepcopy(answer)
    for dataset in objects_in(dig(answer, "datasets")):
        name = str(dataset.get("dataset"))
        _fill(dataset, totals, name, None)
        for operator in objects_in(dig(dataset, "operators")):
            _fill(operator, totals, name, str(operator.get("operator")))
    return answer


async def node_usage(store: Store, keys: SessionKeys, at: datetime) -> dict[str, dict[str, Any]]:
    """For each node id, the `cpu`, `cpus` and `mem` of the dashboard's node summary.

    They are from the node's last scrape before `at`. A node that has none from the five minutes
    before (or from two intervals, if that is longer) is left out. Raises `StoreError`.
    """
    at_ms = round(at.timestamp() * 1000)
    listed = await list_objects(store, keys)
    near = {node: _near(entries, at_ms) for node, entries in listed.items()}
    metrics = await load(store, near, lambda name, _: name in _NODE_GAUGES)
    gauges: dict[str, dict[str, float]] = defaultdict(dict)
    for series in metrics.series:
        curve = series.curve()
        index = bisect.bisect_right(curve.times, at_ms)
        if index and at_ms - curve.times[index - 1] <= _lookback(metrics.scrapes[series.node]):
            gauges[series.node][series.name.removeprefix("ray_node_")] = curve.values[index - 1]
    return {node: _summary(found) for node, found in gauges.items()}


def _near(entries: list[Entry], at_ms: int) -> list[Entry]:
    """The objects that may hold the last scrape. Each is begun just after its first one."""
    created = [int(m[1]) // 10**6 if (m := _CREATED.search(e.key)) else 0 for e in entries]
    index = bisect.bisect_right(created, at_ms)
    return entries[max(0, index - 1) : index + 1]


def _lookback(scrapes: list[int]) -> int:
    gaps = sorted(map(int.__sub__, scrapes[1:], scrapes))
    return max(_LOOKBACK_MS, 2 * gaps[(len(gaps) - 1) // 2] if gaps else 0)


def _summary(gauges: dict[str, float]) -> dict[str, Any]:
    summary: dict[str, Any] = {}
    if "cpu_utilization" in gauges:
        summary["cpu"] = gauges["cpu_utilization"]
    if "cpu_count" in gauges:
        summary["cpus"] = [_plain(gauges["cpu_count"])] * 2
    if (total := gauges.get("mem_total")) and "mem_used" in gauges:
        used = gauges["mem_used"]
        available = gauges.get("mem_available", total - used)
        summary["mem"] = [int(total), int(available), round(100 * used / total, 1), int(used)]
    return summary


def _fill(row: dict[str, Any], totals: _Totals, dataset: str, operator: str | None) -> None:
    for family, queries in _DATA_COLUMNS.items():
        column, found = row.get(family), totals.get((family, dataset, operator))
        if found and isinstance(column, dict):
            # What a Prometheus told the live dashboard is a string, even "0", and stays.
            column.update(
                {query: _plain(found[query]) for query in queries if not column.get(query)}
            )


def _plain(value: float) -> float:
    return int(value) if value.is_integer() else value


async def _data_totals(store: Store, keys: SessionKeys) -> _Totals:
    # The UI asks every few seconds. The listing tells whether the session has grown.
    objects, session = await list_objects(store, keys), (store.location, keys.prefix)
    cached = _cache.pop(session, None)
    if cached is None or cached[0] != objects:
        cached = objects, _add_up(await load(store, objects, lambda n, _: n in _DATA_COLUMNS))
    _cache[session] = cached
    while len(_cache) > _CACHED_SESSIONS:
        _cache.popitem(last=False)
    return cached[1]


def _add_up(metrics: Metrics) -> _Totals:
    groups: dict[tuple[str, str, str | None], list[Series]] = defaultdict(list)
    for series in metrics.series:
        dataset = series.labels.get("dataset", "")
        for operator in (None, series.labels.get("operator", "")):
            groups[series.family, dataset, operator].append(series)
    last_scrape = {node: max(times, default=0) for node, times in metrics.scrapes.items()}
    totals: _Totals = {}
    for key, members in groups.items():
        # One actor reports a dataset, so the samples of one moment share a scrape. If the actor
        # moves to another node, its new series follow the old ones and are not added to them.
        sums: dict[tuple[int, str], float] = defaultdict(float)
        for series in members:
            for time, value in zip(*series.samples(), strict=True):
                sums[time, series.node] += value if math.isfinite(value) else 0.0
        time, node = max(sums)
        latest = sums[time, node] if time == last_scrape[node] else 0.0
        totals[key] = {"value": latest, "max": max(sums.values())}
    return totals

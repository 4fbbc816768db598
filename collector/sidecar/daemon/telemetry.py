"""The daemon's own Prometheus metrics."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from collector.sidecar.daemon.parts import Parts
from collector.sidecar.ledger import LOSS_KINDS

_PREFIX = "ray_collector_"
_COUNTERS = {
    "events_accepted": "Events written to the spool.",
    "events_rejected": "Elements of a batch that went to rejected/.",
    "batches_refused": "Batches answered with an error, which Ray sends again.",
    "store_errors": "Failed writes to the store.",
    "poll_errors": "Failed requests to the dashboard.",
}


def render(parts: Parts) -> tuple[bytes, str]:
    """The exposition, and its content type."""
    registry = CollectorRegistry()
    registry.register(_State(parts))
    ProcessCollector(registry=registry)
    return generate_latest(registry), "text/plain; version=0.0.4; charset=utf-8"


class _State(Collector):
    def __init__(self, parts: Parts) -> None:
        self._parts = parts

    def collect(self) -> Iterator[Metric]:
        parts = self._parts
        for name, about in _COUNTERS.items():
            yield CounterMetricFamily(_PREFIX + name, about, parts.ledger.totals[name])
        for name, about, value in (
            ("unsent_bytes", "Bytes that the store lacks, logs included.", parts.unsent),
            ("oldest_unsent_age_seconds", "How long the oldest of them has waited.", parts.lag),
            ("spool_unsent_bytes", "Unsent bytes that count toward the cap.", parts.spool.unsent),
            ("spool_limit_bytes", "The cap, at which events are refused.", parts.spool.limit),
        ):
            yield GaugeMetricFamily(_PREFIX + name, about, value)
        # Every kind starts at zero, or `increase` would miss its first loss.
        counts = Counter(dict.fromkeys(LOSS_KINDS, 0))
        for loss in parts.ledger.losses:
            counts[loss.kind] += loss.count
        losses = CounterMetricFamily(f"{_PREFIX}losses", "Named losses.", labels=["kind"])
        for kind, count in counts.items():
            losses.add_metric([kind], count)
        yield losses

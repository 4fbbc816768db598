"""Events from `logs/export_events/`, for clusters that don't push them."""

from collector.sources.exports.tailer import ExportTailer

__all__ = ["ExportTailer"]

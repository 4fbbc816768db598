"""Events from `logs/export_events/`, for clusters that don't push them."""

from collector.sidecar.sources.export_files.tailer import ExportTailer

__all__ = ["ExportTailer"]

"""Mirrors every regular file below each session's `logs/`. Ray's files are only ever read."""

from collector.sidecar.sources.logs.tailer import LogTailer

__all__ = ["LogTailer"]

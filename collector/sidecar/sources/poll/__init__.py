"""Snapshots of the head's dashboard."""

from collector.sidecar.sources.poll.poller import Poller

__all__ = ["Poller"]

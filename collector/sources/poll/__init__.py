"""Snapshots of the head's dashboard."""

from collector.sources.poll.poller import Poller

__all__ = ["Poller"]

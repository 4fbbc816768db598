"""Polls the head's dashboard, and keeps its answers."""

from collector.sidecar.sources.poll.poller import Poller

__all__ = ["Poller"]

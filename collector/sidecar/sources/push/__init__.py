"""Takes the events that Ray pushes to `POST /v1/events`."""

from collector.sidecar.sources.push.receiver import EventReceiver

__all__ = ["EventReceiver"]

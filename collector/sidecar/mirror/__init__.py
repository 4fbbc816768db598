"""Keeps objects equal to local data: when bytes leave the node, and in what order."""

from collector.sidecar.mirror.item import FileBody, FileChanged, Item, Priority
from collector.sidecar.mirror.scheduler import Mirror

__all__ = ["FileBody", "FileChanged", "Item", "Mirror", "Priority"]

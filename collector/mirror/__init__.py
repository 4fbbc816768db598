"""Keeps objects equal to local data: when bytes leave the node, and in what order."""

from collector.mirror.item import FileBody, FileChanged, Item, Priority
from collector.mirror.scheduler import Mirror

__all__ = ["FileBody", "FileChanged", "Item", "Mirror", "Priority"]

"""Keeps the store up to date with local files: new bytes go to a journal, whole files rarely."""

from collector.sidecar.mirror.item import FileBody, Gone, Item, Priority, new_generation
from collector.sidecar.mirror.journal import Journals
from collector.sidecar.mirror.scheduler import Mirror

__all__ = ["FileBody", "Gone", "Item", "Journals", "Mirror", "Priority", "new_generation"]

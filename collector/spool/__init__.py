"""What waits on disk for the store."""

from collector.spool.documents import Documents
from collector.spool.streams import Spool, SpoolUnavailable

__all__ = ["Documents", "Spool", "SpoolUnavailable"]

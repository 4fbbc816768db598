"""Turns the lines of Ray's export files into the events that Ray would have pushed. No I/O."""

from collector.rayio.export_records.payloads import Payload
from collector.rayio.export_records.records import BadRecord
from collector.rayio.export_records.translator import Translator, WorkerLogs

__all__ = ["BadRecord", "Payload", "Translator", "WorkerLogs"]

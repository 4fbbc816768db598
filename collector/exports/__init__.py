"""Turns the lines of Ray's export files into the events that Ray would have pushed. No I/O."""

from collector.exports.payloads import Payload
from collector.exports.records import BadRecord
from collector.exports.translator import Translator, WorkerLogs

__all__ = ["BadRecord", "Payload", "Translator", "WorkerLogs"]

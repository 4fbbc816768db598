"""The part of a session's metrics that a reader wants."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from collector.history.values import to_ns

# A short job can fall between two scrapes, and its workers report up to 10 s late.
_MARGIN = timedelta(minutes=1)


@dataclass(frozen=True, slots=True)
class Scope:
    """None means no limit. Both ends are included."""

    start_ms: int | None = None
    end_ms: int | None = None
    nodes: Collection[str] | None = None

    @classmethod
    def between(cls, start: datetime | None, end: datetime | None) -> "Scope":
        return cls(_ms(start), _ms(end))


EVERYTHING = Scope()


def job_span(
    start: datetime | None, end: datetime | None
) -> tuple[datetime | None, datetime | None]:
    """The times between which the metrics show a job that started and ended at these."""
    return start - _MARGIN if start else None, end + _MARGIN if end else None


def _ms(moment: datetime | None) -> int | None:
    return to_ns(moment) // 10**6 if moment else None

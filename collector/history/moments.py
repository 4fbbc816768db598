"""Times as people type them, for `--since`, `--until` and `--older-than`."""

import re
from datetime import UTC, datetime, timedelta

from collector.history.errors import BadParameter

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?)([smhdw])", re.ASCII)
_AGE = re.compile(f"(?:{_AMOUNT.pattern})+", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)


def parse_moment(text: str, now: datetime | None = None) -> datetime:
    """The time that an age, a date or an RFC 3339 time stands for. Without a zone, it is UTC."""
    text = text.strip()
    try:
        # `6M` is refused, because someone who means months must not get minutes from `prune`.
        if _AGE.fullmatch(text.lower()) and "M" not in text:
            amounts = _AMOUNT.findall(text.lower())
            seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in amounts)
            return (now or datetime.now(UTC)) - timedelta(seconds=seconds)
        if _DATE.match(text):
            moment = datetime.fromisoformat(text.upper())
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError:
        raise BadParameter(f"{text!r} is out of range") from None
    except ValueError:
        pass
    raise BadParameter(
        f"{text!r} is not an age such as 90m, 36h or 7d, "
        "nor a time such as 2026-01-31 or 2026-01-31T12:00:00Z"
    )

"""The collector's own log: its formats, folded repeats, and no secrets."""

import logging
import re
import sys
import time
from collections.abc import Callable, Mapping

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

FOLD_SECONDS = 300
# Lines that differ in one of these tell of different problems.
_SUBJECT = ("event", "hint", "kind", "setting", "session", "uri")
_SECRET_NAME = re.compile(r"(TOKEN|SECRET|PASSWORD|_KEY|CONNECTION_STRING)$")
_CREDENTIAL = re.compile(
    r"(?<=://)[^/@\s]+(?=@)"
    r"|(?:(?<=AccountKey=)|(?<=[?&;=]sig=)|(?<=Signature=)|(?<=[-_]Token=)|(?<=Bearer ))"
    r"[^&;\s'\"]+",
    re.IGNORECASE,
)


class RepeatFilter:
    """Lets a warning or error through once in a while, with a count of those held back."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._seen: dict[tuple[str, ...], tuple[float, int]] = {}

    def __call__(self, _: WrappedLogger, level: str, line: EventDict) -> EventDict:
        if level in ("debug", "info"):
            return line
        now = self._clock()
        subject = tuple(str(line.get(field)) for field in _SUBJECT)
        until, held = self._seen.get(subject, (now, 0))
        if now < until:
            self._seen[subject] = (until, held + 1)
            raise structlog.DropEvent
        if len(self._seen) > 1000:
            self._seen.clear()
        self._seen[subject] = (now + FOLD_SECONDS, 0)
        return {**line, "repeated": held} if held else line

    def forget(self, prefix: str) -> None:
        self._seen = {
            key: seen for key, seen in self._seen.items() if not key[0].startswith(prefix)
        }


_repeats = RepeatFilter()
_secrets: set[str] = set()


def recovered(prefix: str) -> None:
    """Let the next problem whose event starts with `prefix` show at once."""
    _repeats.forget(prefix)


def keep_secret(value: str) -> None:
    # Hiding a very short value would garble lines, and tell what the value is.
    if len(value) >= 6:
        _secrets.add(value)


def keep_secrets(environ: Mapping[str, str]) -> None:
    for name, value in environ.items():
        if _SECRET_NAME.search(name):
            keep_secret(value.strip())


def scrub(text: str) -> str:
    for secret in _secrets:
        text = text.replace(secret, "***")
    return _CREDENTIAL.sub("***", text)


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.0f}B" if unit == "B" else f"{count:.1f}{unit}"
        count /= 1024
    return f"{count:.1f}GiB"


def configure(level: str, style: str | None) -> None:
    terminal = sys.stderr.isatty()
    renderer: Processor
    match style or ("console" if terminal else "logfmt"):
        case "json":
            renderer = structlog.processors.JSONRenderer()
        case "console":
            renderer = structlog.dev.ConsoleRenderer(
                colors=terminal, sort_keys=False, pad_event_to=0
            )
        case _:
            renderer = structlog.processors.LogfmtRenderer(
                key_order=["timestamp", "level", "event"], bool_as_flag=False
            )
    structlog.configure(
        processors=[
            _repeats,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%Y-%m-%dT%H:%M:%SZ"),
            structlog.processors.format_exc_info,
            _clean,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level.upper()),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_Libraries()], force=True)
    logging.captureWarnings(True)


def _clean(_: WrappedLogger, level: str, line: EventDict) -> EventDict:
    return {
        key: value if isinstance(value, int | float) else printable(scrub(str(value)))
        for key, value in line.items()
        if value not in (None, "")
    }


def printable(text: str) -> str:
    """Names and answers can hold control characters, which a terminal would obey."""
    return text if text.isprintable() else repr(text)[1:-1]


class _Libraries(logging.Handler):
    """Brings what libraries log into our format, without their tracebacks."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        structlog.get_logger().warning(
            "library_warning", kind=record.name, message=record.getMessage()[:300], error=error
        )

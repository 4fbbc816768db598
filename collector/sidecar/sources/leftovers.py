"""Events that KubeRay's collector spooled and did not get to store."""

import contextlib
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import structlog

from collector.common import files
from collector.format import layout
from collector.settings import Settings
from collector.sidecar.intake import Intake
from collector.sidecar.ledger import Ledger
from collector.sidecar.spool import SpoolUnavailable

_FILE = re.compile(r"(.+)_(\d+)\.jsonl(\.gz)?")
_STEP_BYTES = 2**20


class Leftovers:
    """Moves them through our own spool, so they are checked and redacted like any others."""

    def __init__(self, settings: Settings, intake: Intake, ledger: Ledger) -> None:
        self._root = settings.data_dir / f"{settings.cluster_name}_{settings.cluster_namespace}"
        self._intake = intake
        self._ledger = ledger
        self._steps = self._read_all()
        self._held: tuple[list[bytes], str | None] | None = None

    async def poll(self) -> bool:
        """Move about 1 MiB of events. Returns whether to call again at once."""
        self._held = self._held or next(self._steps, None)
        if self._held is None:
            return False
        try:
            self._intake.accept_each(*self._held, early=True)
        except SpoolUnavailable:
            return False
        self._held = None
        return True

    def _read_all(self) -> Iterator[tuple[list[bytes], str | None]]:
        found = [
            (int(match[2]), Path(folder, name), match[1])
            for folder, _, names in os.walk(self._root)
            for name in names
            # If both forms exist, compression was interrupted, and only the plain one is whole.
            if (match := _FILE.fullmatch(name)) and not (match[3] and name[:-3] in names)
        ]
        if found:
            structlog.get_logger().info("kuberay_spool_found", path=self._root, files=len(found))
        for _, path, node in sorted(found):
            try:
                for lines in _read(path):
                    yield lines, node if layout.is_component(node) else None
            except (OSError, EOFError, zlib.error) as error:
                hint = f"{error}; what came before the damage is stored, and the file is left"
                self._ledger.lose("spool_unreadable", str(path.relative_to(self._root)), hint=hint)
                continue
            with contextlib.suppress(OSError):
                path.with_name(f"{path.name}.gz").unlink(missing_ok=True)
                path.unlink()


def _read(path: Path) -> Iterator[list[bytes]]:
    lines: list[bytes] = []
    size = 0
    with open(files.open_regular(path), "rb") as raw:
        file: io.BufferedIOBase = gzip.GzipFile(fileobj=raw) if path.suffix == ".gz" else raw
        try:
            for line in file:
                if line := line.strip():
                    lines.append(line)
                    size += len(line)
                if size >= _STEP_BYTES:
                    yield lines
                    lines, size = [], 0
        except (OSError, EOFError, zlib.error):
            yield lines
            raise
    yield lines

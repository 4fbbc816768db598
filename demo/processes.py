"""Starts the demo's child processes, and kills all that are left when the demo ends."""

import contextlib
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import psutil

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Failed(Exception):
    """A step cannot go on. The message says why."""


class Children:
    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._seen: set[psutil.Process] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for number in STOP_SIGNALS:  # A second Ctrl-C must not cut this short.
            signal.signal(number, signal.SIG_IGN)
        self._seen.update(psutil.Process().children(recursive=True))
        while alive := self._alive():
            # Pause them first, so that none can start a child between the listing and the kill.
            self._signal(alive, signal.SIGSTOP)
            self.track()
            self._signal(self._alive(), signal.SIGKILL)
            psutil.wait_procs(alive, timeout=0.2)

    def start(
        self, name: str, command: Sequence[str | Path], env: Mapping[str, str]
    ) -> subprocess.Popen[bytes]:
        with (self._logs / f"{name}.log").open("wb") as log:
            # In a session of its own, so that Ctrl-C reaches only the demo.
            return subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def track(self) -> None:
        """Remember every descendant now, since one cannot be found after its parent has exited."""
        for parent in [psutil.Process(), *self._alive()]:
            with contextlib.suppress(psutil.Error):
                self._seen.update(parent.children(recursive=parent not in self._seen))

    def failure(self, name: str, what: str) -> Failed:
        lines = (self._logs / f"{name}.log").read_text(errors="replace").splitlines()
        return Failed("\n    ".join([f"{name} {what}. Its last lines:", *lines[-15:]]))

    def _alive(self) -> list[psutil.Process]:
        alive = []
        for process in self._seen:
            with contextlib.suppress(psutil.Error):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
        return alive

    def _signal(self, processes: list[psutil.Process], number: signal.Signals) -> None:
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.send_signal(number)

"""A process under measurement."""

import contextlib
import os
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from benchmarks import throttle
from benchmarks.events import ROOT
from tests.support.processes import OFFLINE, is_listening, running

MIB = 1 << 20


class RunFailed(Exception):
    """The run does not count. The message says why."""


class Process:
    """It is reaped only when its context ends, so its clock can still be read after its exit."""

    def __init__(self, pid: int, log: Path, started: float) -> None:
        self.pid, self.log, self.started = pid, log, started
        self.facts = psutil.Process(pid)
        self._peak_kib = 0

    def cpu_seconds(self) -> float:
        # The id that clock_getcpuclockid(3) gives. It counts nanoseconds; /proc counts ticks.
        own = time.clock_gettime(~self.pid << 3 | 2)
        times = self.facts.cpu_times()
        return own + times.children_user + times.children_system

    def peak_mib(self) -> float:
        """The largest sum so far of the kernel's high-water marks, for it and its children."""
        pids, kib = [self.pid], 0
        for pid in pids:
            with contextlib.suppress(OSError):
                if found := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()):
                    kib += int(found[1])
                # Each thread lists only the children that it started.
                for thread in Path(f"/proc/{pid}/task").iterdir():
                    with contextlib.suppress(OSError):
                        pids += map(int, (thread / "children").read_text().split())
        self._peak_kib = max(self._peak_kib, kib)
        return self._peak_kib / 1024

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Counts the memory of children that come and go while the caller is busy."""
        done = threading.Event()

        def watch() -> None:
            while not done.wait(0.1):
                self.peak_mib()

        (thread := threading.Thread(target=watch)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def exit_status(self) -> int | None:
        ended = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return ended.si_status if ended else None

    def failure(self, what: str) -> RunFailed:
        lines = self.log.read_text(errors="replace").splitlines()[-3:]
        return RunFailed("\n    ".join([what, *(line[:400] for line in lines)]))

    def wait_for(
        self, condition: Callable[[], object], what: str, timeout: float = 600, step: float = 0.01
    ) -> None:
        deadline = time.monotonic() + timeout
        while True:
            self.peak_mib()  # the mark is gone once the process exits
            status = self.exit_status()
            if condition():
                return
            if status is not None:
                raise self.failure(f"exit status {status} while waiting for {what}")
            if time.monotonic() > deadline:
                raise self.failure(f"gave up waiting for {what}")
            time.sleep(step)

    def wait_for_port(self, port: int) -> None:
        self.wait_for(lambda: is_listening(port), "an open port", 120, step=0.002)

    def settle(self) -> None:
        """Wait until the work of starting is done: a second passes with next to no CPU used."""
        readings = [-1.0]

        def is_quiet() -> bool:
            readings.append(self.cpu_seconds())
            return readings[-1] - readings[-2] < 0.02

        self.wait_for(is_quiet, "the process to go quiet", 120, step=1)

    def terminate(self) -> float:
        """The seconds from SIGTERM to a clean exit."""
        self.peak_mib()
        started = time.monotonic()
        os.kill(self.pid, signal.SIGTERM)
        self.wait_for(lambda: self.exit_status() is not None, "its exit", 3700)
        seconds = time.monotonic() - started
        if status := self.exit_status():
            raise self.failure(f"exit status {status} after SIGTERM")
        return seconds


@contextlib.contextmanager
def launch(
    command: Sequence[str], env: Mapping[str, str], log: Path, cores: float | None = None
) -> Iterator[Process]:
    """Runs the command, held to `cores`, and kills it on leaving."""
    # None of the caller's variables: no proxy, credential or setting may reach the process.
    env = {"PATH": os.environ["PATH"], "HOME": str(log.parent), **OFFLINE, **env}
    with contextlib.ExitStack() as stack:
        confine = None
        if cores and throttle.method() == "cgroup":
            confine = stack.enter_context(throttle.by_cgroup(cores))
        started = time.monotonic()
        pid = stack.enter_context(running(command, log, env, cwd=ROOT)).pid
        process = Process(pid, log, started)
        if confine:
            confine(pid)
        elif cores:
            stack.enter_context(throttle.by_signals(pid, process.cpu_seconds, cores))
        yield process

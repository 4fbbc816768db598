"""Holds a process to a CPU limit, as a container runtime would."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup/cpu")
_PERIOD = 0.1  # the kubelet's


def method() -> str:
    return "cgroup" if os.access(_CGROUPS / "cpu.cfs_quota_us", os.W_OK) else "signals"


@contextlib.contextmanager
def by_cgroup(cores: float) -> Iterator[Callable[[int], object]]:
    """Makes a cgroup, and gives the function that puts a pid in it. It must be empty on exit."""
    group = _CGROUPS / f"collector-bench-{os.getpid()}-{time.monotonic_ns()}"
    group.mkdir()
    try:
        (group / "cpu.cfs_period_us").write_text(str(round(_PERIOD * 1e6)))
        (group / "cpu.cfs_quota_us").write_text(str(round(_PERIOD * 1e6 * cores)))
        yield lambda pid: (group / "cgroup.procs").write_text(str(pid))
    finally:
        # Killed children of the process may take a moment to leave.
        for _ in range(100):
            if not (group / "cgroup.procs").read_text():
                break
            time.sleep(0.05)
        group.rmdir()


@contextlib.contextmanager
def by_signals(pid: int, cpu_seconds: Callable[[], float], cores: float) -> Iterator[None]:
    """Stops the process whenever it has used its share. It must not be reaped meanwhile."""
    done = threading.Event()

    def pace() -> None:
        share = cores * _PERIOD
        credit, used, then = share, cpu_seconds(), time.monotonic()
        while not done.wait(0.005):
            now_used, now = cpu_seconds(), time.monotonic()
            credit = min(share, credit + cores * (now - then) - (now_used - used))
            if credit < 0:
                os.kill(pid, signal.SIGSTOP)
                time.sleep((share - credit) / cores)
                os.kill(pid, signal.SIGCONT)
            used, then = now_used, now

    thread = threading.Thread(target=pace, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()

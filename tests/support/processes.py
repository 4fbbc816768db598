"""Starting, awaiting and ending the processes that tests own."""

import contextlib
import os
import signal
import socket
import subprocess
import time

import psutil
import pytest

from demo.ports import TEST_PORTS, free_ports

OFFLINE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
    "MINIO_UPDATE": "off",
}

# In parallel runs, each worker has its own share of the ports.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORTS = free_ports(TEST_PORTS[_WORKER :: int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))])


def free_port():
    return next(_PORTS)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, what, timeout=60):
    """The first true result of `condition`. The timeout ends a hang; it measures nothing."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)
    return result


def missing(what):
    """Skip for want of a tool or a right, except in CI, which must have them all."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this test needs {what}")


@contextlib.contextmanager
def running(command, log, env=None, **options):
    """A process that writes to the file `log`, and is killed with its children on leaving."""
    with open(log, "ab") as output:
        process = subprocess.Popen(
            [str(word) for word in command],
            env={**os.environ, **OFFLINE} if env is None else env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            **options,
        )
    try:
        yield process
    finally:
        kill_tree(process)


def kill_tree(process):
    if process.poll() is None:
        for child in psutil.Process(process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()

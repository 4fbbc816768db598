"""Diagnosing a large session whose index is already built."""

import functools
import json
import time
from pathlib import Path

from benchmarks import sessions
from benchmarks.events import payload
from benchmarks.process import launch
from benchmarks.rig import OURS, Figures, Rig
from collector.format.layout import SessionKeys
from collector.rayio import endpoints

_NAME = "squares"
# A timeout inside a task has the diagnosis look for that task, and also for what was running.
_LOG = """Traceback (most recent call last):
  File "squares.py", line 9, in <module>
    ray.get(squares)
ray.exceptions.RayTaskError(GetTimeoutError): ray::square_0() (pid={pid}, ip=10.0.0.1)
  File "squares.py", line 5, in square
    return ray.get(table, timeout=1)
ray.exceptions.GetTimeoutError: Get timed out
"""


def diagnosis(rig: Rig) -> Figures:
    """`collector why` on an indexed session of 1,000,000 tasks, 1% of them failed (scales)"""
    store = _indexed_store(rig.folder, rig.scaled(1_000_000))
    return _why(rig.folder, store)


def _why(folder: Path, store: Path) -> Figures:
    log = folder / f"why-{time.time_ns()}.log"
    command = [*OURS.collector, "why", _NAME, "--json", "--store", str(store)]
    with launch(command, {"XDG_CACHE_HOME": f"{store}-cache"}, log) as process:
        process.wait_for(lambda: process.exit_status() is not None, "the diagnosis", 3600)
        figures = {
            "seconds": time.monotonic() - process.started,
            "CPU-seconds": process.cpu_seconds(),
            "peak MiB": process.peak_mib(),
        }
        if process.exit_status():
            raise process.failure("the diagnosis failed")
        cause = json.loads(log.read_text())["findings"][0]
        if cause["kind"] != "exception" or not cause["evidence"][0]["task"]:
            raise process.failure("the diagnosis did not find the task that raised")
        return figures


@functools.cache
def _indexed_store(folder: Path, tasks: int) -> Path:
    store, keys = folder / f"why-{tasks}", sessions.session_keys(0)
    for objects in (sessions.objects(keys, tasks), _failed_job(keys)):
        for key, content in objects:
            (store / key).parent.mkdir(parents=True, exist_ok=True)
            (store / key).write_bytes(content)
    _why(folder, store)
    return store


def _failed_job(keys: SessionKeys) -> list[tuple[str, bytes]]:
    pid = max(payload(event).get("workerPid", 0) for event in sessions.task_events())
    head = "01" * 28
    job = {
        "type": "SUBMISSION",
        "submission_id": _NAME,
        "job_id": sessions.JOB,
        "status": "FAILED",
        "entrypoint": "python squares.py",
        "driver_exit_code": 1,
        "driver_node_id": head,
    }
    return [
        (keys.answer(endpoints.JOBS), json.dumps([job]).encode()),
        (keys.log(head, f"job-driver-{_NAME}.log"), _LOG.format(pid=pid).encode()),
    ]


ROWS = {"why": diagnosis}

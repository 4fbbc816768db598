"""Recovers from a node's worker logs what the export files leave out."""

import base64
import os
import re
from dataclasses import dataclass
from pathlib import Path

from collector.common import files
from collector.rayio.export_records.records import LogInfo, Task

_LOG_NAME = re.compile(r"worker-([0-9a-f]{56})-[0-9a-f]{8}-(\d+)\.out")
_MARK = b":task_name:"  # A worker writes this line to both of its logs before each task.
_WINDOWS = (4096, 2**20)
_MAX_WORKERS = 4096


@dataclass(slots=True)
class _Worker:
    stem: str  # its logs' name, less `.out` and `.err`
    out_end: int = 0  # of its last task
    err_end: int = 0
    announced: tuple[str, int] | None = None  # the attempt whose start Ray itself wrote down


class Workers:
    """`collector.rayio.export_records.WorkerLogs` for one log folder."""

    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._stems: dict[int, str] = {}
        self._listed: int | None = None
        self._workers: dict[int, _Worker] = {}

    def worker_id(self, pid: int) -> str:
        stem = self._stem(pid)
        return base64.b64encode(bytes.fromhex(stem.split("-")[1])).decode() if stem else ""

    def complete(self, pid: int, task: Task, info: LogInfo) -> None:
        worker = self._worker(pid, task)
        attempt = (task.task_id, task.attempt_number)
        if worker is None:
            return
        if info.stdout_file or info.stderr_file:
            worker.announced = attempt
            return
        if worker.announced != attempt:
            info.stdout_file = f"{self._logs}/{worker.stem}.out"
            info.stderr_file = f"{self._logs}/{worker.stem}.err"
            info.stdout_start = self._start(f"{worker.stem}.out", worker.out_end, info.stdout_end)
            info.stderr_start = self._start(f"{worker.stem}.err", worker.err_end, info.stderr_end)
        worker.out_end, worker.err_end = info.stdout_end, info.stderr_end

    def _worker(self, pid: int, task: Task) -> _Worker | None:
        worker = self._workers.get(pid)
        # Process ids come round again, and the second process appends to the first one's file.
        wanted = _hex(task.profile_events.component_id) if task.profile_events else ""
        if worker is None or wanted not in worker.stem:
            stem = self._by_id(wanted, _hex(task.job_id), pid) if wanted else self._stem(pid)
            if not stem:
                return None
            if len(self._workers) >= _MAX_WORKERS:
                del self._workers[next(iter(self._workers))]
            worker = self._workers[pid] = _Worker(stem)
        return worker

    def _by_id(self, worker: str, job: str, pid: int) -> str:
        # A worker that was started ahead of its job has the nil job in its name.
        stems = [f"worker-{worker}-{job}-{pid}", f"worker-{worker}-ffffffff-{pid}"]
        return next((s for s in stems if any(map(os.path.exists, self._places(f"{s}.out")))), "")

    def _stem(self, pid: int) -> str:
        try:
            mtime = os.stat(self._logs).st_mtime_ns
            if pid not in self._stems and mtime != self._listed:
                self._listed = mtime
                old = [entry.name for entry in files.children(self._logs / "old")]
                matches = map(_LOG_NAME.fullmatch, [*old, *os.listdir(self._logs)])
                self._stems = {int(m[2]): m[0].removesuffix(".out") for m in matches if m}
        except OSError:
            return ""
        return self._stems.get(pid, "")

    def _places(self, name: str) -> tuple[str, str]:
        return f"{self._logs}/{name}", f"{self._logs}/old/{name}"

    def _start(self, name: str, floor: int, end: int) -> int:
        """Just after the last mark before `end`, or else where the task before it ended."""
        floor = floor if floor <= end else 0
        for path in self._places(name):
            try:
                with open(files.open_regular(path), "rb", buffering=0) as file:
                    for window in _WINDOWS:
                        start = max(floor, end - window)
                        data = os.pread(file.fileno(), end - start, start)
                        if (mark := data.rfind(_MARK)) >= 0:
                            return start + (data.find(b"\n", mark) + 1 or len(data))
            except (OSError, OverflowError):
                continue
        return floor


def _hex(identifier: str) -> str:
    try:
        return base64.b64decode(identifier).hex()
    except ValueError:
        return ""

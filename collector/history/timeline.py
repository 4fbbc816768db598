"""Task spans as a Chrome trace, in the form of Ray's own."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator

import msgspec

from collector.history.errors import BadParameter, Unknown
from collector.history.index.attempt import Attempt, Component, TimedSpan
from collector.history.index.history import History
from collector.history.values import Json, is_nil, json_object

_CHUNK_ATTEMPTS = 250
_JOB_ID = re.compile("[0-9a-fA-F]{8}")
_COLOURS = {
    "fetch_and_run_function": "detailed_memory_dump",
    "ray.get": "good",
    "ray.put": "terrible",
    "ray.wait": "vsync_highlight_color",
    "register_remote_function": "detailed_memory_dump",
    "submit_task": "background_memory_dump",
    "task": "rail_response",
    "task:deserialize_arguments": "rail_load",
    "task:execute": "rail_animation",
    "task:store_outputs": "rail_idle",
    "wait_for_function": "detailed_memory_dump",
    "worker_idle": "cq_build_abandoned",
}


def find_job(history: History, text: str) -> bytes:
    """The job with this id, or the last driver of the submission with it."""
    job = bytes.fromhex(text) if _JOB_ID.fullmatch(text) else None
    if job and (job in history.drivers or job in history.jobs_with_tasks):
        return job
    for driver, life in sorted(history.drivers.items(), reverse=True):
        if life.definition and life.definition.config.metadata.get("job_submission_id") == text:
            return driver
    if job:
        raise Unknown(f"the session has no job {text}")
    raise BadParameter(f"{text!r} is neither a job id (8 hex digits) nor a known submission id")


class Trace:
    """Iterates over the pieces of one JSON array, so that no more than a piece is in memory."""

    def __init__(self, history: History, job: bytes | None = None) -> None:
        self.spans = 0
        self._attempts = history.attempts
        self._job = job
        self._homes = {
            worker: life.definition.node_id
            for worker, life in history.workers.items()
            if life.definition
        }
        self._nodes_at: dict[str, list[bytes]] = defaultdict(list)
        for node, life in history.nodes.items():
            if life.definition:
                self._nodes_at[life.definition.node_ip_address].append(node)
        self._pids: dict[bytes | str, int] = {}
        self._threads: dict[tuple[str, bytes], tuple[int, int]] = {}
        self._labels: list[Json] = []

    def __iter__(self) -> Iterator[bytes]:
        yield b"["
        separator = b""
        for rows in itertools.chain(self._chunks(), [self._labels]):
            # An empty piece lets the caller serve others while other jobs' tasks are skipped.
            yield separator + msgspec.json.encode(rows)[1:-1] if rows else b""
            separator = b"," if rows else separator
        yield b"]"

    def _chunks(self) -> Iterator[list[Json]]:
        for start in range(0, len(self._attempts), _CHUNK_ATTEMPTS):
            rows = [
                row
                for attempt in self._attempts[start : start + _CHUNK_ATTEMPTS]
                if self._job in (None, attempt.job) and attempt.type != "DRIVER_TASK"
                for row in self._rows(attempt)
            ]
            self.spans += len(rows)
            yield rows

    def _rows(self, attempt: Attempt) -> Iterator[Json]:
        about = {
            "task_id": attempt.task_id,
            "job_id": attempt.job_id,
            "attempt_number": attempt.attempt_number,
            "func_or_class_name": attempt.func_or_class_name,
            "actor_id": attempt.actor_id,
        }
        for span, process in attempt.spans():
            if process.type in ("worker", "driver"):
                yield _row(span, about, *self._thread(process, attempt))

    def _thread(self, process: Component, attempt: Attempt) -> tuple[int, int]:
        key = process.type, process.id
        if key not in self._threads:
            node = self._node(process, attempt)
            if node not in self._pids:
                self._pids[node] = len(self._pids)
                self._label("process_name", f"Node {process.ip}", self._pids[node], None)
            self._threads[key] = self._pids[node], len(self._threads)
            self._label("thread_name", f"{process.type}:{process.id.hex()}", *self._threads[key])
        return self._threads[key]

    def _node(self, process: Component, attempt: Attempt) -> bytes | str:
        """The id of the process's node, or else its address, which two nodes may have had."""
        ran_it = attempt.node if attempt.worker == process.id else b""
        at_address = self._nodes_at.get(process.ip, [])
        only = at_address[0] if len(at_address) == 1 else b""
        clues = (ran_it, self._homes.get(process.id, b""), process.node, only)
        return next((node for node in clues if not is_nil(node)), process.ip)

    def _label(self, kind: str, name: str, pid: int, tid: int | None) -> None:
        self._labels.append(
            {"name": kind, "args": {"name": name}, "pid": pid, "tid": tid, "ph": "M"}
        )


def _row(span: TimedSpan, about: Json, pid: int, tid: int) -> Json:
    args = json_object(span.extra) | about
    # Ray converts to milliseconds first. Doing the same gives exactly the same floats.
    start, end = span.start / 1e6 * 1e3, span.end / 1e6 * 1e3
    return {
        "cat": span.name,
        "name": args.get("name", span.name),
        "pid": pid,
        "tid": tid,
        "ts": start,
        "dur": end - start,
        "cname": _COLOURS.get(str(args.get("cname", span.name)), "generic_work"),
        "args": args,
        "ph": "X",
    }

"""Sessions that are too large to hold in memory, and many sessions at once."""

import contextlib
import functools
import http.client
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import msgspec
from msgspec import Raw

from benchmarks import sessions
from benchmarks.bucket import Bucket
from benchmarks.process import MIB, Process, launch
from benchmarks.rig import OURS, Figures, Rig
from collector.format import layout
from tests.support.processes import free_port

_FILTER = "filter_keys={}&filter_predicates=%3D&filter_values={}"
_OF_JOB = _FILTER.format("job_id", sessions.JOB)
# The list that the dashboard's job page asks for.
_TASKS = "api/v0/tasks?detail=1&limit=10000&"
_USERS = 20
_TIMELINE_BYTES = 256 * MIB


@dataclass(frozen=True)
class _Server:
    process: Process
    port: int

    @contextlib.contextmanager
    def open(self, path: str) -> Iterator[http.client.HTTPResponse]:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, 3600)) as client:
            try:
                client.request("GET", path)
                if (response := client.getresponse()).status != 200:
                    raise self.process.failure(f"{path}: {response.read()[:300]!r}")
                yield response
            except (OSError, http.client.HTTPException) as error:
                raise self.process.failure(f"{path}: {error!r}") from None

    def ask(self, session: int, uri: str, total: int) -> float:
        """Checks that the answer counts `total` tasks, and returns the moment it had arrived."""
        with self.open(_address(session) + uri) as response:
            body, arrived = response.read(), time.monotonic()
        # Decoding the rows would hold up the thread that times /healthz for a second.
        found = _member(_member(body, "data"), "result")
        counted = int(bytes(_member(found, "total")))
        is_short = uri.startswith(_TASKS) and min(total, 10_000) != len(
            msgspec.json.decode(_member(found, "result"), type=list[Raw])
        )
        if counted != total or is_short:
            raise self.process.failure(f"{uri} has {counted} tasks of {total}, or lacks rows")
        return arrived

    def first_list(self, tasks: int) -> Figures:
        return {
            "seconds": self.ask(0, _TASKS + _OF_JOB, tasks) - self.process.started,
            "CPU-seconds": self.process.cpu_seconds(),
            "peak MiB": self.process.peak_mib(),
        }


def million(rig: Rig) -> Figures:
    """from the server's start to its first task list, on a million tasks (scales)"""
    tasks = rig.scaled(1_000_000)
    with _server(rig, _stored(rig, 1, tasks), is_cold=True) as server:
        return server.first_list(tasks)


def restart(rig: Rig) -> Figures:
    """the same, with the index that an earlier server left (scales)"""
    tasks = rig.scaled(1_000_000)
    for _ in range(2):
        with _server(rig, _stored(rig, 1, tasks), is_cold=False) as server:
            figures = server.first_list(tasks)
    return figures


def five_million(rig: Rig) -> Figures:
    """the first task list on 5 million tasks, then other lists, summaries and the timeline"""
    tasks = rig.capped(5_000_000)
    questions = {
        "failed tasks": (_TASKS + _FILTER.format("state", "FAILED"), -(-tasks // sessions.FAILING)),
        "the last page": (f"{_TASKS}offset={max(0, tasks - 10_000)}", tasks),
        "summary": (f"api/v0/tasks/summarize?{_OF_JOB}", tasks),
        "lineage": (f"api/v0/tasks/summarize?{_OF_JOB}&summary_by=lineage", tasks),
    }
    with _server(rig, _stored(rig, 1, tasks), is_cold=True) as server:
        figures = server.first_list(tasks)
        for name, (uri, total) in questions.items():
            started = time.monotonic()
            figures[f"seconds for {name}"] = server.ask(0, uri, total) - started
        started = time.monotonic()
        with server.open(_address(0) + "api/v0/tasks/timeline") as response:
            figures["seconds to the timeline's start"] = time.monotonic() - started
            size = len(response.read(_TIMELINE_BYTES))
        figures["timeline MiB a second"] = size / MIB / (time.monotonic() - started)
        return figures | {"peak MiB": server.process.peak_mib()}


def many_users(rig: Rig) -> Figures:
    """20 users ask at once, twice, for the task lists of 20 sessions of 40,000 tasks"""
    tasks, waits = rig.capped(40_000), []
    bucket = _stored(rig, _USERS, tasks)
    # The pool is left last, since only the server's end frees a request that hangs.
    with (
        ThreadPoolExecutor(_USERS) as pool,
        rig.proxy() as proxy,
        _server(rig, bucket, is_cold=True, store_port=proxy.port) as server,
    ):

        def user(session: int) -> None:
            for _ in range(2):
                server.ask(session, _TASKS + _OF_JOB, tasks)

        users = [pool.submit(user, session) for session in range(_USERS)]
        while not all(each.done() for each in users):
            started = time.monotonic()
            with server.open("/healthz"):
                waits.append(time.monotonic() - started)
            time.sleep(0.1)
        for each in users:
            each.result()
        reads = Counter(each.path for each in proxy.requests if each.operation == "GetObject")
        return {
            "seconds": time.monotonic() - server.process.started,
            "most reads of an object": max(n for key, n in reads.items() if layout.is_segment(key)),
            "longest /healthz, seconds": max(waits, default=0),
            "peak MiB": server.process.peak_mib(),
        }


def _member(text: bytes | Raw, name: str) -> Raw:
    return msgspec.json.decode(text, type=dict[str, Raw])[name]


def _address(session: int) -> str:
    keys = sessions.session_keys(session)
    return f"/{keys.cluster.namespace}/{keys.cluster.name}/{keys.name}/"


@functools.cache
def _stored(rig: Rig, count: int, tasks: int) -> Bucket:
    bucket, client = Bucket(rig.s3), rig.s3.client()
    for number in range(count):
        for key, content in sessions.objects(sessions.session_keys(number), tasks):
            client.put_object(Bucket=bucket.name, Key=key, Body=content)
    return bucket


@functools.cache
def _cache_of(bucket: Bucket) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="bench-cache")


@contextlib.contextmanager
def _server(
    rig: Rig, bucket: Bucket, *, is_cold: bool, store_port: int | None = None
) -> Iterator[_Server]:
    cache, port = _cache_of(bucket).name, free_port()
    if is_cold:
        shutil.rmtree(cache)
    env = rig.s3.env(bucket.name, store_port) | {"XDG_CACHE_HOME": cache}
    log = rig.folder / f"server-{time.time_ns()}.log"
    with launch([*OURS.server, "--port", str(port)], env, log) as process:
        process.wait_for_port(port)
        with process.watched():
            yield _Server(process, port)


ROWS = {
    "replay-million": million,
    "replay-restart": restart,
    "replay-5m": five_million,
    "replay-users": many_users,
}

"""Opening a large stored session."""

import contextlib
import dataclasses
import functools
import http.client
import json
import socket
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from benchmarks.bucket import Bucket
from benchmarks.events import Sender, Series
from benchmarks.node import SESSION
from benchmarks.process import Process, RunFailed, launch
from benchmarks.rig import CLUSTER, OURS, Figures, Rig, Side
from benchmarks.sessions import task_events
from tests.support.processes import free_port

# The list that the dashboard's job page asks for.
_TASKS = "/api/v0/tasks?detail=1&limit=10000"
_TASKS += "&filter_keys=job_id&filter_predicates=%3D&filter_values=02000000"
_ENTER = f"/enter_cluster/default/raycluster/{CLUSTER}/{SESSION}"
_KUBERAY_PORT = 8080  # it has no option for another


def first_task_list(rig: Rig) -> Figures:
    """from the server's start to its first task list, on 50,000 tasks (scales)"""
    tasks = rig.scaled(50_000)
    bucket = _stored_session(dataclasses.replace(rig, side=OURS, cores=None), tasks)
    if rig.side == OURS:
        port = free_port()
        options = ["--port", str(port)]
    else:
        port, options = _KUBERAY_PORT, ["--session-process-timeout=1h"]
        _require_free(port)
    command, log = [*rig.side.server, *options], rig.folder / f"server-{time.time_ns()}.log"
    # The pool is left last, since only the server's end frees a request that hangs.
    with (
        ThreadPoolExecutor() as pool,
        tempfile.TemporaryDirectory() as cache,
        launch(command, rig.s3.env(bucket.name) | {"XDG_CACHE_HOME": cache}, log) as process,
    ):
        process.wait_for_port(port)
        answer = pool.submit(_ask, process, rig.side, f"http://127.0.0.1:{port}")
        process.wait_for(answer.done, "the task list", 3600)
        figures = {
            "seconds": time.monotonic() - process.started,
            "CPU-seconds": process.cpu_seconds(),
            "peak MiB": process.peak_mib(),
        }
        listing = json.loads(answer.result())["data"]["result"]
        states = [task["state"] for task in listing["result"]]
        if listing["total"] != tasks or states != ["FINISHED"] * min(tasks, 10_000):
            found = f"{listing['total']} tasks, and {len(states)} rows in {set(states)}"
            raise process.failure(f"{tasks} finished tasks were stored, but it has {found}")
        return figures


def _require_free(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        raise RunFailed(f"KubeRay's server needs port {port}, which is in use") from None


def _ask(process: Process, side: Side, address: str) -> bytes:
    browser = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    )
    try:
        if side == OURS:
            address += f"/default/{CLUSTER}/{SESSION}"
        else:
            # It drops an answer that took over 35 s, but keeps the loaded session.
            with contextlib.suppress(http.client.RemoteDisconnected):
                browser.open(address + _ENTER).close()
            browser.open(address + _ENTER).close()
        with browser.open(address + _TASKS) as response:
            return bytes(response.read())
    except OSError as error:
        raise process.failure(f"no task list: {error}") from None


@functools.cache
def _stored_session(rig: Rig, tasks: int) -> Bucket:
    """Our collector stores the session once, and both servers read the same objects."""
    events = task_events()
    series, bucket = Series(lambda event: event in events), Bucket(rig.s3)
    with rig.pod(bucket=bucket) as pod, Sender(pod.port, series) as sender:
        if not sender.send(tasks * series.events_per_round, 1000):
            raise pod.process.failure("the session could not be stored")
        pod.shut_down()
        pod.check(sender)
    return bucket


ROWS = {"replay": first_task_list}

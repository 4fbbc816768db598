"""The daemon's memory when Ray's events and answers are at their largest."""

import asyncio
import contextlib
import gzip
import io
import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import aiohttp
import msgspec

from benchmarks.events import RECORDING, SECRET, payload, recorded
from benchmarks.node import NODE_ID, SESSION
from benchmarks.process import RunFailed
from benchmarks.rig import CLUSTER, Figures, Pod, Rig
from collector.format import layout
from collector.rayio import endpoints
from tests.support.fake_dashboard import FakeDashboard

_KEYS = layout.SessionKeys(layout.Cluster("default", CLUSTER), SESSION)
_DATA_JOB = "03000000"
_RAY_TIMEOUT_SECONDS = 3
_RAY_REMEMBERS = 1000  # datasets

# A load is made before the daemon starts. It gives a function that plays it on the running daemon,
# and one that checks the bucket afterwards.
Step = Callable[[Pod], object]
Load = Callable[[Rig, FakeDashboard], tuple[Step, Step]]


def _measure(rig: Rig, *loads: Load) -> Figures:
    with FakeDashboard() as dashboard:
        steps = [load(rig, dashboard) for load in loads]
        env = {
            "RAY_DASHBOARD_ADDRESS": dashboard.address,
            "RAY_COLLECTOR_POLL_INTERVAL": "1s",
            "RAY_COLLECTOR_METRICS_INTERVAL": "5s" if _cluster in loads else "0",
        }
        with rig.pod(env, settled=False) as pod, ThreadPoolExecutor() as threads:
            started = time.monotonic()
            for playing in [threads.submit(play, pod) for play, _ in steps]:
                playing.result()
            seconds = time.monotonic() - started
            pod.shut_down()
            for _, check in steps:
                check(pod)
            return {
                "peak MiB": pod.process.peak_mib(),
                "CPU seconds, with the start": pod.process.cpu_seconds(),
                "seconds": seconds,
            }


def _stored(pod: Pod, prefix: str) -> Iterator[bytes]:
    for key in sorted(pod.bucket.sizes()):
        if key.startswith(prefix):
            data = pod.bucket.read(key)
            data = gzip.decompress(data) if key.endswith(".gz") else data
            if SECRET in data:
                raise RunFailed(f"{key} holds a secret")
            yield data


def _lines(pod: Pod, stream: str) -> Iterator[Any]:
    for data in _stored(pod, _KEYS.folder(NODE_ID, stream)):
        yield from map(msgspec.json.decode, data.splitlines())


def _expect(what: str, found: int, wanted: int) -> None:
    if found != wanted:
        raise RunFailed(f"the store has {found} {what}, and should have {wanted}")


async def _post_as_ray_does(port: int, body: bytes) -> None:
    timeout = aiohttp.ClientTimeout(total=_RAY_TIMEOUT_SECONDS)
    async with aiohttp.ClientSession(timeout=timeout) as http:
        for _ in range(100):
            with contextlib.suppress(TimeoutError, aiohttp.ClientError):
                url = f"http://127.0.0.1:{port}/v1/events"
                async with http.post(url, data=io.BytesIO(body)) as response:
                    if response.status == 200:
                        return
            await asyncio.sleep(0.1)
    raise RunFailed("a batch was not taken in 100 attempts")


def _batch(rig: Rig, kind: str, **fields: object) -> tuple[Step, Step]:
    event = next(event for event in recorded() if event["eventType"] == kind)
    payload(event).update(fields)
    count = rig.scaled(1000)
    body = json.dumps([event | {"eventId": f"{n} {kind}"} for n in range(count)]).encode()

    def check(pod: Pod) -> None:
        found = [each["eventId"] for each in _lines(pod, layout.JOB_EVENTS)]
        found = [name for name in found if name.endswith(kind)]
        _expect("different events", len(set(found)), count)
        _expect("events", len(found), count)

    return lambda pod: asyncio.run(_post_as_ray_does(pod.port, body)), check


def _failures(rig: Rig, _: FakeDashboard) -> tuple[Step, Step]:
    frames = '  File "/app/train.py", line 10, in step\n    result = model(batch)\n' * 920
    message = f"{frames}ValueError: 💥 bad {{'env_vars': {{'TOKEN': '{SECRET.decode()}'}}}}"
    error = {"errorType": "TASK_EXECUTION_EXCEPTION", "errorMessage": message}
    return _batch(rig, "TASK_LIFECYCLE_EVENT", rayErrorInfo=error)


def _environments(rig: Rig, _: FakeDashboard) -> tuple[Step, Step]:
    env = {
        "pip": [f"package-{n:05}==1.0.0" for n in range(2800)],
        "working_dir": f"https://me:{SECRET.decode()}@example.com/project.zip",
        "env_vars": {"TOKEN": SECRET.decode()},
    }
    return _batch(rig, "TASK_DEFINITION_EVENT", serializedRuntimeEnv=json.dumps(env))


def _datasets(rig: Rig, dashboard: FakeDashboard) -> tuple[Step, Step]:
    uri, total, begun = endpoints.DATASETS + _DATA_JOB, rig.scaled(15_000), 0
    [dataset] = json.loads(dashboard.answers[uri])["datasets"]
    dataset["operators"] *= 4
    jobs = json.loads(dashboard.answers[endpoints.JOBS])
    dashboard.answers[endpoints.JOBS] = [job | {"status": "RUNNING"} for job in jobs]

    def answer() -> bytes:
        nonlocal begun
        begun = min(total, begun + 750)
        numbers = range(begun, max(0, begun - _RAY_REMEMBERS), -1)
        datasets = [dataset | {"dataset": f"dataset_{n}", "start_time": n} for n in numbers]
        return msgspec.json.encode({"datasets": datasets})

    def check(pod: Pod) -> None:
        [kept] = map(msgspec.json.decode, _stored(pod, _KEYS.answer(uri)))
        names = {each["dataset"] for each in _lines(pod, layout.dataset_stream(_DATA_JOB))}
        _expect("datasets", len(names | {each["dataset"] for each in kept["datasets"]}), total)

    dashboard.answers[uri] = answer
    return lambda pod: pod.process.wait_for(lambda: begun == total, "the last dataset"), check


def _cluster(rig: Rig, dashboard: FakeDashboard) -> tuple[Step, Step]:
    answers, nodes, many = dashboard.answers, rig.scaled(5000), rig.scaled(10_000)
    summary, groups = (
        json.loads(answers[x]) for x in (endpoints.NODES, endpoints.PLACEMENT_GROUPS)
    )
    [node], jobs = summary["data"]["summary"], answers[endpoints.JOBS]
    summary["data"]["summary"] = [node | {"hostname": f"node-{n}"} for n in range(nodes)]
    listed = groups["data"]["result"]
    listed |= dict.fromkeys(("total", "num_after_truncation", "num_filtered"), many)
    listed["result"] = [listed["result"][0] | {"name": f"group-{n}"} for n in range(many)]
    jobs = jobs if isinstance(jobs, list) else json.loads(jobs)
    job = jobs[0] | {"status": "SUCCEEDED", "runtime_env": {"env_vars": {"A": SECRET.decode()}}}
    jobs += [job | {"job_id": f"f{n:07x}", "submission_id": f"job-{n}"} for n in range(many - 2)]
    answers |= {f"{endpoints.DATASETS}f{n:07x}": b'{"datasets": []}' for n in range(many)}
    for uri, answer in (
        (endpoints.NODES, summary),
        (endpoints.PLACEMENT_GROUPS, groups),
        (endpoints.JOBS, jobs),
    ):
        answers[uri] = msgspec.json.encode(answer)
    answers["/metrics"] = _large_scrape(rig.scaled(30 * 2**20))

    def play(pod: Pod) -> None:
        (pod.node.logs.parent / f"metrics_export_port_{NODE_ID}").write_text(str(dashboard.port))
        pod.process.wait_for(
            lambda: all(dashboard.requests.count(x) > 1 for x in ("/metrics", endpoints.SERVE)),
            "a second scrape and poll",
            step=0.2,
        )

    def check(pod: Pod) -> None:
        def stored(uri: str) -> Any:
            return msgspec.json.decode(b"".join(_stored(pod, _KEYS.answer(uri))) or b"null")

        if stored(endpoints.NODES) != summary or stored(endpoints.PLACEMENT_GROUPS) != groups:
            raise RunFailed("the node summary or the groups are missing or differ")
        _expect("jobs", len(stored(endpoints.JOBS) or []), len(jobs))
        if not any(len(line["families"]) for line in _lines(pod, layout.METRICS)):
            raise RunFailed("no scrape is stored")

    return play, check


def _large_scrape(size: int) -> bytes:
    """The recorded scrape, with each series repeated as it is on a node with many more workers."""
    recording = (RECORDING / "metrics.prom").read_bytes()
    copies = range(size // len(recording) + 1)
    return b"".join(
        line
        if line.startswith(b"#") or b"{" not in line
        else b"".join(line.replace(b"{", b'{Copy="%d",' % n, 1) for n in copies)
        for line in recording.splitlines(keepends=True)
    )


def large_failures(rig: Rig) -> Figures:
    """one batch of 1,000 failures with 60 KiB tracebacks (scales)"""
    return _measure(rig, _failures)


def large_environments(rig: Rig) -> Figures:
    """one batch of 1,000 tasks with a 70 KiB runtime_env (scales)"""
    return _measure(rig, _environments)


def many_datasets(rig: Rig) -> Figures:
    """a job whose datasets turn over, 15,000 in all (scales)"""
    return _measure(rig, _datasets)


def large_cluster(rig: Rig) -> Figures:
    """5,000 nodes, 10,000 jobs, 10,000 groups and a 30 MiB scrape (scales)"""
    return _measure(rig, _cluster)


def all_at_once(rig: Rig) -> Figures:
    """those four at once (scales)"""
    return _measure(rig, _failures, _environments, _datasets, _cluster)


ROWS = {
    "large-failures": large_failures,
    "large-envs": large_environments,
    "many-datasets": many_datasets,
    "large-cluster": large_cluster,
    "large-all": all_at_once,
}

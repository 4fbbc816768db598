"""A node that has seen very many workers or jobs."""

import base64
import http.client
import json
import time

from benchmarks import logs
from benchmarks.node import SESSION
from benchmarks.process import RunFailed
from benchmarks.rig import Figures, Rig
from collector.format import layout
from tests.support.fault_proxy import Reply


def still_logs(rig: Rig) -> Figures:
    """100,000 still logs, of which one wakes up (scales)"""
    count = rig.scaled(100_000)
    with rig.proxy() as proxy:
        # The proxy answers for the first copies, which would keep MinIO busy for a long time.
        proxy.intercept = lambda r: (
            Reply(200, b"", {"ETag": '"0"'}) if r.path.endswith(".err") else None
        )
        with rig.pod(proxy=proxy) as pod:
            logs.plant(pod.node.logs, {f"{logs.worker_log(n)[:-4]}.err": 50 for n in range(count)})
            logs.plant(pod.node.logs, {logs.worker_log(0): 50})
            pod.process.wait_for(lambda: len(proxy.requests) > count, "first copies", 3600, step=2)
            pod.process.settle()
            time.sleep(10)
            before, seconds = pod.process.cpu_seconds(), rig.capped(180)
            path, waits = pod.node.logs / logs.worker_log(0), []
            ends = time.monotonic() + seconds
            while time.monotonic() < ends:
                seen, written = len(proxy.requests), time.monotonic()
                logs.append(path, 100)
                pod.process.wait_for(
                    lambda: any(r.path.endswith((".pack", ".out")) for r in proxy.requests[seen:]),  # noqa: B023
                    "the new bytes",
                    step=0.1,
                )
                waits.append(time.monotonic() - written)
            millicores = 1000 * (pod.process.cpu_seconds() - before) / seconds
            stored = [d for k, d in pod.bucket.as_readers_see_it() if k.endswith(path.name)]
            if stored != [path.read_bytes()]:
                raise RunFailed("the growing log is not what a reader sees")
            return {
                "millicores": millicores,
                "longest wait of new bytes, s": max(waits),
                "seconds to shut down": pod.shut_down(),
                "peak MiB": pod.process.peak_mib(),
            }


def short_jobs(rig: Rig) -> Figures:
    """SIGTERM right after one event from each of 5,000 jobs (scales)"""
    jobs = [base64.b64encode(n.to_bytes(4, "little")).decode() for n in range(rig.scaled(5000))]
    events = [
        {"eventId": job, "sessionName": SESSION, "taskLifecycleEvent": {"jobId": job}}
        for job in jobs
    ]
    with rig.pod() as pod:
        before = pod.process.cpu_seconds()
        link = http.client.HTTPConnection("127.0.0.1", pod.port, timeout=60)
        for start in range(0, len(events), 1000):
            link.request("POST", "/v1/events", json.dumps(events[start : start + 1000]))
            link.getresponse().read()
        link.close()
        seconds = pod.shut_down()
        if (found := sum(f"/{layout.JOB_EVENTS}/" in key for key in pod.bucket.sizes())) < len(
            jobs
        ):
            raise RunFailed(f"only {found} of {len(jobs)} jobs have an object")
        cpu = pod.process.cpu_seconds() - before
        return {
            "seconds": seconds,
            "CPU-seconds": cpu,
            "CPU-milliseconds for each job": 1000 * cpu / len(jobs),
            "peak MiB": pod.process.peak_mib(),
        }


ROWS = {"still-100k": still_logs, "short-jobs": short_jobs}

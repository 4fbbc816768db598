"""What a collector costs when nothing happens."""

import time

from benchmarks import logs
from benchmarks.bucket import Bucket, fresh_bucket
from benchmarks.process import MIB, Process
from benchmarks.rig import OURS, Figures, Rig
from tests.support.fault_proxy import FaultProxy
from tests.support.processes import free_port
from tests.support.ray_cluster import push_env, ray_node, ray_root


def still_logs(rig: Rig) -> Figures:
    """2 minutes with 1,000 still logs"""
    names = {logs.worker_log(n): 4096 for n in range(rig.capped(1000))}
    with rig.proxy() as proxy, rig.pod(proxy=proxy, versioned=True) as pod:
        logs.plant(pod.node.logs, names)
        if rig.side == OURS:  # KubeRay's collector sends logs only when it exits
            pod.process.wait_for(
                lambda: names.keys() <= pod.bucket.log_keys().keys(), "the logs", step=2
            )
            pod.process.settle()
        figures = _watch(rig, pod.process, proxy, pod.bucket)
        pod.shut_down()
        pod.check()
        return figures


def beside_ray(rig: Rig) -> Figures:
    """2 minutes beside an idle real Ray head, with metrics on"""
    port = free_port()
    with (
        ray_root() as root,
        fresh_bucket(rig.s3, versioned=True) as bucket,
        rig.proxy() as proxy,
        ray_node(root, push_env(port)) as ray,
        rig.collector(root, ray.dashboard, bucket, port, {}, proxy) as process,
    ):
        process.wait_for_port(port)
        # The first polls start hidden drivers in Ray, and the logs of Ray's start must leave.
        time.sleep(rig.capped(40 if rig.side == OURS else 10))
        figures = _watch(rig, process, proxy, bucket)
        ray.stop()
        time.sleep(2)  # Ray's agents log for a moment after `ray start` has left
        process.terminate()
        bucket.check_logs(ray.session_dir / "logs")
        return figures


def _watch(rig: Rig, process: Process, proxy: FaultProxy, bucket: Bucket) -> Figures:
    # Whole periods of everything periodic: our heartbeat is the slowest, and KubeRay has none.
    seconds = rig.capped(120 if rig.side == OURS else 30)
    proxy.reset_counts()
    before, kept = process.cpu_seconds(), bucket.kept_bytes()
    time.sleep(seconds)
    return {
        "millicores": 1000 * (process.cpu_seconds() - before) / seconds,
        "store requests a minute": len(proxy.requests) * 60 / seconds,
        "KiB of object versions a minute": (bucket.kept_bytes() - kept) / 1024 * 60 / seconds,
        "resident MiB": process.facts.memory_info().rss / MIB,
        "peak MiB": process.peak_mib(),
    }


ROWS = {"idle": still_logs, "idle-ray": beside_ray}

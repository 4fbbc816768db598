"""Starting, and the ways of ending."""

import time

from benchmarks import logs
from benchmarks.events import Sender, Series
from benchmarks.rig import Figures, Rig


def start(rig: Rig) -> Figures:
    """from the start to an open port"""
    with rig.pod(settled=False) as pod, Sender(pod.port, Series()) as sender:
        figures = {
            "seconds": time.monotonic() - pod.process.started,
            "CPU-seconds": pod.process.cpu_seconds(),
        }
        if not sender.send(10, 10):
            raise pod.process.failure("the open port took no events")
        pod.process.settle()
        figures["CPU-seconds until quiet"] = pod.process.cpu_seconds()
        pod.shut_down()
        pod.check(sender)
        return figures


def shutdown(rig: Rig) -> Figures:
    """SIGTERM with 2,000 unsent 4 KiB logs, the store 30 ms away (scales)"""
    with rig.proxy() as proxy, rig.pod(proxy=proxy) as pod:
        proxy.latency = 0.03
        proxy.reset_counts()
        before = pod.process.cpu_seconds()
        logs.plant(pod.node.logs, {logs.worker_log(n): 4096 for n in range(rig.scaled(2000))})
        seconds = pod.shut_down()
        pod.check()
        return {
            "seconds": seconds,
            "CPU-seconds": pod.process.cpu_seconds() - before,
            "store requests": len(proxy.requests),
            "peak MiB": pod.process.peak_mib(),
        }


def quiet_shutdown(rig: Rig) -> Figures:
    """SIGTERM a second after Ray has gone, with nothing behind"""
    with rig.pod() as pod:
        pod.node.stop()
        time.sleep(1)
        seconds = pod.shut_down()
        pod.check()
        return {"seconds": seconds, "peak MiB": pod.process.peak_mib()}


def big_log(rig: Rig) -> Figures:
    """SIGTERM with one unsent 1 GiB log"""
    with rig.pod() as pod:
        logs.plant(pod.node.logs, {logs.worker_log(0): rig.capped(1 << 30)})
        seconds = pod.shut_down()
        pod.check()
        return {"peak MiB": pod.process.peak_mib(), "seconds": seconds}


ROWS = {
    "shutdown": shutdown,
    "shutdown-quiet": quiet_shutdown,
    "big-log": big_log,
    "start": start,
}

"""How fresh the store is, and what that costs in a bucket that keeps old versions."""

import contextlib
import json
import os
import signal
import time
from collections.abc import Callable, Iterator, Mapping

from benchmarks import logs
from benchmarks.events import Sender, Series
from benchmarks.lag import EVENTS, Timeline
from benchmarks.process import MIB, RunFailed
from benchmarks.rig import Figures, Pod, Rig
from benchmarks.soak.load import repeating
from collector.format import layout
from tests.support.fault_proxy import FaultProxy, Reply, Request, s3_error

_RAYS_OWN = "raylet.out"
_BYTES_A_SECOND = 100
_EVENTS_A_SECOND = 5


class _Load:
    """Logs that each gain 100 bytes a second, and a few events from several jobs."""

    def __init__(self, pod: Pod, sizes: dict[str, int], sender: Sender | None) -> None:
        self.timeline = Timeline()
        self.written = 0
        self._pod, self._names, self._sender = pod, list(sizes), sender
        logs.plant(pod.node.logs, sizes)
        if sender:
            sender.send(sender.series.events_per_round, 1000)  # so that every job has its object
        pod.process.wait_for(lambda: sizes.keys() <= pod.bucket.log_keys().keys(), "logs", step=2)
        pod.process.settle()

    def second(self, _: int) -> None:
        for name in self._names:
            logs.append(self._pod.node.logs / name, _BYTES_A_SECOND)
            self.timeline.note(name, (self._pod.node.logs / name).stat().st_size)
        self.written += _BYTES_A_SECOND * len(self._names)
        if sender := self._sender:
            self.written += len(sender.series.batch(sender.acknowledged, _EVENTS_A_SECOND))
            sender.send(_EVENTS_A_SECOND, _EVENTS_A_SECOND, patience=1)
            self.timeline.note(EVENTS, sender.acknowledged)


@contextlib.contextmanager
def _growing(
    rig: Rig,
    sizes: dict[str, int],
    env: Mapping[str, str] | None = None,
    *,
    events: bool = True,
    intercept: Callable[[Request], Reply | None] | None = None,
) -> Iterator[tuple[Pod, FaultProxy, _Load]]:
    with rig.proxy() as proxy:
        proxy.intercept = intercept
        with rig.pod(env, proxy, versioned=True) as pod, Sender(pod.port, Series()) as sender:
            yield pod, proxy, _Load(pod, sizes, sender if events else None)


def _kill_just_before_a_pack(pod: Pod, proxy: FaultProxy, period: float) -> float:
    """The worst moment for a kill. Returns its time."""
    seen = len(proxy.requests)

    def packs() -> list[Request]:
        return [
            r for r in proxy.requests[seen:] if r.method == "PUT" and r.path.endswith("-0.pack")
        ]

    pod.process.wait_for(packs, "a pack", 120)
    time.sleep(max(0, packs()[0].time + period - 0.2 - time.monotonic()))
    os.kill(pod.process.pid, signal.SIGKILL)
    return time.monotonic()


def killed_node(rig: Rig) -> Figures:
    """SIGKILL after 2 minutes in which 200 logs of 1 MiB and 20 of 6 MiB grow"""
    small, large = rig.capped(200), rig.capped(20)
    sizes = {logs.worker_log(n): (6 if n < large else 1) * MIB for n in range(small + large)}
    with _growing(rig, sizes | {_RAYS_OWN: MIB}) as (pod, proxy, load):
        before, started = pod.bucket.kept_bytes(), time.monotonic()
        with repeating((1, load.second)):
            time.sleep(rig.capped(112))
            killed_at = _kill_just_before_a_pack(pod, proxy, 5)
        lost = load.timeline.seconds_lost(pod.bucket, pod.node.logs, killed_at)
        return {
            "seconds lost of worker output": max(lost[name] for name in sizes),
            "seconds lost of events": lost[EVENTS],
            "seconds lost of Ray's own logs": lost[_RAYS_OWN],
            "MiB written": load.written / MIB,
            "MiB of versions kept": (pod.bucket.kept_bytes() - before) / MIB,
            "MiB of versions allowed": 5 * load.written / MIB + 15 * (killed_at - started) / 3600,
        }


def killed_quiet_node(rig: Rig) -> Figures:
    """SIGKILL while only Ray's own logs grow"""
    with _growing(rig, {_RAYS_OWN: MIB}, events=False) as (pod, proxy, load):
        with repeating((1, load.second)):
            killed_at = _kill_just_before_a_pack(pod, proxy, 25)
        lost = load.timeline.seconds_lost(pod.bucket, pod.node.logs, killed_at)
        return {"seconds lost of Ray's own logs": lost[_RAYS_OWN]}


def growing_logs(rig: Rig) -> Figures:
    """2 minutes of 100 growing logs of 6 MiB, once packs are being merged and deleted"""
    return _steady(rig, {}, warm_up=170)


def bounded_lag(rig: Rig) -> Figures:
    """the same with RAY_COLLECTOR_MAX_CHECKPOINT_LAG=1m"""
    return _steady(rig, {"RAY_COLLECTOR_MAX_CHECKPOINT_LAG": "1m"}, warm_up=10)


def _steady(rig: Rig, env: Mapping[str, str], warm_up: int) -> Figures:
    sizes = {logs.worker_log(n): 6 * MIB for n in range(rig.capped(100))}
    with _growing(rig, sizes, env, events=False) as (pod, proxy, load):
        with repeating((1, load.second)):
            time.sleep(rig.capped(warm_up))
            kept, cpu, seconds = pod.bucket.kept_bytes(), pod.process.cpu_seconds(), rig.capped(120)
            proxy.reset_counts()
            time.sleep(seconds)
            figures = {
                "store requests a minute": len(proxy.requests) * 60 / seconds,
                "of those, deletes": proxy.operations["DeleteObject"] * 60 / seconds,
                "millicores": 1000 * (pod.process.cpu_seconds() - cpu) / seconds,
                "MiB of versions a minute": (pod.bucket.kept_bytes() - kept) / MIB * 60 / seconds,
            }
        figures["seconds to shut down"] = pod.shut_down()
        pod.check()
        return figures | {"peak MiB": pod.process.peak_mib()}


def retention_policy(rig: Rig) -> Figures:
    """a minute on a bucket that refuses to replace or delete objects"""
    written: set[str] = set()

    def refuse(request: Request) -> Reply | None:
        if request.operation in ("PutObject", "CreateMultipartUpload", "DeleteObject"):
            if request.path in written:
                denied: Reply = s3_error(403, "AccessDenied")
                return denied
            written.add(request.path)
        return None

    sizes = {logs.worker_log(n): (6 if n < 2 else 1) * MIB for n in range(rig.capped(20))}
    with _growing(rig, sizes, intercept=refuse) as (pod, proxy, load):
        with repeating((1, load.second)):
            time.sleep(rig.capped(60))
        seconds = pod.shut_down()
        lost = load.timeline.seconds_lost(pod.bucket, pod.node.logs, time.monotonic())
        seen = pod.bucket.as_readers_see_it()
        [state] = [json.loads(data)["state"] for key, data in seen if key.endswith(layout.MANIFEST)]
        if any(lost.values()) or state != "complete":
            raise RunFailed(f"the node ended {state}, and {max(lost.values()):.0f} s are missing")
        return {"seconds to shut down": seconds, "store requests": len(proxy.requests)}


ROWS = {
    "killed-node": killed_node,
    "killed-quiet": killed_quiet_node,
    "growing-logs": growing_logs,
    "growing-bounded": bounded_lag,
    "retention": retention_policy,
}

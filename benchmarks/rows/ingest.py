"""Events, from the POST through to the store."""

import time
from collections.abc import Mapping

from benchmarks.events import Sender, Series, payload
from benchmarks.process import RunFailed
from benchmarks.rig import GZIP, OURS, Figures, Rig

# KubeRay's collector refuses events for minutes on end. The wait is cut short, and reported.
_STALL_CAP = 10
_TWO_JOBS = ("AgAAAA==", "AwAAAA==")


def large_batches(rig: Rig) -> Figures:
    """100,000 events in batches of 1,000, gzip on (scales)"""
    return _through_to_the_store(rig, 1000)


def small_batches(rig: Rig) -> Figures:
    """the same in batches of 2 (scales)"""
    return _through_to_the_store(rig, 2)


def sustained(rig: Rig) -> Figures:
    """2 million events without a pause, from two jobs"""
    return _without_a_pause(rig, {})


def sustained_gzip(rig: Rig) -> Figures:
    """the same with gzip on"""
    return _without_a_pause(rig, GZIP)


def _through_to_the_store(rig: Rig, batch_size: int) -> Figures:
    count = rig.scaled(100_000)
    with rig.pod(GZIP) as pod, Sender(pod.port, Series()) as sender:
        to_start, started = pod.process.cpu_seconds(), time.monotonic()
        if not sender.send(count, batch_size):
            raise pod.process.failure(f"it took no more after {sender.acknowledged} events")
        sending = time.monotonic() - started
        pod.shut_down()
        cpu = pod.process.cpu_seconds()
        pod.check(sender)
        return {
            "events per CPU-second": count / (cpu - to_start),
            "events per CPU-second, with the start": count / cpu,
            "seconds to send": sending,
            "99th percentile answer, ms": _p99_ms(sender),
            "refusals": sender.refusals,
            "peak MiB": pod.process.peak_mib(),
        }


def _without_a_pause(rig: Rig, env: Mapping[str, str]) -> Figures:
    series = Series(lambda event: payload(event).get("jobId") in _TWO_JOBS)
    with rig.pod(env) as pod, Sender(pod.port, series) as sender:
        started = time.monotonic()
        finished = sender.send(rig.capped(2_000_000), 1000, patience=_STALL_CAP)
        seconds = time.monotonic() - started
        if not finished and rig.side == OURS:
            raise RunFailed(f"stalled for {_STALL_CAP} s after {sender.acknowledged} events")
        pod.shut_down()
        pod.check(sender)
        first_refusal = sender.first_refusal
        return {
            "events before a refusal": sender.acknowledged
            if first_refusal is None
            else first_refusal,
            "refusals": sender.refusals,
            f"longest stall, s (cut at {_STALL_CAP})": min(sender.longest_wait, _STALL_CAP),
            **({"events per second": sender.acknowledged / seconds} if finished else {}),
            "99th percentile answer, ms": _p99_ms(sender),
            "peak MiB": pod.process.peak_mib(),
        }


def _p99_ms(sender: Sender) -> float:
    return 1000 * sorted(sender.latencies)[len(sender.latencies) * 99 // 100]


ROWS = {
    "ingest": large_batches,
    "ingest-small": small_batches,
    "sustained": sustained,
    "sustained-gzip": sustained_gzip,
}

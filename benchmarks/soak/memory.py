"""One daemon under steady load: its memory and descriptors must stay flat."""

import statistics
import time

from benchmarks.process import MIB, RunFailed
from benchmarks.soak.bed import Bed
from benchmarks.soak.load import under_load

_SAMPLES_A_LINE = 12
_LINES = 60
_MOST_GROWTH_MIB = 10
_MOST_NEW_DESCRIPTORS = 10


def soak(bed: Bed, minutes: float) -> None:
    memory: list[float] = []
    descriptors: list[float] = []
    with bed.daemon() as process:
        process.wait_for_port(bed.port)
        print("minute  resident MiB  descriptors  CPU-seconds     events  store requests")
        with under_load(bed.sender, bed.logs):
            started = time.monotonic()
            for sample in range(1, _LINES * _SAMPLES_A_LINE + 1):
                minute = minutes * sample / (_LINES * _SAMPLES_A_LINE)
                time.sleep(max(0, started + 60 * minute - time.monotonic()))
                if (status := process.exit_status()) is not None:
                    raise process.failure(f"the daemon exited with status {status}")
                memory.append(process.facts.memory_info().rss / MIB)
                descriptors.append(process.facts.num_fds())
                if sample % _SAMPLES_A_LINE == 0:
                    print(
                        f"{minute:6.1f}{memory[-1]:14.1f}{descriptors[-1]:13}"
                        f"{process.cpu_seconds():13.1f}{bed.sender.acknowledged:11}"
                        f"{len(bed.proxy.requests):16}"
                    )
        growth = _growth("resident MiB", memory), _growth("descriptors", descriptors)
        bed.finish(process)
        print(f"peak {process.peak_mib():.1f} MiB")
    allowed = 5 * (bed.logs.log_bytes + bed.logs.event_bytes) + 15 * MIB * minutes / 60
    if bed.bucket.kept_bytes() > allowed:
        raise RunFailed(f"the bucket keeps more than the {allowed / MIB:.0f} MiB that are allowed")
    if growth[0] > _MOST_GROWTH_MIB or growth[1] > _MOST_NEW_DESCRIPTORS:
        raise RunFailed(f"it grew by {growth[0]:.1f} MiB and {growth[1]:.0f} descriptors")


def _growth(name: str, samples: list[float]) -> float:
    # The first sixth is the warm-up.
    sixth = len(samples) // 6
    early, late = map(statistics.median, (samples[sixth : 2 * sixth], samples[-sixth:]))
    print(f"{name}: median {early:.1f} in the second sixth, {late:.1f} in the last")
    return late - early

"""SIGKILL at random instants, under load: nothing may be lost."""

import random
import time

from benchmarks.soak.bed import Bed
from benchmarks.soak.load import under_load

# So that a life of a second or two is spent uploading and sealing, not waiting.
HURRIED = {"PUSH_INTERVAL": "300ms", "RAY_COLLECTOR_EVENT_ROTATION_INTERVAL": "5s"}


def soak(bed: Bed, kills: int, seed: int) -> None:
    chance = random.Random(seed)
    # A distant store, so that many kills fall in the middle of an upload.
    bed.proxy.latency = 0.03
    with_open_upload = 0
    with under_load(bed.sender, bed.logs):
        for kill in range(1, kills + 1):
            with bed.daemon() as process:  # leaving sends SIGKILL
                if chance.random() < 0.1:
                    time.sleep(chance.uniform(0, 0.5))  # while it starts
                else:
                    process.wait_for_port(bed.port)
                    time.sleep(chance.uniform(0, 3))
                if (status := process.exit_status()) is not None:
                    raise process.failure(f"the daemon exited by itself, with status {status}")
            with_open_upload += bool(bed.bucket.open_uploads())
            if kill % 10 == 0:
                print(
                    f"{kill} kills, {bed.sender.acknowledged} events acknowledged, "
                    f"{len(bed.proxy.requests)} store requests"
                )
    print(f"after {with_open_upload} of {kills} kills, a multipart upload was open")
    with bed.daemon() as process:
        process.wait_for_port(bed.port)
        bed.finish(process)

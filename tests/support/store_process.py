"""A store in a process of its own, which puts one object for each line that it is sent."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Zeros:
    size: int

    def read(self, start, end):
        return bytes(end - start)


@dataclass
class StoreProcess:
    process: subprocess.Popen
    log: Path

    def start_put(self, key, size=1):
        print(key, size, file=self.process.stdin, flush=True)

    def put(self, key, size=1):
        """None, or the error's `event`, `message`, `op` and `hint`."""
        self.start_put(key, size)
        answer = self.process.stdout.readline()
        assert answer, self.log.read_text()
        return json.loads(answer)


@contextlib.contextmanager
def store_process(env, log):
    command = [sys.executable, "-m", __name__]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    root = Path(__file__).parents[2]
    with (
        log.open("a") as errors,
        subprocess.Popen(command, env=env, cwd=root, stderr=errors, **pipes) as process,
    ):
        try:
            yield StoreProcess(process, log)
        finally:
            process.kill()


async def _serve():
    from collector.settings import load_store
    from collector.stores import open_store
    from collector.stores.base import StoreError

    if endpoint := os.environ.get("TEST_GCS_ENDPOINT"):
        from collector.stores import gcs

        # The only setting for another address, STORAGE_EMULATOR_HOST, turns credentials off.
        gcs.ENDPOINT = endpoint
    store = open_store(load_store(os.environ)[0])
    for line in sys.stdin:
        key, size = line.split()
        try:
            await store.put(key, Zeros(int(size)))
            answer = None
        except StoreError as error:
            answer = {"event": error.event, "message": str(error), **vars(error)}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    asyncio.run(_serve())

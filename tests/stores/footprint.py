"""The daemon's memory with each store: `python -m tests.stores.footprint [STORE...]`."""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

import psutil

from tests.support import clouds, s3
from tests.support.daemon import collector
from tests.support.fault_proxy import FaultProxy
from tests.support.processes import wait_until
from tests.support.session import FakeSession

MIB = 2**20
LARGE = [96 * MIB] * 2 + [8 * MIB] * 4
# An emulator needs no token, but a real store does: load what fetching one would.
STORES = {
    "s3": (s3.minio_server, "botocore"),
    "gcs": (clouds.gcs_server, "google.auth.transport.requests, google.oauth2.service_account"),
    "azureblob": (clouds.azurite_server, "azure.identity.aio"),
    "aliyunoss": (s3.minio_server, "alibabacloud_credentials.provider"),
}


@contextlib.contextmanager
def daemon_with(name, folder):
    start, libraries = STORES[name]
    command = (sys.executable, "-c", f"import {libraries}, collector.__main__")
    with start(folder) as server, FaultProxy(server.port, serial=name == "gcs") as proxy:
        if name == "aliyunoss":
            server = clouds.OssServer(server.port)
        env = server.env("footprint", proxy.port) | {"PUSH_INTERVAL": "1s"}
        with collector(folder, folder / "ray", command=command, **env) as daemon:
            yield daemon, proxy


def measure(name, folder):
    session = FakeSession(folder / "ray")
    session.write("raylet.out", b"started\n")
    with daemon_with(name, folder) as (daemon, proxy):
        process = psutil.Process(daemon.process.pid)

        wait_until(lambda: any("raylet.out" in r.target for r in proxy.requests), "the first log")
        idle = process.memory_info().rss
        for number, size in enumerate(LARGE):
            session.write(f"large-{number}.out", os.urandom(size))
        wait_until(lambda: proxy.bytes_sent >= sum(LARGE), "the uploads", 300)
        peak = daemon.peak_memory()
    print(f"{name}: idle {idle / MIB:.0f} MiB, peak {peak / MIB:.0f} MiB")


if __name__ == "__main__":
    for chosen in sys.argv[1:] or STORES:
        with tempfile.TemporaryDirectory() as scratch:
            measure(chosen, Path(scratch))

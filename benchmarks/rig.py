"""What a row is given: one side's programs, a store, and the size of the work."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from benchmarks.bucket import Bucket, fresh_bucket
from benchmarks.events import Sender
from benchmarks.node import Node, stand_in
from benchmarks.process import Process, launch
from tests.support.fault_proxy import FaultProxy
from tests.support.processes import free_port
from tests.support.s3 import S3Server

CLUSTER = "bench"
GZIP = {"RAY_COLLECTOR_EVENT_COMPRESSION_ENABLED": "true"}

Figures = dict[str, float]


@dataclass(frozen=True)
class Side:
    name: str
    collector: tuple[str, ...]
    server: tuple[str, ...]


_PROGRAM = (sys.executable, "-m", "collector")
OURS = Side("ours", _PROGRAM, (*_PROGRAM, "replay"))


@dataclass(frozen=True)
class Pod:
    """A collector beside a stand-in for Ray."""

    side: Side
    node: Node
    bucket: Bucket
    process: Process
    port: int

    def shut_down(self) -> float:
        """Ray exits and the collector gets SIGTERM. Returns the seconds until it has left."""
        self.node.stop()
        return self.process.terminate()

    def check(self, sender: Sender | None = None) -> None:
        self.bucket.check_logs(self.node.logs)
        if sender:
            redacted = self.side == OURS
            self.bucket.check_events(sender.series, sender.acknowledged, redacted=redacted)


@dataclass(frozen=True)
class Rig:
    side: Side
    s3: S3Server
    folder: Path
    scale: float = 1
    cores: float | None = None

    def scaled(self, size: int) -> int:
        return max(1, round(size * self.scale))

    def capped(self, size: int) -> int:
        """The size for a row that shrinks for a quick look, but does not grow."""
        return min(size, self.scaled(size))

    def proxy(self) -> FaultProxy:
        return FaultProxy(self.s3.port)

    def collector(
        self,
        root: Path,
        dashboard: str,
        bucket: Bucket,
        port: int,
        env: Mapping[str, str],
        proxy: FaultProxy | None = None,
    ) -> contextlib.AbstractContextManager[Process]:
        """A head's collector, with the variables that KubeRay's operator would give it."""
        env = {
            **self.s3.env(bucket.name, proxy and proxy.port),
            "RAY_ROLE": "Head",
            "RAY_CLUSTER_NAME": CLUSTER,
            "RAY_CLUSTER_NAMESPACE": "default",
            "RAY_TMP_ROOT": str(root),
            "RAY_COLLECTOR_EVENT_DATA_DIR": str(root / "event-data"),
            "RAY_DASHBOARD_ADDRESS": dashboard,
            "FQ_RAY_IP": dashboard,
            "POD_IP": "127.0.0.1",
            "EVENTS_PORT": str(port),
            # Shutdown is timed, and must not be cut short.
            "RAY_COLLECTOR_SHUTDOWN_TIMEOUT": "1h",
            **env,
        }
        return launch(self.side.collector, env, self.folder / f"{bucket.name}.log", self.cores)

    @contextlib.contextmanager
    def pod(
        self,
        env: Mapping[str, str] | None = None,
        proxy: FaultProxy | None = None,
        *,
        bucket: Bucket | None = None,
        settled: bool = True,
        versioned: bool = False,
    ) -> Iterator[Pod]:
        # KubeRay's collector scrapes no metrics, so only the row with real Ray has them on.
        env = {"RAY_COLLECTOR_METRICS_INTERVAL": "0", **(env or {})}
        with contextlib.ExitStack() as stack:
            node, port = stack.enter_context(stand_in()), free_port()
            bucket = bucket or stack.enter_context(fresh_bucket(self.s3, versioned=versioned))
            collector = self.collector(node.root, node.dashboard, bucket, port, env, proxy)
            process = stack.enter_context(collector)
            process.wait_for_port(port)
            if settled:
                process.settle()
            yield Pod(self.side, node, bucket, process, port)

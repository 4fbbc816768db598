"""Runs two jobs on Ray beside the collector, stops everything, and says why one job failed."""

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from collector.common.text import byte_size
from demo.ports import DEMO_PORTS, free_ports
from demo.processes import STOP_SIGNALS, Children, Failed

BIN = Path(sys.executable).parent
STORE = Path("ray-history")
FAILING_JOB = "thumbnails"
_AGENT = "RAY_DASHBOARD_AGGREGATOR_AGENT_"
_STEP_TIMEOUT_SECONDS = 300


class Demo:
    def __init__(self, root: Path, children: Children) -> None:
        self._root = root
        self._children = children
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._ports = free_ports(DEMO_PORTS)
        self._gcs, self._web, self._events = (next(self._ports) for _ in range(3))
        self._token = secrets.token_hex(16)
        # The caller's Ray and store variables are left out, so that the demo cannot reach a
        # real cluster or bucket.
        self._env = {
            **{name: os.environ[name] for name in ("HOME", "LANG") if name in os.environ},
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(Path(__file__).parents[1]),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self._token,
            "RAY_USAGE_STATS_ENABLED": "0",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def run(self) -> str:
        """Returns the session's name."""
        self._start_collector()
        self._start_ray()
        self._step("Starting Ray and the collector", self._ray_is_up)
        session = (self._root / "session_latest").readlink().name
        if self._run_job("workload", "Running tasks, an actor, Ray Data and Serve"):
            raise self._children.failure("workload", "failed")
        if not self._run_job(FAILING_JOB, "Running a job that fails"):
            raise self._children.failure(FAILING_JOB, "should have failed")
        # Ray's dashboard exits at once on SIGTERM, so wait for one more poll and scrape first.
        later = time.monotonic() + 5
        self._step("Letting the last reports arrive", lambda: time.monotonic() > later)
        stopping, self._running = self._running, {}
        for process in stopping.values():
            process.terminate()
        self._step(
            "Sending SIGTERM to both, as Kubernetes does",
            lambda: all(process.poll() is not None for process in stopping.values()),
        )
        if stopping["collector"].returncode:
            raise self._children.failure("collector", "did not store everything")
        return session

    def _run_job(self, name: str, title: str) -> int:
        """Runs the module of this name, and returns the exit status."""
        # A submitted job inherits the variables that turn on Ray's events, and Ray writes its
        # output into the session folder. A driver that is started by hand has neither.
        options = [f"--address=http://127.0.0.1:{self._web}", f"--submission-id={name}"]
        submit: list[str | Path] = [BIN / "ray", "job", "submit", *options]
        job = self._children.start(name, [*submit, "--", "python", "-m", f"demo.{name}"], self._env)
        self._step(title, lambda: job.poll() is not None)
        return job.returncode

    def _start_collector(self) -> None:
        env = {
            **self._env,
            "RAY_CLUSTER_NAME": "demo",
            "LOCAL_STORAGE_DIR": str(STORE),
            "RAY_TMP_ROOT": str(self._root),
            "EVENTS_PORT": str(self._events),
            "RAY_DASHBOARD_ADDRESS": f"http://127.0.0.1:{self._web}",
            "RAY_COLLECTOR_POLL_INTERVAL": "3s",
            "RAY_COLLECTOR_METRICS_INTERVAL": "3s",
        }
        self._running["collector"] = self._children.start("collector", [BIN / "collector"], env)

    def _start_ray(self) -> None:
        env = {
            **self._env,
            "RAY_enable_ray_event": "true",
            "RAY_enable_core_worker_ray_event_to_aggregator": "true",
            f"{_AGENT}EVENTS_EXPORT_ADDR": f"http://127.0.0.1:{self._events}/v1/events",
            f"{_AGENT}EXPOSABLE_EVENT_TYPES": "ALL",
            "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
        }
        options = {
            "node-ip-address": "127.0.0.1",
            "port": self._gcs,
            "dashboard-port": self._web,
            "ray-client-server-port": next(self._ports),
            "dashboard-agent-listen-port": next(self._ports),
            "temp-dir": self._root,
            "num-cpus": 4,
            "object-store-memory": 200_000_000,
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        command: list[str | Path] = [BIN / "ray", "start", "--head", "--block", *flags]
        self._running["ray"] = self._children.start("ray", command, env)

    def _ray_is_up(self) -> bool:
        request = urllib.request.Request(
            f"http://127.0.0.1:{self._web}/api/v0/nodes",
            headers={"Authorization": f"Bearer {self._token}"},
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(request, timeout=5) as answer:
                return bool(json.load(answer)["data"]["result"]["result"])
        except (OSError, ValueError, LookupError):
            return False

    def _step(self, title: str, is_done: Callable[[], bool]) -> None:
        print(f"{title} ", end="", flush=True)
        started = time.monotonic()
        while not is_done():
            self._children.track()
            for name, process in self._running.items():
                if process.poll() is not None:
                    raise self._children.failure(name, "exited")
            if time.monotonic() - started > _STEP_TIMEOUT_SECONDS:
                raise Failed(f"this step took over {_STEP_TIMEOUT_SECONDS} s")
            print(".", end="", flush=True)
            time.sleep(1)
        print(f" {time.monotonic() - started:.0f} s", flush=True)


def show(session: str) -> None:
    folder = STORE / "cluster-history/raycluster/default/demo" / session
    sizes: defaultdict[str, list[int]] = defaultdict(list)
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        top, below, *deeper = path.relative_to(folder).parts
        kind = f"{top}/" if top == "fetched_endpoints" else f"<node>/{below}{'/' * bool(deeper)}"
        sizes[kind].append(path.stat().st_size)
    print(f"\nStored in {folder}/")
    for kind, found in sizes.items():
        print(f"  {kind:<22}{len(found):>5} {byte_size(sum(found)):>10}")
    program = os.path.relpath(BIN / "collector")
    replay = f"{program} replay --store {STORE}"
    print(f"\nRay is gone. To see its dashboard, run this and open the link:\n\n  {replay}")
    for words in (["jobs", session], ["why", FAILING_JOB]):
        print(f"\n$ {program} {' '.join(words)} --store {STORE}", flush=True)
        subprocess.run([BIN / "collector", *words, "--store", STORE], check=True)


def main() -> int:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    try:
        # Ray puts Unix sockets in this folder, and a long TMPDIR would make their paths too long.
        with (
            tempfile.TemporaryDirectory(prefix="demo", dir="/tmp") as root,
            Children(Path(root)) as children,
        ):
            session = Demo(Path(root), children).run()
    except KeyboardInterrupt:
        print("\nInterrupted. Ray and the collector are stopped.", file=sys.stderr)
        return 130
    except Failed as error:
        print(f"\ndemo: {error}", file=sys.stderr)
        return 1
    show(session)
    return 0


if __name__ == "__main__":
    sys.exit(main())

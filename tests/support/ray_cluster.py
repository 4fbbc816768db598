"""Real Ray nodes on loopback."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from tests.support.processes import OFFLINE, free_port, running, wait_until

# TEST_RAY_BIN names the bin folder of another environment, to try another version of Ray.
RAY_BIN = Path(os.environ.get("TEST_RAY_BIN") or Path(sys.executable).parent)


def push_env(port):
    """What makes Ray push all of its events to a collector."""
    prefix = "RAY_DASHBOARD_AGGREGATOR_AGENT_"
    return {
        "RAY_enable_ray_event": "true",
        "RAY_enable_core_worker_ray_event_to_aggregator": "true",
        f"{prefix}EVENTS_EXPORT_ADDR": f"http://localhost:{port}/v1/events",
        f"{prefix}EXPOSABLE_EVENT_TYPES": "ALL",
    }


@dataclass
class RayNode:
    process: subprocess.Popen
    root: Path
    address: str
    dashboard: str
    env: dict

    @property
    def session_dir(self):
        return (self.root / "session_latest").resolve()

    def get(self, uri):
        token = self.env.get("RAY_AUTH_TOKEN")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        request = urllib.request.Request(self.dashboard + uri, headers=headers)
        with urllib.request.urlopen(request, timeout=60) as response:
            return json.load(response)

    def alive_nodes(self):
        try:
            nodes = self.get("/api/v0/nodes")["data"]["result"]["result"]
        except OSError:
            return 0
        return sum(node["state"] == "ALIVE" for node in nodes)

    def run(self, script):
        """Run a driver to its end, and return what it printed."""
        done = subprocess.run(
            [RAY_BIN / "python", script],
            env={**self.env, "RAY_ADDRESS": self.address},
            capture_output=True,
            text=True,
            timeout=280,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def stop(self):
        self.process.terminate()
        self.process.wait(90)


@contextlib.contextmanager
def ray_root():
    """A folder for a node. Ray's socket paths leave no room for pytest's long ones."""
    with tempfile.TemporaryDirectory(prefix="r", dir="/tmp", ignore_cleanup_errors=True) as root:
        yield Path(root)


@contextlib.contextmanager
def ray_node(root, env=None, *, head=None, token=None, options=()):
    """A head, or a worker that joins `head`. Auth is on if there is a token."""
    token = head.env.get("RAY_AUTH_TOKEN") if head else token
    env = {
        **{key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"},
        **OFFLINE,
        "PATH": f"{RAY_BIN}{os.pathsep}{os.environ['PATH']}",
        "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
        "RAY_AUTH_MODE": "token" if token else "disabled",
        **({"RAY_AUTH_TOKEN": token} if token else {}),
        **(env or {}),
    }
    if head:
        address, dashboard, expected = head.address, head.dashboard, head.alive_nodes() + 1
        role = [f"--address={address}"]
    else:
        gcs, web = free_port(), free_port()
        address, dashboard, expected = f"127.0.0.1:{gcs}", f"http://127.0.0.1:{web}", 1
        role = ["--head", f"--port={gcs}", f"--dashboard-port={web}"]
        role.append(f"--ray-client-server-port={free_port()}")
    command = [RAY_BIN / "ray", "start", "--block", *role, "--node-ip-address=127.0.0.1"]
    command += [f"--temp-dir={root}", f"--dashboard-agent-listen-port={free_port()}"]
    command += ["--num-cpus=2", "--object-store-memory=200000000", *options]
    log = root / "ray-start.log"
    with running(command, log, env) as process:
        node = RayNode(process, root, address, dashboard, env)

        def is_up():
            assert process.poll() is None, log.read_text()
            return node.alive_nodes() >= expected

        wait_until(is_up, "Ray to start", timeout=180)
        try:
            yield node
        except Exception as error:
            # Ray stops when one of its processes dies. Only this log says which, and it is
            # removed with the folder.
            if process.poll():
                error.add_note(f"Ray exited with {process.returncode}:\n{log.read_text()[-4000:]}")
            raise

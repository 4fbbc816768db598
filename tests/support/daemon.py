"""The real `collector` process."""

import contextlib
import http.client
import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.events import read_through_journal
from tests.support.processes import OFFLINE, free_port, is_listening, running, wait_until

COMMAND = (sys.executable, "-m", "collector")
# Root reads everything, unless it gives up that right.
_MODEST = ("setpriv", "--bounding-set=-dac_override,-dac_read_search")
UNPRIVILEGED = (*_MODEST, *COMMAND) if os.geteuid() == 0 else COMMAND


def collector_env(folder, root, **variables):
    """A clean environment with a local store in `folder`, unless `variables` name another."""
    return {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "HOME": str(folder),
        **OFFLINE,
        "RAY_TMP_ROOT": str(root),
        "LOCAL_STORAGE_DIR": str(folder / "store"),
        "EVENTS_PORT": str(free_port()),
        "RAY_DASHBOARD_ADDRESS": f"http://127.0.0.1:{free_port()}",
        **{name: str(value) for name, value in variables.items()},
    }


def run(folder, root, *words, command=COMMAND, **variables):
    """A command with the same environment, run to its end."""
    env = collector_env(folder, root, **variables)
    words = [*command, *map(str, words)]
    return subprocess.run(words, env=env, cwd=folder, capture_output=True, text=True, timeout=200)


@dataclass
class Collector:
    process: subprocess.Popen
    port: int
    store: Path
    log_path: Path
    source: str = "127.0.0.1"  # the address that requests come from

    @property
    def log(self):
        return self.log_path.read_text()

    def contents(self):
        """The local store as our readers see it, as {key: bytes}."""
        return read_through_journal(self.store)

    def request(self, method, path, body=None, headers=None):
        """The response, with its content in `.body`."""
        link = http.client.HTTPConnection("127.0.0.1", self.port, 60, (self.source, 0))
        with contextlib.closing(link):
            link.request(method, path, body, headers or {})
            response = link.getresponse()
            response.body = response.read()
            return response

    def post(self, events):
        body = events if isinstance(events, bytes) else json.dumps(events)
        return self.request("POST", "/v1/events", body)

    def peak_memory(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    def wait_for_log(self, text):
        wait_until(lambda: text in self.log, f"{text} in {self.log_path}")

    def stop(self, number=signal.SIGTERM):
        """Signal it, and return its exit status."""
        self.process.send_signal(number)
        return self.process.wait(90)


@contextlib.contextmanager
def collector(folder, root, *, command=COMMAND, wait=True, **variables):
    """A daemon that watches Ray's folder `root`, and keeps its log and store in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    env = collector_env(folder, root, **variables)
    log_path = folder / "collector.log"
    with running(command, log_path, env, cwd=folder) as process:
        daemon = Collector(process, int(env["EVENTS_PORT"]), folder / "store", log_path)

        def is_up():
            assert process.poll() is None, daemon.log
            return is_listening(daemon.port)

        if wait:
            wait_until(is_up, "the collector's port")
        yield daemon

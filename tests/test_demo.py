"""What `make demo` runs."""

import contextlib
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.events import folder_contents, stored_events
from tests.support.processes import running, wait_until

pytestmark = pytest.mark.ray


@contextlib.contextmanager
def demo(folder):
    """Runs it, and checks that nothing which it started outlives it."""
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    with running([sys.executable, "-m", "demo"], folder / "log", env, cwd=folder) as process:
        wait_until(lambda: "Running tasks" in (folder / "log").read_text(), "the workload", 200)
        started = psutil.Process(process.pid).children(recursive=True)
        yield process
    assert len(started) > 5
    assert [child for child in started if is_alive(child)] == []


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_it_stores_a_session_and_says_how_to_open_it(tmp_path):
    with demo(tmp_path) as process:
        assert process.wait(250) == 0, (tmp_path / "log").read_text()
    output = (tmp_path / "log").read_text()
    assert all(word in output for word in ("job_events/", "metrics/", "fetched_", "complete"))
    assert output.endswith("collector replay --store ray-history\n")
    events = stored_events(folder_contents(tmp_path / "ray-history"))
    names = [each.get("taskDefinitionEvent", {}).get("taskName") for each in events]
    assert (names.count("square"), names.count("divide")) == (20, 1)


def test_ctrl_c_leaves_no_process(tmp_path):
    with demo(tmp_path) as process:
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 130
    assert "Traceback" not in (tmp_path / "log").read_text()
